"""What `gan_train` writes for TensorBoard by itself."""

import collections
import time
from typing import Any

import tensorflow as tf

from gantrain import _images, _optimizers
from gantrain._graph import at_root, per_graph, upstream, v1
from gantrain._network import Networks
from gantrain._players import Players
from gantrain._run import RoundHook, scalar_summary
from gantrain._structure import structure_summaries
from gantrain.losses._reporting import LossTerms


class Summaries(RoundHook):
    """Logs the round that starts at each multiple of `steps`, under that step."""

    def __init__(self, steps: int, scaffold: v1.train.Scaffold) -> None:
        self._steps, self._scaffold = steps, scaffold

    def build(self) -> None:
        chosen = self._scaffold.summary_op
        self._summaries = v1.get_collection(v1.GraphKeys.SUMMARIES) if chosen is None else [chosen]
        self._scalars: dict[str, tf.Tensor] = {}
        self._pictures: dict[str, tuple[tf.Tensor, tf.Tensor]] = {}
        self._histograms: dict[str, tf.Tensor] = {}
        self._results: dict[str, int] = {}
        with at_root("watch"):
            self._watch_players()
            for variable in v1.trainable_variables():
                self._histogram(f"weights/{variable.op.name}", variable)
        self._graph = v1.get_default_graph()

    def _watch_players(self) -> None:
        players = per_graph(Players)
        for name, player in players.items():
            suffixes = ["_x2y", "_y2x"] if len(player.models) > 1 else [""]
            for suffix, op in zip(suffixes, player.train_ops, strict=True):
                self._results[f"loss/{name}{suffix}"] = id(op)
            if (rate := _optimizers.learning_rate(player.optimizer)) is not None:
                self._scalars[f"learning_rate/{name}"] = rate
            if name == "discriminator":
                for suffix, model in zip(suffixes, player.models, strict=True):
                    self._watch_data(model, suffix)
        trained = upstream([player.losses for player in players.values()])
        seen: collections.Counter[str] = collections.Counter()
        for name, term in per_graph(LossTerms):
            if term.op in trained:
                self._scalars[f"loss_terms/{name}{f'_{seen[name]}' if seen[name] else ''}"] = term
                seen[name] += 1

    def _watch_data(self, model: Any, suffix: str) -> None:
        real = model.real_data
        for side, logits, data in [
            ("real", model.discriminator_real_outputs, real),
            ("generated", model.discriminator_gen_outputs, model.generated_data),
        ]:
            if tf.is_tensor(logits):
                self._scalars[f"logits/{side}{suffix}"] = tf.reduce_mean(
                    tf.cast(logits, tf.float32)
                )
                self._histogram(f"logits/{side}{suffix}_values", logits)
            if all(
                tf.is_tensor(x) and x.shape.rank and _images.is_images(x.shape)
                for x in (real, data)
            ):
                value_range = tf.stack([tf.reduce_min(real), tf.reduce_max(real)])
                self._pictures[f"samples/{side}{suffix}"] = data[:36], value_range

    def _histogram(self, tag: str, values: tf.Tensor) -> None:
        self._histograms[tag] = tf.raw_ops.HistogramSummary(
            tag=tag, values=tf.cast(values, tf.float32)
        )

    def start(self) -> None:
        self._values: dict[str, Any] | None = None
        self._since = self.step, time.perf_counter()
        self._opened = False

    def before_run(self, run_context: Any) -> None:
        if self.step % self._steps == 0 or self.passed(self._steps):
            values = self._values = {}
            wanted = [self._summaries, self._scalars, self._histograms, self._pictures]
            self.run.watchers.request(
                tf.nest.flatten(wanted), lambda t, x: values.update({t.name: x})
            )

    def after_round(self) -> None:
        writer, step, values = self.run.writer, self.previous_step, self._values
        assert writer
        if not self._opened:
            writer.add_graph(self._graph)
            for summary in structure_summaries(per_graph(Networks, self._graph)):
                writer.add_summary(summary, step)
            self._opened = True
        if values is None:
            return
        self._values = None
        scalars = {
            tag: values[t.name].mean() for tag, t in self._scalars.items() if t.name in values
        }
        scalars |= {
            tag: self.run.results[i] for tag, i in self._results.items() if i in self.run.results
        }
        first_step, began = self._since
        if step > first_step:
            scalars["steps_per_second"] = (self.step - first_step) / (time.perf_counter() - began)
        self._since = self.step, time.perf_counter()

        summary = scalar_summary(scalars)
        for tensor in [*self._summaries, *self._histograms.values()]:
            summary.MergeFromString(values.get(tensor.name, b""))
        for tag, (images, value_range) in self._pictures.items():
            if images.name in values and value_range.name in values:
                picture = _images.grid(
                    _images.to_uint8(values[images.name], values[value_range.name])
                )
                size = {"height": picture.height, "width": picture.width}
                summary.value.add(
                    tag=tag, image={"encoded_image_string": _images.png(picture), **size}
                )
        writer.add_summary(summary, step)
