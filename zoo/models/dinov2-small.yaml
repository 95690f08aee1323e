description: A vision transformer trained without labels on 142 million images
backbone: dinov2-small
head: auto
preprocessing:
  size: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  interpolation: bicubic
hub:
  - repository: facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
    bytes: 88249960
    layout: dinov2
licence: Apache-2.0
source: DINOv2 (Oquab et al., 2024), https://huggingface.co/facebook/dinov2-small
