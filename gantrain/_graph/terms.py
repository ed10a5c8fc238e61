"""Named parts of a loss."""

from typing import NamedTuple

import tensorflow as tf

from gantrain._base.graphs import v1


class Term(NamedTuple):
    """`gan_train` logs those behind its losses, and those in the graph's collection `Term`."""

    name: str
    value: tf.Tensor
    # If it has a summary op of its own, `gan_train` does not log it a second time.
    has_summary: bool = False
    due: tf.Tensor | None = None  # For a lazy one, whether this step computes it.


LOGGED = v1.GraphKeys.SUMMARIES, Term  # The collections of what TensorBoard gets.
