"""AttnLRP for one image's tokens in PyTorch, from the contribution of every input to every output.

Each function returns its output and a function from the output's relevance to the inputs'.
"""

import torch


def dense(x, kernel, bias, gamma):
    z = x @ kernel + bias

    def back(relevance):
        terms = torch.cat([x[:, :, None] * kernel, bias.expand(len(x), 1, -1)], 1)
        terms = torch.where(terms * z[:, None] > 0, (1 + gamma) * terms, terms)
        return (terms / terms.sum(1, keepdim=True) * relevance[:, None]).sum(2)[:, :-1]

    return z, back


def layer_norm(x, gamma, beta):
    centring = torch.eye(x.shape[1], dtype=x.dtype) - 1 / x.shape[1]
    centred, through_centring = dense(x, centring, torch.zeros_like(beta), 0)
    scaled = centred / (x.var(1, correction=0, keepdim=True) + 1e-6).sqrt() * gamma
    return scaled + beta, lambda relevance: through_centring(relevance * scaled / (scaled + beta))


def product(a, b):
    def back(relevance):
        shares = a[..., None] * b[:, None] * (relevance / (2 * (a @ b)))[:, :, None]
        return shares.sum(3), shares.sum(1)

    return a @ b, back


def block(x, w, heads, gamma):
    def linear(x, part):
        return dense(x, w[f"{part}_kernel"], w[f"{part}_bias"], gamma)

    def split(rows):
        return rows.reshape(len(x), heads, -1).transpose(0, 1)

    def join(parts):
        return parts.transpose(0, 1).flatten(1)

    first, through_first = layer_norm(x, w["attention_gamma"], w["attention_beta"])
    (q, through_q), (k, through_k), (v, through_v) = (
        linear(first, part) for part in ("query", "key", "value")
    )
    logits, through_logits = product(split(q) / (x.shape[1] / heads) ** 0.5, split(k).mT)
    attention = logits.softmax(-1)
    mixed, through_mixing = product(attention, split(v))
    update, through_update = linear(join(mixed), "attention")
    middle = x + w["attention_scale"] * update
    second, through_second = layer_norm(middle, w["mlp_gamma"], w["mlp_beta"])
    hidden, through_hidden = linear(second, "hidden")
    change, through_change = linear(torch.nn.functional.gelu(hidden), "mlp")
    output = middle + w["mlp_scale"] * change

    def back(relevance):
        skipped = relevance * middle / output
        relevance = skipped + through_second(through_hidden(through_change(relevance - skipped)))
        skipped = relevance * x / middle
        of_attention, of_v = through_mixing(split(through_update(relevance - skipped)))
        of_logits = logits * (of_attention - attention * of_attention.sum(-1, keepdim=True))
        of_q, of_k = through_logits(of_logits)
        of_first = through_q(join(of_q)) + through_k(join(of_k.mT)) + through_v(join(of_v))
        return skipped + through_first(of_first)

    return output, back
