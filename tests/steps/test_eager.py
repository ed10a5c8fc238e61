"""Outside a graph, the model and the losses give the values of the graph's first step."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import features, losses
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.filterwarnings("ignore:The discriminator has batch norm")
REAL, NOISE = zoo.DATA[:8], zoo.DATA[8:16, :2]


def both_ways(build):
    eager = tf.nest.map_structure(float, build())
    with tf.Graph().as_default():
        tensors = build()
        with zoo.session() as session:
            np.testing.assert_allclose(
                tf.nest.flatten(session.run(tensors)), tf.nest.flatten(eager), rtol=1e-4, atol=1e-5
            )
    return eager


@pytest.fixture(autouse=True)
def _fixed_inputs(monkeypatch):
    monkeypatch.setattr(zoo, "inputs", lambda: [*map(tf.constant, (REAL, zoo.LABELS[:8], NOISE))])
    monkeypatch.setattr(gantrain.data, "batches", lambda array, *_, **__: tf.constant(array[:8]))


@pytest.mark.parametrize("kind", [zoo.sequential, zoo.get_variable])
@pytest.mark.parametrize("family", [*zoo.FAMILIES, zoo.new_method])
def test_every_family(family, kind):
    build = family(kind, dropout=0.3)
    both_ways(lambda: build()[1])


def test_every_loss_and_penalty_with_regularizers_schedules_and_augmentation():
    generator = keras.Sequential(
        [layers.Dense(3, kernel_regularizer="l2"), layers.BatchNormalization()]
    )
    critic = keras.Sequential([layers.Dense(4, "tanh", activity_regularizer="l1"), layers.Dense(1)])
    jitter = lambda x: x + tf.random.stateless_normal(tf.shape(x), gantrain.data.seed())  # noqa: E731
    others = ("acgan", "combine", "cycle", "feature", "layer", "mutual")
    names = [name for name in dir(losses.wargs) if not name.startswith(others)]

    def build():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, features.augmented(critic, jitter), real, noise)
        weight = keras.optimizers.schedules.CosineDecay(3.0, 10)
        whole = gantrain.gan_loss(model, gradient_penalty_weight=weight, tensor_pool_fn=None)
        return [
            *(getattr(losses, name)(model) for name in names),
            losses.feature_matching_loss(model, features_fn=critic.layers[0]),
            losses.lazy(losses.r1_penalty, 4)(model),
            losses.combine_adversarial_loss(whole, model, whole[1], weight_factor=2.0),
        ]

    assert len(names) == 19
    assert both_ways(build) == tf.nest.map_structure(float, build())  # No state has moved.


def test_a_loss_sees_values_and_a_tape_reaches_the_weights():
    generator, seen = zoo.linear(2), []

    def loss_fn(model):
        seen.append(model.generated_data.numpy().tolist())
        return losses.term("size", tf.reduce_sum(model.generated_data))

    collections = {k: len(v1.get_collection(k)) for k in ("update_ops", "regularization_losses")}
    with tf.GradientTape() as tape:
        model = gantrain.gan_model(
            generator, zoo.sequential(1, 1), tf.ones([2, 1]), tf.fill([2, 1], 3.0)
        )
        loss = gantrain.gan_loss(model, loss_fn, tensor_pool_fn=features.tensor_pool)
    assert seen == [[[6], [6]]]
    assert tape.gradient(loss.generator_loss, model.generator_variables)[0] == 6
    assert collections == {key: len(v1.get_collection(key)) for key in collections}
    with pytest.raises(RuntimeError, match=r"tf\.Graph\(\)\.as_default"):
        zoo.train_ops(model, loss)
