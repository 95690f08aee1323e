description: ResNet-50 trained on ImageNet-1k
backbone: resnet50
head: auto
preprocessing:
  size: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  interpolation: bicubic
hub:
  - repository: timm/resnet50.a1_in1k
    revision: 767268603ca0cb0bfe326fa87277f19c419566ef
    bytes: 102469840
    layout: timm-resnet
licence: Apache-2.0
source: recipe A1 of Wightman et al. (2021), https://huggingface.co/timm/resnet50.a1_in1k
