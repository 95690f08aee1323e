description: Pre-training, tested with a new layer on frozen features (Guo et al., ECCV 2020).
extends: pretrain
test_head: probe
