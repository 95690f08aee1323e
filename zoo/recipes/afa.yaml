description: Adversarial feature augmentation (Hu and Ma, ECCV 2022) on a GNN, or --set head.name=….
extends: gnn
# The authors' two optimizers both step the backbone, by the same amount.
learner: {name: afa, backbone_rate: 2}
