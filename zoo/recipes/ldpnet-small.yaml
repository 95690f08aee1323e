description: LDP-net at 84 px that a laptop finishes, after pretrain-small.
extends: ldpnet
image_size: 84
epochs: 4
optimizer: {learning_rate: 1e-5}
local_crops: {blur_sigma: [0.04, 0.75]}
select: best
pretrain: {extends: pretrain-small}
