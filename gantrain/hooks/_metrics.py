"""Hooks that steer by a metric, which comes from `every` or from the estimator's evaluation."""

import contextlib
import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any, Literal

import keras

from gantrain._base.checks import check_count, warn
from gantrain._base.files import replacing
from gantrain._base.outputs import followed
from gantrain._keras.mirrors import sync
from gantrain._loop.hook import Memory, RoundHook
from gantrain._store.keras_files import uncompiled
from gantrain.hooks._checks import check_number


class _MetricHook(RoundHook):
    def __init__(self, metric: str, mode: str) -> None:
        if not isinstance(metric, str):
            raise TypeError(f"`metric` must be the name of a metric, not {metric!r}.")
        if mode not in ("min", "max"):
            raise ValueError(f'`mode` must be "min" or "max", not {mode!r}.')
        self.metric, self.mode = metric, mode
        self.sign = 1 if mode == "min" else -1

    def build(self) -> None:
        self._logged: set[str] = set()
        self.run.listeners.append(self._hear)

    def _hear(self, step: int, scalars: Mapping[str, float]) -> None:
        self._logged |= scalars.keys()
        if self.metric in scalars:
            self.observe(step, scalars[self.metric])

    def observe(self, step: int, value: float) -> None:
        raise NotImplementedError

    def end(self, session: Any) -> None:
        if self.run.results and self.run.is_chief and self.metric not in self._logged:
            warn(
                f"{type(self).__name__} never saw the metric {self.metric!r}, only "
                f"{sorted(self._logged)}. Return it from a function given to `hooks.every`."
            )


class KeepBest(_MetricHook):
    """Saves the generator as `best.keras` in the run folder whenever a metric is strictly better.

    NaN never wins. The score is stored inside the file, as `score.json`, so that the two cannot
    part, and no worse model replaces it after a resume.

    Args:
        generator: The Keras model to save, which may be an averaged one.
        metric: The metric's name.
        mode: Whether its `"min"` or its `"max"` is best.
        path: Another place for the file.
    """

    def __init__(
        self,
        generator: keras.Model,
        metric: str,
        mode: Literal["min", "max"] = "min",
        *,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(metric, mode)
        if not isinstance(generator, keras.Model):
            raise TypeError(f"`generator` must be a Keras model, not {generator!r}.")
        if not isinstance(path, str | os.PathLike | None):
            raise TypeError(f"`path` must be a path, not {path!r}.")
        if path is not None and not os.fspath(path).endswith(".keras"):
            raise ValueError(f"`path` must end in .keras, unlike {os.fspath(path)!r}.")
        self._generator, self._given_path = generator, path

    def build(self) -> None:
        super().build()
        self._path = self.run.folder(self._given_path, "best.keras")
        self._best = self._stored_best()

    def _stored_best(self) -> float:
        """The score of the file that is there, which must be an earlier one of this hook's."""
        if not self._path.exists():
            return self.sign * math.inf
        with (
            contextlib.suppress(zipfile.BadZipFile, KeyError, TypeError, ValueError),
            zipfile.ZipFile(self._path) as archive,
        ):
            score = json.loads(archive.read("score.json"))
            if (score["metric"], score["mode"]) == (self.metric, self.mode):
                return float(score["value"])
        raise ValueError(
            f"{self._path} was not chosen by the {self.mode} of {self.metric!r}. Move it, or give "
            "`KeepBest` another `path`."
        )

    def observe(self, step: int, value: float) -> None:
        if self.run.is_chief and self.sign * value < self.sign * self._best:
            self._stored_best()  # Another file may have taken the name since the start.
            self._best = value
            score = {"metric": self.metric, "mode": self.mode, "value": value, "step": step}
            sync(self.session)
            with uncompiled(self._generator), replacing(followed(self._path), ".keras") as partial:
                self._generator.save(partial)
                with zipfile.ZipFile(partial, "a") as archive:
                    archive.writestr("score.json", json.dumps(score))


class EarlyStopping(_MetricHook):
    """Stops training when a logged metric no longer improves.

    NaN is no improvement. The best value and the count are checkpointed.

    Args:
        metric: The metric's name.
        mode: Whether its `"min"` or its `"max"` is best.
        patience: How many values in a row may fail to improve on the best.
        min_delta: By how much a value must beat the best to count.
    """

    def __init__(
        self,
        metric: str,
        mode: Literal["min", "max"] = "min",
        *,
        patience: int = 5,
        min_delta: float = 0.0,
    ) -> None:
        super().__init__(metric, mode)
        check_count("patience", patience)
        check_number("min_delta", min_delta)
        self._patience, self._min_delta = patience, min_delta

    def build(self) -> None:
        super().build()
        name = f"early_stopping/{self.mode}_{self.metric.encode().hex()}"
        self._memory = Memory(name, [math.inf, 0])

    def start(self) -> None:
        if self._memory.get(self.session)[1] >= self._patience:
            self.stop()

    def observe(self, step: int, value: float) -> None:
        best, waited = self._memory.get(self.session)
        better = self.sign * value < best - self._min_delta
        self._memory.set(self.session, [self.sign * value, 0] if better else [best, waited + 1])
        self.start()
