"""Applies the rules to a run's curves."""

import dataclasses
import itertools
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from gantrain._base.checks import check_count
from gantrain._store import events
from gantrain._store.remote import local
from gantrain.debug._rules import RULES, Rule

Curve = list[tuple[int, float]]
Limits = Mapping[str, float | None]


@dataclasses.dataclass(frozen=True)
class Finding:
    """A fault that several measurements in a row have shown.

    Attributes:
        rule: The rule that fired, such as `"collapse"`.
        player: The player that it fired for.
        first_step: The global step of the first of those measurements.
        last_step: The global step of the last.
        saw: A sentence that says what was measured.
        advice: What to try.
    """

    rule: str
    player: str
    first_step: int
    last_step: int
    saw: str
    advice: str

    def __str__(self) -> str:
        return f"{self.saw} Seen since step {self.first_step}. {self.advice}"


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What the rules make of a run. Each rule is in one of the three fields.

    Attributes:
        findings: The faults that the run has at its latest measurement.
        passed: The names of the rules that found nothing.
        unchecked: The reason, for each rule that could not be checked.
    """

    findings: tuple[Finding, ...]
    passed: tuple[str, ...]
    unchecked: Mapping[str, str]

    def __str__(self) -> str:
        lines = [f"{finding.rule}: {finding}" for finding in self.findings]
        lines += [f"Passed: {', '.join(self.passed)}."] if self.passed else []
        lines += [f"Not checked, {rule}: {why}" for rule, why in self.unchecked.items()]
        return "\n".join(lines)


def diagnose(
    logdir: str | os.PathLike[str], *, patience: int = 5, limits: Limits | None = None
) -> Diagnosis:
    """Applies the rules to the latest measurements in a run folder, during or after training.

    `gan_train` takes a measurement with each summary, and a `Watchdog` takes more.

    Args:
        logdir: The run folder.
        patience: How many measurements in a row must show a fault. One shows an explosion.
        limits: Other limits, by the name of the rule. None turns a rule off.
    """
    judge = Judge(patience, limits)
    path = local(logdir)
    if not path.is_dir():
        raise FileNotFoundError(f"`logdir` must be a run folder, but there is no folder {path}.")
    judge.read(path)
    return judge.diagnosis()


def check_rules(argument: str, names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in RULES]:
        raise ValueError(
            f"`{argument}` names the unknown rules {unknown}. There are {list(RULES)}."
        )


class Judge:
    """The curves so far, and the settings that they are judged by."""

    def __init__(self, patience: int, limits: Limits | None) -> None:
        check_count("patience", patience)
        limits = {} if limits is None else limits
        if not isinstance(limits, Mapping) or not all(
            limit is None or (isinstance(limit, numbers.Real) and not math.isnan(limit))
            for limit in limits.values()
        ):
            raise TypeError(f"`limits` must map rules to numbers or None, but is {limits!r}.")
        check_rules("limits", limits)
        self._patience, self._limits = patience, limits
        self._curves: dict[str, Curve] = {}

    def read(self, logdir: Path | None) -> None:
        """Starts again, from the measurements in a folder."""
        self._curves = {}
        for event in events.read(logdir, events.is_health) if logdir else ():
            self.add(event.step, {value.tag: value.simple_value for value in event.summary.value})

    def add(self, step: int, measurement: Mapping[str, float]) -> None:
        for tag, value in measurement.items():
            self._curves.setdefault(tag.removeprefix(events.HEALTH), []).append((step, value))

    def diagnosis(self) -> Diagnosis:
        findings: list[Finding] = []
        passed, unchecked = [], {}
        for name, rule in RULES.items():
            limit = self._limits.get(name, rule.limit)
            needed = 1 if rule.sudden else self._patience
            curves = {t: c for t, c in self._curves.items() if t.startswith(f"{rule.curve}/")}
            longest = max(map(len, curves.values()), default=0)
            if limit is None:
                unchecked[name] = "It is turned off."
            elif not self._curves:
                unchecked[name] = "The run has no measurements. They come with its summaries."
            elif not curves and rule.needs:
                unchecked[name] = f"It needs {rule.needs}."
            elif longest < needed:
                unchecked[name] = f"It needs {needed} measurements, and the run has {longest}."
            elif found := _apply(name, rule, limit, curves, needed):
                findings += found
            else:
                passed.append(name)
        return Diagnosis(tuple(findings), tuple(passed), unchecked)


def _apply(
    name: str, rule: Rule, limit: float, curves: dict[str, Curve], needed: int
) -> list[Finding]:
    """A finding for each player at fault, about the first of its parts that is."""
    findings: dict[str, Finding] = {}
    for tag, curve in curves.items():
        _, player, part = f"{tag}/".split("/")[:3]
        streak = list(itertools.takewhile(lambda p: rule.breaks(p[1], limit), reversed(curve)))
        if len(streak) >= needed and player not in findings:
            (last, value), (first, _) = streak[0], streak[-1]
            saw = rule.saw.format(player=player, value=value, part=part)
            findings[player] = Finding(name, player, first, last, saw, rule.advice)
    return list(findings.values())
