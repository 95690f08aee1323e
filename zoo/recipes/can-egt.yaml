description: CAN as Sun et al. (ICPR 2020) train it; add --lrp for their LRP-CAN.
extends: can
head: {accumulate: true}
margin: 1.15
epochs: 80
queries: 16
optimizer:
  steps: [[0.75, 0.06], [0.875, 0.012]]  # epochs 60 and 70
augmentation: {crop_area: [0.08, 1.0], shift: 0, jitter: 1}
