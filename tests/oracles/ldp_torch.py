"""ResNet-10 from torchvision, and one LDP-net step written from the method's description."""

import torch
from torchvision.models.resnet import BasicBlock, ResNet


def resnet10():
    network = ResNet(BasicBlock, [1, 1, 1, 1])
    network.fc = torch.nn.Identity()
    return network


def tensor_names():
    """Our (layer, weight) for each of torchvision's tensors."""
    pairs = {"stem": ("conv1", "bn1")}
    for stage in range(1, 5):
        ours, theirs = f"stage{stage}_block1", f"layer{stage}.0"
        pairs[f"{ours}_a"] = (f"{theirs}.conv1", f"{theirs}.bn1")
        pairs[f"{ours}_b"] = (f"{theirs}.conv2", f"{theirs}.bn2")
        if stage > 1:
            pairs[f"{ours}_shortcut"] = (f"{theirs}.downsample.0", f"{theirs}.downsample.1")
    statistics = {
        "weight": "gamma",
        "bias": "beta",
        "running_mean": "moving_mean",
        "running_var": "moving_variance",
    }
    names = {}
    for ours, (conv, norm) in pairs.items():
        names[f"{conv}.weight"] = (f"{ours}_conv", "kernel")
        names |= {f"{norm}.{key}": (f"{ours}_bn", value) for key, value in statistics.items()}
    return names


def variables_of(backbone):
    return {name: getattr(backbone.get_layer(a), b) for name, (a, b) in tensor_names().items()}


def as_torch(array):
    tensor = torch.tensor(array.numpy())
    return tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor


def copy_of(backbone):
    network = resnet10()
    state = {name: as_torch(variable) for name, variable in variables_of(backbone).items()}
    network.load_state_dict(state, strict=False)
    return network


def ldp_loss(student, teacher, support, queries, crops, pairs, weights=(1.0, 0.15), swap=False):
    """support [N, K, 3, H, W], queries [N, Q, 3, H, W], crops [N, Q, R, 3, h, w]."""
    (ways, shots), (per_class, views) = support.shape[:2], crops.shape[1:3]
    features = student(torch.cat([support.flatten(0, 1), queries.flatten(0, 1)]))
    prototypes = features[: ways * shots].view(ways, shots, -1).mean(1)
    with torch.no_grad():
        local_features = teacher(crops.flatten(0, 2))

    def log_probabilities(points):
        return (-((points[:, None] - prototypes[None]) ** 2).sum(-1)).log_softmax(-1)

    whole = log_probabilities(features[ways * shots :]).view(ways, per_class, 1, ways)
    local = log_probabilities(local_features).view(ways, per_class, views, ways)

    def entropy(whole, local):
        terms = local.detach().exp() * whole if swap else whole.exp() * local
        return -terms.sum(-1).mean()

    classification = -sum(whole[k, :, 0, k].mean() for k in range(ways)) / ways
    cross = sum(entropy(whole[:, a], local[:, b]) for a, b in pairs) / len(pairs)
    return classification + weights[0] * entropy(whole, local) + weights[1] * cross


@torch.no_grad()
def follow(teacher, student, momentum):
    for average, value in zip(teacher.parameters(), student.parameters(), strict=True):
        average.mul_(momentum).add_(value, alpha=1 - momentum)
