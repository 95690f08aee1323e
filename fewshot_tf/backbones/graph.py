"""A Keras model as a flat list of steps, with nested models opened up."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from ..errors import FewShotError, require_known

INPUT = 0  # values are numbered; this one is the model's input


@dataclass(frozen=True, eq=False)
class Step:
    """One use of a layer or operation. `arguments` is its symbolic (args, kwargs), if any."""

    operation: Any
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    arguments: Any = None

    def __call__(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        if self.arguments is None:
            return [self.operation(*inputs)]
        given = iter(inputs)
        args, kwargs = keras.tree.pack_sequence_as(
            self.arguments,
            [
                next(given) if isinstance(leaf, keras.KerasTensor) else leaf
                for leaf in keras.tree.flatten(self.arguments)
            ],
        )
        if getattr(self.operation, "_call_has_training_arg", False):
            kwargs["training"] = False
        return keras.tree.flatten(self.operation(*args, **kwargs))


@dataclass(frozen=True)
class Graph:
    """Steps in an order in which they can run, from value `INPUT` to value `output`."""

    steps: tuple[Step, ...]
    output: int
    shape: tuple[int | None, ...]  # of the model's output

    def up_to(self, output: int) -> "Graph":
        """Only the steps that this value needs."""
        needed, steps = {output}, []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return replace(self, steps=tuple(reversed(steps)), output=output)

    def run(
        self, x: tf.Tensor, substitutes: Mapping[Step, Step] | None = None
    ) -> dict[int, tf.Tensor]:
        """Every value, in inference mode. A step with a substitute lets that do its work."""
        values = {INPUT: x}
        for step in self.steps:
            results = (substitutes or {}).get(step, step)([values[value] for value in step.inputs])
            values.update(zip(step.outputs, results, strict=True))
        return values


def behaves_as(operation: Any, *kinds: type) -> bool:
    """True for these classes, and for subclasses that compute the same thing."""
    return any(
        isinstance(operation, kind)
        and all(
            getattr(type(operation), method, None) is getattr(kind, method, None)
            for method in ("call", "convolution_op")
        )
        for kind in kinds
    )


def flatten(model: keras.Model, output: str | None = None) -> Graph:
    """The steps behind one output of a functional or Sequential model with one input."""
    function = _function_of(model)
    if function is None:
        raise FewShotError(
            f"model {model.name!r} has no graph of layers: "
            "make it functional, or Sequential and starting with keras.Input"
        )
    if len(function.inputs) != 1:
        raise FewShotError(f"model {model.name!r} has {len(function.inputs)} inputs: it needs one")
    steps: list[Step] = []
    results = _open(function, [INPUT], steps, itertools.count(INPUT + 1).__next__)
    structure = keras.tree.pack_sequence_as(function.output, results)
    names = function.output_names
    named = structure if isinstance(structure, dict) else dict(zip(names, results, strict=True))
    if output is None and len(results) > 1:
        raise FewShotError(
            f"model {model.name!r} has several outputs: set output to one of {', '.join(named)}"
        )
    if output is not None:
        require_known("output", output, named)
    last = results[0] if output is None else named[output]
    return Graph(tuple(steps), last, tuple(function.outputs[results.index(last)].shape)).up_to(last)


def _function_of(operation: Any) -> keras.Function | None:
    """The functional model that says all there is to this operation."""
    if behaves_as(operation, keras.Sequential):
        return operation._functional
    functional = isinstance(operation, keras.Model) and isinstance(operation, keras.Function)
    # Keras does not export its Functional class; a subclass may have replaced `call`.
    return operation if functional and operation.call.__module__.startswith("keras.") else None


def _open(
    function: keras.Function, inputs: list[int], steps: list[Step], new_value: Callable[[], int]
) -> list[int]:
    """Append the function's steps, and return its output values."""
    values = dict(zip(map(id, function.inputs), inputs, strict=True))
    for _, nodes in sorted(function._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if node.is_input:
                continue
            sources = [values[id(tensor)] for tensor in node.input_tensors]
            if (nested := _function_of(node.operation)) is not None:
                results = _open(nested, sources, steps, new_value)
            else:
                results = [new_value() for _ in node.outputs]
                arguments = (node.arguments.args, node.arguments.kwargs)
                steps.append(Step(node.operation, tuple(sources), tuple(results), arguments))
            values.update(zip(map(id, node.outputs), results, strict=True))
    return [values[id(tensor)] for tensor in function.outputs]
