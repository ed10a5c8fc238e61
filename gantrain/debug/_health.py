"""Computes the statistics that the rules of `diagnose` judge, and logs them as `health/` curves."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.graphs import at_root, attached, root_graph, sizes, upstream
from gantrain._graph.effects import Start
from gantrain._graph.logits import before_activation
from gantrain._graph.optimizers import skips_overflow
from gantrain._loop.hook import Watch
from gantrain._loop.run import Run
from gantrain._steps.train_op import Player
from gantrain._store.events import HEALTH, scalar_summary, scalars_in
from gantrain.debug._tensors import Side, sides

_EXAMPLES, _COLUMNS = 32, 4096  # Subsampling: examples per batch, and values per example or weight.
# Measurements that are meaningless until the adversarial loss is switched on.
_NEEDS_THE_GAME = re.compile("discriminator|diversity")
_RELUS = {"Relu", "Relu6"}
# The ops that may follow a generator's last activation.
_RESCALING = {"Identity", "Cast", "Reshape", "Squeeze", "Transpose", "Mul", "RealDiv", "AddV2"}
Array = NDArray[Any]
FEWEST = 8  # Fewer examples or logits than this say nothing about their spread.


class Health:
    """Takes the measurements. A run has one instance, so its hooks share a round's measurement."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._formulas: dict[str, Callable[..., float | None]] = {}
        self._probes: dict[str, tuple[tf.Tensor, ...]] = {}
        self._watch = Watch(self._run, self._probes)
        self._weights: dict[str, tuple[int, Any]] = {}
        self._step = -1
        starts = attached(Start, [player.losses for player in run.players.values()])
        self._game_starts = max((start.step for start in starts), default=0)
        self.latest: tuple[int, dict[str, float]] = -1, {}
        with at_root("health"):
            for name, player in run.players.items():
                self._add_player(name, player)
            for side in sides(run):
                self._add_side(side)

    def add(self, tag: str, formula: Callable[..., float | None], *tensors: Any) -> None:
        """Adds the curve `tag`, which is `formula` of the tensors' values, unless one is None."""
        if all(tensor is not None for tensor in tensors):
            self._formulas[tag], self._probes[tag] = formula, tensors

    def _add_player(self, name: str, player: Player) -> None:
        scaled = skips_overflow(player.optimizer)

        def norm(value: float) -> float | None:
            return None if scaled and not np.isfinite(value) else value

        def change(weights: Any) -> float | None:
            then, before = self._weights.get(name, (self._step, None))
            self._weights[name] = self._step, weights
            rounds = self._step - then
            return relative_change(before, weights, rounds) if rounds > 0 else None

        gradients = [tf.cast(g, tf.float32) for g, _ in player.gradients]
        self.add(f"gradient_norm/{name}", norm, tf.linalg.global_norm(gradients))
        sample = [_thinned(tf.reshape(v, [1, -1]))[0] for _, v in player.gradients]
        self.add(f"weight_change/{name}", change, tf.concat(sample, 0))

    def _add_side(self, side: Side) -> None:
        model = side.model
        if side.player == "generator":
            passes = [model.generated_data]
            real, generated = _rows(model.real_data), _rows(model.generated_data)
            self.add(f"diversity/{side.name}", diversity, real, generated)
            squashed = _rows(_squashed(model.generated_data))
            self.add(f"saturation/{side.name}", saturation, real, squashed)
        else:
            passes = [model.discriminator_real_outputs, model.discriminator_gen_outputs]
            logits = side.sees([logits_in(outputs) for outputs in passes])
            self.add(f"separation/{side.name}", separation, *logits)
        layers = zip(*(_relus(outputs, side.scope) for outputs in passes), strict=False)
        for number, outputs in enumerate(layers, 1):
            # If the widths differ, the two passes did not run the same layer here.
            if len({sizes(output)[-1] for output in outputs}) == 1:
                self.add(f"dead_relus/{side.name}/{number}", float, side.sees(_dead_share(outputs)))

    def ask(self) -> None:
        self._watch.ask()

    def log(self, step: int) -> None:
        """Measures and logs the round that started at `step`, if it was asked for."""
        if (values := self._watch.take()) is None:
            return
        self._step = step
        with np.errstate(all="ignore"):  # A run that has overflowed is still worth measuring.
            results = {
                HEALTH + tag: self._formulas[tag](*arrays)
                for tag, arrays in values.items()
                if all(array is not None for array in arrays)
                and not (step < self._game_starts and _NEEDS_THE_GAME.search(tag))
            }
        self.latest = step, {tag: float(x) for tag, x in results.items() if x is not None}
        if self._run.writer and self.latest[1]:
            self._run.log(step, scalars_in(scalar_summary(self.latest[1])))


def flat(nest: Any) -> tf.Tensor | None:
    """Returns all of a nest's floating-point values as one float32 vector, or None if none."""
    parts = [tf.reshape(tf.cast(part, tf.float32), [-1]) for part in _floats(nest)]
    return tf.concat(parts, 0) if parts else None


def logits_in(outputs: Any) -> tf.Tensor | None:
    """Returns a discriminator's logits as one vector, without any higher-rank feature maps."""
    parts = [before_activation(part, "Sigmoid", "Softmax") for part in _floats(outputs)]
    ranks = [part.shape.rank or 0 for part in parts]
    return flat([part for part, rank in zip(parts, ranks, strict=True) if rank <= max(ranks[0], 2)])


def _floats(nest: Any) -> list[tf.Tensor]:
    return [x for x in tf.nest.flatten(nest) if tf.is_symbolic_tensor(x) and x.dtype.is_floating]


def _rows(data: Any) -> tf.Tensor | None:
    """Returns the first examples of the data's first float tensor, as flat, subsampled rows."""
    part = next((part for part in _floats(data) if part.shape.rank != 0), None)
    if part is None:
        return None
    part = part[:_EXAMPLES]
    return _thinned(tf.reshape(part, [tf.shape(part)[0], -1]))


def _thinned(rows: tf.Tensor) -> tf.Tensor:
    columns = sizes(rows)[1] or tf.shape(rows)[1]
    # An odd stride does not keep landing on the same few columns of an image or a kernel.
    return tf.cast(rows[:, :: columns // _COLUMNS // 2 * 2 + 1], tf.float32)


def _squashed(data: Any) -> tf.Tensor | None:
    """Returns the generator's final tanh or sigmoid output in [-1, 1], or None if it has none."""
    tensor = next(iter(_floats(data)), None)
    while tensor is not None and tensor.op.type in _RESCALING:
        tensor = next((t for t in tensor.op.inputs if t.op.type != "Const"), None)
    if tensor is None or tensor.op.type not in ("Tanh", "Sigmoid"):
        return None
    return tensor if tensor.op.type == "Tanh" else 2 * tensor - 1


def _relus(outputs: Any, scope: str | None) -> list[tf.Tensor]:
    """Returns the outputs of a network's ReLUs in one forward pass, from first to last."""
    needed = upstream(_floats(outputs))
    ops = [op for op in root_graph().get_operations() if op in needed and op.type in _RELUS]
    inside = [op.outputs[0] for op in ops if op.name.startswith(f"{scope}/")]
    return [tensor for tensor in inside if (tensor.shape.rank or 0) > 1]


def _dead_share(outputs: tuple[tf.Tensor, ...]) -> tf.Tensor:
    """Returns the share of channels that are zero for every example and position of every pass."""
    peaks = [tf.reduce_max(x, axis=range(x.shape.rank - 1)) for x in outputs]
    peak = tf.reduce_max([tf.cast(peak, tf.float32) for peak in peaks], axis=0)
    return tf.reduce_mean(tf.cast(peak <= 0, tf.float32))


def separation(higher: Array, lower: Array) -> float | None:
    """Returns how far `higher`'s mean lies above `lower`'s, in pooled standard deviations."""
    if min(higher.size, lower.size) < FEWEST:
        return None
    spread = np.sqrt((higher.var(dtype=float) + lower.var(dtype=float)) / 2)
    return float((higher.mean(dtype=float) - lower.mean(dtype=float)) / max(spread, 1e-6))


def diversity(real: Array, generated: Array) -> float | None:
    """Returns the ratio of distances among generated rows to those among real rows.

    A low value shows mode collapse. It is the lower of two ratios: the mean distance falls when all
    samples are alike, and the median nearest-neighbour distance when they are copies of a few.
    """
    count = min(len(real), len(generated))
    if count < FEWEST:
        return None
    pairs = zip(_distances(generated[:count]), _distances(real[:count]), strict=True)
    return min((made / wanted for made, wanted in pairs if wanted), default=None)


def _distances(rows: Array) -> tuple[float, float]:
    rows = rows.astype(np.float64)
    # Avoid a matrix product: its BLAS threads would keep spinning and compete with TensorFlow's.
    apart = np.array(
        [np.linalg.norm(np.delete(rows, i, 0) - row, axis=1) for i, row in enumerate(rows)]
    )
    return float(apart.mean()), float(np.median(apart.min(axis=1)))


def saturation(real: Array, squashed: Array) -> float | None:
    """Returns 1 - g / r, where g and r are the unsaturated shares of generated and real values.

    `squashed` is in [-1, 1]. Dividing by r means that data which really lies at the ends of its
    range, as a digit's background does, is not reported as a fault.
    """
    low, high = real.min(), real.max()
    wanted = np.mean(np.abs(2 * real - (low + high)) < 0.99 * (high - low))
    return float(1 - np.mean(np.abs(squashed) < 0.99) / wanted) if wanted > 0.01 else None


def relative_change(before: Array, after: Array, rounds: int) -> float:
    """Returns the norm of the weights' change per round, relative to the weights' norm."""
    moved, size = (np.sqrt(np.square(x, dtype=float).sum()) for x in (after - before, before))
    return float(moved / max(size, 1e-12) / rounds)
