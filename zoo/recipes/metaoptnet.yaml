description: MetaOptNet-SVM from random weights (Lee et al., CVPR 2019).
learner: {name: episodic}
head: {name: metaoptnet}
image_size: 84
epochs: 60
episodes: 8000
episodes_per_step: 8
shots: 15
queries: 6
optimizer:
  name: nesterov
  learning_rate: 0.1
  weight_decay: 5e-4
  schedule: steps
  steps: [[0.33333333, 0.06], [0.66666667, 0.012], [0.83333333, 0.0024]]  # epochs 20, 40 and 50
demo:
  epochs: 6
  episodes_per_step: 1
  shots: 5
  optimizer: {learning_rate: 0.03, schedule: one-cycle}
