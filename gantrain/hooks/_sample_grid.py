"""Pictures of the generator's samples, as training goes on."""

import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.files import replacing
from gantrain._base.images import grid, to_uint8
from gantrain.hooks._periodic import _Every


class SampleGrid(_Every):
    """Saves the generator's samples for fixed inputs as a PNG file, every `steps` and at the end.

    The files are `samples/<step>.png` in the run folder, and `samples/latest.png`.

    Args:
        generator: A Keras model, which runs in inference mode, or a function of the inputs.
        inputs: The fixed inputs, as NumPy arrays. By default 100 normal latents of seed 0.
        steps: Rounds between pictures.
        value_range: The values of black and white.
        columns: Images in a row. By default the grid is square.
        folder: Another place for the files.
    """

    def __init__(
        self,
        generator: Callable[..., Any],
        inputs: Any = None,
        *,
        steps: int = 500,
        value_range: tuple[float, float] = (-1, 1),
        columns: int | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(steps, self._save)
        if any(map(tf.is_symbolic_tensor, tf.nest.flatten(inputs))):
            raise TypeError("`inputs` must be fixed NumPy arrays, not tensors of the graph.")
        self._generator, self._inputs, self._given_folder = generator, inputs, folder
        self._value_range, self._columns = value_range, columns

    def build(self) -> None:
        self._folder = self.run.folder(self._given_folder, "samples")
        self._saved: int | None = None
        if self._inputs is None:
            shape = getattr(self._generator, "input_shape", None)
            if not isinstance(shape, tuple) or not all(isinstance(n, int) for n in shape[1:]):
                raise ValueError("This generator does not take one latent array. Give `inputs`.")
            self._inputs = np.random.RandomState(0).randn(100, *shape[1:]).astype(np.float32)

    def _save(self, step: int) -> None:
        if self.run.is_chief:
            options = {"training": False} if isinstance(self._generator, keras.Layer) else {}
            samples = self._generator(self._inputs, **options)
            picture = grid(to_uint8(samples, self._value_range), self._columns)
            for name in (f"{step:07}.png", "latest.png"):
                with replacing(self._folder / name) as partial:
                    picture.save(partial)
        self._saved = step

    def end(self, session: Any) -> None:
        if self._saved != self.step:
            self.call()
