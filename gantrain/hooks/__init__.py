"""Hooks for `gan_train`. None of them changes the weights that training reaches."""

from gantrain.hooks._average import AverageWeights
from gantrain.hooks._metrics import EarlyStopping, KeepBest
from gantrain.hooks._periodic import SampleGrid, every
from gantrain.hooks._progress import ProgressBar
from gantrain.hooks._stopping import StopAfterSeconds, StopAtStepHook

__all__ = [
    "AverageWeights",
    "EarlyStopping",
    "KeepBest",
    "ProgressBar",
    "SampleGrid",
    "StopAfterSeconds",
    "StopAtStepHook",
    "every",
]
