description: Pre-training with cosine logits, tested with a new such layer (Chen et al., ICLR 2019).
extends: pretrain
learner: {cosine: true}
test_head: baseline++
