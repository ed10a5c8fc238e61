"""Outputs of TF-GAN, on TensorFlow 2.15.1, for small seeded inputs.

The cases before the first `combine_adversarial_loss` are from its commit bc369b7, and the rest from
its release 2.1.0.
"""

import json
from pathlib import Path

import numpy as np
import pytest

_VALUES = json.loads((Path(__file__).parent / "tfgan_values.json").read_text())


def _resolve(value):
    if isinstance(value, str) and value in _VALUES["arrays"]:
        return np.array(_VALUES["arrays"][value], np.float32)
    return value


def cases(module):
    """Pytest parameters `(name, args, kwargs, expected)` for the calls into one module."""
    return [
        pytest.param(
            case["call"].removeprefix(f"{module}."),
            [_resolve(arg) for arg in case["args"]],
            {key: _resolve(value) for key, value in case["kwargs"].items()},
            case["value"],
            id=case["call"],
        )
        for case in _VALUES["cases"]
        if case["call"].startswith(f"{module}.")
    ]
