description: Pre-training, tested by fine-tuning on each support set (Guo et al., ECCV 2020).
extends: pretrain
test_head: finetune
