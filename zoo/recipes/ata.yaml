description: Adversarial task augmentation (Wang and Deng, IJCAI 2021) on a GNN, or --set head.name=….
extends: gnn
learner: {name: ata}
demo: {epochs: 2}
