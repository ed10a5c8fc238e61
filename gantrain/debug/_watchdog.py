"""The rules as a hook."""

from collections.abc import Iterable
from typing import Any

from gantrain._base.checks import check_count, warn
from gantrain._base.graphs import at_root
from gantrain.debug import _measures
from gantrain.debug._diagnosis import Diagnosis, Judge, Limits, check_rules
from gantrain.debug._health import Health, logits_in
from gantrain.debug._held_out import held_out_logits
from gantrain.debug._rules import RULES
from gantrain.debug._tensors import sides
from gantrain.debug._watching import WatchHook


class Watchdog(WatchHook):
    """Applies the rules of `diagnose` during training, and warns when a fault sets in.

    Args:
        steps: Rounds between its measurements. It also judges those that come with summaries.
        stop: Whether a fault also ends training, with a checkpoint. Or the rules for which it does.
        held_out: Real examples that training never sees, scaled as `real_data` is: an array, or
            a nest of them like `real_data`. The overfitting rule needs them.
        held_out_inputs: Their `generator_inputs`, if the discriminator is conditional. Parts that
            it does not use, such as the noise, can be None.
        patience: How many measurements in a row must show a fault. One shows an explosion.
        limits: Other limits, by the name of the rule. None turns a rule off.
    """

    def __init__(
        self,
        *,
        steps: int = 100,
        stop: bool | Iterable[str] = False,
        held_out: Any = None,
        held_out_inputs: Any = None,
        patience: int = 5,
        limits: Limits | None = None,
    ) -> None:
        check_count("steps", steps)
        if isinstance(stop, bool):
            stop = RULES if stop else ()
        if not isinstance(stop, Iterable):
            raise TypeError(f"`stop` must be True, False or the names of rules, not {stop!r}.")
        self._fatal = [stop] if isinstance(stop, str) else list(stop)
        check_rules("stop", self._fatal)
        if held_out is None and held_out_inputs is not None:
            raise ValueError("`held_out_inputs` needs the `held_out` examples that they belong to.")
        self._steps, self._judge = steps, Judge(patience, limits)
        self._held_out = held_out, held_out_inputs

    @property
    def diagnosis(self) -> Diagnosis:
        """What the rules make of the run so far."""
        return self._judge.diagnosis()

    def prepare(self) -> None:
        if not sides(self.run):
            raise ValueError(
                "A Watchdog needs train ops from `gan_train_ops`; this graph has none."
            )
        self._health = self.run.shared(Health)
        if self._held_out[0] is not None:
            if len(judges := sides(self.run, "discriminator")) != 1:
                raise ValueError(f"`held_out` needs one discriminator, not {len(judges)}.")
            model = judges[0].model
            with at_root("health"):
                trained = judges[0].sees(logits_in(model.discriminator_real_outputs))
                unseen = logits_in(held_out_logits(model, *self._held_out))
            self._health.add("overfitting/discriminator", _measures.separation, trained, unseen)

    def rewind(self) -> None:
        self.run.rewind(self.step)
        self._judge.read(self.run.logdir)
        self._reported: set[tuple[str, str]] = set()

    def ask(self) -> None:
        if self.due(self._steps):
            self._health.ask()

    def write(self) -> None:
        self._health.log(self.previous_step)
        step, measurement = self._health.latest
        if step != self.previous_step:
            return
        self._judge.add(step, measurement)
        # Only faults seen at this step count. A curve that ended in an earlier session can no
        # longer recover.
        findings = {(f.rule, f.player): f for f in self.diagnosis.findings if f.last_step == step}
        for key, finding in findings.items():
            if fatal := finding.rule in self._fatal:
                self.stop()
            if key not in self._reported:
                warn(f"{finding}" + (f" Training stops at step {self.step}." if fatal else ""))
        self._reported = set(findings)
