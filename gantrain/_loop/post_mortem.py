"""Explains a step that failed, and keeps what is needed to replay it."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.files import replacing
from gantrain._base.graphs import per_graph, raw_session, v1
from gantrain._keras.mirrors import Mirrors
from gantrain._loop.session import Starter
from gantrain._steps.finite import MESSAGE
from gantrain._store.folder import RunFolder

_MISFIT = re.compile(r"Incompatible shapes|ConcatOp|Input to reshape|Matrix size-incompatible")


@contextlib.contextmanager
def explained(starter: Starter, session: Any) -> Iterator[None]:
    """Replaces TensorFlow's pages about the assertion's own op with what went wrong."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := MESSAGE.search(error.message):
            message = _not_finite(starter, raw_session(session), found)
            raise tf.errors.InvalidArgumentError(None, None, message) from None
        ops = v1.get_default_graph().get_operations()
        if _MISFIT.search(error.message) and any("IteratorGetNext" in op.type for op in ops):
            advice = "If the data's last batch is short, use `batch(size, drop_remainder=True)`."
            message = f"{error.message}\n{advice}"
            raise tf.errors.InvalidArgumentError(error.node_def, error.op, message) from None
        raise


def _not_finite(starter: Starter, session: v1.Session, found: re.Match[str]) -> str:
    inputs = {}
    for name, tensor in getattr(starter.run.players.get(found["player"]), "inputs", {}).items():
        if _is_local(starter, tensor):
            # An iterator that the step did not draw from may have ended.
            with contextlib.suppress(tf.errors.OpError):
                inputs[name] = _storable(session.run(tensor))
    paths = {mirror.variable.op.name: mirror.source.path for mirror in per_graph(Mirrors)}
    weights = session.run({variable.op.name: variable for variable in v1.trainable_variables()})
    causes = [f"the variable {name}" for name, value in weights.items() if not _is_finite(value)]
    # An assertion writes its text with C's escapes.
    first = [*causes, codecs.escape_decode(found["first"])[0].decode()][0]
    first += f" ({paths[name]})" if (name := first.split()[-1]) in paths else ""
    message = f"{found['failure']} The first value that is not finite is {first}."
    if spoilt := [name for name, value in inputs.items() if not _is_finite(value)]:
        message += f" Nor is the step's {' or '.join(spoilt)}, so check the data."
    else:
        message += " Check its formula, lower the learning rate, or add a penalty."
    if starter.folder and starter.checkpoints and starter.run.is_chief and inputs:
        folder = RunFolder(starter.folder.path / f"not_finite_{found['step']}")
        try:
            if not folder.manifest and any(folder.path.glob("[!.]*")):
                raise FileExistsError(f"{folder.path} holds files that are not gantrain's.")
            folder.open_for_writing(starter.folder.manifest)
            with replacing(folder.path / "inputs.npz") as partial:
                np.savez(partial, **inputs)
            if not causes:
                starter.checkpoints.write(session, folder, int(found["step"]))
            message += f" To replay the step, see {folder.path}, which holds its batch of data."
        except OSError as error:
            message += f" Its inputs could not be kept: {error}"
    return message


def _is_local(starter: Starter, tensor: tf.Tensor) -> bool:
    """Whether this worker can fetch it alone. Among several, an iterator needs them all."""
    return starter.workers.recovers or tensor.op.type == "ReadVariableOp"


def _storable(value: Any) -> Any:
    """NumPy's files have no bfloat16, and would pickle strings that are objects."""
    array = np.asarray(value)
    return array.astype({"V": np.float32, "O": bytes}.get(array.dtype.kind, array.dtype))


def _is_finite(value: Any) -> bool:
    array = _storable(value)
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())
