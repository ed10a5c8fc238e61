"""The tensors that a `Collection` stands for in a graph."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import root_graph, upstream, v1
from gantrain._base.names import named, numbered
from gantrain._loop.run import Run
from gantrain.debug._tensors import Named, activations, loss_terms, sides, weights

ByName = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
Pairs = Iterator[tuple[str, Any]]

REDUCTIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "min": tf.reduce_min,
    "max": tf.reduce_max,
    "mean": tf.reduce_mean,
    "std": tf.math.reduce_std,
    "l1": lambda x: tf.reduce_sum(tf.abs(x)),
    "l2": lambda x: tf.sqrt(tf.reduce_sum(tf.square(x))),
}


def _gradients(run: Run) -> Named:
    players = run.players.values()
    return {v.op.name: gradient for player in players for gradient, v in player.gradients}


def _losses(run: Run) -> Named:
    return {side.name: side.loss for side in sides(run)} | named(
        "terms", loss_terms(run, summarized=True)
    )


def _fields(run: Run, generator: str, real: str, generated: str) -> Named:
    found: Named = {}
    for side in sides(run):
        get = side.model._asdict().get
        both = {"real": get(real), "generated": get(generated)}
        found |= named(side.name, side.sees(get(generator) if side.player == "generator" else both))
    return found


BUILT_IN: dict[str, Callable[[Run], Named]] = {
    "weights": lambda _: weights(),
    "gradients": _gradients,
    "losses": _losses,
    "inputs": lambda run: _fields(run, "generator_inputs", "real_data", "generated_data"),
    "outputs": lambda run: _fields(
        run, "generated_data", "discriminator_real_outputs", "discriminator_gen_outputs"
    ),
}


def select(run: Run, collection: Any) -> Named:
    """The tensors that a `Collection` saves, by their names within it."""
    found = numbered(
        (name, _savable(f"{collection.name}/{name}", value))
        for key, nest in _chosen(run, collection)
        for name, value in named(key, nest).items()
    )
    if not found:
        raise ValueError(
            f"The collection {collection.name!r} has no tensors. Those that describe the players "
            "need train ops from `gan_train_ops`."
        )
    if not collection.reductions:
        return found
    if text := [name for name, tensor in found.items() if tensor.dtype == tf.string]:
        raise TypeError(f"`reductions` need numbers, but {text[0]!r} is text. Record it apart.")
    # In float64, where sums of squares neither overflow nor lose their small terms.
    return {
        f"{name}/{reduction}": REDUCTIONS[reduction](tf.cast(tensor, tf.float64))
        for name, tensor in found.items()
        for reduction in collection.reductions
    }


def _chosen(run: Run, collection: Any) -> Pairs:
    if collection.name in BUILT_IN:
        yield from BUILT_IN[collection.name](run).items()
    if collection.pattern:
        yield from _matching(run, collection.pattern).items()
    yield from _by_name(run, collection.tensors)
    for layer in collection.layers:
        for scope, data, found, output in activations(run, layer):
            yield f"{scope}/{found.name}/{data}".rstrip("/"), output
    for name, pair in _by_name(run, collection.input_gradients):
        yield name, _input_gradient(name, pair)


def _by_name(run: Run, given: ByName | None) -> Pairs:
    if not callable(given):
        yield from (given or {}).items()
        return
    for suffix, model in {side.suffix: side.model for side in sides(run)}.items():
        if not isinstance(made := given(model), Mapping):
            raise TypeError(f"A collection's function must return a dict, not {made!r}.")
        yield from ((name + suffix, value) for name, value in made.items())


def _matching(run: Run, pattern: str) -> Named:
    # Only what a round computes anyway. The rest has initializers, assignments and placeholders.
    graph = root_graph()
    computed = upstream([side.loss for side in sides(run)], list(_gradients(run).values()))
    candidates = {variable.op.name: variable for variable in v1.global_variables()} | {
        tensor.name.removesuffix(":0"): tensor
        for op in graph.get_operations()
        if op in computed and graph.is_fetchable(op) and not _is_plumbing(op)
        for tensor in op.outputs
        if tensor.dtype.is_numeric or tensor.dtype.is_bool
    }
    if found := {name: x for name, x in candidates.items() if re.search(pattern, name)}:
        return found
    raise ValueError(
        f"`pattern` must match a variable, or a tensor behind the losses or gradients, but "
        f"{pattern!r} matches none. TensorBoard's op graph shows their names."
    )


def _is_plumbing(op: tf.Operation) -> bool:
    """A variable's own name stands for its reads, and a branch's outputs may not all exist."""
    return op.type in ("ReadVariableOp", "If", "StatelessIf", "While", "StatelessWhile")


def _input_gradient(name: str, pair: Any) -> tf.Tensor:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(tf.is_tensor, pair))):
        raise TypeError(
            f"`input_gradients[{name!r}]` must be two tensors, (output, input), not {pair!r}."
        )
    (gradient,) = tf.gradients(*pair)
    if gradient is None:
        raise ValueError(
            f"In `input_gradients[{name!r}]`, {pair[0].name} has no gradient with respect to "
            f"{pair[1].name}. Give the output first, and a floating-point input that it depends on."
        )
    return gradient


def _savable(name: str, value: Any) -> tf.Tensor:
    if isinstance(value, tf.Variable | tf.IndexedSlices) and value.graph is root_graph():
        value = tf.convert_to_tensor(value)
    if not tf.is_symbolic_tensor(value) or value.graph is not root_graph():
        raise TypeError(
            f"{name!r} must be a dense tensor or a variable of the graph being run, not {value!r}. "
            "To choose tensors before that graph exists, give a function of the model."
        )
    return tf.cast(value, tf.float32) if value.dtype == tf.bfloat16 else value  # NumPy lacks it.
