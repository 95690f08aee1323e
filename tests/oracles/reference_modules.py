"""PyTorch modules under the names that the papers' checkpoints use, from the methods' description.

A head takes support [N, K, ...] and queries [N, Q, ...], and returns scores [N·Q, N].
"""

import torch
import torch.nn.functional as F
from torch import nn


def named(**parts):
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def norm(width, running=True):
    layer = nn.BatchNorm2d(width, track_running_stats=running)
    nn.init.uniform_(layer.weight, 0.5, 1.5), nn.init.normal_(layer.bias, 0, 0.1)
    if running:
        nn.init.uniform_(layer.running_var, 0.5, 1.5), nn.init.normal_(layer.running_mean, 0, 0.1)
    return layer


def rows(layer, x):
    return layer(x.reshape(-1, x.shape[-1], 1, 1)).reshape(*x.shape[:-1], -1)


class Residual(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        stride = 1 if inputs == width else 2
        self.C1, self.BN1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), norm(width)
        self.C2, self.BN2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), norm(width)
        if stride == 2:
            self.shortcut, self.BNshortcut = nn.Conv2d(inputs, width, 1, 2, bias=False), norm(width)

    def forward(self, x):
        short = self.BNshortcut(self.shortcut(x)) if hasattr(self, "shortcut") else x
        return F.relu(self.BN2(self.C2(F.relu(self.BN1(self.C1(x))))) + short)


class Block(nn.Module):
    """It lists its layers twice, as the checkpoints do."""

    def __init__(self, inputs, width=64, padding=1, pool=True, running=True):
        super().__init__()
        self.C, self.BN = nn.Conv2d(inputs, width, 3, padding=padding), norm(width, running)
        self.trunk = nn.Sequential(self.C, self.BN, nn.ReLU(), nn.MaxPool2d(1 + pool))

    def forward(self, x):
        return self.trunk(x)


def resnet10():
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), norm(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = map(Residual, (64, 64, 128, 256), (64, 128, 256, 512))
    return named(trunk=nn.Sequential(*stem, *blocks))


def conv4(relation=False, running=True):
    def block(n):
        early = n < 2
        return Block(
            64 if n else 3, 64, int(not (relation and early)), early or not relation, running
        )

    return named(trunk=nn.Sequential(*map(block, range(4))))


class RelationNet(nn.Module):
    def __init__(self, width, padding, flat):
        super().__init__()
        self.relation_module = named(
            layer1=Block(2 * width, width, padding, running=False),
            layer2=Block(width, width, padding, running=False),
            fc1=nn.Linear(flat, 8),
            fc2=nn.Linear(8, 1),
        )

    def forward(self, support, queries):
        m, means = self.relation_module, support.mean(1)
        pairs = torch.stack([torch.cat([p, q]) for q in queries.flatten(0, 1) for p in means])
        return m.fc2(F.relu(m.fc1(m.layer2(m.layer1(pairs)).flatten(1)))).view(-1, len(means))


class GNN(nn.Module):
    def __init__(self, width, ways):
        super().__init__()

        def edges(d):
            sizes = (d, 192, 192, 96, 96)
            return named(
                **{f"conv2d_{i}": nn.Conv2d(sizes[i - 1], sizes[i], 1) for i in range(1, 5)},
                **{f"bn_{i}": norm(sizes[i], False) for i in range(1, 5)},
                conv2d_last=nn.Conv2d(96, 1, 1),
            )

        d = [128 + ways + 48 * i for i in range(3)]
        self.fc = nn.Sequential(nn.Linear(width, 128), norm(128, False))
        self.gnn = named(
            **{f"layer_w{i}": edges(d[i]) for i in range(2)},
            **{
                f"layer_l{i}": named(fc=nn.Linear(2 * d[i], 48), bn=norm(48, False)) for i in (0, 1)
            },
            w_comp_last=edges(d[2]),
            layer_last=named(fc=nn.Linear(2 * d[2], ways)),
        )

    def forward(self, support, queries):
        (ways, shots), g = support.shape[:2], self.gnn
        z = rows(self.fc[1], self.fc[0](torch.cat([support, queries], 1)))
        y = F.pad(torch.eye(ways)[:, None].repeat(1, shots, 1), (0, 0, 0, 1))
        graphs = [z[:, [*range(shots), shots + i]] for i in range(queries.shape[1])]
        x = torch.stack([torch.cat([nodes, y], -1).flatten(0, 1) for nodes in graphs])
        for w, layer in ((g.layer_w0, g.layer_l0), (g.layer_w1, g.layer_l1), (g.w_comp_last, None)):
            e = (x[:, :, None] - x[:, None]).abs().permute(0, 3, 1, 2)
            for i in range(1, 5):
                e = F.leaky_relu(getattr(w, f"bn_{i}")(getattr(w, f"conv2d_{i}")(e)))
            a = (w.conv2d_last(e)[:, 0] - 1e8 * torch.eye(x.shape[1])).softmax(-1)
            both = torch.cat([x, a @ x], -1)
            if layer:
                x = torch.cat([x, F.leaky_relu(rows(layer.bn, layer.fc(both)))], -1)
        return g.layer_last.fc(both)[:, shots :: shots + 1].transpose(0, 1).flatten(0, 1)


class TPN(nn.Module):
    def __init__(self, width, flat):
        super().__init__()

        def layer(outputs):
            parts = nn.Conv2d(width, outputs, 3, padding=1), norm(outputs), nn.ReLU()
            return nn.Sequential(*parts, nn.MaxPool2d(2, 2, 1))

        self.relation = named(
            layer1=layer(width), layer2=layer(1), fc3=nn.Linear(flat, 18), fc4=nn.Linear(18, 1)
        )
        nn.init.constant_(self.relation.fc4.bias, 0.5)

    def forward(self, support, queries):
        m, (ways, shots) = self.relation, support.shape[:2]
        x = torch.cat([support.flatten(0, 1), queries.flatten(0, 1)])
        e = x.mean((2, 3)) / m.fc4(F.relu(m.fc3(m.layer2(m.layer1(x)).flatten(1))))
        w = torch.exp(-((e[:, None] - e) ** 2).mean(-1) / 2)
        mask = torch.zeros_like(w).scatter(1, w.topk(min(20, len(w))).indices, 1)
        w = w * (mask + mask.T > 0)
        root = torch.diag(w.sum(0) ** -0.5)
        y = torch.full((len(w), ways), 1 / ways)
        y[: ways * shots] = torch.eye(ways).repeat_interleave(shots, 0)
        return (torch.inverse(torch.eye(len(w)) - 0.99 * root @ w @ root) @ y)[ways * shots :]


def matched(support, queries, keys, cell):
    """MatchingNet after its support encoder."""
    f = queries.flatten(0, 1)
    h, c = f, torch.zeros_like(f)
    for _ in keys:
        h, c = cell(torch.cat([f, (h @ keys.T).softmax(1) @ keys], 1), (h, c))
        h = h + f
    h, keys = (x / (x.norm(dim=1, keepdim=True) + 1e-5) for x in (h, keys))
    attention = (100 * F.relu(h @ keys.T)).softmax(1)
    return (attention.unflatten(1, support.shape[:2]).sum(2) + 1e-6).log()


class Cell(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.x2h, self.h2h = nn.Linear(inputs, 4 * width), nn.Linear(width, 4 * width)

    def forward(self, x, state):
        i, f, g, o = (self.x2h(x) + self.h2h(state[0])).chunk(4, -1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class MatchingNet(nn.Module):
    """With the faulty encoder."""

    def __init__(self, width):
        super().__init__()
        self.G_encoder = named(lstm=Cell(width, width))
        self.FCE = named(lstmcell=Cell(2 * width, width))

    def forward(self, support, queries):
        s = support.flatten(0, 1)
        keys = s.clone()
        for direction in (1, -1):
            state = (torch.zeros_like(s[0]),) * 2
            for place in range(len(s)):
                state = self.G_encoder.lstm(s[direction * place], state)
                keys[place] += state[0]
        return matched(support, queries, keys, self.FCE.lstmcell)


class CAN(nn.Module):
    def __init__(self, positions):
        super().__init__()

        def convolution(inputs, width, kernel=3, stride=1):
            return nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False)

        def stage(inputs, width):
            block = named(
                **{
                    f"conv{i}": convolution(
                        width if i > 1 else inputs, width, 3, 2 if i == 2 else 1
                    )
                    for i in (1, 2, 3)
                },
                **{f"bn{i}": norm(width) for i in (1, 2, 3)},
                downsample=nn.Sequential(convolution(inputs, width, 1, 2), norm(width)),
            )
            return nn.ModuleList([block])

        widths = (64, 64, 128, 256, 512)
        stages = {f"layer{i}": stage(widths[i - 1], widths[i]) for i in range(1, 5)}
        self.base = named(conv1=convolution(3, 64), bn1=norm(64), **stages)
        squeeze = named(conv=nn.Conv2d(positions, 6, 1), bn=norm(6))
        self.cam = named(conv1=squeeze, conv2=nn.Conv2d(6, positions, 1))
        self.clasifier = nn.Conv2d(512, 64, 1)

    def maps(self, x):
        x = F.relu(self.base.bn1(self.base.conv1(x)))
        for b in (getattr(self.base, f"layer{i}")[0] for i in range(1, 5)):
            y = F.relu(b.bn2(b.conv2(F.relu(b.bn1(b.conv1(x))))))
            x = F.relu(b.bn3(b.conv3(y)) + b.downsample(x))
        return x

    def forward(self, support, queries):
        def attended(own, other):
            t = F.normalize(own, dim=0).T @ F.normalize(other, dim=0)
            v = self.cam.conv1.bn(self.cam.conv1.conv(t.mean(0).view(1, -1, 1, 1)))
            u = (t * self.cam.conv2(F.relu(v)).flatten()).mean(1)
            return (own * (1 + (u / 0.025).softmax(0))).mean(1)

        means, maps = support.mean(1).flatten(2), queries.flatten(0, 1).flatten(2)
        cosines = [
            F.cosine_similarity(attended(p, q), attended(q, p), 0) for q in maps for p in means
        ]
        return 7 * torch.stack(cosines).view(len(maps), -1)
