"""Hooks that act on a metric, which comes from `every` or from the estimator's evaluation."""

import contextlib
import json
import math
import os
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import keras

from gantrain._base.checks import check_count, check_range, warn
from gantrain._base.outputs import check_output, output
from gantrain._keras.mirrors import sync
from gantrain._loop.hook import Memory, RoundHook
from gantrain._store import keras_files, migrations
from gantrain._store.events import HEALTH

_KIND = "best generator"


class _MetricHook(RoundHook):
    def __init__(self, metric: str, mode: str) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f'`mode` must be "min" or "max", not {mode!r}.')
        self.metric, self.mode = metric, mode
        self.sign = 1 if mode == "min" else -1

    def build(self) -> None:
        self._logged: set[str] = set()

    def on_log(self, step: int, scalars: Mapping[str, float]) -> None:
        if self.metric in scalars:
            self.observe(step, scalars[self.metric])
        self._logged |= scalars.keys()

    def observe(self, step: int, value: float) -> None:
        raise NotImplementedError

    def has_observed(self) -> bool:
        """Whether the metric was logged in an earlier session of this run."""
        raise NotImplementedError

    def end(self, session: Any) -> None:
        run, name = self.run, type(self).__name__
        if not (run.results and run.is_chief) or self.metric in self._logged or self.has_observed():
            return
        if run.interrupted or any(self.step // n == self.first_step // n for n in run.intervals):
            warn(f"The run ended before {name} had seen the metric {self.metric!r}.")
            return
        logged = sorted(tag for tag in self._logged if not tag.startswith(HEALTH))
        raise ValueError(
            f"{name} never saw the metric {self.metric!r}, only {logged}, and so has done nothing. "
            "Name one of those, or return it from a function given to `hooks.every`."
        )


class KeepBest(_MetricHook):
    """Saves the generator as `best.keras` in the run folder whenever a metric is strictly better.

    NaN is never better. The score is stored inside the file, as `score.json`, so it always matches
    the model, and no worse model replaces the file after a resume. A generator that Keras could not
    load again raises an error when training starts.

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
        if path is not None and not os.fspath(path).endswith(".keras"):
            raise ValueError(f"`path` must end in .keras, unlike {os.fspath(path)!r}.")
        self._generator, self._given_path = generator, path

    def build(self) -> None:
        super().build()
        self._path = self.run.folder(self._given_path, "best.keras")
        if not migrations.predates_seals(self._stored_score()):
            check_output(self._path, _KIND)

    def on_start(self) -> None:
        if self.run.is_chief and self._generator.built:
            with tempfile.TemporaryDirectory() as folder:
                keras_files.save(self._generator, Path(folder, "trial.keras"), _KIND)

    def has_observed(self) -> bool:
        return self._path.exists()

    def _stored_score(self) -> dict[str, Any]:
        """Returns the saved file's score, or the worst if none. Raises if its metric differs."""
        if not self._path.exists():
            return {"value": self.sign * math.inf}
        with (
            contextlib.suppress(zipfile.BadZipFile, KeyError, TypeError, ValueError),
            zipfile.ZipFile(self._path) as archive,
        ):
            score = json.loads(archive.read("score.json"))
            if (score["metric"], score["mode"]) == (self.metric, self.mode):
                return {**score, "value": float(score["value"])}
        raise ValueError(
            f"{self._path} was not saved for the {self.mode} of {self.metric!r}. Move it, or give "
            "`KeepBest` another `path`."
        )

    def observe(self, step: int, value: float) -> None:
        # The file is read each time, since another run may share it.
        if self.run.is_chief and self.sign * value < self.sign * self._stored_score()["value"]:
            score = {"metric": self.metric, "mode": self.mode, "value": value, "step": step}
            sync(self.session)
            expendable = migrations.predates_seals(self._stored_score())
            with output(self._path, _KIND, expendable=expendable) as partial:
                keras_files.save(self._generator, partial, _KIND, score=score | {"sealed": True})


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
        check_range("min_delta", min_delta, 0)
        self._patience, self._min_delta = patience, min_delta

    def build(self) -> None:
        super().build()
        name = f"early_stopping/{self.mode}_{self.metric.encode().hex()}"
        self._memory = Memory(name, [math.inf, 0])

    def has_observed(self) -> bool:
        return list(self._memory.get(self.session)) != [math.inf, 0]

    def on_start(self) -> None:
        if self._memory.get(self.session)[1] >= self._patience:
            self.stop()

    def observe(self, step: int, value: float) -> None:
        best, waited = self._memory.get(self.session)
        better = self.sign * value < best - self._min_delta
        self._memory.set(self.session, [self.sign * value, 0] if better else [best, waited + 1])
        self.on_start()
