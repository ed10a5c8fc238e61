"""What the commands print, and what they keep off the screen."""

import contextlib
import os
import sys
from pathlib import Path


def plain(text: object) -> str:
    """One line, in which a file name's control characters cannot act on the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def show(text: str) -> None:
    """Prints a result. A failure comes now, and not as a second error when Python exits."""
    try:
        print(text, flush=True)
    except OSError:
        with contextlib.suppress(OSError):
            sys.stdout.close()
        raise


def say(message: str) -> None:
    print(f"gantrain: {plain(message)}", file=sys.stderr, flush=True)


def start_tensorflow() -> None:
    """Imports TensorFlow with standard error shut, since some notices ignore the log level."""
    if "tensorflow" not in sys.modules:  # oneDNN is faster on older CPUs too, but off by default.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or it takes all of each GPU.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    screen = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import tensorflow as tf

            tf.get_logger().setLevel("ERROR")
            tf.config.list_physical_devices()
    finally:
        os.dup2(screen, 2)
        os.close(screen)
