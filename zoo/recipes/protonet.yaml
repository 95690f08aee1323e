description: ProtoNet from random weights (Snell et al., NeurIPS 2017).
learner: {name: episodic}
head: {name: proto}
select: last
demo: {epochs: 8}
