description: Supervised pre-training on all source classes (Chen et al., ICLR 2019).
learner: {name: supervised}
test_head: logreg
epochs: 400
episodes: null
batch_size: 16
select: last
demo:
  epochs: 6
  episodes: null
  batch_size: 64
  optimizer: {name: nesterov, learning_rate: 0.1, weight_decay: 5e-4, schedule: one-cycle}
