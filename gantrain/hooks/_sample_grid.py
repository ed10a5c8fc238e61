"""Pictures of the generator's samples, as training goes on."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count, warn
from gantrain._base.files import unless_in_use
from gantrain._base.graphs import per_graph
from gantrain._base.images import grid, png, to_uint8
from gantrain._base.outputs import is_own, mark, output
from gantrain._graph.network import Networks
from gantrain._loop.run import Run
from gantrain._loop.value_range import Range, ValueRange, range_of_samples
from gantrain._store import migrations
from gantrain.hooks._callbacks import _Every

_KIND = "sample grid"


class SampleGrid(_Every):
    """Saves the generator's samples for fixed inputs as a PNG file, every `steps` and at the end.

    The files are `samples/<step>.png` in the run folder, and `samples/latest.png`. A file with such
    a name that you made or edited is not overwritten, and causes a warning.

    Args:
        generator: A Keras model, which runs in inference mode, or a function of the inputs.
        inputs: The fixed inputs, as NumPy arrays. By default 100 normal latents of seed 0.
        steps: Rounds between pictures.
        value_range: The values of black and white. By default those of the real data. If that range
            is not (-1, 1), it is required for float output from anything but the generator or its
            exponential moving average (EMA).
        columns: Images in a row. By default the grid is square.
        folder: Another place for the files.
    """

    def __init__(
        self,
        generator: Callable[..., Any],
        inputs: Any = None,
        *,
        steps: int = 500,
        value_range: Sequence[float] = (),
        columns: int | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(steps, self._save)
        if columns is not None:
            check_count("columns", columns)
        self._given_range: Any = tuple(map(float, value_range))
        if self._given_range and not 0 < abs(np.subtract(*self._given_range)) < np.inf:
            raise ValueError(f"`value_range` must be two different numbers, not {value_range!r}.")
        if any(map(tf.is_symbolic_tensor, tf.nest.flatten(inputs))):
            raise TypeError("`inputs` must be fixed NumPy arrays, not tensors of the graph.")
        self._generator, self._inputs, self._given_folder = generator, inputs, folder
        self._columns = columns

    def build(self) -> None:
        self._folder = self.run.folder(self._given_folder, "samples")
        self._saved: int | None = None
        if self._inputs is None:
            shape = getattr(self._generator, "input_shape", None)
            if not isinstance(shape, tuple) or not all(isinstance(n, int) for n in shape[1:]):
                raise ValueError("This generator does not take one latent array. Give `inputs`.")
            self._inputs = np.random.RandomState(0).randn(100, *shape[1:]).astype(np.float32)
        self._range = self.run.shared(ValueRange)
        self._looks_at_data = self.run.is_chief
        # Any other function may rescale the generator's output, so the two ranges may differ.
        self._is_generator = _is_like_a_generator(self._generator, self.run)
        if self._given_range and self._is_generator:
            self._range.given = self._given_range

    def before_round(self) -> None:
        if self._looks_at_data:
            self._range.ask()

    def on_round(self) -> None:
        if self._looks_at_data:
            self._looks_at_data = False  # From here on, the summaries track the data's range.
            self._range.update()
            if self._lacks_range():  # Raise now, rather than after hundreds of rounds.
                self._range_for(np.asarray(self.callbacks.call(self._generator, self._inputs)))
        super().on_round()

    def _save(self, step: int) -> None:
        if self.run.is_chief:
            options = {"training": False} if isinstance(self._generator, keras.Layer) else {}
            samples = np.asarray(self._generator(self._inputs, **options))
            pixels = to_uint8(samples, self._given_range or self._range_for(samples))
            content = png(grid(pixels, self._columns), mark(_KIND))
            for name in "latest", f"{step:07}":
                _write(self._folder / f"{name}.png", content)
        self._saved = step

    def _lacks_range(self) -> bool:
        """Whether the samples' range is ambiguous: it could be the real data's, or [-1, 1]."""
        is_known = self._given_range or self._is_generator
        return not is_known and self._range.get() not in (None, (-1, 1))

    def _range_for(self, samples: Any) -> Range:
        if samples.dtype == np.uint8:
            return 0, 255
        real = self._range.get()
        if self._lacks_range():
            raise ValueError(
                f"The real data's range is {real}, but this `SampleGrid` draws something other "
                "than the generator's own Keras model. Give it `value_range`: black and white."
            )
        return real or range_of_samples(samples) or (-1, 1)

    def end(self, session: Any) -> None:
        if self._saved != self.step:
            self.call()


def _is_like_a_generator(drawn: Any, run: Run) -> bool:
    """Whether `drawn` is a Keras model with the generator's layer types, as its EMA copy is."""

    def kinds(model: Any) -> list[type]:
        return list(map(type, getattr(model, "layers", [model])))

    tuples = [model for player in run.players.values() for model in player.models]
    scopes = {model.generator_scope.name for model in tuples if model.generator_scope}
    generators = [network.fn for network in per_graph(Networks) if network.scope.name in scopes]
    return isinstance(drawn, keras.Layer) and kinds(drawn) in map(kinds, generators)


def _write(path: Path, content: bytes) -> None:
    expendable = not is_own(path, _KIND) and migrations.is_copy_of_numbered_grid(path)
    try:
        with unless_in_use(), output(path, _KIND, expendable=expendable) as partial:
            partial.write_bytes(content)
    except FileExistsError as error:
        warn(f"A sample grid was not saved. {error}")
