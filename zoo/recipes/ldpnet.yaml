description: LDP-net, local-global distillation with an EMA teacher (Zhou et al., CVPR 2023).
extends: protonet++
learner: {name: ldp, self_weight: 1.0, cross_weight: 0.15, momentum: 0.998}
test_head: logreg
local_crops: {count: 6, crop_area: [0.05, 0.14], jitter: 0.8, hue: 0.1, grey: 0.2, blur: 0.5}
demo:
  local_crops:
    {scale: 0.75, crop_area: [0.4, 0.8], flip: 0, jitter: 0, grey: 0, blur_sigma: [0.1, 1.0]}
