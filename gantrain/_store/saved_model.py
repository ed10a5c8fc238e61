"""A generator as a SavedModel folder."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.faults import naming
from gantrain._base.files import replacing
from gantrain._base.outputs import followed
from gantrain._store.bundles import check_written

# A SavedModel has no room for a comment, so the name of its function is the mark.
_MARK = b"__inference_gantrain_serve_"
_FIRST = b"__inference_signature_wrapper_<lambda>_"  # What exports had before the mark.
_PARTS = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def _check_folder(path: Path, new: Path) -> None:
    """Accepts a folder that is new, holds only hidden files, or holds an earlier export."""
    names = _visible(path)
    if (path / "variables").is_dir() and not _visible(path / "variables"):
        names.remove("variables")  # A first export that failed leaves it.
    if path.exists() and not (path.is_dir() and (not names or _is_earlier(path, names, new))):
        raise FileExistsError(f"{path} exists, and is not an earlier export. Choose another path.")


def _visible(folder: Path) -> set[str]:
    return {p.name for p in folder.iterdir() if p.name[0] != "."} if folder.is_dir() else set()


def _is_earlier(path: Path, names: set[str], new: Path) -> bool:
    if "saved_model.pb" not in names or not names <= _PARTS:
        return False
    program = (path / "saved_model.pb").read_bytes()
    if _MARK in program:
        return True
    # An export of the first release has no mark, and other programs export lambdas too. So its
    # variables must also be this generator's.
    with contextlib.suppress(tf.errors.OpError, ValueError):
        shapes = [tf.train.list_variables(str(p / "variables" / "variables")) for p in (path, new)]
        return _FIRST in program and shapes[0] == shapes[1]
    return False


def write(model: keras.Model, inputs: Any, path: Path) -> None:
    """Replaces the SavedModel's own files, once all are written, and removes none."""

    def gantrain_serve(*args: Any) -> Any:
        return model(*args, training=False)

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", gantrain_serve, _signature(model, inputs))
    # TensorFlow writes elsewhere first, since it misreads some paths.
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        with naming(temporary):
            archive.write_out(temporary, verbose=False)
            check_written(f"{temporary}/variables/variables")
        _check_folder(path, Path(temporary))
        # In this order, the file with the mark is the first to take its place.
        for file in sorted(Path(temporary).rglob("*"), key=lambda f: f.name == "saved_model.pb"):
            if file.is_file():
                target = followed(followed(path) / file.relative_to(temporary))
                shutil.copyfile(file, stack.enter_context(replacing(target)))


def _signature(model: keras.Model, inputs: Any) -> Any:
    """The shapes of training, but open wherever the model's own `Input`s are."""
    specs = keras.tree.flatten(inputs)
    shapes = [tf.TensorShape(spec.shape) for spec in specs]
    declared = [tf.TensorShape(x.shape) for x in getattr(model, "inputs", None) or ()]
    if len(declared) == len(shapes):
        shapes = [
            shape.most_specific_compatible_shape(own) if shape.is_compatible_with(own) else shape
            for shape, own in zip(shapes, declared, strict=True)
        ]
    opened = [tf.TensorSpec(shape, spec.dtype) for shape, spec in zip(shapes, specs, strict=True)]
    return keras.tree.pack_sequence_as(inputs, opened)
