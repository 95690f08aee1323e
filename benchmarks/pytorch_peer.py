"""The papers' pipeline in plain PyTorch and torchvision, as a researcher would write it."""

import random
from pathlib import Path

import torch
from PIL import Image, ImageFilter
from torchvision import transforms
from torchvision.models.resnet import BasicBlock, ResNet

TO_TENSOR = [
    transforms.ToTensor(),
    transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]
EVALUATION = transforms.Compose(
    [transforms.Resize((257, 257)), transforms.CenterCrop(224), *TO_TENSOR]
)
GLOBAL = transforms.Compose(
    [
        transforms.Resize((224, 224)),
        transforms.ColorJitter(0.4, 0.4, 0.4),
        transforms.RandomHorizontalFlip(),
        *TO_TENSOR,
    ]
)


def blur(picture: Image.Image) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


LOCAL = transforms.Compose(
    [
        transforms.RandomResizedCrop(96, (0.05, 0.14)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        transforms.RandomGrayscale(0.2),
        transforms.RandomApply([blur], 0.5),
        *TO_TENSOR,
    ]
)


def resnet10() -> torch.nn.Module:
    network = ResNet(BasicBlock, [1, 1, 1, 1])
    network.fc = torch.nn.Identity()
    return network


class Episodes(torch.utils.data.IterableDataset):
    """5-way episodes of 5 + 15 images: views [100, 3, 224, 224], and in training 450 crops."""

    def __init__(self, folder: str, training: bool) -> None:
        self.classes = [sorted(each.iterdir()) for each in sorted(Path(folder).iterdir())]
        self.training = training

    def __iter__(self):
        while True:
            rows = [random.sample(paths, 20) for paths in random.sample(self.classes, 5)]
            pictures = [[Image.open(path).convert("RGB") for path in row] for row in rows]
            view = GLOBAL if self.training else EVALUATION
            views = torch.stack([view(picture) for row in pictures for picture in row])
            if self.training:
                queries = [picture for row in pictures for picture in row[5:]]
                yield views, torch.stack([LOCAL(query) for query in queries for _ in range(6)])
            else:
                yield views


def loader(folder: str, training: bool):
    """One worker prepares the next episode while the model runs."""
    episodes = Episodes(folder, training)
    return iter(torch.utils.data.DataLoader(episodes, None, num_workers=1, prefetch_factor=1))
