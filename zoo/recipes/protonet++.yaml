description: "ProtoNet from the pre-trained backbone: LDP-net without its distillation."
learner: {name: episodic}
head: {name: proto}
epochs: 100
queries: 15
augmentation: {crop_area: null}
select: last
pretrain: {extends: pretrain}
demo:
  optimizer: {learning_rate: 1e-4}
