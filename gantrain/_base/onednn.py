"""Chooses whether TensorFlow uses oneDNN's CPU kernels, which it reads once, as it is imported.

They train faster on every x86 CPU. But without AVX-512, TensorFlow 2.22 convolves a batch of one
image with oneDNN's reference kernel, which is hundreds of times slower.
"""

import os
import sys

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_USER_HAS_CHOSEN = _VARIABLE in os.environ


def choose(only_batches: bool = False) -> None:
    """Turns oneDNN on where it is fast. `only_batches` promises no work on single images."""
    if __cpu_features__["AVX2"] and not _USER_HAS_CHOSEN and "tensorflow" not in sys.modules:
        os.environ[_VARIABLE] = str(int(only_batches or __cpu_features__["AVX512_SKX"]))
