"""Variables that hold training examples, and so stay out of checkpoints."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf


class Withheld(NamedTuple):
    """The note on such a variable. A checkpoint has the variable's initial value in its place."""

    refill: Callable[[tf.compat.v1.Session], None]  # Makes it again, once the rest is restored.
