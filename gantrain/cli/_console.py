"""Printing for the commands, and silencing TensorFlow's start-up messages."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def plain(text: object) -> str:
    """Returns the text as one line that is safe to print, with control characters escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def show(text: str) -> None:
    """Prints a result. On failure it closes stdout, so that Python's exit does not fail again."""
    try:
        print(text, flush=True)
    except OSError:
        with contextlib.suppress(OSError):
            sys.stdout.close()
        raise


def say(message: str) -> None:
    print(f"gantrain: {plain(message)}", file=sys.stderr, flush=True)


def start_tensorflow() -> None:
    """Imports TensorFlow with standard error silenced, since some notices ignore the log level."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Else TF takes all GPU memory.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    screen = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            with _never_collected():
                import tensorflow as tf

            tf.get_logger().setLevel("ERROR")
            tf.config.list_physical_devices()
    finally:
        os.dup2(screen, 2)
        os.close(screen)


@contextlib.contextmanager
def _never_collected() -> Iterator[None]:
    """Hides TensorFlow's modules from the garbage collector, whose every full pass scans them."""
    is_first = "tensorflow" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()
