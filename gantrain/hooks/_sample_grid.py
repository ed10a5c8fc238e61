"""Pictures of the generator's samples, as training goes on."""

import filecmp
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count, warn
from gantrain._base.files import replacing, unless_in_use
from gantrain._base.images import grid, is_bare_png, png, to_uint8
from gantrain._base.outputs import followed, mark, may_replace
from gantrain.hooks._periodic import _Every

_KIND = "sample grid"


class SampleGrid(_Every):
    """Saves the generator's samples for fixed inputs as a PNG file, every `steps` and at the end.

    The files are `samples/<step>.png` in the run folder, and `samples/latest.png`. A picture of
    your own under such a name stays, with a warning.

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
        if not callable(generator):
            raise TypeError(f"`generator` must be a Keras model or a function, not {generator!r}.")
        if not isinstance(folder, str | os.PathLike | None):
            raise TypeError(f"`folder` must be a path, not {folder!r}.")
        if columns is not None:
            check_count("columns", columns)
        _check_range(value_range)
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
            numbered, latest = self._folder / f"{step:07}.png", self._folder / "latest.png"
            # The first release did not mark its pictures. Its numbered ones are recognised by their
            # size.
            allowed = {
                numbered: may_replace(numbered, _KIND, lambda old: is_bare_png(old, picture.size)),
                latest: may_replace(latest, _KIND, _has_numbered_twin),
            }
            content = png(picture, mark(_KIND))
            for path, is_allowed in allowed.items():
                if is_allowed:
                    with unless_in_use(), replacing(followed(path)) as partial:
                        partial.write_bytes(content)
                else:
                    warn(f"{path} is not one of gantrain's pictures, so it is not replaced.")
        self._saved = step

    def end(self, session: Any) -> None:
        if self._saved != self.step:
            self.call()


def _has_numbered_twin(latest: Path) -> bool:
    numbered = sorted(latest.parent.glob("[0-9]" * 7 + "*.png"), reverse=True)
    return any(filecmp.cmp(latest, other, shallow=False) for other in numbered)


def _check_range(value_range: Any) -> None:
    try:
        black, white = value_range
        fits = 0 < abs(white - black) < np.inf
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise ValueError(f"`value_range` must be two different numbers, not {value_range!r}.")
