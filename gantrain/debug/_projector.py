"""TensorBoard's embedding projector. `docs/tensorboard.md` describes its files."""

import contextlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tensorboard.plugins.projector import ProjectorConfig

from gantrain._base.checks import check_count
from gantrain._base.files import atomic_write
from gantrain._base.graphs import MISTAKEN, Failures, at_root, per_graph
from gantrain._base.images import grid, is_images, to_uint8
from gantrain._base.outputs import link_target, output_folder, remove_folder
from gantrain._keras.mirrors import outside_graph, sync
from gantrain._loop.hook import RoundHook, Watch
from gantrain.debug._recording import check_name
from gantrain.debug._tensors import Side, activations, sides
from gantrain.eval._extractor import as_extractor

_SOURCES = "real", "generated"
_SPRITE_SIDE = 8192  # The largest sprite sheet that TensorBoard loads, in pixels.
_THUMBNAIL_SIDE = 64
_KIND = "projector entry"


class Projector(RoundHook):
    """Shows real and generated samples together in TensorBoard's projector.

    Each *entry* is one embedding, of the batches that the discriminator saw in the preceding
    rounds. Give `layer` or `extractor`; with neither, the features are the data's own values.

    Args:
        layer: A Keras layer of the discriminator, or its name. Its output is flattened.
        extractor: Any `extractor` that `gantrain.eval.score` takes, such as "mnist", or a
            function from a batch to features.
        labels: A tensor with a label for each real example: numbers, text or one-hot rows. Or a
            function that finds it in the model tuple.
        generated_labels: The same for generated examples.
        class_names: The text to show for each integer label.
        steps: Rounds between entries. The last step of a `StopAtStepHook` gets one too.
        count: How many real samples an entry has, and how many generated ones.
        name: The entries' name, by default that of the layer or the extractor.
    """

    watches = ("train",)

    def __init__(
        self,
        *,
        layer: str | keras.Layer | None = None,
        extractor: Any = None,
        labels: Any = None,
        generated_labels: Any = None,
        class_names: Sequence[str] = (),
        steps: int = 2000,
        count: int = 500,
        name: str | None = None,
    ) -> None:
        if layer is not None and extractor is not None:
            raise ValueError("Give `layer` or `extractor`, not both. Use two hooks for both.")
        check_count("steps", steps)
        check_count("count", count)
        with outside_graph():
            self._extractor = as_extractor("raw" if extractor is None else extractor)
        if name is None:
            own = self._extractor.name if layer is None else getattr(layer, "name", layer)
            name = re.sub(r"\W", "_", str(own))
        check_name("name", name)
        self._layer, self._class_names = layer, dict(enumerate(class_names))
        self._labels = {
            "real": ("labels", labels),
            "generated": ("generated_labels", generated_labels),
        }
        self._steps, self._count, self._name = steps, count, name

    def build(self) -> None:
        self.run.claim("projectors", self._name)
        self._failures = per_graph(Failures)
        with at_root("projector"):
            found = {side.suffix: self._tensors(side) for side in sides(self.run, "discriminator")}
        tensors = {suffix: batch for suffix, batch in found.items() if batch}
        if not tensors:
            raise ValueError(
                "A Projector needs train ops from `gan_train_ops`, and any `layer` must be one "
                f"that the discriminator applies to both kinds of data. It is {self._layer!r}."
            )
        self._watch = Watch(self.run, tensors)
        self._entries = {
            key: Embeddings(self.run.folder(None, ""), self._name + key) for key in tensors
        }

    def _tensors(self, side: Side) -> dict[str, Any] | None:
        model, batch = side.model, {}
        calls = [] if self._layer is None else activations(self.run, self._layer)
        for source, data in zip(_SOURCES, (model.real_data, model.generated_data), strict=True):
            parts = {"data": tf.cast(tf.nest.flatten(data)[0], tf.float32)}
            if self._layer is not None:
                outputs = [a.output for a in calls if (a.scope, a.data) == (side.scope, source)]
                if not outputs:
                    return None
                parts["features"] = tf.cast(tf.nest.flatten(outputs)[0], tf.float32)
            argument, labels = self._labels[source]
            if labels is not None:
                labels = labels(model) if callable(labels) else labels
                parts["label"] = _as_labels(argument, labels, parts["data"])
            batch[source] = side.sees(parts)
        return batch

    def before_first_round(self) -> None:
        for entries in self._entries.values():
            entries.remove_after(self.step)
        self._rounds: list[tuple[int, Any]] = []
        self._batch_size = 0  # Unknown until the first round has run.

    def before_round(self) -> None:
        entry = (self.step // self._steps + 1) * self._steps
        rounds_after_this = min(entry, self.run.last_step or entry) - self.step - 1
        if rounds_after_this * self._batch_size < self._count:
            self._watch.ask()

    def on_round(self) -> None:
        values = self._watch.take()
        if values and all(part is not None for part in tf.nest.flatten(values)):
            self._batch_size = max(min(map(len, tf.nest.flatten(values))), 1)
            self._rounds.append((self.previous_step, values))
            del self._rounds[: -self._count // self._batch_size]
        if self._rounds and (self.passed(self._steps) or self.step == self.run.last_step):
            sync(self.session)  # The extractor may be made of a network that is being trained.
            for suffix, entries in self._entries.items():
                entries.add(self.step, *self._entry(suffix))

    def _entry(self, suffix: str) -> tuple[Any, dict[str, list[Any]], Any]:
        real, generated = both = [self._latest(suffix, source) for source in _SOURCES]
        value_range = float(real["data"].min()), float(real["data"].max())
        features = np.concatenate([self._features(part, value_range) for part in both])
        columns = {
            "source": [s for s, part in zip(_SOURCES, both, strict=True) for _ in part["data"]],
            "step": [*real["step"], *generated["step"]],
        }
        if "label" in real or "label" in generated:
            labels = [x for part in both for x in part.get("label", ["none"] * len(part["data"]))]
            columns["label"] = [self._class_names.get(label, label) for label in labels]
        pixels = None
        if is_images(real["data"].shape):
            pixels = np.concatenate([to_uint8(part["data"], value_range) for part in both])
        return features, columns, pixels

    def _latest(self, suffix: str, source: str) -> dict[str, Any]:
        batches = [
            values[suffix][source] | {"step": np.full(len(values[suffix][source]["data"]), step)}
            for step, values in self._rounds
        ]
        return {k: np.concatenate([b[k] for b in batches])[-self._count :] for k in batches[0]}

    def _features(self, samples: dict[str, Any], value_range: tuple[float, float]) -> Any:
        data = samples["data"]
        if "features" in samples:
            return samples["features"].reshape(len(data), -1)
        declared = value_range if self._extractor.pixel_range else None
        with self._failures.passing_through_session(*MISTAKEN), outside_graph():
            data = data.clip(*declared) if declared else data
            return self._extractor.extract(data, pixel_range=declared, progress=False).features


def _as_labels(argument: str, labels: Any, data: tf.Tensor) -> tf.Tensor:
    if not (
        tf.is_symbolic_tensor(labels)
        and labels.graph is data.graph
        and labels.shape.rank in (1, 2)
        and labels.shape[:1].is_compatible_with(data.shape[:1])
    ):
        raise ValueError(
            f"`{argument}` must be a tensor of the graph with a label or a one-hot row for each "
            f"example in a batch of shape {data.shape}, not {labels!r}. Batch it with the data."
        )
    if labels.shape.rank == 1:
        return labels
    return labels[:, 0] if labels.shape[1] == 1 else tf.argmax(labels, axis=1)


class Embeddings:
    """Writes one projector's entries, and lists them in `projector_config.pbtxt`."""

    def __init__(self, logdir: Path, name: str) -> None:
        self._name, self._folder = name, logdir / "projector" / name
        self._config = logdir / "projector_config.pbtxt"

    def add(
        self,
        step: int,
        features: NDArray[Any],
        columns: Mapping[str, Sequence[Any]],
        pixels: NDArray[np.uint8] | None,
    ) -> None:
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        table = "".join("\t".join(map(_cell, row)) + "\n" for row in rows)
        # Find a free name: an earlier session's entry for this step is kept if the user edited it.
        names = (f"{step:09}" + (f"-{again}" if again else "") for again in itertools.count())
        folder = next(self._folder / name for name in names if not (self._folder / name).exists())
        path = folder.relative_to(self._config.parent).as_posix()
        entry: dict[str, Any] = {
            "tensor_name": f"{self._name} at step {step}",
            "tensor_shape": features.shape,
            "tensor_path": f"{path}/tensors.tsv",
            "metadata_path": f"{path}/metadata.tsv",
        }
        with output_folder(folder, _KIND) as new:
            np.savetxt(new / "tensors.tsv", features, "%.6g", "\t")
            (new / "metadata.tsv").write_bytes(table.encode())
            if pixels is not None:
                picture, side = sprite(pixels)
                picture.save(new / "sprite.png")
                sheet = {"image_path": f"{path}/sprite.png", "single_image_dim": [side, side]}
                entry["sprite"] = sheet
        # List the entry only after its files are written, so that TensorBoard never reads half of
        # one. It goes at the top, since TensorBoard opens the first entry.
        self._write(_as_text(entry) + self._read())

    def remove_after(self, step: int) -> None:
        """Unlists the entries after `step`, and deletes those that the user has not changed."""
        stale = [path for path in self._folder.glob("[0-9]" * 9 + "*") if int(path.name[:9]) > step]
        if stale:
            text = self._read()
            for entry in text_format.Parse(text, ProjectorConfig()).embeddings:
                if (self._config.parent / entry.tensor_path).parent in stale:
                    text = text.replace(_as_text(entry), b"")
            self._write(text)
        for path in stale:
            with contextlib.suppress(FileExistsError):
                remove_folder(path, _KIND)

    def _read(self) -> bytes:
        """Returns the config as text. Editing it as text keeps the user's lines and comments."""
        text = self._config.read_bytes() if self._config.exists() else b""
        try:
            text_format.Parse(text, ProjectorConfig())
        except (text_format.ParseError, ValueError) as error:
            raise ValueError(f"{self._config} is not a projector's list: {error}") from error
        return text

    def _write(self, text: bytes) -> None:
        with atomic_write(link_target(self._config)) as partial:
            partial.write_bytes(text)


def _as_text(entry: Any) -> bytes:
    return str(text_format.MessageToString(ProjectorConfig(embeddings=[entry]))).encode()


def sprite(pixels: NDArray[np.uint8]) -> tuple[Image.Image, int]:
    """Returns a square sprite sheet of square thumbnails, and a thumbnail's side in pixels."""
    columns = math.ceil(math.sqrt(len(pixels)))
    side = min(max(pixels.shape[1:3]), _THUMBNAIL_SIDE, _SPRITE_SIDE // columns)
    thumbnails = [ImageOps.pad(grid(image[None]).convert("RGB"), (side, side)) for image in pixels]
    # Cropping past the edge fills a missing last row with black.
    return grid(np.array(thumbnails), columns).crop((0, 0, columns * side, columns * side)), side


def _cell(value: Any) -> str:
    """Returns a TSV cell with tabs and line breaks escaped, since TensorBoard has no quoting."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
