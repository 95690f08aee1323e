description: Second-order MAML from random weights (Finn et al., ICML 2017); 2,400 epochs for one shot.
learner: {name: maml}
head: {name: maml}
epochs: 1600
episodes_per_step: 4
demo:
  backbone: conv4
  epochs: 4
  episodes: 50
  episodes_per_step: 2
  shots: 3
  queries: 3
