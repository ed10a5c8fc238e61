"""What to record, and when."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras

from gantrain._base.checks import check_count
from gantrain.debug._selection import BUILT_IN, REDUCTIONS, ByName
from gantrain.debug._store import MODES, check_name


@dataclasses.dataclass(frozen=True, eq=False)
class Collection:
    """A named group of tensors for a `Recorder`, with its own schedule.

    The names "weights", "gradients", "losses", "inputs" and "outputs" choose their own tensors.
    Any other needs `tensors`, `pattern`, `layers` or `input_gradients`, which add up.

    The schedule counts global steps in training, and the batches of each evaluation from 0.

    Args:
        name: Goes before the name of each tensor.
        tensors: A dict of tensors, variables or nests of them, or a function that makes one from
            the model tuple.
        pattern: A regular expression, searched for in the names of the variables and of the
            tensors that the losses and gradients are computed from.
        layers: Keras layers whose outputs to record: objects, names or `scope/name`s.
        input_gradients: A dict of `(output, input)` pairs, or a function that makes one from the
            model tuple. Each records the gradient of the output's sum with respect to the input.
        modes: "train", "eval" or both.
        interval: Records each multiple of this. It is 100 unless `steps` are listed.
        start: The first step that `interval` may choose.
        end: The first step that it no longer does.
        steps: Steps to record, besides those of `interval`.
        reductions: Some of "min", "max", "mean", "std", "l1" and "l2". They are computed in the
            graph, and saved in place of each tensor as `<name>/<reduction>`.
    """

    name: str
    _: dataclasses.KW_ONLY
    tensors: ByName | None = None
    pattern: str | None = None
    layers: Sequence[str | keras.Layer] = ()
    input_gradients: ByName | None = None
    modes: Sequence[str] = ("train",)
    interval: int | None = None
    start: int = 0
    end: int | None = None
    steps: Sequence[int] = ()
    reductions: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in ("layers", "modes", "steps", "reductions"):
            given = getattr(self, field)
            several = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, field, tuple(given) if several else (given,))
        check_name("name", self.name)
        _check_among("modes", self.modes or [None], MODES)
        _check_among("reductions", self.reductions, REDUCTIONS)
        if odd := [layer for layer in self.layers if not isinstance(layer, str | keras.Layer)]:
            raise TypeError(f"`layers` must be Keras layers or their names, unlike {odd[0]!r}.")
        self._check_choice()
        self._check_schedule()

    def _check_choice(self) -> None:
        for field in ("tensors", "input_gradients"):
            given = getattr(self, field)
            if not (given is None or isinstance(given, Mapping) or callable(given)):
                raise TypeError(
                    f"`{field}` must be a dict that gives each a name, or a function of the model "
                    f"that returns one, not a {type(given).__name__}."
                )
        try:
            re.compile(self.pattern or "")
        except (re.error, TypeError) as error:
            raise ValueError(
                f"`pattern` must be a regular expression, unlike {self.pattern!r}: {error}."
            ) from None
        chosen = self.tensors or self.pattern or self.layers or self.input_gradients
        if bool(chosen) == (self.name in BUILT_IN):
            raise ValueError(
                f"The collections {list(BUILT_IN)} choose their own tensors, and any other needs "
                f"`tensors`, `pattern`, `layers` or `input_gradients`. Rename {self.name!r}, or "
                f"{'leave those out' if chosen else 'give one'}."
            )
        if self.name == "gradients" and "eval" in self.modes:
            raise ValueError('Evaluation has no "gradients". Leave "eval" out of their `modes`.')

    def _check_schedule(self) -> None:
        check_count("start", self.start, minimum=0)
        for step in self.steps:
            check_count("steps", step, minimum=0)
        if self.end is not None:
            check_count("end", self.end, minimum=self.start + 1)
        if self.interval is not None:
            check_count("interval", self.interval)
        elif not self.steps:
            object.__setattr__(self, "interval", 100)
        elif self.start or self.end:
            raise ValueError("`start` and `end` bound an `interval`. Give one, or only `steps`.")


def is_due(collection: Collection, first: int, last: int) -> bool:
    """Whether the schedule has a step from `first` to `last`, which differ among async workers."""
    if any(first <= step <= last for step in collection.steps):
        return True
    if collection.interval is None:
        return False
    multiple = last - last % collection.interval
    return max(first, collection.start) <= multiple < (collection.end or last + 1)


def _check_among(argument: str, given: Iterable[Any], known: Iterable[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"`{argument}` must be among {list(known)}, unlike {unknown[0]!r}.")
