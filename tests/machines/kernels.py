"""Whether a step's ops have GPU kernels. A CUDA build lists those without a GPU too."""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels

from gantrain._base.graphs import upstream

ON_THE_HOST = {
    ("PyFuncStateless",): "It reads the batch in Python, a step ahead.",
    ("VarHandleOp", "int32"): "It holds labels, and TensorFlow keeps int32 on the host.",
    ("TensorScatterUpdate", "bool", "int32"): "Loss scaling checks an embedding's gradient so.",
}
# With determinism on, these raise an error on a GPU.
NOT_DETERMINISTIC = {"ResizeNearestNeighborGrad", "CropAndResizeGradImage", "MaxPoolGradWithArgmax"}


def nodes(train_ops):
    """With those of the functions that they call."""
    found = [op.node_def for op in upstream(train_ops)]
    library = {f.signature.name: f for f in train_ops[0].graph.as_graph_def().library.function}
    for node in found:
        for attr in node.attr.values():
            if attr.func.name in library:
                found += library.pop(attr.func.name).node_def
    return found


@functools.cache
def gpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def has_gpu_kernel(node):
    def allows(constraint):
        attr = node.attr[constraint.name]
        return set(attr.list.type or [attr.type]) <= set(constraint.allowed_values.list.type)

    return any(all(map(allows, kernel.constraint)) for kernel in gpu_kernels(node.op))


def assert_fit_for_a_gpu(train_ops):
    # The counters and the finite check are put on the host on purpose.
    step = [node for node in nodes(train_ops) if not node.device.endswith("CPU:0")]
    assert any(node.op == "Conv2DBackpropFilter" for node in step)
    assert not {node.op for node in step} & NOT_DETERMINISTIC
    lacking = {
        (
            node.op,
            *sorted(tf.as_dtype(a.type).name for a in node.attr.values() if a.type),
        ): node.name
        for node in step
        if tf.test.is_built_with_cuda() and not has_gpu_kernel(node)
    }
    unexplained = {kind: name for kind, name in lacking.items() if kind not in ON_THE_HOST}
    assert not unexplained, unexplained
