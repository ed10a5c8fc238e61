"""Metrics for generated data, the features they are measured in, image grids and summaries.

`score` does a whole evaluation in one call. The other metrics take features or logits.
"""

from gantrain.eval._classes import class_coverage, classifier_score, classifier_score_from_logits
from gantrain.eval._distances import nearest_neighbors
from gantrain.eval._extractor import Extractor
from gantrain.eval._frechet import (
    diagonal_only_frechet_classifier_distance_from_activations,
    frechet_classifier_distance,
    frechet_classifier_distance_from_activations,
    mean_only_frechet_classifier_distance_from_activations,
)
from gantrain.eval._grids import image_grid, image_reshaper, python_image_grid
from gantrain.eval._kernel import (
    kernel_classifier_distance,
    kernel_classifier_distance_and_std,
    kernel_classifier_distance_and_std_from_activations,
    kernel_classifier_distance_from_activations,
)
from gantrain.eval._memorization import memorization
from gantrain.eval._precision_recall import precision_recall
from gantrain.eval._run import run_classifier_fn, sample_and_run_classifier_fn
from gantrain.eval._score import score
from gantrain.eval._scores import Scores
from gantrain.eval._sliced_wasserstein import sliced_wasserstein_distance
from gantrain.eval._streaming import (
    classifier_score_from_logits_streaming,
    classifier_score_streaming,
    frechet_classifier_distance_from_activations_streaming,
    frechet_classifier_distance_streaming,
)
from gantrain.eval._summaries import (
    add_cyclegan_image_summaries,
    add_gan_model_image_summaries,
    add_gan_model_summaries,
    add_image_comparison_summaries,
    add_regularization_loss_summaries,
    add_stargan_image_summaries,
)

__all__ = [
    "Extractor",
    "Scores",
    "add_cyclegan_image_summaries",
    "add_gan_model_image_summaries",
    "add_gan_model_summaries",
    "add_image_comparison_summaries",
    "add_regularization_loss_summaries",
    "add_stargan_image_summaries",
    "class_coverage",
    "classifier_score",
    "classifier_score_from_logits",
    "classifier_score_from_logits_streaming",
    "classifier_score_streaming",
    "diagonal_only_frechet_classifier_distance_from_activations",
    "frechet_classifier_distance",
    "frechet_classifier_distance_from_activations",
    "frechet_classifier_distance_from_activations_streaming",
    "frechet_classifier_distance_streaming",
    "image_grid",
    "image_reshaper",
    "kernel_classifier_distance",
    "kernel_classifier_distance_and_std",
    "kernel_classifier_distance_and_std_from_activations",
    "kernel_classifier_distance_from_activations",
    "mean_only_frechet_classifier_distance_from_activations",
    "memorization",
    "nearest_neighbors",
    "precision_recall",
    "python_image_grid",
    "run_classifier_fn",
    "sample_and_run_classifier_fn",
    "score",
    "sliced_wasserstein_distance",
]
