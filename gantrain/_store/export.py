"""Getting trained networks out of a run folder."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gantrain import features  # noqa: F401  Registers the layers that a saved generator may use.
from gantrain._base.files import replacing
from gantrain._base.roles import Role
from gantrain._keras.mirrors import make_eager, outside_graph, positional_name
from gantrain._store.checkpoints import check_fit
from gantrain._store.folder import RunFolder

PathLike = str | os.PathLike[str]


def restore(
    logdir: PathLike,
    generator: Any = None,
    discriminator: Any = None,
    *,
    averaged: Any = None,
    others: Mapping[str, keras.Layer] | None = None,
) -> int:
    """Sets built Keras models to the weights of a run's newest checkpoint, and returns its step.

    Args:
        logdir: The run folder.
        generator: A model, or CycleGAN's `(x2y, y2x)` pair.
        discriminator: A model or a pair, for the discriminator's weights.
        averaged: A model or a pair, for the weights that `hooks.AverageWeights` kept.
        others: Models by the scope that they had in `network`.
    """
    folder = RunFolder(logdir)
    step, saved = folder.read()
    wanted = list((others or {}).items())
    for player, prefix, models in [
        ("generator", "", generator),
        ("discriminator", "", discriminator),
        ("generator", Role.AVERAGE, averaged),
    ]:
        if models is not None:
            scopes = _scopes(folder, player)
            models = models if isinstance(models, tuple | list) else [models]
            if len(models) != len(scopes):
                raise ValueError(f"Give a {player} for each of {scopes}, not {len(models)}.")
            wanted += [(prefix + scope, model) for scope, model in zip(scopes, models, strict=True)]
    if not wanted:
        raise ValueError("Give `restore` at least one model to fill.")
    found = [(model, _weights_for(model, scope, folder, saved)) for scope, model in wanted]
    for model, weights in found:
        _set_weights(model, weights)
    return step


def load_generator(
    logdir: PathLike, generator: keras.Model | None = None, *, scope: str | None = None
) -> keras.Model:
    """Returns a run's generator at its newest checkpoint: the averaged one, where there is one.

    Args:
        logdir: The run folder.
        generator: A model to fill, where Keras cannot rebuild it from its configuration.
        scope: Which generator, where the run has two, as in `"ModelX2Y/Generator"`.
    """
    return _load(RunFolder(logdir), generator, scope)[0]


def export(
    logdir: PathLike,
    path: PathLike,
    generator: keras.Model | None = None,
    *,
    scope: str | None = None,
) -> None:
    """Writes `load_generator(logdir, generator, scope=scope)` for use without training code.

    A `path` that ends in `.keras` gets a Keras file. Any other becomes a SavedModel folder, whose
    `serve` function runs the generator in inference mode, on any batch size.
    """
    path = Path(path).expanduser()
    is_keras = path.suffix.lower() == ".keras"
    if path.exists() and not (path.is_file() if is_keras else _is_export_folder(path)):
        raise FileExistsError(f"{path} exists, and is not an earlier export. Choose another path.")
    model, inputs = _load(RunFolder(logdir), generator, scope)
    with outside_graph():
        if is_keras:
            with replacing(path.with_suffix(".keras")) as partial:
                model.save(partial)
            path.with_suffix(".keras").replace(path)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary:
            signature = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
            archive = keras.export.ExportArchive()
            archive.track(model)
            archive.add_endpoint("serve", lambda *x: model(*x, training=False), signature)
            archive.write_out(f"{temporary}/model", verbose=False)
            shutil.rmtree(path, ignore_errors=True)
            Path(temporary, "model").replace(path)


def _is_export_folder(path: Path) -> bool:
    own = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
    return path.is_dir() and all(p.name in own for p in path.iterdir() if p.name[0] != ".")


def _load(folder: RunFolder, model: Any, scope: str | None) -> tuple[keras.Model, Any]:
    _, saved = folder.read()
    scopes = _scopes(folder, "generator")
    if scope not in scopes and (scope is not None or len(scopes) > 1):
        raise ValueError(f"`scope` must be one of this run's generators, {scopes}, not {scope!r}.")
    scope = scope or scopes[0]
    if (stored := folder.manifest["models"].get(scope)) is None:
        raise ValueError(
            f"The generator in {folder.path} was not one Keras model. Use `gantrain.restore` with "
            "`others`, or for `get_variable` networks, `GANEstimator.export_saved_model`."
        )
    with outside_graph():
        inputs = keras.saving.deserialize_keras_object(stored["inputs"])
        if model is None:
            model = _rebuild(stored["config"])
        make_eager(model.variables)
        model(*keras.tree.map_structure(_example, inputs), training=False)  # Builds it.
    if any(name.startswith(f"{Role.AVERAGE}{scope}/") for name in saved):
        scope = Role.AVERAGE + scope
    _set_weights(model, _weights_for(model, scope, folder, saved))
    return model, inputs


def _rebuild(config: Any) -> keras.Model:
    fix = "Build the model yourself, and pass it as `generator`."
    if config is None:
        raise ValueError(f"Keras could not serialize this run's generator. {fix}")
    try:
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Keras cannot rebuild this run's generator. {fix}") from error


def _example(spec: Any) -> Any:
    if not isinstance(spec, keras.KerasTensor):
        return spec
    return tf.zeros(
        [size or (64 if axis else 1) for axis, size in enumerate(spec.shape)], spec.dtype
    )


def _scopes(folder: RunFolder, player: str) -> list[str]:
    if not (scopes := folder.manifest.get("scopes", {}).get(player)):
        raise ValueError(f"{folder.path} does not say which scope is the {player}'s.")
    return list(scopes)


def _weights_for(
    model: keras.Layer, scope: str, folder: RunFolder, saved: dict[str, Any]
) -> list[Any]:
    """The values of the first Keras model in the scope that has this one's architecture."""
    if not model.weights:
        raise ValueError(f"{model.name!r} has no weights yet. Build it, or call it once.")
    pattern = re.compile(rf"({re.escape(scope)}/\d+/)\d+_\w*")
    groups: dict[str, dict[str, Any]] = {}
    for name in sorted(saved):
        if match := pattern.fullmatch(name):
            groups.setdefault(match[1], {})[name] = saved[name]
    errors = []
    # The largest goes first, so that it is the one an error describes.
    for prefix, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        shapes = {prefix + positional_name(i, w): w.shape for i, w in enumerate(model.weights)}
        try:
            check_fit(folder, group, shapes)
            return [group[name] for name in shapes]
        except ValueError as error:
            errors.append(error)
    raise errors[0] if errors else ValueError(f"{folder.path} has no Keras weights in {scope!r}.")


def _set_weights(model: keras.Layer, weights: list[Any]) -> None:
    make_eager(model.variables)
    with outside_graph():
        model.set_weights(weights)
