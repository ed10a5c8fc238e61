"""Takes an error of the user's code past TensorFlow, which would swallow it or change its type."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

# Errors that a monitored session would swallow: it takes the first two for the end of the data, and
# starts a new session at the others.
MISTAKEN = (
    StopIteration,
    tf.errors.OutOfRangeError,
    tf.errors.AbortedError,
    tf.errors.UnavailableError,
)


class Failures(list[Exception]):
    """The errors that are on their way out of a graph's session."""

    @contextlib.contextmanager
    def carried(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self.append(error)
            # With a StopIteration as its cause, `contextmanager` would raise that instead.
            raise RuntimeError(repr(error)) from None
