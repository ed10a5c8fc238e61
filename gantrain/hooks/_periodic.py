"""Hooks that do eager work on the trained Keras objects, every so many rounds."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.files import replacing
from gantrain._base.images import grid, to_uint8
from gantrain._keras.mirrors import outside_graph, sync
from gantrain._loop.hook import RoundHook


class _Every(RoundHook):
    def __init__(self, steps: int, fn: Callable[[int], Any]) -> None:
        check_count("steps", steps)
        if not callable(fn):
            raise TypeError(f"`fn` must be a function of the step, not {fn!r}.")
        self._steps, self._fn = steps, fn

    def start(self) -> None:
        if self.step:
            self.run.rewind(self.step)  # What a crashed session logged after its checkpoint.

    def after_round(self) -> None:
        if self.passed(self._steps):
            self.call()

    def call(self) -> None:
        sync(self.session)
        with outside_graph():
            result = self._fn(self.step)
            if not isinstance(result, Mapping):
                result = {getattr(self._fn, "__name__", "value").strip("<>"): result}
            scalars = {name: float(x) for name, x in result.items() if _is_scalar(x)}
        if scalars:
            self.run.log(self.step, scalars)


def _is_scalar(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.number | np.ndarray) or tf.is_tensor(value)
    return bool(numeric and np.ndim(value) == 0)


def every(steps: int, fn: Callable[[int], Any]) -> tf.compat.v1.train.SessionRunHook:
    """Returns a hook that syncs the Keras objects and calls `fn(step)` eagerly, every `steps`.

    The scalars in a dict that `fn` returns go to TensorBoard, and to `KeepBest` and
    `EarlyStopping`. A lone scalar takes the function's name. What `fn` does to the Keras objects
    does not reach training.
    """
    return _Every(steps, fn)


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
