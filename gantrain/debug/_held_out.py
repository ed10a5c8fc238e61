"""The discriminator's verdict on examples that training never sees."""

from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import global_step, sizes, upstream
from gantrain._graph.network import discriminate


def held_out_logits(model: Any, data: Any, inputs: Any) -> Any:
    """The discriminator's logits for a batch of the data, which the global step picks."""
    _check_like(model.real_data, data)
    size = sizes(tf.nest.flatten(model.real_data)[0])[0] or 32
    arrays = [np.asarray(part) for part in tf.nest.flatten((data, inputs)) if part is not None]
    if len(lengths := {len(array) for array in arrays}) != 1 or 0 in lengths:
        raise ValueError(
            "`held_out` and `held_out_inputs` must hold at least one example, and as many in each "
            f"array, but the shapes are {[array.shape for array in arrays]}."
        )

    def batch(array: Any, like: Any) -> tf.Tensor | None:
        if array is None:
            return None
        array = np.asarray(array)

        def pick(step: int) -> Any:
            rows = np.random.RandomState(step % 2**32).permutation(len(array))
            return array[np.resize(rows, size)].astype(like.dtype.as_numpy_dtype)

        tensor = tf.numpy_function(pick, [global_step()], like.dtype, stateful=False)
        return tf.ensure_shape(tensor, [size, *array.shape[1:]])

    given = model.generator_inputs
    if inputs is not None:
        _check_like(given, inputs, "held_out_inputs", "generator_inputs")
        given = tf.nest.map_structure(batch, inputs, given, check_types=False)
    examples = tf.nest.map_structure(batch, data, model.real_data, check_types=False)
    outputs = discriminate(model.discriminator_fn, model.discriminator_scope, examples, given)
    if isinstance(outputs, tuple | list) and tf.is_tensor(model.discriminator_real_outputs):
        outputs = outputs[0]  # The others are auxiliary heads.

    ops = upstream(outputs)
    if any(
        tf.is_tensor(part) and part.op in ops for part in tf.nest.flatten(model.generator_inputs)
    ):
        raise ValueError(
            "The discriminator reads `generator_inputs`, so `held_out` needs `held_out_inputs`: "
            "arrays in the structure of `generator_inputs`, with a row for each example."
        )
    if writes := [op.name for op in ops if op.type.startswith("Assign")]:
        raise ValueError(
            f"Judging `held_out` would change training, since the discriminator runs {writes[0]!r} "
            "on every pass. Leave `held_out` out, or keep that state in a Keras layer."
        )
    return outputs


def _check_like(tensors: Any, arrays: Any, name: str = "held_out", like: str = "real_data") -> None:
    def fits(tensor: tf.Tensor, array: Any) -> bool:
        return array is None or (
            isinstance(array, np.ndarray)
            and array.ndim > 0
            and tensor.shape[1:].is_compatible_with(array.shape[1:])
            and tensor.dtype.is_floating == (array.dtype.kind == "f")
        )

    wanted, given = tf.nest.flatten(tensors), tf.nest.flatten(arrays)
    if len(wanted) != len(given) or not all(map(fits, wanted, given)):
        needed = ", ".join(f"{part.dtype.name} {part.shape}" for part in wanted)
        got = ", ".join(
            f"{part.dtype} {part.shape}" if isinstance(part, np.ndarray) else type(part).__name__
            for part in given[:4]
        )
        raise ValueError(
            f"`{name}` must be NumPy arrays with rows like those of `{like}`, which is {needed}, "
            f"but is {got}. Cast and scale it as the training data is."
        )
