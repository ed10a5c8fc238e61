"""`Watchdog`, which applies the rules of `diagnose` during training, and its held-out logits."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count, warn
from gantrain._base.graphs import at_root, global_step, sizes, upstream
from gantrain._graph.network import discriminate
from gantrain._loop.hook import RoundHook
from gantrain.debug import _health
from gantrain.debug._diagnosis import RULES, Curves, Diagnosis, Limits, check_rules
from gantrain.debug._health import Health, logits_in
from gantrain.debug._tensors import sides


class Watchdog(RoundHook):
    """Applies the rules of `diagnose` during training, and warns when a fault sets in.

    Args:
        steps: Rounds between its measurements. It also judges those that come with summaries.
        stop: Whether a fault also ends training, with a checkpoint, or a list of the rules that do.
        held_out: Real examples that training never sees, scaled as `real_data` is: an array, or
            a nest of them like `real_data`. The overfitting rule needs them.
        held_out_inputs: Their `generator_inputs`, if the discriminator is conditional. Parts that
            it does not use, such as the noise, can be None.
        patience: How many measurements in a row must show a fault. Exploding gradients need one.
        limits: Thresholds that replace the defaults, by rule name. None turns a rule off.
    """

    watches = ("train",)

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
        self._fatal = [stop] if isinstance(stop, str) else list(stop)
        check_rules("stop", self._fatal)
        if held_out is None and held_out_inputs is not None:
            raise ValueError("`held_out_inputs` needs the `held_out` examples that they belong to.")
        self._steps, self._curves = steps, Curves(patience, limits)
        self._held_out = held_out, held_out_inputs

    @property
    def diagnosis(self) -> Diagnosis:
        """The result of applying the rules to the run so far."""
        return self._curves.diagnosis()

    def build(self) -> None:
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
            self._health.add("overfitting/discriminator", _health.separation, trained, unseen)

    def before_first_round(self) -> None:
        self.run.rewind(self.step)
        self._curves.read(self.run.logdir)
        self._reported: set[tuple[str, str]] = set()

    def before_round(self) -> None:
        if self.due(self._steps):
            self._health.ask()

    def on_round(self) -> None:
        self._health.log(self.previous_step)
        step, measurement = self._health.latest
        if step != self.previous_step:
            return
        self._curves.add(step, measurement)
        # Ignore findings from earlier steps. Otherwise a metric that was logged before a resume,
        # and is no longer, would keep its fault for ever.
        findings = {(f.rule, f.player): f for f in self.diagnosis.findings if f.last_step == step}
        for key, finding in findings.items():
            if fatal := finding.rule in self._fatal:
                self.stop()
            if key not in self._reported:
                warn(f"{finding}" + (f" Training stops at step {self.step}." if fatal else ""))
        self._reported = set(findings)


def held_out_logits(model: Any, data: Any, inputs: Any) -> Any:
    """Returns the discriminator's logits for a batch of `data`, drawn using the global step."""
    _check_like(model.real_data, data)
    size = sizes(tf.nest.flatten(model.real_data)[0])[0] or 32
    arrays = [np.asarray(part) for part in tf.nest.flatten((data, inputs)) if part is not None]
    if len(lengths := {len(array) for array in arrays}) != 1 or 0 in lengths:
        raise ValueError(
            "`held_out` and `held_out_inputs` must hold at least one example, and as many in each "
            f"array, but the shapes are {[array.shape for array in arrays]}."
        )

    def batch(array: Any, like: Any) -> tf.Tensor | None:
        if array is None:
            return None
        array = np.asarray(array)

        def pick(step: int) -> Any:
            rows = np.random.RandomState(step % 2**32).permutation(len(array))
            return array[np.resize(rows, size)].astype(like.dtype.as_numpy_dtype)

        tensor = tf.numpy_function(pick, [global_step()], like.dtype, stateful=False)
        return tf.ensure_shape(tensor, [size, *array.shape[1:]])

    given = model.generator_inputs
    if inputs is not None:
        _check_like(given, inputs, "held_out_inputs", "generator_inputs")
        given = tf.nest.map_structure(batch, inputs, given, check_types=False)
    examples = tf.nest.map_structure(batch, data, model.real_data, check_types=False)
    outputs = discriminate(model.discriminator_fn, model.discriminator_scope, examples, given)
    if isinstance(outputs, tuple | list) and tf.is_tensor(model.discriminator_real_outputs):
        outputs = outputs[0]  # The others are auxiliary heads.

    ops = upstream(outputs)
    if any(
        tf.is_tensor(part) and part.op in ops for part in tf.nest.flatten(model.generator_inputs)
    ):
        raise ValueError(
            "The discriminator reads `generator_inputs`, so `held_out` needs `held_out_inputs`: "
            "arrays in the structure of `generator_inputs`, with a row for each example."
        )
    if writes := [op.name for op in ops if op.type.startswith("Assign")]:
        raise ValueError(
            f"Judging `held_out` would change training, since the discriminator runs {writes[0]!r} "
            "on every pass. Leave `held_out` out, or keep that state in a Keras layer."
        )
    return outputs


def _check_like(tensors: Any, arrays: Any, name: str = "held_out", like: str = "real_data") -> None:
    def fits(tensor: tf.Tensor, array: Any) -> bool:
        return array is None or (
            isinstance(array, np.ndarray)
            and array.ndim > 0
            and tensor.shape[1:].is_compatible_with(array.shape[1:])
            and tensor.dtype.is_floating == (array.dtype.kind == "f")
        )

    wanted, given = tf.nest.flatten(tensors), tf.nest.flatten(arrays)
    if len(wanted) != len(given) or not all(map(fits, wanted, given)):
        needed = ", ".join(f"{part.dtype.name} {part.shape}" for part in wanted)
        got = ", ".join(
            f"{part.dtype} {part.shape}" if isinstance(part, np.ndarray) else type(part).__name__
            for part in given[:4]
        )
        raise ValueError(
            f"`{name}` must be NumPy arrays with rows like those of `{like}`, which is {needed}, "
            f"but is {got}. Cast and scale it as the training data is."
        )
