description: LDP-net's ResNet-10 at 84 px, which works offline
commands:
  - fstf train pretrain-small --epochs 60 --data mini_imagenet_train.zip --precision bfloat16
    --out pretrain
  - fstf train ldpnet-small --init pretrain --data mini_imagenet_train.zip --precision float32
    --out run
  - python benchmarks/pack_weights.py run ldpnet-resnet10
data: 240 images of each of mini-ImageNet's 64 base classes, at 84 px
terms: ImageNet's, which allow non-commercial research and education only
accuracy:
  protocol: 5-way 5-shot, inductive, 600 episodes of extracts, in percent with 95% intervals
  mini-ImageNet test: 64.18 ± 0.67, against 65.48 ± 0.67 for its pre-trained backbone
  EuroSAT: 75.70 ± 0.71, against 76.55 ± 0.70
  Crop disease: 70.63 ± 0.69, against 70.67 ± 0.69
