"""`gantrain check`"""

import os
import platform
from argparse import Namespace
from importlib import metadata

from gantrain.cli._arguments import one_line
from gantrain.cli._console import plain, show, start_tensorflow

_PACKAGES = "gantrain", "tensorflow", "keras", "numpy"
_SETTINGS = "CUDA_VISIBLE_DEVICES", "TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS", "XLA_FLAGS"
_NO_GPU = "No GPU was found. If there is one, run this with TF_CPP_MIN_LOG_LEVEL=0 to see why."


def check(args: Namespace) -> None:
    start_tensorflow()
    import keras
    import tensorflow as tf

    from gantrain.cli import _trials
    from gantrain.recipes._machine import device_names

    build, names = tf.sysconfig.get_build_info(), device_names()
    versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
    versions = {name: versions.get(name) or metadata.version(name) for name in _PACKAGES}
    cuda = f"CUDA {build.get('cuda_version')} and cuDNN {build.get('cudnn_version')}"
    lines = [
        ", ".join(f"{name} {version}" for name, version in versions.items()),
        f"Python {platform.python_version()} on {platform.platform()}, {os.cpu_count()} cores",
        f"TensorFlow is built {f'for {cuda}' if build.get('is_cuda_build') else 'without CUDA'}",
        *(f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ),
        f"Devices: {', '.join(dict.fromkeys(['CPU', *names]))}",
        *([_NO_GPU] if names == ["CPU"] else []),
        f"Checking {names[0]}",
    ]
    show("\n".join(map(plain, lines)))
    failed = []
    for name, trial in _trials.trials().items():
        try:
            passed, detail = trial()
        except Exception as error:
            if args.debug:
                raise
            passed, detail = False, one_line(error)
        show(plain(f"{'ok' if passed else 'FAILED':6}  {name}: {detail}"))
        failed += [] if passed else [name]
    if failed:
        raise RuntimeError(f"these checks failed: {', '.join(failed)}")
    show(plain(f"All checks passed on {names[0]}."))
