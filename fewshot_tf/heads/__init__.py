"""Heads, one to a file. `base.Head` gives the contract."""

from typing import Any

import keras

from ..backbones import feature_shape
from ..errors import FewShotError, require_known
from ..options import require_options
from .auto import Auto
from .base import Head
from .baseline_plus import BaselinePlus
from .can import CAN
from .finetune import FineTune
from .gnn import GNN
from .logreg import LogReg
from .maml import MAML
from .matchingnet import MatchingNet
from .metaoptnet import MetaOptNet
from .probe import Probe
from .proto import Proto
from .relationnet import RelationNet
from .tpn import TPN

HEADS: dict[str, type[Head]] = {
    "auto": Auto,
    "baseline++": BaselinePlus,
    "can": CAN,
    "finetune": FineTune,
    "gnn": GNN,
    "logreg": LogReg,
    "maml": MAML,
    "matchingnet": MatchingNet,
    "metaoptnet": MetaOptNet,
    "probe": Probe,
    "proto": Proto,
    "relationnet": RelationNet,
    "tpn": TPN,
}


def build_head(name: str, backbone: keras.Model, size: int, **options: Any) -> Head:
    """A head for this backbone at this input size; any weights it has are random."""
    require_known("head", name, HEADS)
    kind = HEADS[name]
    require_options(f"{name} option", options, kind)
    if kind.feature not in backbone.output:
        raise FewShotError(
            f"the {name} head reads the {kind.feature!r} feature, which {backbone.name} lacks: "
            "choose another head or backbone"
        )
    head = kind.for_backbone(backbone, **options)
    head.build(feature_shape(backbone, kind.feature, size))
    return head


def head_name(head: Head) -> str:
    return next(name for name, kind in HEADS.items() if type(head) is kind)
