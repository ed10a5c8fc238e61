"""Techniques for networks: normalization, conditioning, clipping, pooling and augmentation."""

from gantrain._graph.network import judging_real_data
from gantrain.features._augment import AdaptiveAugment, augment, augmented
from gantrain.features._clipping import (
    VariableClippingOptimizer,
    clip_discriminator_weights,
    clip_variables,
)
from gantrain.features._conditioning import (
    ConditionalBatchNorm,
    ProjectionHead,
    condition_tensor,
    condition_tensor_from_onehot,
)
from gantrain.features._normalization import VBN, MinibatchStdDev, group_norm, instance_norm
from gantrain.features._pool import tensor_pool
from gantrain.features._spectral import (
    SpectralNorm,
    compute_spectral_norm,
    spectral_norm_regularizer,
    spectral_normalization_custom_getter,
    spectral_normalize,
)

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
    "judging_real_data",
    "spectral_norm_regularizer",
    "spectral_normalization_custom_getter",
    "spectral_normalize",
    "tensor_pool",
]
