description: GNN from the pre-trained backbone (Garcia and Bruna, ICLR 2018); takes --lrp.
learner: {name: episodic}
head: {name: gnn}
pretrain: {extends: pretrain}
demo:
  head: {head_start: 5}
  epochs: 3
  queries: 3
  learner: {backbone_rate: 0.1}
