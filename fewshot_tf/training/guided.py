"""Explanation-guided training (Sun et al., ICPR 2020), for any head that can explain its pass.

The head explains its own prediction, the features are weighted by their relevance, and the
head runs again on those. The backbone runs once, and the trained model is an ordinary one.
"""

from typing import Any

import keras
import tensorflow as tf

from ..errors import FewShotError, require_known
from ..explain.engines import ENGINES
from ..explain.innvestigate import relation
from ..explain.innvestigate.environment import find_python
from ..heads import Head, head_name
from ..heads.base import Trace
from ..heads.trained import TrainedHead
from ..layers import serializable
from ..settings import Settings
from .batches import Batch
from .episodic import Episodic


def require_guidable(name: str, head: type[Head]) -> None:
    if not issubclass(head, TrainedHead):
        raise FewShotError(
            f"--lrp trains RelationNet, GNN and CAN, not the {name} head: "
            "choose one of those recipes"
        )


@serializable
class Guided(Episodic):
    """Loss = `plain_weight` × the head's loss + `guided_weight` × that on weighted features.

    A weight of None is the paper's for this head and number of shots. Without `lrp` this is
    plain episodic training, so that the learners built on this one can do either.
    """

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        lrp: bool = True,
        engine: str = "native",
        plain_weight: float | None = None,
        guided_weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        if lrp:
            require_guidable(head_name(head), type(head))
        require_known("engine", engine, ENGINES)
        if engine == "innvestigate":
            relation.require_relationnet(head_name(head))
        self.lrp, self.engine = lrp, engine
        self.plain_weight, self.guided_weight = plain_weight, guided_weight

    @classmethod
    def check(cls, settings: Settings, domains: int) -> None:
        if settings.engine == "innvestigate":
            relation.require_relationnet(settings.head["name"])
            find_python()

    def feature_relevance(self, trace: Trace) -> tf.Tensor:
        if self.engine == "innvestigate":
            return relation.feature_relevance(self.head, trace)
        return self.head.feature_relevance(trace)

    def head_loss(self, trace: Trace, batch: Batch, training: bool) -> tf.Tensor:
        plain = super().head_loss(trace, batch, training)
        if not (self.lrp and training):
            return plain
        logits = self.head.guided_logits(trace, self.feature_relevance(trace))
        _, supports, ways = batch["support_labels"].shape
        plain_weight, guided_weight = self.head.loss_weights(one_shot=supports == ways)
        plain_weight = plain_weight if self.plain_weight is None else self.plain_weight
        guided_weight = guided_weight if self.guided_weight is None else self.guided_weight
        return plain_weight * plain + guided_weight * self.head.loss(logits, batch["query_labels"])
