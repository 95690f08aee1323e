description: TPN from the pre-trained backbone (Liu et al., ICLR 2019); always transductive.
learner: {name: episodic}
head: {name: tpn}
pretrain: {extends: pretrain}
demo:
  learner: {backbone_rate: 0.1}
