description: The default of fit and the most accurate; DINOv2-S with the textures of ResNet-18
backbone: universal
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
  - repository: timm/resnet18.tv_in1k
    revision: bbd144b3e5565108aad885f145491d11bc6ce807
    bytes: 46807446
    layout: timm-resnet
licence: Apache-2.0 (DINOv2) and BSD-3-Clause (ResNet-18)
source: DINOv2 (Oquab et al., 2024), https://huggingface.co/facebook/dinov2-small;
  torchvision's ImageNet-1k weights, https://huggingface.co/timm/resnet18.tv_in1k
