"""Which kernels a script gets on a CPU."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import gantrain
from tensorflow.python.util._pywrap_util_port import IsMklEnabled
print(IsMklEnabled())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "expected"), [(None, "True"), ("0", "False")])
def test_a_script_gets_onednn_unless_its_user_turns_it_off(monkeypatch, setting, expected):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    env = os.environ | ({"TF_ENABLE_ONEDNN_OPTS": setting} if setting else {})
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)
    assert printed.strip() == expected
