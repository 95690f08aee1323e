description: LFT with explanation-guided training (Sun et al., ICPR 2020).
extends: lft
lrp: true
learner: {noisy_momentum: 0.85}
