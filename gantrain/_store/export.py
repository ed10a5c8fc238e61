"""Getting trained networks out of a run folder."""

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain import features, networks  # noqa: F401  These register the library's layers.
from gantrain._base.checks import warn
from gantrain._base.outputs import mark, output
from gantrain._base.roles import Role
from gantrain._keras.mirrors import is_pretrained, make_eager, outside_graph, positional_name
from gantrain._store import saved_model
from gantrain._store.checkpoints import check_fit
from gantrain._store.folder import RunFolder
from gantrain._store.keras_files import (
    same_weights,
    uncompiled,
    without_compilation,
    without_later_defaults,
)

PathLike = str | os.PathLike[str]


class Loaded(NamedTuple):
    model: keras.Model
    inputs: Any  # The `KerasTensor`s that it was trained on.
    step: int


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
    return load(logdir, generator, scope).model


def export(
    logdir: PathLike,
    path: PathLike,
    generator: keras.Model | None = None,
    *,
    scope: str | None = None,
) -> None:
    """Writes a run's generator, as `load_generator` gives it, for use without training code.

    Args:
        logdir: The run folder.
        path: One that ends in `.keras` gets a Keras file. Any other becomes a SavedModel folder,
            whose `serve` function runs the generator in inference mode, on any batch size. Only an
            earlier export is ever replaced.
        generator: A model to fill, where Keras cannot rebuild it from its configuration.
        scope: Which generator, where the run has two, as in `"ModelX2Y/Generator"`.
    """
    path = Path(path).expanduser()
    model, inputs, _ = load(logdir, generator, scope)
    with uncompiled(model):
        if path.suffix.lower() == ".keras":
            with output(path, "export", same_weights) as partial:
                model.save(partial)
                with zipfile.ZipFile(partial, "a") as archive:
                    archive.comment = mark("export").encode()
        else:
            saved_model.write(model, inputs, path)


def load(logdir: PathLike, model: Any = None, scope: str | None = None) -> Loaded:
    folder = RunFolder(logdir)
    step, saved = folder.read()
    scopes = _scopes(folder, "generator")
    if scope not in scopes and (scope is not None or len(scopes) > 1):
        raise ValueError(f"`scope` must be one of this run's generators, {scopes}, not {scope!r}.")
    scope = scope or scopes[0]
    with outside_graph():
        stored, inputs = _description(folder, scope)
        if model is None:
            model = _rebuild(stored.get("config"))
        make_eager(model.variables)
        model(*keras.tree.map_structure(_example, inputs), training=False)  # Builds it.
    if stored.get("wrapped"):
        warn(
            f"The generator in {folder.path} was a function around the Keras model "
            f"{model.name!r}. This is that model alone, without what the function does to its "
            "inputs or outputs. Apply that yourself, or make it layers of the model."
        )
    if any(name.startswith(f"{Role.AVERAGE}{scope}/") for name in saved):
        scope = Role.AVERAGE + scope
    _set_weights(model, _weights_for(model, scope, folder, saved))
    return Loaded(model, inputs, step)


def load_best(path: Path) -> tuple[keras.Model, int]:
    """What `hooks.KeepBest` saved, and its step. One read, since the run may replace the file."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(path, folder)
        try:
            with zipfile.ZipFile(copy) as archive:
                step = json.loads(archive.read("score.json"))["step"]
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or was not saved by `KeepBest`.") from error
        return keras.saving.load_model(copy, compile=False), step


def _description(folder: RunFolder, scope: str) -> tuple[dict[str, Any], list[Any]]:
    """What the manifest has on a generator, and its inputs."""
    try:
        if (stored := folder.manifest["models"].get(scope)) is not None:
            return stored, [*keras.saving.deserialize_keras_object(stored["inputs"])]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{folder.path / 'gantrain.json'} does not describe the inputs of {scope!r} under "
            '"models". Use `gantrain.restore`, which needs no description.'
        ) from error
    raise ValueError(
        f"The generator in {folder.path} was not one Keras model. Use `gantrain.restore` with "
        "`others`, or for `get_variable` networks, `GANEstimator.export_saved_model`."
    )


def _rebuild(config: Any) -> keras.Model:
    fix = "In Python, build the model yourself, and pass it as `generator`."
    if config is None:
        raise ValueError(f"Keras could not serialize this run's generator. {fix}")
    try:
        config = without_later_defaults(without_compilation(config))
        model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        if not isinstance(model, keras.Layer):
            raise TypeError(f"The configuration is of a {type(model).__name__}.")
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise ValueError(f"Keras cannot rebuild this run's generator. {fix}") from error
    if any(map(is_pretrained, model.weights)):
        raise ValueError(f"This run's generator has a backbone, which no checkpoint holds. {fix}")
    return model


def _example(spec: Any) -> Any:
    if not isinstance(spec, keras.KerasTensor):
        return spec
    return tf.zeros(
        [size or (64 if axis else 1) for axis, size in enumerate(spec.shape)], spec.dtype
    )


def _scopes(folder: RunFolder, player: str) -> list[str]:
    players = folder.manifest.get("scopes")
    scopes = players.get(player) if isinstance(players, dict) else None
    if not (scopes and isinstance(scopes, list) and all(isinstance(s, str) for s in scopes)):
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
        shapes = {prefix + name: weight.shape for name, weight in _stored(model).items()}
        try:
            check_fit(folder, group, shapes)
            return [group[name] for name in shapes]
        except ValueError as error:
            errors.append(error)
    raise errors[0] if errors else ValueError(f"{folder.path} has no Keras weights in {scope!r}.")


def _stored(model: keras.Layer) -> dict[str, keras.Variable]:
    return {positional_name(i, w): w for i, w in enumerate(model.weights) if not is_pretrained(w)}


def _set_weights(model: keras.Layer, weights: list[Any]) -> None:
    make_eager(model.variables)
    with outside_graph():
        for weight, value in zip(_stored(model).values(), weights, strict=True):
            weight.assign(value)
