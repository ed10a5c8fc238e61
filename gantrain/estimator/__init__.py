"""Train, evaluate and predict without handling a graph."""

from gantrain.estimator._config import EvalSpec, RunConfig, SummaryType, TrainSpec
from gantrain.estimator._estimator import GANEstimator, train_and_evaluate

__all__ = [
    "EvalSpec",
    "GANEstimator",
    "RunConfig",
    "SummaryType",
    "TrainSpec",
    "train_and_evaluate",
]
