"""A place for a tensor between two runs of a session, which is neither initialized nor saved."""

import contextlib
import uuid
from collections.abc import Iterator

import tensorflow as tf

from gantrain._base.graphs import at_root


class Holder:
    def __init__(self, dtype: tf.DType, shape: tf.TensorShape, device: str) -> None:
        self._dtype, self._device = dtype, device
        with at_root("held"), self._placed():
            # Sessions on one server share whatever has the same name.
            name = uuid.uuid4().hex
            self._handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=name)

    @contextlib.contextmanager
    def _placed(self) -> Iterator[None]:
        # Leaving the caller's device scopes keeps the variable off any parameter server.
        with tf.device(None), tf.device(self._device):
            yield

    def is_set(self) -> tf.Tensor:
        with self._placed():
            return tf.raw_ops.VarIsInitializedOp(resource=self._handle)

    def get(self) -> tf.Tensor:
        with self._placed():
            return tf.raw_ops.ReadVariableOp(resource=self._handle, dtype=self._dtype)

    def set(self, value: tf.Tensor) -> tf.Operation:
        with self._placed():
            return tf.raw_ops.AssignVariableOp(resource=self._handle, value=value)
