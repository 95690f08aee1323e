description: GNN at 84 px that a laptop finishes, after pretrain-small; takes --lrp.
learner: {name: episodic, backbone_rate: 0.03}
head: {name: gnn, head_start: 5}
image_size: 84
epochs: 3
episodes: 100
queries: 4
optimizer: {learning_rate: 2e-3, schedule: one-cycle}
augmentation: {crop_area: [0.5, 1.0]}
pretrain: {extends: pretrain-small}
