"""The TensorBoard summaries that `gan_train` writes by default."""

import time
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import at_root, named, per_graph, sizes, v1
from gantrain._base.images import grid, is_images, png, to_uint8
from gantrain._graph.network import Networks
from gantrain._graph.optimizers import learning_rate
from gantrain._loop.hook import RoundHook, Watch
from gantrain._loop.value_range import ValueRange
from gantrain._store.events import scalar_summary, scalars_in
from gantrain.debug._health import Health, flat, logits_in
from gantrain.debug._structure import structure_summaries
from gantrain.debug._tensors import Side, loss_terms, sides, weights

_BUCKETS = 30  # As many as TensorBoard draws.
_GRID_SIDE = 256  # In pixels. Every summary has image grids, so they dominate the file size.


class Summaries(RoundHook):
    """Logs the round that starts at each multiple of `steps`, under that step."""

    watches = ("train",)

    def __init__(self, steps: int, scaffold: v1.train.Scaffold) -> None:
        self._steps, self._scaffold = steps, scaffold

    def build(self) -> None:
        chosen = self._scaffold.summary_op
        with at_root("summaries"):
            tensors: dict[str, Any] = {
                "own": v1.get_collection(v1.GraphKeys.SUMMARIES) if chosen is None else [chosen],
                "scalars": named("loss_terms", loss_terms(self.run)),
                "histograms": {f"weights/{name}": flat(x) for name, x in weights().items()},
                "pictures": {},
            }
            for name, player in self.run.players.items():
                rate = learning_rate(player.optimizer)
                tensors["scalars"][f"learning_rate/{name}"] = rate
            for side in sides(self.run):
                tensors["scalars"][f"loss/{side.name}"] = side.loss
                if side.player == "discriminator":
                    _add_data(tensors, side)
        self._watch, self._health = Watch(self.run, tensors), self.run.shared(Health)
        self._range = self.run.shared(ValueRange)
        self._graph = v1.get_default_graph()

    def before_first_round(self) -> None:
        assert self.run.writer
        self.run.rewind(self.step)
        self.run.writer.add_graph(self._graph, self.step)
        for summary in structure_summaries(per_graph(Networks, self._graph)):
            self.run.writer.add_summary(summary, self.step)

    def before_round(self) -> None:
        if self.due(self._steps):
            self._watch.ask()
            self._health.ask()
            self._range.ask()

    def on_round(self) -> None:
        self._range.update()
        now = self.step, time.perf_counter()
        if values := self._watch.take():
            summary = _summary(values)
            if self.rounds:
                steps, seconds = np.subtract(now, self._since)
                summary.value.add(tag="steps_per_second", simple_value=steps / seconds)
            self.run.log(self.previous_step, scalars_in(summary), summary)
            self._health.log(self.previous_step)
        if values or not self.rounds:  # The first round is slow, and would skew steps_per_second.
            self._since: tuple[int, float] = now


def _add_data(tensors: dict[str, Any], side: Side) -> None:
    model = side.model
    data = {"real": model.real_data, "generated": model.generated_data}
    logits = {
        "real": model.discriminator_real_outputs,
        "generated": model.discriminator_gen_outputs,
    }
    for source in data:
        tag, values = f"logits/{source}{side.suffix}", side.sees(logits_in(logits[source]))
        tensors["scalars"][tag] = tensors["histograms"][f"{tag}_values"] = values
        parts = named(f"samples/{source}{side.suffix}", data[source]).items()
        reals = named("", model.real_data).values()
        for (tag, images), real in zip(parts, reals, strict=False):
            if _is_images(images) and _is_images(real):
                columns = np.clip(_GRID_SIDE // max(n or 64 for n in sizes(images)[1:3]), 2, 6)
                value_range = tf.stack([tf.reduce_min(real), tf.reduce_max(real)])
                shown = [tf.cast(x, tf.float32) for x in (images[: columns**2], value_range)]
                tensors["pictures"][tag] = side.sees(shown)


def _is_images(data: Any) -> bool:
    dense = tf.is_symbolic_tensor(data) and data.shape.rank and data.dtype.is_numeric
    return bool(dense and is_images(data.shape))


def _summary(values: dict[str, Any]) -> v1.Summary:
    scalars = {tag: x for tag, x in values["scalars"].items() if x is not None and np.size(x)}
    with np.errstate(all="ignore"):
        summary = scalar_summary({tag: np.mean(x, dtype=float) for tag, x in scalars.items()})
    for serialized in filter(None, values["own"]):
        summary.MergeFromString(serialized)
    for tag, array in values["histograms"].items():
        if array is not None:
            summary.value.add(tag=tag, histo=_histogram(array))
    for tag, (images, value_range) in values["pictures"].items():
        if images is not None and len(images):
            picture = grid(to_uint8(images, value_range))
            size = {"height": picture.height, "width": picture.width}
            summary.value.add(tag=tag, image={"encoded_image_string": png(picture), **size})
    return summary


def _histogram(array: Any) -> v1.HistogramProto:
    """Returns a histogram of the finite values. TensorFlow's op is slower, and fails on others."""
    values = np.sort(array[np.isfinite(array)])  # Sorting is several times faster than binning.
    if not values.size:
        return v1.HistogramProto()
    low, high = float(values[0]), float(values[-1])
    limits = np.linspace(low, high, _BUCKETS + 1)[1:].astype(values.dtype)
    return v1.HistogramProto(
        min=low,
        max=high,
        num=values.size,
        sum=values.sum(dtype=float),
        sum_squares=np.einsum("i,i", values, values, dtype=float),
        bucket_limit=limits,
        bucket=np.diff(values.searchsorted(limits, "right"), prepend=0),
    )
