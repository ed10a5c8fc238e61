"""The rules of `diagnose`. Each compares one kind of `health/` scalar curve with a threshold."""

import dataclasses
import html
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from gantrain._base.checks import check_count
from gantrain._store import events
from gantrain._store.remote import existing

Curve = list[tuple[int, float]]
Limits = Mapping[str, float | None]


class Rule(NamedTuple):
    curve: str
    breaks: Callable[[float, float], bool]  # Whether `(value, limit)` shows the fault.
    limit: float
    saw: str  # The message, a template with {player}, {value} and {part} (a layer's number).
    advice: str
    needs: str = ""  # What a run must have for the curve to exist.
    sudden: bool = False  # Whether one measurement is enough.


RULES = {
    "vanishing_gradients": Rule(
        "gradient_norm",
        operator.lt,
        1e-6,
        "The {player}'s gradients have vanished: their norm is {value:.2g}.",
        "Use a loss that does not saturate, such as `losses.modified_generator_loss` in place of "
        "the minimax one. Look for saturated or dead activations, and for tiny initial weights.",
    ),
    "exploding_gradients": Rule(
        "gradient_norm",
        lambda value, limit: not value <= limit,  # True for NaN too.
        1e4,
        "The {player}'s gradients have exploded: their norm is {value:.2g}.",
        "Lower the learning rate, and check that the data is scaled to about [-1, 1]. Constrain "
        "the discriminator with a gradient penalty or spectral norm, as a Wasserstein loss needs.",
        sudden=True,
    ),
    "discriminator_won": Rule(
        "separation",
        operator.gt,
        5.0,
        "The {player} has won outright: it scores real data {value:.1f} standard deviations above "
        "generated data.",
        "Check that real data has the range of the generator's output. Then restrain the "
        "discriminator with `losses.r1_penalty`, a lower learning rate or fewer steps a round.",
        "at least 8 logits a batch",
    ),
    "collapse": Rule(  # Mode collapse.
        "diversity",
        operator.lt,
        0.15,
        "The {player}'s samples have collapsed (mode collapse): they differ from each other only "
        "{value:.0%} as much as real examples do.",
        "Go back to a checkpoint from before the collapse. Add a gradient penalty, lower the "
        "generator's learning rate or give the discriminator more steps, and check that the noise "
        "reaches the generator.",
        "floating-point data, in batches of at least 8",
    ),
    "overfitting": Rule(
        "overfitting",
        operator.gt,
        1.0,
        "The {player} overfits: it scores training examples {value:.1f} standard deviations above "
        "held-out ones.",
        "Augment what the discriminator sees with `features.augmented`, add "
        "`losses.lecam_regularizer`, make the discriminator smaller, or train on more data.",
        "a `Watchdog(held_out=...)` among the run's hooks",
    ),
    "not_changing": Rule(
        "weight_change",
        operator.lt,
        1e-7,
        "The {player} is not changing: its weights move by {value:.2g} of their size in a round.",
        "Check its learning rate and any schedule, its count in `GANTrainSteps`, and that its "
        "gradients are not zero.",
    ),
    "dead_relus": Rule(
        "dead_relus",
        operator.gt,
        0.8,
        "The {player} has dead ReLUs: in ReLU layer {part}, counted from the input, {value:.0%} of "
        "the units are zero for the whole batch.",
        "Use leaky ReLUs, lower the learning rate, or normalize the input of that layer.",
        "a network with ReLUs",
    ),
    "saturated_output": Rule(
        "saturation",
        operator.gt,
        0.75,
        "The {player}'s output is saturated: it has {value:.0%} fewer values between the ends of "
        "its range than real data has.",
        "Scale real data to the range of the last activation, which is [-1, 1] for tanh. Lower the "
        "generator's learning rate, or start its last layer with smaller weights.",
        "a generator that ends in a tanh or a sigmoid, and data that is not binary",
    ),
}


@dataclasses.dataclass(frozen=True)
class Finding:
    """A training fault, such as mode collapse, that the latest measurements in a row have shown.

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
    """The result of applying the rules to a run. Each rule is in one of the three fields.

    Attributes:
        findings: The faults that the run has at its latest measurement.
        passed: The names of the rules that found nothing.
        unchecked: The reason, for each rule that could not be checked.
    """

    findings: tuple[Finding, ...]
    passed: tuple[str, ...]
    unchecked: Mapping[str, str]

    def _repr_html_(self) -> str:
        items = (f"<li>{html.escape(line)}</li>" for line in str(self).splitlines())
        return f"<ul>{''.join(items)}</ul>"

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
        patience: How many measurements in a row must show a fault. Exploding gradients need one.
        limits: Thresholds that replace the defaults, by rule name. None turns a rule off.
    """
    curves = Curves(patience, limits)
    curves.read(existing(logdir))
    return curves.diagnosis()


def check_rules(argument: str, names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in RULES]:
        raise ValueError(
            f"`{argument}` names the unknown rules {unknown}. There are {list(RULES)}."
        )


class Curves:
    """A run's `health/` measurements so far, with the patience and thresholds for judging them."""

    def __init__(self, patience: int, limits: Limits | None) -> None:
        check_count("patience", patience)
        limits = {} if limits is None else limits
        check_rules("limits", limits)
        self._patience, self._limits = patience, limits
        self._curves: dict[str, Curve] = {}

    def read(self, logdir: Path | None) -> None:
        """Replaces the curves with the measurements in a run folder's event files."""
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
    """Returns a finding for each player that breaks the rule, from its first curve that does."""
    findings: dict[str, Finding] = {}
    for tag, curve in curves.items():
        _, player, part = f"{tag}/".split("/")[:3]
        streak = list(itertools.takewhile(lambda p: rule.breaks(p[1], limit), reversed(curve)))
        if len(streak) >= needed and player not in findings:
            (last, value), (first, _) = streak[0], streak[-1]
            saw = rule.saw.format(player=player, value=value, part=part)
            findings[player] = Finding(name, player, first, last, saw, rule.advice)
    return list(findings.values())
