"""The outputs that signatures have in common."""

import tensorflow as tf

from ..classifier import UNFAMILIAR_ABOVE

Tensors = dict[str, tf.Tensor]


def labelled(label: tf.Tensor, answer: Tensors, valid: tf.Tensor) -> Tensors:
    """A head's answer under the names that clients see."""
    outputs = {"label": label, "probabilities": answer["probabilities"]}
    if "unfamiliarity" in answer:
        outputs["unfamiliarity"] = answer["unfamiliarity"]
        outputs["unfamiliar"] = answer["unfamiliarity"] > UNFAMILIAR_ABOVE
    return blanked(outputs, valid)


def blanked(outputs: Tensors, valid: tf.Tensor) -> Tensors:
    """With "valid", and with zeros and empty strings wherever that is false."""

    def blank(value: tf.Tensor) -> tf.Tensor:
        spread = valid[(..., *[None] * (value.shape.rank - valid.shape.rank))]
        return tf.where(spread, value, tf.zeros((), value.dtype))

    return {name: blank(value) for name, value in outputs.items()} | {"valid": valid}
