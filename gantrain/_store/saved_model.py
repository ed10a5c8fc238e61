"""Exports a generator as a SavedModel folder."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.graphs import upstream, v1
from gantrain._base.outputs import output_folder
from gantrain._base.roles import Role, role_of
from gantrain._graph.network import Network
from gantrain._keras.mirrors import outside_graph
from gantrain._keras.saving import all_layers
from gantrain._store.folder import check_written
from gantrain._store.keras_files import portable
from gantrain.features import SpectralNorm
from gantrain.networks._mixture import without_training_state

KIND = "export"


def write(generator: Callable[..., Any], inputs: Any, path: Path) -> None:
    """Saves a Keras model, or a function around some, as the function `serve`."""
    with outside_graph(), contextlib.ExitStack() as stack:
        archive, signature = keras.export.ExportArchive(), _signature(generator, inputs)
        # A model must be tracked. For a function, Keras saves only the variables that it reads.
        if isinstance(generator, keras.Layer):
            stack.enter_context(portable(generator))
            archive.track(model := without_training_state(generator))
            for layer in all_layers(model):
                if isinstance(layer, SpectralNorm):
                    stack.enter_context(layer._with_constant_norm())
            generator = functools.partial(model, training=False)
        else:
            _check_noise(generator, signature)
        serve = archive.add_endpoint("serve", lambda *args: generator(*args), signature)
        check_servable(serve.get_concrete_function().graph.as_graph_def())
        # Writes to a temporary folder first, since TensorFlow misreads some characters in paths.
        temporary = stack.enter_context(tempfile.TemporaryDirectory())
        archive.write_out(temporary, verbose=False)
        publish(temporary, path)


def _check_noise(function: Callable[..., Any], signature: Any) -> None:
    """Raises if the function's noise depends on a run's counter, which only training advances."""
    with tf.Graph().as_default():
        inputs = tf.nest.map_structure(lambda x: v1.placeholder(x.dtype, x.shape), signature)
        used = upstream(Network(function, "Generator", training=False)(*inputs))
        roles = {
            role_of(variable.op.name) for variable in v1.global_variables() if variable.op in used
        }
    # Keras's random layers also read the counter here, but in a SavedModel have their own seeds.
    if Role.COUNTER in roles and Role.SEED not in roles:
        raise ValueError(
            "The function draws from `gantrain.data.noise` or `seed`, so a SavedModel would use "
            "the same noise at each call. Export a function that uses `tf.random` there."
        )


def check_servable(graph: v1.GraphDef) -> None:
    """Refuses a graph that calls back into Python, which works only in the process that made it."""
    nodes = [*graph.node, *(node for part in graph.library.function for node in part.node_def)]
    if any("PyFunc" in node.op for node in nodes):
        raise ValueError(
            "The generator calls Python code through `tf.py_function` or `tf.numpy_function`, "
            "which a SavedModel cannot hold. Write that part with TensorFlow's ops."
        )


def publish(saved: str, path: Path) -> None:
    """Checks that the SavedModel in the folder `saved` loads, and then copies it to `path`."""
    with outside_graph():
        check_written(f"{saved}/variables/variables")
        tf.saved_model.load(saved)
    with output_folder(path, KIND) as new:
        for file in filter(Path.is_file, Path(saved).rglob("*")):
            (copy := new / file.relative_to(saved)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)


def _signature(generator: Any, inputs: Any) -> Any:
    """Returns the training input specs, with None for sizes that the model's `Input`s omit."""
    specs = keras.tree.flatten(inputs)
    if not all(isinstance(spec, keras.KerasTensor) for spec in specs):
        raise ValueError(f"A SavedModel takes only tensors, and the generator took {inputs}.")
    shapes = [tf.TensorShape(spec.shape) for spec in specs]
    declared = [tf.TensorShape(x.shape) for x in getattr(generator, "inputs", None) or ()]
    if len(declared) == len(shapes):
        shapes = [
            shape.most_specific_compatible_shape(own) if shape.is_compatible_with(own) else shape
            for shape, own in zip(shapes, declared, strict=True)
        ]
    opened = [tf.TensorSpec(shape, spec.dtype) for shape, spec in zip(shapes, specs, strict=True)]
    return keras.tree.pack_sequence_as(inputs, opened)
