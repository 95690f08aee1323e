"""What each step of a model will do with relevance, decided once for both engines."""

from dataclasses import dataclass
from typing import Any

from keras import layers

from ..backbones.folding import Affine, is_batch_norm, merge_affine
from ..backbones.graph import INPUT, Graph, Step, behaves_as
from ..errors import FewShotError
from ..linear_maps import Convolution
from . import attention_rules  # noqa: F401  (registers the rules of our own layers)
from . import layer_rules as known
from .composites import Composite, Epsilon, Flat, Rule, find_composite

_KINDS = {
    "identity": known.IDENTITIES,
    "elementwise": known.ELEMENTWISE,
    "move": known.MOVES,
    "average": known.AVERAGES,
    "sum": known.SUMS,
    "difference": known.DIFFERENCES,
    "product": known.PRODUCTS,
    "quotient": known.QUOTIENTS,
}


@dataclass(frozen=True)
class Plan:
    graph: Graph
    composite: Composite
    kinds: dict[Step, str]
    rules: dict[Step, Rule]  # of the linear steps, sums and batch normalisations
    non_negative: set[int]  # values that are, whatever the input
    gates: set[int]  # values that come from a sigmoid
    left_off: str | None  # the final activation, if the plan stops at the logits

    def smooths(self, step: Step) -> bool:
        if not (self.composite.smooth and _is_convolution(step)):
            return False
        uneven = step.operation.layer.kernel_size == (1, 1) or self.rules[step] == Flat()
        return uneven and step.operation.linear.strides == (2, 2)


def make_plan(graph: Graph, composite: str | Composite, *, to_logits: bool = False) -> Plan:
    """`to_logits` leaves off a final softmax or sigmoid."""
    composite = find_composite(composite)
    graph = merge_affine(
        graph,
        fold=composite.batch_norm == "fold",
        keep=lambda operation: known.registered_rule(operation) is not None,
    )
    left_off = None
    if to_logits and graph.steps:
        ending = known.activation_name(graph.steps[-1].operation)
        if ending in ("softmax", "logsoftmax", "sigmoid"):
            graph, left_off = graph.up_to(graph.steps[-1].inputs[0]), ending
    kinds = {step: _kind(step) for step in graph.steps}
    unknown = {type(s.operation): s.operation for s, kind in kinds.items() if kind == "unknown"}
    if unknown:
        names = ", ".join(map(describe, unknown.values()))
        raise FewShotError(f"no relevance rule for {names}: add one with fewshot_tf.register_rule")
    return Plan(graph, composite, kinds, _rules(kinds, composite), *_signs(kinds), left_off)


def describe(operation: Any) -> str:
    operation = operation.layer if isinstance(operation, Affine) else operation
    return f"{type(operation).__name__} {operation.name!r}"


def _kind(step: Step) -> str:
    operation = step.operation
    if isinstance(operation, Affine):
        return "linear"
    if rule := known.registered_rule(operation):
        return "identity" if rule is known.identity else "registered"
    if is_batch_norm(operation):
        return "norm"
    if (name := known.activation_name(operation)) in known.ACTIVATIONS:
        return "rectifier" if name in known.RECTIFIERS else "elementwise"
    return next(
        (kind for kind, group in _KINDS.items() if behaves_as(operation, *group)), "unknown"
    )


def _is_convolution(step: Step) -> bool:
    return isinstance(step.operation, Affine) and isinstance(step.operation.linear, Convolution)


def _keeps_bias(rule: Rule) -> bool:
    return isinstance(rule, Epsilon) and not rule.conserving


def _rules(kinds: dict[Step, str], composite: Composite) -> dict[Step, Rule]:
    # Depth counts the convolutions on the longest path, so a block's branches end level.
    depths, raw = {INPUT: 0}, {INPUT}
    for step, kind in kinds.items():
        depth = max((depths[value] for value in step.inputs), default=0) + _is_convolution(step)
        depths.update(dict.fromkeys(step.outputs, depth))
        if kind != "linear" and raw.issuperset(step.inputs):
            raw.update(step.outputs)
    lower_depth = round(max(depths.values()) * (1 - composite.upper_share))

    rules: dict[Step, Rule] = {}
    for step, kind in kinds.items():
        upper = composite.upper if depths[step.outputs[0]] > lower_depth else None
        own = upper or composite.convolution
        if _is_convolution(step) and composite.first and step.inputs[0] in raw:
            rules[step] = composite.first
        elif kind == "linear":
            rules[step] = own if _is_convolution(step) else composite.dense
        elif kind in ("sum", "difference"):
            rules[step] = upper or composite.sums
        elif kind == "norm" and composite.batch_norm == "fold" and _keeps_bias(own):
            rules[step] = own  # with no layer to fold into, it is a linear layer itself
    return rules


def _signs(kinds: dict[Step, str]) -> tuple[set[int], set[int]]:
    non_negative: set[int] = set()
    gates: set[int] = set()
    for step, kind in kinds.items():
        operation = step.operation
        # Interpolation can overshoot, and an operation can be given constants.
        keeps_sign = (
            kind in ("identity", "move", "average", "sum")
            and isinstance(operation, layers.Layer)
            and not isinstance(operation, layers.Resizing | layers.UpSampling2D)
        )
        if kind == "rectifier" or (keeps_sign and non_negative.issuperset(step.inputs)):
            non_negative.update(step.outputs)
        if known.activation_name(operation) in known.GATES or (
            kind in ("identity", "move") and gates.issuperset(step.inputs)
        ):
            gates.update(step.outputs)
    return non_negative, gates
