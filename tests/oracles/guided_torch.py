"""RelationNet, GNN, CAN and their guided training in plain PyTorch, with no algebraic shortcuts.

Written from the papers' description. Weights are a dict of tensors in Keras' layout, under
"layer/weight". An episode is channels-first: support [S, ...], one-hot labels [S, N], and
queries [Q, ...], class by class.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn


def stab(z):
    return z + torch.where(z >= 0, 0.01, -0.01)


def omega(relevance, axis):
    top = relevance.abs().amax(axis, keepdim=True)
    return 1 + relevance / torch.where(top > 0, top, 1.0)


def training_start(scores):
    p = scores.softmax(-1)
    return torch.log((scores.shape[-1] - 1) * (p + 0.01) / (1.01 - p))


def picture_start(scores, target):
    p = scores.softmax(-1)
    return F.one_hot(target, p.shape[-1]) * torch.log((p.shape[-1] - 1) * p / (1 - p))


def class_means(support, labels):
    return torch.stack([support[column > 0].mean(0) for column in labels.T])


class Net:
    """`batch` normalises by the batch's statistics; `running` collects the updated averages."""

    def __init__(self, weights, batch, paper=False):
        self.w, self.batch, self.paper = weights, batch, paper
        self.running = {k: v.detach().clone() for k, v in weights.items() if "moving" in k}
        self.recording = True

    def dense(self, name, x):
        return x @ self.w[f"{name}/kernel"] + self.w[f"{name}/bias"]

    def kernel(self, name):
        return self.w[f"{name}/kernel"].permute(3, 2, 0, 1)

    def norm(self, name, x):
        """Over axis 1."""
        kept = [self.running[f"{name}/moving_{part}"] for part in ("mean", "variance")]
        if self.batch and not self.recording:
            kept = [None, None]
        return F.batch_norm(x, *kept, self.w[f"{name}/gamma"], self.w[f"{name}/beta"], self.batch)

    def last_axis_norm(self, name, x):
        return self.norm(name, x.reshape(-1, x.shape[-1])).reshape(x.shape)

    def epsilon(self, name, x, relevance):
        kernel = self.w[f"{name}/kernel"]
        return x * ((relevance / stab(x @ kernel)) @ kernel.T)

    def losses(self, support, labels, queries, truth, lrp):
        """The scores, the training relevance or None, and the loss."""
        scores, logits, kept = self.forward(support, labels, queries)
        if not lrp:
            return scores, None, self.loss(logits, truth)
        self.recording = False
        relevance, weighted = self.guided(kept)
        self.recording = True
        xi, lam = self.loss_weights(len(support) == labels.shape[1])
        return scores, relevance, xi * self.loss(logits, truth) + lam * self.loss(weighted, truth)

    def loss_weights(self, one_shot):
        return 1.0, 0.5 if one_shot else 1.0


class RelationNet(Net):
    def module(self, x):
        self.pad = int(x.shape[-1] < 10)
        blocks = []
        for name in ("relation1", "relation2"):
            bias = self.w[f"{name}_conv/bias"]
            y = F.conv2d(x, self.kernel(f"{name}_conv"), bias, padding=self.pad)
            y = F.relu(self.norm(f"{name}_bn", y))
            pooled, winners = F.max_pool2d(y, min(2, y.shape[-1]), return_indices=True)
            blocks.append((name, x, y, winners))
            x = pooled
        flat = x.permute(0, 2, 3, 1).flatten(1)
        hidden = F.relu(self.dense("relation_hidden", flat))
        return self.dense("relation_score", hidden), (blocks, flat, hidden)

    def forward(self, support, labels, queries):
        means = class_means(support, labels)
        pairs = torch.stack([torch.cat([mean, query]) for query in queries for mean in means])
        raw, inner = self.module(pairs)
        scores = raw.reshape(len(queries), -1)
        return scores, scores, (pairs, scores, inner)

    @torch.no_grad()
    def explain(self, kept, start):
        blocks, flat, hidden = kept[2]
        r = self.epsilon("relation_score", hidden, start.reshape(-1, 1)) * (hidden > 0)
        r = self.epsilon("relation_hidden", flat, r)
        r = r.reshape(blocks[1][3].permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
        for name, x, y, winners in reversed(blocks):
            r = F.max_unpool2d(r, winners, min(2, y.shape[-1]), output_size=y.shape) * (y > 0)
            plus = self.kernel(f"{name}_conv").clamp(min=0)
            z = F.conv2d(x, plus, padding=self.pad)
            r = x * F.conv_transpose2d(r / torch.where(z == 0, 1e-7, z), plus, padding=self.pad)
        return r

    def guided(self, kept):
        pairs, scores, _ = kept
        relevance = self.explain(kept, training_start(scores))
        weighted = self.module(pairs * omega(relevance, 1))[0]
        return relevance.permute(0, 2, 3, 1), weighted.reshape(scores.shape)

    def query_picture(self, kept, target):
        r = self.explain(kept, picture_start(kept[1], target)).unflatten(0, kept[1].shape)
        return r[torch.arange(len(target)), target].chunk(2, 1)[1]

    def loss(self, scores, truth):
        return F.mse_loss(scores.sigmoid(), truth)


class GNN(Net):
    def adjacency(self, name, x):
        e = (x[:, :, None] - x[:, None]).abs()
        for i in range(1, 5):
            e = F.leaky_relu(
                self.last_axis_norm(f"{name}_bn{i}", self.dense(f"{name}_dense{i}", e))
            )
        logits = self.dense(f"{name}_logit", e)[..., 0]
        return (logits - 1e8 * torch.eye(x.shape[1])).softmax(-1)

    def graph(self, x):
        layers = []
        for i in range(3):
            a = self.adjacency(f"edges{i}", x)
            layers.append((x, a))
            y = self.dense(f"graph{i}_dense", torch.cat([x, a @ x], -1))
            if i < 2:
                x = torch.cat([x, F.leaky_relu(self.last_axis_norm(f"graph{i}_bn", y))], -1)
        return y, layers

    def of_queries(self, outputs):
        return outputs[:, self.supports :].transpose(0, 1).flatten(0, 1)

    def forward(self, support, labels, queries):
        self.supports, ways = labels.shape
        z = self.norm("embedding_bn", self.dense("embedding", torch.cat([support, queries])))
        known, unknown = z[: self.supports], z[self.supports :]
        count = len(queries) // ways if self.paper else len(queries)
        z = torch.stack([torch.cat([known, unknown[i::count]]) for i in range(count)])
        y = F.pad(labels, (0, 0, 0, z.shape[1] - self.supports)).expand(count, -1, -1)
        outputs, layers = self.graph(torch.cat([z, y], -1))
        scores = self.of_queries(outputs)
        return scores, scores, (z, y, outputs, layers, queries)

    def through(self, i, layers, r):
        x, a = layers[i]
        ra, rb = self.epsilon(f"graph{i}_dense", torch.cat([x, a @ x], -1), r).chunk(2, -1)
        return x * (ra / stab(x) + a.transpose(1, 2) @ (rb / stab(a @ x)))

    @torch.no_grad()
    def explain(self, layers, start, conserve):
        r2 = self.through(2, layers, start)
        r1 = self.through(1, layers, r2[..., -48:])
        r0 = self.through(0, layers, r1[..., -48:] + conserve * r2[..., -96:-48])
        return r0[..., :128] + r1[..., :128] + r2[..., :128]

    def guided(self, kept):
        z, y, outputs, layers, _ = kept
        relevance = self.explain(layers, training_start(outputs), conserve=False)
        weighted = self.graph(torch.cat([z * omega(relevance, -1), y], -1))[0]
        return relevance, self.of_queries(weighted)

    def query_picture(self, kept, target):
        _, _, outputs, layers, queries = kept
        start = torch.zeros_like(outputs)
        start[:, -1] = picture_start(outputs[:, -1], target)
        return self.epsilon("embedding", queries, self.explain(layers, start, True)[:, -1])

    def loss(self, scores, truth):
        return F.cross_entropy(scores, truth)


class CAN(Net):
    def attention(self, t):
        v = self.last_axis_norm("fusion_bn", self.dense("fusion_squeeze", t.mean(2)))
        w = self.dense("fusion_expand", F.relu(v))
        return 1 + ((t * w[:, :, None]).mean(3) / 0.025).softmax(-1)

    def forward(self, support, labels, queries):
        """Attended maps are [Q, N, C, H, W]."""
        means = class_means(support, labels)
        units = [F.normalize(maps.flatten(2), dim=1) for maps in (means, queries)]
        m = torch.einsum("nci,qcj->qnij", *units)
        self.on_prototype, self.on_query = (
            self.attention(t).unflatten(2, queries.shape[2:]) for t in (m, m.transpose(2, 3))
        )
        self.attended = self.on_query[:, :, None] * queries[:, None]
        p = F.normalize((self.on_prototype[:, :, None] * means).mean((3, 4)), dim=2)
        terms = F.normalize(self.attended.mean((3, 4)), dim=2) * p
        local = F.normalize(self.attended, dim=2) * p[..., None, None]
        scores = 7 * terms.sum(2)
        return scores, 7 * local.sum(2), (scores, terms, local)

    def explain(self, terms, start):
        channels = start[..., None] * terms / stab(terms.sum(2, keepdim=True))
        means = self.attended.mean(4)
        rows = channels[..., None] * means / stab(means.sum(3, keepdim=True))
        return channels, rows[..., None] * self.attended / stab(self.attended.sum(4, keepdim=True))

    def guided(self, kept):
        scores, terms, local = kept
        channels, places = self.explain(terms, training_start(scores))
        weights = omega(channels, 2)[..., None, None] * omega(places, 2)
        return channels, 7 * (local * weights).sum(2)

    def query_picture(self, kept, target):
        places = self.explain(kept[1], picture_start(kept[0], target))[1]
        return places[torch.arange(len(target)), target]

    def loss(self, logits, truth):
        wanted = truth.argmax(1)[:, None, None].expand(-1, *logits.shape[2:])
        return 0.5 * F.cross_entropy(logits, wanted)

    def loss_weights(self, one_shot):
        return 0.0, 1.0

    def global_loss(self, truth, classes):
        own = self.attended[torch.arange(len(truth)), truth.argmax(1)].permute(0, 2, 3, 1)
        logits = self.dense("source_classifier", own).permute(0, 3, 1, 2)
        return F.cross_entropy(logits, classes[:, None, None].expand(-1, *logits.shape[2:]))


HEADS = {"relationnet": RelationNet, "gnn": GNN, "can": CAN}


def episode(net, features, batch, lrp):
    """`Net.losses` for a learner's batch of one episode, with CAN's global loss."""
    labels, truth = batch["support_labels"][0], batch["query_labels"][0]
    features = features.mean((2, 3)) if isinstance(net, GNN) else features
    support, queries = features[: len(labels)], features[len(labels) :]
    scores, relevance, loss = net.losses(support, labels, queries, truth, lrp)
    if isinstance(net, CAN):
        loss = loss + net.global_loss(truth, batch["query_classes"][0].long())
    return scores, relevance, loss


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.branch = nn.Sequential(
            *(unit(inputs, width), nn.ReLU(), unit(width, width, stride=2), nn.ReLU()),
            unit(width, width),
        )
        self.shortcut = unit(inputs, width, 1, 2)

    def forward(self, x):
        return F.relu(self.branch(x) + self.shortcut(x))


def unit(inputs, width, kernel=3, stride=1):
    convolution = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width))


def resnet12():
    blocks = (Block(*widths) for widths in pairwise((64, 64, 128, 256, 512)))
    return nn.Sequential(unit(3, 64), nn.ReLU(), *blocks)
