description: A small LRP-GNN on Conv-4, to try the method offline; 5 classes only
commands:
  - fstf train pretrain-small --backbone conv4 --epochs 8 --set optimizer.learning_rate=0.05
    --data mini_imagenet_train.zip --precision bfloat16 --out pretrain
  - fstf train gnn-small --lrp --init pretrain --set learner.backbone_rate=0.3
    --data mini_imagenet_train.zip --precision bfloat16 --out run
  - python benchmarks/pack_weights.py run lrp-gnn-conv4
data: 240 images of each of mini-ImageNet's 64 base classes, at 84 px
terms: ImageNet's, which allow non-commercial research and education only
accuracy:
  protocol: 5-way 5-shot, inductive, 100 episodes of extracts, in percent with 95% intervals
  mini-ImageNet test: 48.6 ± 1.6, against 53.1 ± 1.8 for its pre-trained backbone with logreg
  EuroSAT: 57.2 ± 1.9, against 68.0 ± 1.6
