"""Spectral normalization for Keras layers."""

from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.features._power_iteration import divided, first_vector, power_iteration, vector_shape


@keras.saving.register_keras_serializable("gantrain")
class SpectralNorm(keras.layers.Wrapper):
    """Calls a layer with W / ‖W‖₂ for its kernel W. Miyato et al. 2018.

    ‖W‖₂ is the largest singular value of the kernel viewed as `[-1, last axis]`. It is exact on the
    first call. After that, power iteration follows the kernel, from a vector that training calls
    keep. Unlike in `keras.layers.SpectralNormalization`, the kernel is never overwritten,
    and the gradient flows through the norm.

    Args:
        layer: A layer with a `kernel` or `embeddings`, such as `Dense`, `Conv2D` or `Embedding`.
        power_iteration_rounds: Rounds on each call. More follow a fast-moving kernel more closely.
    """

    def __init__(
        self, layer: keras.Layer, *, power_iteration_rounds: int = 1, **kwargs: Any
    ) -> None:
        if not isinstance(layer, keras.Layer):
            raise TypeError(f"`layer` must be a Keras layer, such as `Dense(1)`, not {layer!r}.")
        check_count("power_iteration_rounds", power_iteration_rounds)
        super().__init__(layer, **{"dtype": layer.dtype_policy, **kwargs})
        self.power_iteration_rounds = power_iteration_rounds

    def build(self, input_shape: Any = None) -> None:
        super().build(input_shape)
        self.vector = self.add_weight(
            shape=vector_shape(self._wrapped_kernel()),
            initializer=first_vector,
            trainable=False,
            autocast=False,
            name="vector",
        )

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        kernel = self._wrapped_kernel()
        value = tf.convert_to_tensor(kernel)
        norm, vector = power_iteration(value, self.vector, self.power_iteration_rounds, refit=True)
        if training and self.trainable and self.layer.trainable:
            self.vector.assign(tf.cast(vector, self.vector.dtype))
        return self._call_with(kernel, divided(value, norm), inputs)

    def _call_with(self, kernel: keras.Variable, value: tf.Tensor, inputs: Any) -> Any:
        """Calls the layer as if its kernel held `value`."""
        variables = self.layer.variables
        values = [(v, value if v is kernel else v) for v in variables]
        scope = keras.StatelessScope(values, collect_losses=True, initialize_variables=False)
        before = [scope.get_current_value(variable) for variable in variables]
        with scope:
            outputs = self.layer(inputs)
        # The scope has caught the layer's own losses and updates, so hand them on.
        for loss in scope.losses:
            self.add_loss(loss)
        for variable, old in zip(variables, before, strict=True):
            if (new := scope.get_current_value(variable)) is not old:
                variable.assign(new)
        return outputs

    def _wrapped_kernel(self) -> keras.Variable:
        kernel = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        if not isinstance(kernel, keras.Variable):
            raise ValueError(
                "`layer` must have a weight called `kernel` or `embeddings`, but "
                f"{type(self.layer).__name__} has {[w.name for w in self.layer.weights]}. Wrap "
                "each dense, convolution or embedding layer by itself, without LoRA."
            )
        return kernel

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return self.layer.compute_mask(inputs, previous_mask)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "power_iteration_rounds": self.power_iteration_rounds}
