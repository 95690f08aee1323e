description: MatchingNet from a Baseline++ backbone (Vinyals et al., NeurIPS 2016).
learner: {name: episodic}
head: {name: matchingnet}
pretrain: {extends: baseline++}
demo:
  shots: 3
  queries: 5
  optimizer: {learning_rate: 1e-4}
