# Published 5-way accuracy in percent, as [1-shot, 5-shot], for training on mini-ImageNet.
# `fstf benchmark` shows a figure only beside a run of that recipe, unchanged but for `set`.

# The classes and the fewest images of each whole data set. An extract has fewer.
whole_sets:
  mini-ImageNet base: [64, 38400]
  mini-ImageNet novel: [20, 12000]
  CUB novel: [50, 2900]
  Cars novel: [49, 2000]
  Places novel: [91, 18200]
  Plantae novel: [50, 3000]
  ChestX: [7, 25000]
  ISIC: [7, 10000]
  EuroSAT: [10, 27000]
  CropDiseases: [38, 40000]

results:
  # Zhou et al., CVPR 2023
  - method: LDP-net
    recipe: ldpnet
    trained_shots: 5
    accuracy:
      CUB novel: [49.82, 70.39]
      Cars novel: [35.51, 52.84]
      Places novel: [53.82, 72.90]
      Plantae novel: [39.84, 58.49]
      ChestX: [23.01, 26.67]
      ISIC: [33.97, 48.06]
      EuroSAT: [65.11, 82.01]
      CropDiseases: [69.64, 89.40]
  - method: LDP-net, transductive
    recipe: ldpnet
    trained_shots: 5
    transductive: true
    accuracy:
      CUB novel: [55.94, 73.34]
      Cars novel: [37.44, 53.06]
      Places novel: [62.21, 75.47]
      Plantae novel: [41.04, 59.64]
      ChestX: [22.21, 26.88]
      ISIC: [33.44, 48.44]
      EuroSAT: [73.25, 84.05]
      CropDiseases: [81.24, 91.89]
  - method: MAML
    recipe: maml
    set: {protocol: paper}
    accuracy:
      ChestX: [null, 23.48]
      ISIC: [null, 40.13]
      EuroSAT: [null, 71.70]
      CropDiseases: [null, 78.05]
  - method: GNN+FT
    recipe: ft
    set: {head.name: gnn, protocol: paper}
    accuracy:
      CUB novel: [45.50, 64.97]
      Cars novel: [32.25, 46.19]
      Places novel: [53.44, 70.70]
      Plantae novel: [32.56, 49.66]
      ChestX: [22.00, 24.28]
      ISIC: [30.22, 40.87]
      EuroSAT: [55.53, 78.02]
      CropDiseases: [60.74, 87.07]
  - method: GNN+ATA
    recipe: ata
    set: {protocol: paper}
    accuracy:
      CUB novel: [45.00, 66.22]
      Cars novel: [33.61, 49.14]
      Places novel: [53.57, 75.48]
      Plantae novel: [34.42, 52.69]
      ChestX: [22.10, 24.32]
      ISIC: [33.21, 44.91]
      EuroSAT: [61.35, 83.75]
      CropDiseases: [67.47, 90.59]
  - method: GNN+AFA
    recipe: afa
    set: {protocol: paper}
    accuracy:
      CUB novel: [46.86, 68.25]
      Cars novel: [34.25, 49.28]
      Places novel: [54.04, 76.21]
      Plantae novel: [36.76, 54.26]
      ChestX: [22.92, 25.02]
      ISIC: [33.21, 46.01]
      EuroSAT: [63.12, 85.58]
      CropDiseases: [67.61, 88.06]
  - method: RelationNet+ATA
    recipe: ata
    set: {head.name: relationnet, protocol: paper}
    trained_shots: 5
    accuracy:
      CUB novel: [43.02, 59.36]
      Cars novel: [31.79, 42.95]
      Places novel: [51.16, 66.90]
      Plantae novel: [33.72, 45.32]
      ChestX: [22.14, 24.43]
      ISIC: [31.13, 40.38]
      EuroSAT: [55.69, 71.02]
      CropDiseases: [61.17, 78.20]
  # Sun et al., ICPR 2020
  - method: RelationNet
    recipe: relationnet
    set: {protocol: paper}
    accuracy:
      mini-ImageNet novel: [58.31, 72.72]
      CUB novel: [41.98, 58.75]
      Cars novel: [29.32, 38.91]
      Places novel: [50.87, 66.47]
      Plantae novel: [33.53, 47.40]
  - method: RelationNet, transductive
    recipe: relationnet
    set: {protocol: paper, head.accumulate: true}
    transductive: true
    accuracy:
      mini-ImageNet novel: [61.52, 73.64]
      CUB novel: [42.52, 59.10]
      Cars novel: [28.56, 37.45]
      Places novel: [53.63, 67.43]
      Plantae novel: [33.69, 46.51]
  - method: LRP-RelationNet
    recipe: relationnet
    set: {lrp: true, protocol: paper}
    accuracy:
      mini-ImageNet novel: [60.06, 73.63]
      CUB novel: [42.44, 59.30]
      Cars novel: [29.65, 39.19]
      Places novel: [50.59, 66.90]
      Plantae novel: [34.80, 48.09]
  - method: LRP-RelationNet, transductive
    recipe: relationnet
    set: {lrp: true, protocol: paper, head.accumulate: true}
    transductive: true
    accuracy:
      mini-ImageNet novel: [62.65, 74.67]
      CUB novel: [42.88, 59.22]
      Cars novel: [29.61, 38.31]
      Places novel: [53.07, 68.25]
      Plantae novel: [34.54, 47.67]
  - method: CAN
    recipe: can-egt
    accuracy:
      mini-ImageNet novel: [64.66, 79.61]
      CUB novel: [44.91, 63.09]
      Cars novel: [31.44, 41.46]
      Places novel: [56.90, 72.94]
      Plantae novel: [36.57, 50.45]
  - method: CAN, transductive
    recipe: can-egt
    transductive: true
    accuracy:
      mini-ImageNet novel: [67.74, 80.34]
      CUB novel: [46.63, 62.09]
      Cars novel: [30.06, 40.17]
      Places novel: [60.70, 74.44]
      Plantae novel: [36.69, 48.67]
  - method: LRP-CAN
    recipe: can-egt
    set: {lrp: true}
    accuracy:
      mini-ImageNet novel: [64.65, 80.89]
      CUB novel: [46.23, 66.58]
      Cars novel: [32.66, 43.86]
      Places novel: [56.96, 74.91]
      Plantae novel: [38.23, 53.25]
  - method: LRP-CAN, transductive
    recipe: can-egt
    set: {lrp: true}
    transductive: true
    accuracy:
      mini-ImageNet novel: [69.10, 82.56]
      CUB novel: [48.35, 66.57]
      Cars novel: [32.35, 42.57]
      Places novel: [61.60, 76.90]
      Plantae novel: [38.48, 51.63]
  - method: GNN
    recipe: gnn
    set: {protocol: paper}
    accuracy:
      mini-ImageNet novel: [64.47, 80.74]
      CUB novel: [46.76, 63.91]
      Cars novel: [30.97, 42.59]
      Places novel: [54.64, 72.14]
      Plantae novel: [37.39, 54.52]
  - method: LRP-GNN
    recipe: gnn
    set: {lrp: true, protocol: paper}
    accuracy:
      mini-ImageNet novel: [65.03, 82.03]
      CUB novel: [48.29, 64.44]
      Cars novel: [32.78, 46.20]
      Places novel: [54.83, 74.45]
      Plantae novel: [37.49, 54.46]
