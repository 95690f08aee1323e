"""Which module of a reference implementation each of our layers is."""

import re

# Each of our layers' names is a pattern, and the module its replacement.
_RESNET10 = {
    "stem_conv": "trunk.0",
    "stem_bn": "trunk.1",
    **{
        f"stage{stage}_block1_{ours}": f"trunk.{stage + 3}.{theirs}"
        for stage in range(1, 5)
        for ours, theirs in {
            **{"a_conv": "C1", "a_bn": "BN1", "b_conv": "C2", "b_bn": "BN2"},
            **{"shortcut_conv": "shortcut", "shortcut_bn": "BNshortcut"},
        }.items()
    },
}
_CONV4 = {
    f"stage{stage + 1}_{ours}": f"trunk.{stage}.{theirs}"
    for stage in range(4)
    for ours, theirs in (("conv", "C"), ("bn", "BN"))
}
_RESNET12 = {
    "stem_(conv|bn)": r"base.\g<1>1",
    **{
        rf"stage(\d)_block1_{c}_(conv|bn)": rf"base.layer\1.0.\g<2>{n}"
        for n, c in enumerate("abc", 1)
    },
    r"stage(\d)_block1_shortcut_conv": r"base.layer\1.0.downsample.0",
    r"stage(\d)_block1_shortcut_bn": r"base.layer\1.0.downsample.1",
}
_EDGES = {
    rf"edges{layer}_{ours}": rf"gnn.{module}.{theirs}"
    for layer, module in enumerate(("layer_w0", "layer_w1", "w_comp_last"))
    for ours, theirs in {
        r"dense(\d)": r"conv2d_\1",
        r"bn(\d)": r"bn_\1",
        "logit": "conv2d_last",
    }.items()
}
_HEADS = {
    r"relation(\d)_conv": r"relation_module.layer\1.C",
    r"relation(\d)_bn": r"relation_module.layer\1.BN",
    "relation_hidden": "relation_module.fc1",
    "relation_score": "relation_module.fc2",
    "embedding": "fc.0",
    "embedding_bn": "fc.1",
    **_EDGES,
    "graph2_dense": "gnn.layer_last.fc",
    r"graph(\d)_dense": r"gnn.layer_l\1.fc",
    r"graph(\d)_bn": r"gnn.layer_l\1.bn",
    r"scale(\d)_conv": r"relation.layer\1.0",
    r"scale(\d)_bn": r"relation.layer\1.1",
    "scale_hidden": "relation.fc3",
    "scale_last": "relation.fc4",
    "forward_lstm": "G_encoder.lstm",
    "query_lstm": "FCE.lstmcell",
    "fusion_squeeze": "cam.conv1.conv",
    "fusion_bn": "cam.conv1.bn",
    "fusion_expand": "cam.conv2",
    "classifier": "classifier",
}
_BACKBONES = {"resnet10": _RESNET10, "resnet12": _RESNET12}
_ROLES = {
    "kernel": ["weight"],
    "bias": ["bias"],
    "gamma": ["weight"],
    "beta": ["bias"],
    "moving_mean": ["running_mean"],
    "moving_variance": ["running_var"],
}
_LSTM_ROLES = {
    "kernel": ["x2h.weight"],
    "recurrent_kernel": ["h2h.weight"],
    "bias": ["x2h.bias", "h2h.bias"],
}
# Counters, repeated tensors, the noise of feature-wise transformation, and source classifiers.
UNNEEDED = re.compile(
    r".*\.(num_batches_tracked|gamma|beta)|.+\.trunk\.\d\.\w+|(classifier|clasifier)\..*"
)


def tensor_names(backbone: str, layer: str, weight: str) -> list[str]:
    """The tensors whose sum is this weight."""
    modules = _BACKBONES.get(backbone, _CONV4) | _HEADS
    module = next(m.expand(new) for old, new in modules.items() if (m := re.fullmatch(old, layer)))
    roles = _LSTM_ROLES if layer.endswith("_lstm") else _ROLES
    return [f"{module}.{role}" for role in roles[weight]]
