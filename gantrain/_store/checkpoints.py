"""Saves a graph's variables to a run folder, and restores or warm-starts a session from one."""

import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import attached, per_graph, v1
from gantrain._base.roles import OPTIONAL, Role, role_of
from gantrain._graph.examples import Withheld
from gantrain._graph.network import Networks
from gantrain._graph.updates import targets
from gantrain._keras.mirrors import Mirrors, bound_to_mirrors
from gantrain._store import changes
from gantrain._store.folder import RunFolder, log
from gantrain._store.frozen import FrozenWeights


class Loader:
    """Assigns NumPy values to graph variables, through placeholders."""

    def __init__(self, variables: Iterable[tf.Variable]) -> None:
        self.variables = {variable.op.name: variable for variable in variables}
        self._inputs = {k: v1.placeholder(v.dtype.base_dtype) for k, v in self.variables.items()}
        self._assigns = {
            k: v.assign(self._inputs[k], read_value=False) for k, v in self.variables.items()
        }

    def load(self, session: v1.Session, values: dict[str, Any]) -> None:
        names = [name for name in self.variables if name in values]
        session.run([self._assigns[n] for n in names], {self._inputs[n]: values[n] for n in names})


def check_fit(folder: RunFolder, saved: dict[str, Any], shapes: dict[str, tf.TensorShape]) -> None:
    """Raises `ValueError` unless the saved values have exactly these names and shapes."""
    faults = [
        f"{name} has shape {shape} here, and "
        + (f"{np.shape(saved[name])} there" if name in saved else "is not there")
        for name, shape in shapes.items()
        if name not in saved or not shape.is_compatible_with(np.shape(saved[name]))
    ] + [
        f"{name} of shape {np.shape(saved[name])} is only there"
        for name in sorted(saved.keys() - shapes.keys())
    ]
    if faults:
        more = f"; and {len(faults) - 4} more" if len(faults) > 4 else ""
        raise ValueError(
            f"The checkpoint in {folder.path} is of other networks or optimizers: "
            f"{'; '.join(faults[:4])}{more}. Build the same ones, or use another folder."
        )


def network_variables() -> list[tf.Variable]:
    """Returns the networks' weights and state, without optimizer, hook or step variables."""
    variables = v1.trainable_variables() + [v for n in per_graph(Networks) for v in n.own_variables]
    wanted = {variable.op for variable in variables}
    wanted |= targets(v1.get_collection(v1.GraphKeys.UPDATE_OPS))
    return [
        v
        for v in v1.global_variables()
        if v.op in wanted and role_of(v.op.name) in (Role.MODEL, Role.LOSS)
    ]


def read_for_warm_start(folder: RunFolder) -> tuple[int, dict[str, Any]]:
    """Returns another run's last step and values, keeping frozen weights that the script changed.

    Raises if such a weight is inside a trained network, whose other weights fit the old values.
    """
    step, saved = folder.read()
    saved, record = changes.under_todays_names(saved, folder.history(), step, unclear_is_new=True)
    frozen = per_graph(FrozenWeights)
    swapped = frozen.swapped(record.frozen, saved)
    frozen.refuse(swapped - frozen.standalone, folder.path)
    backbones = changes.describe_graph({}).backbones.items()
    changes.check_backbones(
        record.backbones, {k: x for k, x in backbones if role_of(k) is Role.MODEL}
    )
    return step, saved | frozen.from_script(swapped)


def load_weights(folder: RunFolder, loader: Loader, session: v1.Session) -> None:
    """Warm-starts the loader's variables from another run. Networks that run lacks start fresh."""
    step, saved = read_for_warm_start(folder)
    theirs = {name.partition("/")[0] for name in saved}
    shapes = {
        name: variable.shape
        for name, variable in loader.variables.items()
        if name.partition("/")[0] in theirs and (name in saved or role_of(name) is not Role.LOSS)
    }
    check_fit(
        folder,
        {k: saved[k] for k in shapes if k in saved},
        shapes or {name: variable.shape for name, variable in loader.variables.items()},
    )
    loader.load(session, {name: saved[name] for name in shapes})
    scopes = sorted({name.partition("/")[0] for name in shapes})
    log.warning("Starting %s from the weights in %s.", ", ".join(scopes), folder.prefix(step))


class Saving(NamedTuple):
    """The seconds and the steps between checkpoints, and how many checkpoints to keep."""

    seconds: float | None
    steps: int | None
    keep: int | None


class Checkpoints:
    """Restores and saves everything in the graph. Make it when no more variables will be added."""

    def __init__(self, folder: RunFolder, saver: Any, saving: Saving, is_chief: bool) -> None:
        self.folder, self.saving, self.keep = folder, saving, saving.keep
        self._is_chief = is_chief
        self._mirrors = per_graph(Mirrors)
        self._loader = Loader(v1.global_variables())
        self._step = v1.train.get_global_step().read_value()
        self._saved_at = time.monotonic()
        self.saved_step: int | None = None
        self.frozen_before: dict[str, str] = {}  # The restored run's digests of frozen weights.
        self._irreplaceable: list[int] = []

        objects = v1.get_collection(v1.GraphKeys.SAVEABLE_OBJECTS)
        if isinstance(saver, tf.train.Checkpoint):
            with bound_to_mirrors(mirror[:2] for mirror in self._mirrors):
                objects += tf.__internal__.tracking.ObjectGraphView(saver).frozen_saveable_objects()
        elif saver is not None:
            by_the_hour = saver.saver_def.keep_checkpoint_every_n_hours < 10000
            self.keep = None if by_the_hour else saver.saver_def.max_to_keep
        specs = [spec for saveable in objects for spec in saveable.specs]
        self._object_keys = {spec.name for spec in specs}
        self._objects = v1.train.Saver(objects) if objects else None
        # Not a Saver, which refuses a variable that a `tf.train.Checkpoint` names a second time.
        entries = [
            (name, "", variable.initial_value if attached(Withheld, variable.op) else variable)
            for name, variable in self._loader.variables.items()
        ]
        entries += [(spec.name, spec.slice_spec, spec.tensor) for spec in specs]
        names, slices, tensors = map(list, zip(*entries, strict=True))
        self._prefix = v1.placeholder(tf.string, [])
        self._write = tf.raw_ops.SaveV2(
            prefix=self._prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors
        )
        weights = [tf.reduce_all(tf.math.is_finite(v)) for v in v1.trainable_variables()]
        self._finite = tf.reduce_all(tf.stack([True, *weights]))

    def restore(
        self, session: v1.Session, step: int, values: dict[str, Any], current: changes.GraphRecord
    ) -> None:
        """Gives the session a checkpoint's values. `current` describes the session's graph."""
        variables = self._loader.variables
        saved = {
            name: value
            for name, value in values.items()
            if name not in self._object_keys and "ATTRIBUTES" not in name and name[0] != "_"
        }
        saved, stored = changes.under_todays_names(saved, self.folder.history(), step)
        self.frozen_before = stored.frozen
        changes.check_changes(stored, current, step)
        # `loose` variables may be missing from either the checkpoint or the graph.
        saved, loose = changes.match_slots(changes.match_counters(saved), stored, current)
        loose |= {name for name in saved.keys() ^ variables.keys() if role_of(name) in OPTIONAL}
        check_fit(
            self.folder,
            {name: value for name, value in saved.items() if name not in loose},
            {name: variable.shape for name, variable in variables.items() if name not in loose},
        )
        frozen = per_graph(FrozenWeights)
        frozen.refuse(frozen.swapped(self.frozen_before, saved), self.folder.path)
        unused = [name for name in loose & saved.keys() if np.size(saved[name])]
        if dropped := sorted({"/".join(name.split("/")[:2]) for name in unused}):
            self._irreplaceable.append(step)
            warn(
                f"No variable uses the checkpoint's {', '.join(dropped)}. New checkpoints will "
                f"lack it, so {self.folder.prefix(step)} stays."
            )
        session.run([variables[name].initializer for name in loose & variables.keys()])
        self._loader.load(session, saved)
        for withheld in attached(Withheld, [variable.op for variable in variables.values()]):
            withheld.refill(session)
        if (
            self._objects
            and self._object_keys <= dict(tf.train.list_variables(self.folder.prefix(step))).keys()
        ):
            self._objects.restore(session, self.folder.prefix(step))
        self.saved_step = step
        log.warning(
            "Restored %s, in place of the networks' own weights. The run resumes from step %d.",
            self.folder.prefix(step),
            step,
        )

    def retention(self) -> dict[str, Any]:
        """Returns the manifest's fields for how many checkpoints to keep, and which for good."""
        steps, manifest = self.folder.steps(), self.folder.manifest
        before = manifest.get("keep_checkpoints", len(steps)) or math.inf
        kept = steps if before > (self.keep or math.inf) else manifest.get("kept", [])
        permanent = {*kept, *self._irreplaceable}.intersection(steps)
        return {"keep_checkpoints": self.keep, "kept": sorted(permanent)}

    def due(self, step: int) -> bool:
        seconds, steps, _ = self.saving
        if self.saved_step is None:
            return True
        by_time = seconds and time.monotonic() - self._saved_at >= seconds
        return step != self.saved_step and bool(
            by_time or (steps and step // steps > self.saved_step // steps)
        )

    def save(self, session: v1.Session, hooks: Iterable[Any], last: bool) -> None:
        """Saves a checkpoint. All workers must call this together, and only the chief writes."""
        reached, is_finite = session.run([self._step, self._finite])
        step = int(reached)
        if not is_finite:
            raise FloatingPointError(f"The weights are not finite at global step {step}.")
        self._mirrors.refresh(session)
        try:
            for hook in hooks:
                hook.before_save(last)
        finally:
            if self._is_chief and step != self.saved_step:
                self.write(session, self.folder, step)
            self.saved_step, self._saved_at = step, time.monotonic()

    def write(self, session: v1.Session, folder: RunFolder, step: int) -> None:
        with folder.saving(step, self.keep) as prefix:
            session.run(self._write, {self._prefix: prefix})
