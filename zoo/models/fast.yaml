description: The quick preset for fit; the same model as resnet18
backbone: resnet18
head: auto
preprocessing:
  size: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  interpolation: bilinear
hub:
  - repository: timm/resnet18.tv_in1k
    revision: bbd144b3e5565108aad885f145491d11bc6ce807
    bytes: 46807446
    layout: timm-resnet
licence: BSD-3-Clause
source: torchvision's ImageNet-1k weights, https://huggingface.co/timm/resnet18.tv_in1k
