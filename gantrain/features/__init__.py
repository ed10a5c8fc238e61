"""Techniques for networks: normalization, conditioning, clipping, pooling and augmentation."""

from gantrain.features._augment import augment
from gantrain.features._augmented import AdaptiveAugment, augmented
from gantrain.features._clipping import (
    VariableClippingOptimizer,
    clip_discriminator_weights,
    clip_variables,
)
from gantrain.features._conditional_layers import ConditionalBatchNorm, ProjectionHead
from gantrain.features._conditioning import condition_tensor, condition_tensor_from_onehot
from gantrain.features._minibatch import MinibatchStdDev
from gantrain.features._normalization import group_norm, instance_norm
from gantrain.features._pool import tensor_pool
from gantrain.features._spectral import (
    compute_spectral_norm,
    spectral_norm_regularizer,
    spectral_normalization_custom_getter,
    spectral_normalize,
)
from gantrain.features._spectral_layer import SpectralNorm
from gantrain.features._virtual_batch_norm import VBN

__all__ = [
    "VBN",
    "AdaptiveAugment",
    "ConditionalBatchNorm",
    "MinibatchStdDev",
    "ProjectionHead",
    "SpectralNorm",
    "VariableClippingOptimizer",
    "augment",
    "augmented",
    "clip_discriminator_weights",
    "clip_variables",
    "compute_spectral_norm",
    "condition_tensor",
    "condition_tensor_from_onehot",
    "group_norm",
    "instance_norm",
    "spectral_norm_regularizer",
    "spectral_normalization_custom_getter",
    "spectral_normalize",
    "tensor_pool",
]
