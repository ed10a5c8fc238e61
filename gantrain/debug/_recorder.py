"""The hook that saves collections of tensors."""

import time
from typing import Any

import filelock
import numpy as np

from gantrain._base.graphs import at_root
from gantrain._loop.hook import Watch
from gantrain.debug._collection import Collection, is_due
from gantrain.debug._selection import BUILT_IN, select
from gantrain.debug._store import MODES, Store
from gantrain.debug._watching import WatchHook


class Recorder(WatchHook):
    """Saves collections of tensors in the run folder, for a `Recording` to read.

    Args:
        *collections: Each is a `Collection`, or the name of a built-in one for every 100th step.
            By default all five: weights, gradients, losses, inputs and outputs.
    """

    modes = MODES

    def __init__(self, *collections: Collection | str) -> None:
        if odd := [given for given in collections if not isinstance(given, Collection | str)]:
            raise TypeError(f"Each argument must be a Collection or a name, not {odd[0]!r}.")
        self._collections = [
            Collection(given) if isinstance(given, str) else given
            for given in collections or BUILT_IN
        ]

    def prepare(self) -> None:
        self._store, self._training = Store(self.logdir, self.run.mode), self.run.mode == "train"
        self._watches: dict[Collection, Watch] = {}
        for collection in self._collections:
            if self.run.mode in collection.modes:
                self.claim("collections", collection.name)
                with at_root("record"):
                    self._watches[collection] = Watch(self.run, select(self.run, collection))

    def rewind(self) -> None:
        if self._training:
            self._store.rewind(self.step)
            # Evaluations past the checkpoint describe weights that the run has lost.
            Store(self.logdir, "eval").rewind(self.step + 1)
        else:  # Training holds the run's lock, but evaluations may run side by side.
            lock = filelock.FileLock(self._store.path / ".lock", thread_local=False)
            self.run.on_close(lock.acquire().lock.release)
        for collection in self._watches:
            (self._store.path / collection.name).mkdir(parents=True, exist_ok=True)
            self._store.remove(collection.name, self.step, self.step)
        self._report(self.step)
        self.run.on_close(lambda: self._report(self.step if self._training else self.step + 1))

    def ask(self) -> None:
        last = self.step if self._training else self.rounds
        first = min(self.previous_step + 1, last) if self._training else last
        for collection, watch in self._watches.items():
            if is_due(collection, first, last):
                watch.ask()

    def write(self) -> None:
        batch = 0 if self._training else self.rounds
        for collection, watch in self._watches.items():
            if values := watch.take():
                arrays = {name: _plain(x) for name, x in values.items() if x is not None}
                self._store.write(collection.name, self.previous_step, batch, arrays)
                self._reported_at = -np.inf
        if time.monotonic() - self._reported_at >= 1:
            # Reports the previous step, since another recorder may not have written this round yet.
            self._report(self.previous_step)

    def _report(self, step: int) -> None:
        self._store.reach(max(step, self._store.reached()))
        self._reported_at = time.monotonic()


def _plain(value: Any) -> Any:
    """Text comes as Python objects, which only a pickle could hold."""
    array = np.asarray(value)
    return array.astype(bytes) if array.dtype == object else array
