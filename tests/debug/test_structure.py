import json
import warnings

import keras
import pytest
import tensorflow as tf
from keras import layers
from tensorboard.plugins.graph.keras_util import keras_model_to_graph_def

import gantrain
from gantrain._base.graphs import per_graph
from gantrain._graph.network import Networks
from gantrain.debug._structure import drawable, structure_summaries
from tests.debug.runs import Toy, events

pytestmark = pytest.mark.unoptimized


def drawn(text):
    """Each node's inputs, as TensorBoard's own parser finds them."""
    nodes = keras_model_to_graph_def(json.loads(text)).node
    assert len({node.name for node in nodes}) == len(nodes)

    def short(name):
        return name.partition("/")[2]

    return {short(node.name): sorted(map(short, node.input)) for node in nodes}


def dense(name, **options):
    return layers.Dense(3, name=name, **options)


def given(name):
    return keras.Input([3], name=name)


def dict_outputs():
    x = given("x")
    inner = keras.Model(x, {"second": dense("b")(x), "first": dense("a")(x)}, name="inner")
    y = given("y")
    outputs = inner(y)
    model = keras.Model(y, {"p": dense("p")(outputs["first"]), "q": dense("q")(outputs["second"])})
    return model, {
        "y": [],
        "inner/x": ["y"],
        "inner/a": ["inner/x"],
        "inner/b": ["inner/x"],
        "p": ["inner/a"],
        "q": ["inner/b"],
    }


def dict_inputs():
    noise, label = given("noise"), given("label")
    joined = layers.Add(name="add")([noise, label])
    inner = keras.Model({"noise": noise, "label": label}, joined, name="inner")
    a, b = given("a"), given("b")
    return keras.Model([a, b], inner({"noise": a, "label": b})), {
        "a": [],
        "b": [],
        "inner/noise": ["a"],
        "inner/label": ["b"],
        "inner/add": ["inner/label", "inner/noise"],
    }


def bare_op():
    x = given("x")
    half = x * 0.5
    name = half._keras_history.operation.name
    return keras.Model(x, dense("a")(half)), {"x": [], name: ["x"], "a": [name]}


def functional_in_sequential():
    x = given("x")
    inner = keras.Model(x, layers.Add(name="add")([x, dense("a")(x)]), name="inner")
    return keras.Sequential([given("y"), inner, dense("b")]), {
        "y": [],
        "inner/x": ["y"],
        "inner/a": ["inner/x"],
        "inner/add": ["inner/a", "inner/x"],
        "b": ["inner/add"],
    }


def sequential_called_twice():
    inner = keras.Sequential([given("x"), dense("a", dtype="mixed_bfloat16")], name="inner")
    y, z = given("y"), given("z")
    return keras.Model([y, z], layers.Add(name="add")([inner(y), inner(z)])), {
        "y": [],
        "z": [],
        "inner/x": ["y", "z"],
        "inner/a": ["inner/x"],
        "add": ["inner/a"],
    }


class Stack(keras.Model):
    def get_config(self):
        return {"layers": 2}  # TensorBoard takes this key for a list of layers.


def subclassed():
    return Stack(name="stack"), {"stack": []}


CASES = [
    dict_outputs,
    dict_inputs,
    bare_op,
    functional_in_sequential,
    sequential_called_twice,
    subclassed,
]


@pytest.mark.parametrize("case", CASES)
def test_the_viewer_gets_every_layer_and_edge(case):
    model, expected = case()
    assert drawn(drawable("Network", [model])) == expected


def test_a_function_of_several_models_has_one_tag(graph):
    first, second = keras.Sequential([given("x"), dense("a")], name="first"), dense("second")
    gantrain.network(lambda x: second(first(x)), "Both")(tf.zeros([2, 3]))
    gantrain.network(lambda x: x * tf.compat.v1.get_variable("w", []), "Plain")(tf.zeros([2, 3]))

    (summary,) = structure_summaries(per_graph(Networks))

    (value,) = summary.value
    assert value.tag == "Both"
    assert drawn(value.tensor.string_val[0]) == {
        "first/x": [],
        "first/a": ["first/x"],
        "second": [],
    }


def test_a_model_that_cannot_be_serialized_warns_and_training_goes_on(tmp_path):
    def refuse():
        raise NotImplementedError("no config")

    toy = Toy(edit=lambda toy: setattr(toy.discriminator, "get_config", refuse))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        assert toy.train(tmp_path, 2) == 2

    assert sum("structure of 'Discriminator'" in str(w.message) for w in caught) == 1
    log = events(tmp_path)
    assert log.PluginTagToContent("graph_keras_model") == {"Generator": b"1"}
    assert drawn(log.Tensors("Generator")[0].tensor_proto.string_val[0])["image"] == ["pixels"]
