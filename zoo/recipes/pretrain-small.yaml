description: Pre-training at 84 px that a laptop finishes, for some 15,000 images.
extends: pretrain
image_size: 84
epochs: 30
batch_size: 128
optimizer: {name: nesterov, learning_rate: 0.15, weight_decay: 5e-4, schedule: one-cycle}
augmentation: {crop_area: [0.25, 1.0]}
