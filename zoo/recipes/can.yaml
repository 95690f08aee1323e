description: Cross attention network from random weights (Hou et al., NeurIPS 2019); takes --lrp.
learner: {name: episodic}
head: {name: can}
backbone: resnet12
image_size: 84
interpolation: bicubic
margin: 1.0
epochs: 90
episodes: 1200
episodes_per_step: 4
queries: 6
optimizer:
  name: nesterov
  learning_rate: 0.1
  weight_decay: 5e-4
  schedule: steps
  steps: [[0.66666667, 0.06], [0.77777778, 0.012], [0.88888889, 0.0024]]  # epochs 60, 70 and 80
augmentation: {crop_area: null, shift: 8, jitter: 0, erase: 0.5}
demo:
  backbone: resnet10
  image_size: 64  # a map of 2 × 2, so that there is something to attend to
  epochs: 3
  episodes: 50
  episodes_per_step: 1
  shots: 3
  queries: 5
  optimizer: {learning_rate: 0.03, schedule: one-cycle}
