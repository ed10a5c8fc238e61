"""Some rows of an array, without a copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Rows:
    """Stands for `array[rows]`. They are read only when sliced, since all may not fit in memory."""

    def __init__(self, array: NDArray[Any], rows: NDArray[Any]) -> None:
        self._array, self._rows = array, rows
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: slice | NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._array[self._rows[index]])
