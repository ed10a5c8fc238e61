"""Two graph rewrites that make a step faster, and change only its rounding.

`plain_convolutions` replaces a strided transposed convolution, where its CPU kernel is slow. That
op is also the input gradient of a strided convolution. With stride s, each of the s² positions in
an output block uses only some of the kernel's taps. So a plain convolution can compute those
positions as channels, which `depth_to_space` then rearranges.

`without_zero_gradients` speeds up gradient penalties. A ReLU's second derivative is zero, and
TensorFlow would backpropagate that tensor of zeros through every earlier layer.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from gantrain._base.graphs import at_root, sizes, upstream
from gantrain._keras.patches import patched, set_for_block

_LOOK_UP = ops.get_gradient_function
_skipping = ContextVar("skipping", default=False)


@contextlib.contextmanager
def plain_convolutions(*fetches: Any) -> Iterator[None]:
    """In this block, plain convolutions replace the slow transposed ones that `fetches` need."""
    with contextlib.ExitStack() as stack:
        for op in sorted(filter(_is_slow, upstream(fetches)), key=lambda op: op._id):
            (old,) = op.outputs
            with at_root(op.name), tf.device(op.device), tf.control_dependencies(op.control_inputs):
                new = as_plain(op)
            # Control edges from the old op remain, until TensorFlow's graph optimizer drops them.
            # With that optimizer off, both the old and the new op run.
            for reader in old.consumers():
                for index, tensor in enumerate(reader.inputs):
                    if tensor is old:
                        reader._update_input(index, new)
                        stack.callback(reader._update_input, index, old)
        yield


def _is_slow(op: tf.Operation) -> bool:
    if op.type != "Conv2DBackpropInput" or not fits(op):
        return False
    rows, columns, channels, depth = sizes(op.inputs[1])
    if IsMklEnabled():  # oneDNN is slow only from many channels to few, as in a to-RGB layer.
        return bool(channels <= 3 and depth >= 64)
    return bool(rows * columns * channels * depth >= 2**15)


def fits(op: tf.Operation) -> bool:
    """Whether `as_plain` supports the op. The kernel size must be a multiple of the stride."""
    (_, kernel, x), (y,) = op.inputs, op.outputs
    _, stride, across, _ = op.get_attr("strides")
    return bool(
        all(shape.is_fully_defined() for shape in (kernel.shape, x.shape[1:], y.shape[1:]))
        and (op.get_attr("data_format"), y.dtype) == (b"NHWC", tf.float32)
        and op.get_attr("padding") != b"EXPLICIT"
        and set(op.get_attr("dilations")) == {1}
        and stride == across > 1
        and all(side % stride == 0 for side in sizes(kernel)[:2])
        and sizes(kernel)[2] == sizes(y)[3]  # Excludes grouped convolutions.
        and op._get_control_flow_context() is None
        and "_XlaCompile" not in op.node_def.attr
    )


def as_plain(op: tf.Operation) -> tf.Tensor:
    """Computes a `Conv2DBackpropInput` op's output by a plain convolution and `depth_to_space`."""
    (_, kernel, x), (y,) = op.inputs, op.outputs
    stride = op.get_attr("strides")[1]
    rows, columns, channels, depth = sizes(kernel)
    kernel = tf.reshape(kernel, [rows // stride, stride, columns // stride, stride * channels, -1])
    kernel = tf.transpose(tf.reverse(kernel, [0, 2]), [0, 2, 4, 1, 3])
    kernel = tf.reshape(kernel, [rows // stride, columns // stride, depth, -1])

    paddings, crops = [], []
    for taps, given, wanted in zip((rows, columns), sizes(x)[1:3], sizes(y)[1:3], strict=True):
        overhang = max((given - 1) * stride + taps - wanted, 0) // 2
        first, offset = divmod(overhang, stride)
        last = (overhang + wanted - 1) // stride
        paddings.append([taps // stride - 1 - first, last - (given - 1)])
        crops.append(slice(offset, offset + wanted))
    blocks = tf.nn.conv2d(tf.pad(x, [[0, 0], *paddings, [0, 0]]), kernel, 1, "VALID")
    return tf.nn.depth_to_space(blocks, stride)[:, *crops]


@contextlib.contextmanager
def without_zero_gradients() -> Iterator[None]:
    """In this block, `tf.gradients` sends nothing from a ReLU's gradient to the ReLU's input."""
    with patched((ops, "get_gradient_function", _look_up)), set_for_block(_skipping, True):
        yield


def _look_up(op: tf.Operation) -> Any:
    found = _LOOK_UP(op)
    if _skipping.get() and op.type in ("ReluGrad", "LeakyReluGrad"):
        return lambda op, gradient: (found(op, gradient)[0], None)
    return found
