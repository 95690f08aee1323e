"""Composites: which rule each linear layer of a network gets. They are data, for either engine."""

from dataclasses import dataclass
from typing import Literal

from ..errors import FewShotError, require_known
from ..rules import EPSILON


@dataclass(frozen=True)
class Epsilon:
    """In proportion to the contributions. With `bias`, the bias keeps its share.

    Any fixed `epsilon` is large for some network, so by default only exact zeros are guarded.
    `conserving` hands the bias's share to the positive contributions. Without that, large
    biases can keep more than all the relevance, and a predicted class's map turns negative.
    """

    epsilon: float = 0.0
    bias: bool = True
    conserving: bool = False

    def __post_init__(self) -> None:
        if not self.epsilon >= 0:
            raise FewShotError(f"epsilon is {self.epsilon}: make it zero or more")


@dataclass(frozen=True)
class AlphaBeta:
    """Positive contributions share `alpha` times the relevance, negative ones `1 - alpha` times."""

    alpha: float = 2.0

    def __post_init__(self) -> None:
        if not self.alpha >= 1:
            raise FewShotError(f"alpha is {self.alpha}: make it at least 1")


@dataclass(frozen=True)
class ZPlus(AlphaBeta):
    """To the positive contributions alone."""

    alpha: float = 1.0


@dataclass(frozen=True)
class Gamma:
    """Contributions with their output's sign count `1 + gamma` times."""

    gamma: float = 0.25


@dataclass(frozen=True)
class Flat:
    """Evenly over a unit's inputs."""


@dataclass(frozen=True)
class WSquare:
    """In proportion to the squared weights."""


@dataclass(frozen=True)
class ZBox:
    """For a first layer, whose inputs lie between bounds."""


SumRule = Epsilon | AlphaBeta | Gamma
Rule = SumRule | Flat | WSquare | ZBox


@dataclass(frozen=True)
class Composite:
    """A rule for each kind and depth of layer.

    `first` replaces the rule of convolutions that see the input. `upper` replaces `convolution` and
    `sums` in the last `upper_share` of the convolutions. Batch normalisation is folded into the
    layer before it, or passes relevance unchanged, or keeps the share of its shift. `smooth`
    evens out the lattice that a stride of 2 leaves in 1 × 1 convolutions and under the flat rule.
    """

    convolution: Rule
    sums: SumRule
    dense: Rule = Epsilon()
    first: Rule | None = None
    upper: SumRule | None = None
    upper_share: float = 0.25
    batch_norm: Literal["fold", "pass", "share"] = "fold"
    smooth: bool = False

    def __post_init__(self) -> None:
        require_known(
            "treatment of batch normalisation", self.batch_norm, ("fold", "pass", "share")
        )
        if ZBox() in (self.convolution, self.dense):
            raise FewShotError("ZBox needs the input's bounds: use it as the `first` rule only")


_PAPER_EPSILON = Epsilon(EPSILON, bias=False)
_UPPER = Epsilon(conserving=True)
COMPOSITES = {
    # Sun et al., "Explanation-guided training for cross-domain few-shot classification" (2020)
    "paper": Composite(ZPlus(), _PAPER_EPSILON, _PAPER_EPSILON, batch_norm="pass"),
    "paper-can": Composite(AlphaBeta(1.5), _PAPER_EPSILON, _PAPER_EPSILON, batch_norm="share"),
    "epsilon": Composite(Epsilon(), Epsilon()),
    "epsilon-plus": Composite(ZPlus(), ZPlus()),
    "epsilon-plus-flat": Composite(ZPlus(), ZPlus(), first=Flat()),
    "epsilon-alpha2-flat": Composite(AlphaBeta(2.0), ZPlus(), first=Flat()),
    "epsilon-gamma-box": Composite(Gamma(), Gamma(), first=ZBox()),
    "upper-epsilon-plus-flat": Composite(ZPlus(), ZPlus(), first=Flat(), upper=_UPPER, smooth=True),
    "upper-epsilon-gamma-box": Composite(Gamma(), Gamma(), first=ZBox(), upper=_UPPER, smooth=True),
}
DEFAULT_COMPOSITE = "upper-epsilon-plus-flat"


def find_composite(composite: str | Composite) -> Composite:
    if isinstance(composite, Composite):
        return composite
    require_known("composite", composite, COMPOSITES)
    return COMPOSITES[composite]
