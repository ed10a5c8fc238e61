"""The checkpoints that the estimator reads, and the SavedModel that it writes."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.faults import naming
from gantrain._base.graphs import load, upstream, v1
from gantrain._store import bundles, saved_model
from gantrain._store.folder import RunFolder
from gantrain.estimator._config import check_path


def saved_values(model_dir: str, checkpoint_path: Any = None) -> dict[str, Any]:
    """The values in the given checkpoint, or else in the run's newest."""
    check_path("checkpoint_path", checkpoint_path)
    if not checkpoint_path:
        return RunFolder(model_dir).read()[1]
    prefix = Path(checkpoint_path).expanduser()
    if not Path(f"{prefix}.index").exists():
        raise ValueError(
            f"`checkpoint_path` must name a checkpoint, such as {model_dir}/model.ckpt-100, but "
            f"there is no {prefix}.index."
        )
    try:
        return dict(bundles.values(str(prefix)))
    except bundles.DamagedError as error:
        raise ValueError(f"The checkpoint {prefix} is damaged: {error}") from error


def new_folder(path: str | os.PathLike[str]) -> str:
    """The place that `path` leads to, which must not exist yet."""
    given = folder = os.fspath(path)
    if "://" not in given:
        # `new/../old` does not exist, and yet leads into `old` once `new` has been made.
        folder = str(Path(given).expanduser().resolve())
    if os.path.lexists(given) or tf.io.gfile.exists(folder):
        raise FileExistsError(f"{folder} exists. Choose another path.")
    return folder


def write_saved_model(folder: str, session: v1.Session, inputs: Any, outputs: Any) -> None:
    named = [
        {f"{side}_{i}": tensor for i, tensor in enumerate(tf.nest.flatten(nest))}
        for side, nest in [("input", inputs), ("output", outputs)]
    ]
    used = upstream(outputs)
    saved_model.check_servable(v1.GraphDef(node=[op.node_def for op in used]))
    # What only training reads, such as a `Mixture`'s axes, may tell of the training data.
    for variable in v1.global_variables():
        if variable.op not in used and variable.dtype.is_floating:
            load(session, variable, np.zeros_like(session.run(variable)))
    session.graph._unsafe_unfinalize()  # Saving adds ops.
    signature = v1.saved_model.predict_signature_def(*named)
    with tempfile.TemporaryDirectory() as temporary:
        with naming(temporary):
            builder = v1.saved_model.Builder(temporary)
            builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
            builder.save()
        if "://" in folder:
            _upload(Path(temporary), folder)
        else:
            saved_model.publish(temporary, Path(folder))


def _upload(saved: Path, url: str) -> None:
    """`saved_model.pb` goes last, so that a partial upload never looks like a SavedModel."""
    for path in sorted(saved.rglob("*"), key=lambda path: path.name == "saved_model.pb"):
        target = f"{url}/{path.relative_to(saved).as_posix()}"
        if path.is_dir():
            tf.io.gfile.makedirs(target)
        else:
            tf.io.gfile.copy(str(path), target)
