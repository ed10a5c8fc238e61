"""Which kernels a script and a command get on a CPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gantrain import recipes
from gantrain._base import onednn
from gantrain.cli._runs import _takes_only_batches

VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
SCRIPT = """
import gantrain
import tensorflow as tf

tf.nn.conv2d(tf.ones([1, 16, 16, 32]), tf.Variable(tf.ones([3, 3, 32, 32])), 1, "SAME")
"""


@pytest.mark.parametrize(
    ("features", "only_batches", "given", "expected"),
    [
        ("AVX2 AVX512_SKX", False, None, "1"),
        ("AVX2", False, None, "0"),
        ("AVX2", True, None, "1"),
        ("AVX2", False, "1", "1"),
        ("AVX2 AVX512_SKX", True, "0", "0"),
        ("NEON", True, None, None),
    ],
)
def test_onednn_is_on_where_it_is_fast(monkeypatch, features, only_batches, given, expected):
    environ = {VARIABLE: given} if given else {}
    monkeypatch.setattr(onednn, "os", SimpleNamespace(environ=environ))
    monkeypatch.setattr(onednn, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr(onednn, "_USER_HAS_CHOSEN", bool(given))
    for name in "AVX2", "AVX512_SKX":
        monkeypatch.setitem(onednn.__cpu_features__, name, name in features.split())
    onednn.choose(only_batches)
    assert environ.get(VARIABLE) == expected


def test_translation_and_tiny_batches_count_as_single_images():
    assert _takes_only_batches(recipes.DCGAN1())
    assert not _takes_only_batches(recipes.DCGAN1(batch_size=2))
    assert not _takes_only_batches(recipes.Paired1())


@pytest.mark.slow
def test_a_scripts_single_image_does_not_get_the_reference_kernel(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    env = os.environ | {"ONEDNN_VERBOSE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)
    assert "convolution,ref" not in printed
