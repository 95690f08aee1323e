description: Feature-wise noise learnt over several --data domains (Tseng et al., ICLR 2020).
extends: relationnet
learner: {name: lft}
demo:
  learner: {one_domain: true}
  epochs: 2
  shots: 3
  queries: 3
