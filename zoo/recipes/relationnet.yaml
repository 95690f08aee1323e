description: RelationNet from the pre-trained backbone (Sung et al., CVPR 2018); takes --lrp.
learner: {name: episodic}
head: {name: relationnet}
pretrain: {extends: pretrain}
demo:
  epochs: 3
  queries: 5
  learner: {backbone_rate: 0.1}
