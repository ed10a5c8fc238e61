"""`Recorder`, the hook that saves tensors, and `Collection`, which selects and schedules them."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import at_root, named, numbered, root_graph, upstream, v1
from gantrain._loop.hook import RoundHook, Watch
from gantrain._loop.run import Run
from gantrain.debug._recording import MODES, Store, check_name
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
    """Returns the tensors that a `Collection` saves, by their names within the collection."""
    found = numbered(
        (name, _savable(f"{collection.name}/{name}", value))
        for key, nest in _chosen(run, collection)
        for name, value in named(key, nest).items()
    )
    if not found:
        raise ValueError(
            f"The collection {collection.name!r} has no tensors. Gradients, losses and outputs "
            "need train ops from `gan_train_ops`."
        )
    if not collection.reductions:
        return found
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
        yield from ((name + suffix, value) for name, value in given(model).items())


def _matching(run: Run, pattern: str) -> Named:
    # Match only ops that a round runs anyway, to avoid initializers, assignments and placeholders.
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
    """Whether to skip an op: a read duplicates its variable, and control flow may omit outputs."""
    return op.type in ("ReadVariableOp", "If", "StatelessIf", "While", "StatelessWhile")


def _input_gradient(name: str, pair: Any) -> tf.Tensor:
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
    return tf.cast(value, tf.float32) if value.dtype == tf.bfloat16 else value  # Not a NumPy dtype.


@dataclasses.dataclass(frozen=True, eq=False)
class Collection:
    """A named group of tensors for a `Recorder`, with its own schedule.

    The names "weights", "gradients", "losses", "inputs" and "outputs" choose their own tensors.
    Any other needs `tensors`, `pattern`, `layers` or `input_gradients`, which can be combined.

    The schedule counts global steps in training, and the batches of each evaluation from 0.

    Args:
        name: The prefix of each tensor's name.
        tensors: A dict of tensors, variables or nests of them, or a function that makes one from
            the model tuple.
        pattern: A regular expression, searched for in the names of the variables and of the
            tensors that the losses and gradients are computed from.
        layers: Keras layers whose outputs to record: objects, names or `scope/name`s.
        input_gradients: A dict of `(output, input)` pairs, or a function that makes one from the
            model tuple. Each records the gradient of the output's sum with respect to the input.
        modes: "train", "eval" or both.
        interval: Records each step that is a multiple of this. By default 100, without `steps`.
        start: The first step that `interval` may choose.
        end: The step at which `interval` stops, exclusive.
        steps: Steps to record, besides those of `interval`.
        reductions: Some of "min", "max", "mean", "std", "l1" and "l2". They are computed in the
            graph, and saved in place of each tensor as `<name>/<reduction>`.
    """

    name: str
    _: dataclasses.KW_ONLY
    tensors: ByName | None = None
    pattern: str | None = None
    layers: Sequence[str | keras.Layer] = ()
    input_gradients: ByName | None = None
    modes: Sequence[str] = ("train",)
    interval: int | None = None
    start: int = 0
    end: int | None = None
    steps: Sequence[int] = ()
    reductions: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in ("layers", "modes", "steps", "reductions"):
            given = getattr(self, field)
            several = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, field, tuple(given) if several else (given,))
        check_name("name", self.name)
        _check_among("modes", self.modes or [None], MODES)
        _check_among("reductions", self.reductions, REDUCTIONS)
        self._check_choice()
        self._check_schedule()

    def _check_choice(self) -> None:
        chosen = self.tensors or self.pattern or self.layers or self.input_gradients
        if bool(chosen) == (self.name in BUILT_IN):
            raise ValueError(
                f"The collections {list(BUILT_IN)} choose their own tensors, and any other needs "
                f"`tensors`, `pattern`, `layers` or `input_gradients`. Rename {self.name!r}, or "
                f"{'leave those out' if chosen else 'give one'}."
            )
        if self.name == "gradients" and "eval" in self.modes:
            raise ValueError('Evaluation has no "gradients". Leave "eval" out of their `modes`.')

    def _check_schedule(self) -> None:
        check_count("start", self.start, minimum=0)
        for step in self.steps:
            check_count("steps", step, minimum=0)
        if self.end is not None:
            check_count("end", self.end, minimum=self.start + 1)
        if self.interval is not None:
            check_count("interval", self.interval)
        elif not self.steps:
            object.__setattr__(self, "interval", 100)
        elif self.start or self.end:
            raise ValueError("`start` and `end` need an `interval`. Give one, or `steps` alone.")


def is_due(collection: Collection, first: int, last: int) -> bool:
    """Whether a step from `first` to `last` is scheduled. With async workers, steps are skipped."""
    if any(first <= step <= last for step in collection.steps):
        return True
    if collection.interval is None:
        return False
    multiple = last - last % collection.interval
    return max(first, collection.start) <= multiple < (collection.end or last + 1)


def _check_among(argument: str, given: Iterable[Any], known: Iterable[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"`{argument}` must be among {list(known)}, unlike {unknown[0]!r}.")


class Recorder(RoundHook):
    """Saves collections of tensors in the run folder, for a `Recording` to read.

    Args:
        *collections: Each is a `Collection`, or the name of a built-in one for every 100th step.
            By default all five: weights, gradients, losses, inputs and outputs.
    """

    watches = MODES

    def __init__(self, *collections: Collection | str) -> None:
        self._collections = [
            Collection(given) if isinstance(given, str) else given
            for given in collections or BUILT_IN
        ]

    def build(self) -> None:
        self._store, self._training = (
            Store(self.run.folder(None, ""), self.run.mode),
            self.run.mode == "train",
        )
        self._watches: dict[Collection, Watch] = {}
        for collection in self._collections:
            if self.run.mode in collection.modes:
                self.run.claim("collections", collection.name)
                with at_root("record"):
                    self._watches[collection] = Watch(self.run, select(self.run, collection))

    def before_first_round(self) -> None:
        if self._training:
            self._store.rewind(self.step)
            # Evaluations after the restored checkpoint describe weights that the run has lost.
            Store(self.run.folder(None, ""), "eval").rewind(self.step + 1)
        else:  # Training holds the run's lock, but evaluations may run side by side.
            lock = filelock.FileLock(self._store.path / ".lock", thread_local=False)
            self.run.on_close(lock.acquire().lock.release)
        for collection in self._watches:
            (self._store.path / collection.name).mkdir(parents=True, exist_ok=True)
            self._store.remove(collection.name, self.step, self.step)
        self._report(self.step)
        self.run.on_close(lambda: self._report(self.step if self._training else self.step + 1))

    def before_round(self) -> None:
        last = self.step if self._training else self.rounds
        first = min(self.previous_step + 1, last) if self._training else last
        for collection, watch in self._watches.items():
            if is_due(collection, first, last):
                watch.ask()

    def on_round(self) -> None:
        batch = 0 if self._training else self.rounds
        for collection, watch in self._watches.items():
            if values := watch.take():
                arrays = {name: _plain(x) for name, x in values.items() if x is not None}
                self._store.write(collection.name, self.previous_step, batch, arrays)
                self._reported_at = -np.inf
        if time.monotonic() - self._reported_at >= 1:
            # Reports the previous step, since another recorder may not have written this round yet.
            self._report(self.previous_step)

    def _report(self, step: int) -> None:
        self._store.reach(max(step, self._store.reached()))
        self._reported_at = time.monotonic()


def _plain(value: Any) -> Any:
    """Returns an array that needs no pickle: text, which is fetched as objects, becomes bytes."""
    array = np.asarray(value)
    return array.astype(bytes) if array.dtype == object else array
