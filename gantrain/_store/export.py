"""Loads and exports trained networks from a run folder."""

import json
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain import features, networks  # noqa: F401  These register the library's layers.
from gantrain._base.files import digest
from gantrain._base.outputs import check_output, output
from gantrain._base.roles import Role, role_of
from gantrain._graph.network import Network
from gantrain._keras.mirrors import is_pretrained, make_eager, outside_graph, positional_name
from gantrain._keras.saving import safe_mode, update_constants
from gantrain._store import keras_files, saved_model
from gantrain._store.changes import check_backbones
from gantrain._store.checkpoints import check_fit
from gantrain._store.folder import RunFolder
from gantrain._store.migrations import natural_key

PathLike = str | os.PathLike[str]


class Loaded(NamedTuple):
    model: Any  # A Keras model, or the user's function around some.
    inputs: Any  # The `KerasTensor`s that it was trained on.
    step: int


def restore(
    logdir: PathLike,
    generator: Any = None,
    discriminator: Any = None,
    *,
    averaged: Any = None,
    others: Mapping[str, Any] | None = None,
    step: int | None = None,
) -> int:
    """Sets built Keras models to the weights of a run's newest checkpoint, and returns its step.

    Where a function calls several models, give a list of them, in the order of their first use.

    Args:
        logdir: The run folder.
        generator: A model, or CycleGAN's `(x2y, y2x)` pair.
        discriminator: A model or a pair, for the discriminator's weights.
        averaged: A model or a pair, for the generator's EMA weights from `hooks.AverageWeights`.
        others: Models by the scope that they had in `network`.
        step: The global step of any checkpoint that the run has kept, in place of the newest.
    """
    folder = RunFolder(logdir)
    step, saved = folder.read(step)
    wanted = dict(others or {})
    for player, prefix, models in [
        ("generator", "", generator),
        ("discriminator", "", discriminator),
        ("generator", Role.AVERAGE, averaged),
    ]:
        if models is not None:
            scopes = [prefix + scope for scope in _scopes(folder, player)]
            if len(scopes) > 1 and not (
                isinstance(models, Sequence) and len(models) == len(scopes)
            ):
                raise ValueError(f"Give a {player} for each of {scopes}.")
            wanted |= zip(scopes, models if len(scopes) > 1 else [models], strict=True)
    if not wanted:
        raise ValueError("Give `restore` at least one model to fill.")
    found = [pair for x in wanted for pair in _weights_for(wanted[x], x, folder, saved)]
    for model, weights in found:
        _set_weights(model, weights)
    return step


def load_generator(
    logdir: PathLike,
    generator: Callable[..., Any] | None = None,
    *,
    scope: str | None = None,
    model_only: bool = False,
    step: int | None = None,
) -> Any:
    """Returns a run's generator at its newest checkpoint, with EMA weights if the run has them.

    Args:
        logdir: The run folder.
        generator: A model to fill, where Keras cannot rebuild it from its configuration. Where the
            generator was a function around Keras models, that function. Its models are filled.
        scope: Which generator, where the run has two, as in `"ModelX2Y/Generator"`.
        model_only: Where the generator was a function around one Keras model, return that model,
            without what the function did to its inputs and outputs.
        step: The global step of any checkpoint that the run has kept, in place of the newest.
    """
    return load(logdir, generator, scope, model_only, step).model


def export(
    logdir: PathLike,
    path: PathLike,
    generator: Callable[..., Any] | None = None,
    *,
    scope: str | None = None,
    step: int | None = None,
) -> None:
    """Writes a run's generator, as `load_generator` gives it, for use without training code.

    Args:
        logdir: The run folder.
        path: One that ends in `.keras` gets a Keras file. Any other becomes a SavedModel folder,
            whose `serve` function runs the generator in inference mode, on any batch size. Only an
            earlier export that is unchanged is ever replaced.
        generator: As for `load_generator`. Only a SavedModel can hold a function.
        scope: Which generator, where the run has two, as in `"ModelX2Y/Generator"`.
        step: The global step of any checkpoint that the run has kept, in place of the newest.
    """
    model, inputs, _ = load(logdir, generator, scope, step=step)
    write(model, inputs, Path(path).expanduser())


def write(model: Any, inputs: Any, path: Path) -> None:
    if path.suffix.lower() == ".keras":
        if not isinstance(model, keras.Model):
            raise ValueError(
                "A .keras file holds a Keras model, and not a function. For a SavedModel, give a "
                "path that does not end in .keras."
            )
        check_output(path, saved_model.KIND)
        with output(path, saved_model.KIND) as partial:
            keras_files.save(model, partial, saved_model.KIND)
    else:
        saved_model.write(model, inputs, path)


def load(
    logdir: PathLike,
    model: Any = None,
    scope: str | None = None,
    model_only: bool = False,
    step: int | None = None,
) -> Loaded:
    folder = RunFolder(logdir)
    step, saved = folder.read(step)
    scopes = _scopes(folder, "generator")
    averaged = [x for x in scopes if any(name.startswith(f"{Role.AVERAGE}{x}/") for name in saved)]
    if scope is None and len(averaged) == 1:
        scope = averaged[0]
    if scope not in scopes and (scope is not None or len(scopes) > 1):
        raise ValueError(f"`scope` must be one of this run's generators, {scopes}, not {scope!r}.")
    scope = scope or scopes[0]
    if model is not None and not isinstance(model, keras.Layer):
        inputs = _function_inputs(folder, scope)
        _fill_function(model, inputs, scope, folder, saved)
        return Loaded(model, inputs, step)
    with outside_graph():
        stored, inputs = _description(folder, scope)
        if not model_only:
            _check_not_wrapped(folder, stored)
        if model is None:
            model = _rebuild(stored.get("config"))
        make_eager(model.variables)
        model(*keras.tree.map_structure(_example, inputs), training=False)  # Builds it.
    if scope in averaged:
        scope = Role.AVERAGE + scope
    _set_weights(*_weights_for(model, scope, folder, saved)[0])
    return Loaded(model, inputs, step)


def load_best(path: Path) -> tuple[keras.Model, int]:
    """Returns `hooks.KeepBest`'s model and step, from one read, as the run may replace the file."""
    folder = RunFolder(path.parent)
    for stored in folder.manifest.get("models", {}).values():
        _check_not_wrapped(folder, stored)
    with tempfile.TemporaryDirectory() as temporary, safe_mode():
        copy = Path(temporary, "best.keras")
        try:
            with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as readable:
                step = json.loads(archive.read("score.json"))["step"]
                config = keras_files.readable(json.loads(archive.read("config.json")))
                readable.writestr("config.json", json.dumps(config))
                for name in set(archive.namelist()) - {"config.json"}:
                    readable.writestr(name, archive.read(name))
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or was not saved by `KeepBest`.") from error
        try:
            return keras.saving.load_model(copy, compile=False), step
        except TypeError as error:
            raise ValueError(
                f"{path} needs classes of your own. In Python, open it with Keras after defining "
                "them."
            ) from error


def _check_not_wrapped(folder: RunFolder, stored: dict[str, Any]) -> None:
    if stored.get("wrapped"):
        raise ValueError(
            f"The generator in {folder.path} was a function around a Keras model, and a run stores "
            "no code. In Python, pass that function as `generator` to `load_generator` or "
            "`export`. `load_generator(..., model_only=True)` gives the model without it."
        )


def _function_inputs(folder: RunFolder, scope: str) -> list[Any]:
    """Returns a generator function's input specs, or its model's in an earlier release's run."""
    if (stored := folder.manifest.get("inputs", {}).get(scope)) is None:
        return _description(folder, scope)[1]
    return [*_deserialized(stored)]


def _fill_function(
    function: Any, inputs: list[Any], scope: str, folder: RunFolder, saved: dict[str, Any]
) -> None:
    """Loads a function's weights, tracing it as in training so that they get the same names."""
    with tf.Graph().as_default():
        network = Network(function, scope, training=False)
        network(*keras.tree.map_structure(_example, inputs))
    weights = {m.variable.op.name: m.source for m in network.weights.mirrors.values()}
    if sum(role_of(v.op.name) is not Role.SEED for v in network.own_variables) > len(weights):
        raise ValueError("For a `get_variable` network, use `GANEstimator.export_saved_model`.")
    weights = {name: weight for name, weight in weights.items() if not is_pretrained(weight)}
    pattern = re.compile(rf"{re.escape(scope)}/\d+/\d+_\w*")
    values = {k: saved.get(Role.AVERAGE + k, x) for k, x in saved.items() if pattern.fullmatch(k)}
    check_fit(folder, values, {name: weight.shape for name, weight in weights.items()})
    with outside_graph():
        for name, weight in weights.items():
            weight.assign(values[name])
        for model in network.weights.models:
            update_constants(model)


def _deserialized(config: Any) -> Any:
    with safe_mode():
        return keras.saving.deserialize_keras_object(config)


def _description(folder: RunFolder, scope: str) -> tuple[dict[str, Any], list[Any]]:
    """Returns the manifest's entry for a Keras generator, and the generator's input specs."""
    if (stored := folder.manifest.get("models", {}).get(scope)) and stored["inputs"] is not None:
        return stored, [*_deserialized(stored["inputs"])]
    raise ValueError(
        f"The generator in {folder.path} was not one Keras model. Pass its function as "
        "`generator`, which for a run of an earlier release needs one resume first. Or use "
        "`gantrain.restore` with `others`, or for `get_variable` networks, "
        "`GANEstimator.export_saved_model`."
    )


def _rebuild(config: Any) -> keras.Model:
    fix = "In Python, build the model yourself, and pass it as `generator`."
    if config is None:
        raise ValueError(f"Keras could not serialize this run's generator. {fix}")
    try:
        model = _deserialized(keras_files.readable(config))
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
    shape = [size or (64 if axis else 1) for axis, size in enumerate(spec.shape)]
    return tf.zeros(shape, spec.dtype)


def _scopes(folder: RunFolder, player: str) -> list[str]:
    if not (scopes := folder.manifest.get("scopes", {}).get(player)):
        raise ValueError(f"{folder.path} does not say which scope is the {player}'s.")
    return list(scopes)


def _weights_for(
    models: Any, scope: str, folder: RunFolder, saved: dict[str, Any]
) -> list[tuple[keras.Layer, list[Any]]]:
    """Pairs each model with the saved weights in `scope` whose names and shapes match its own."""
    pattern = re.compile(rf"({re.escape(scope)}/\d+)/\d+_\w*")
    groups: dict[str, dict[str, Any]] = {}
    for name in sorted(saved, key=natural_key):
        if match := pattern.fullmatch(name):
            groups.setdefault(match[1], {})[name.rpartition("/")[2]] = saved[name]
    if not groups:
        raise ValueError(f"{folder.path} has no Keras weights in {scope!r}.")
    models, pairs = list(models) if isinstance(models, tuple | list) else [models], []
    for model in models:
        if not model.weights:
            raise ValueError(f"{model.name!r} has no weights yet. Build it, or call it once.")
        shapes = _shapes(_stored(model))
        fitting = [prefix for prefix, group in groups.items() if _shapes(group) == shapes]
        twins = [other for other in models if _shapes(_stored(other)) == shapes]
        if not fitting:  # Raises, comparing with the saved model that has the most weights.
            largest = max(groups, key=lambda prefix: len(groups[prefix]))
            check_fit(
                folder,
                {f"{largest}/{name}": value for name, value in groups[largest].items()},
                {f"{largest}/{name}": weight.shape for name, weight in _stored(model).items()},
            )
        if len(fitting) != len(twins):
            raise ValueError(
                f"{scope!r} has {len(fitting)} models like {model.name!r}, not {len(twins)}. Give "
                "`restore` a list of them all, in the order of their first use."
            )
        prefix = fitting[twins.index(model)]
        with outside_graph():
            if pretrained := [w.numpy() for w in model.weights if is_pretrained(w)]:
                stored = (folder.history() or [{}])[-1].get("backbones", {})
                check_backbones(stored, {prefix: digest(*pretrained)})
        pairs.append((model, [groups[prefix][name] for name in shapes]))
    return pairs


def _shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weight.shape) for name, weight in weights.items()}


def _stored(model: keras.Layer) -> dict[str, keras.Variable]:
    return {positional_name(i, w): w for i, w in enumerate(model.weights) if not is_pretrained(w)}


def _set_weights(model: keras.Layer, weights: list[Any]) -> None:
    make_eager(model.variables)
    with outside_graph():
        for weight, value in zip(_stored(model).values(), weights, strict=True):
            weight.assign(value)
        update_constants(model)
