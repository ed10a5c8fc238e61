"""Weights that training never changes: which values a resume and a warm start give them."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import hooks, recipes
from tests import zoo

pytestmark = pytest.mark.unoptimized

REFUSAL = r"frozen .* has other values than the run in"


def whole(backbone):
    backbone.trainable = False
    return keras.Sequential([backbone, zoo.linear(1)])


def by_layer(backbone):
    backbone.layers[0].trainable = False
    return keras.Sequential([backbone, zoo.linear(1)])


def on_its_output(backbone):
    backbone.trainable = False
    return keras.Model(backbone.inputs[0], zoo.linear(1)(backbone.outputs[0]))


def in_a_function(backbone):
    backbone.trainable, head = False, zoo.linear(1)
    return lambda x, _: head(backbone(x))


def random_backbone():
    return keras.Sequential([keras.Input([1]), layers.Dense(1)])


def train(critic, *args, generator=None, **options):
    def build():
        ones = tf.ones([2, 1])
        model = gantrain.gan_model(generator or zoo.linear(1), critic, 0 * ones, ones)
        return model, gantrain.gan_loss(model)

    return zoo.run(build, *args, **options)


def kernel(model):
    return model.get_weights()[0].item()


@pytest.mark.parametrize("freeze", [whole, by_layer, on_its_output, in_a_function])
def test_a_swapped_backbone_is_refused_however_it_was_frozen(tmp_path, freeze):
    train(freeze(zoo.linear(2)), 1, tmp_path)
    train(freeze(zoo.linear(2)), 1, tmp_path)
    with pytest.raises(ValueError, match=REFUSAL):
        train(freeze(zoo.linear(3)), 1, tmp_path)
    with pytest.raises(ValueError, match=REFUSAL):
        train(freeze(zoo.linear(3)), 0, warm_start_from=tmp_path)


def test_the_refusals_advice_works(tmp_path):
    train(whole(zoo.linear(2)), 1, tmp_path)
    critic = whole(backbone := zoo.linear(3))
    gantrain.restore(tmp_path, others={"Discriminator": critic})
    assert train(critic, 2, tmp_path)["global_step"] == 2
    assert kernel(backbone) == 2


def test_random_frozen_weights_come_from_the_run(tmp_path):
    first, resumed, warm = (random_backbone() for _ in range(3))
    train(zoo.linear(1), 1, tmp_path, generator=whole(first))
    train(zoo.linear(1), 1, tmp_path, generator=whole(resumed))
    train(zoo.linear(1), 0, generator=whole(warm), warm_start_from=tmp_path)
    assert kernel(first) == kernel(resumed) == kernel(warm)


def test_a_run_without_digests_refuses_a_swap_too(tmp_path):
    train(whole(zoo.linear(2)), 1, tmp_path)
    manifest = json.loads((file := tmp_path / "gantrain.json").read_text())
    for entry in manifest["history"]:
        del entry["frozen"], entry["format"]
    file.write_text(json.dumps(manifest | {"format": 1}))
    with pytest.raises(ValueError, match=REFUSAL):
        train(whole(zoo.linear(3)), 1, tmp_path)
    assert train(whole(zoo.linear(2)), 2, tmp_path)["global_step"] == 2


class Backboned(recipes.Recipe):
    batch_size = 2
    keeps_best = False

    def generator(self, shape, classes):
        return keras.Sequential([keras.Input([2]), layers.Dense(64), layers.Reshape(shape)])

    def discriminator(self, shape, classes):
        backbone = zoo.linear(WEIGHT[0], trainable=WEIGHT[1])
        pooled = layers.GlobalAveragePooling2D()
        return keras.Sequential([keras.Input(shape), pooled, backbone, zoo.linear(1)])

    def gan_loss(self, model):
        return gantrain.gan_loss(model)

    def optimizer(self, player):
        return keras.optimizers.Adam(0.1)


WEIGHT = [2, False]


def test_a_recipe_refuses_a_swap_and_can_freeze_what_its_warm_start_trained(tmp_path):
    def run(name, weight, trainable, **settings):
        WEIGHT[:] = weight, trainable
        images = np.zeros([4, 8, 8, 1], np.uint8)
        recipes.train(Backboned(data=images, **{"steps": 1, **settings}), tmp_path / name)
        return tf.train.load_variable(str(tmp_path / name), "Discriminator/0/0_kernel").item()

    run("frozen", 2, False)
    with pytest.raises(ValueError, match=REFUSAL):
        run("swapped", 3, False, warm_start=tmp_path / "frozen")
    trained = run("trained", 2, True)
    for steps in 1, 2:
        assert run("tuned", 2, False, warm_start=tmp_path / "trained", steps=steps) == trained != 2


def test_an_adapted_normalization_layer_follows_its_weights(tmp_path):
    def generator():
        return keras.Sequential([zoo.linear(1), layers.Normalization(invert=True)])

    first, resumed, averaged = (generator() for _ in range(3))
    first.build([None, 1])
    first.layers[1].adapt(np.float32([[97], [103]]))
    ones, seen = np.ones([1, 1], np.float32), []
    train(
        zoo.linear(1),
        1,
        tmp_path,
        generator=first,
        hooks=[hooks.AverageWeights(first, averaged, 0)],
    )
    expected = 100 + 3 * kernel(first)
    for model in averaged, gantrain.load_generator(tmp_path):
        assert model(ones).numpy() == pytest.approx(expected)

    head = zoo.linear(1)

    def critic(x, _):
        seen.append(x)
        return head(x)

    class Fetch(tf.compat.v1.train.SessionRunHook):
        def end(self, session):
            self.values = [x[0, 0] for x in session.run(seen)]

    average = hooks.AverageWeights(resumed, generator(), 0)
    train(critic, 1, tmp_path, generator=resumed, hooks=[average, fetch := Fetch()])
    assert max(fetch.values) == pytest.approx(expected)
    assert resumed(ones).numpy() == pytest.approx(expected)


def test_another_random_model_in_a_loss_is_refused(tmp_path):
    def resume(perceptual):
        perceptual.trainable = False

        def build():
            model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), *[tf.ones([2, 1])] * 2)
            return model, gantrain.gan_loss(model, lambda m: tf.norm(perceptual(m.generated_data)))

        zoo.run(build, 0, tmp_path)

    resume(random_backbone())
    with pytest.raises(ValueError, match=REFUSAL):
        resume(random_backbone())


def test_a_warm_start_keeps_a_normalization_that_was_adapted_to_new_data(tmp_path):
    def critic(mean):
        model = keras.Sequential([keras.Input([1]), layers.Normalization(), zoo.linear(1)])
        model.layers[0].adapt(np.float32([[mean - 1], [mean + 1]]))
        return model

    train(critic(0), 0, tmp_path)
    train(warm := critic(100), 0, warm_start_from=tmp_path)
    train(resumed := critic(100), 0, tmp_path)
    assert (kernel(warm), kernel(resumed)) == (100, 0)


def test_twin_critics_are_restored_together_or_not_at_all(tmp_path):
    first, second = zoo.linear(2), zoo.linear(3)
    train(lambda x, _: first(x) + second(x), 0, tmp_path)
    twins = [zoo.linear(0), zoo.linear(0)]
    with pytest.raises(ValueError, match=r"has 2 models like .*a list of them all"):
        gantrain.restore(tmp_path, discriminator=twins[1])
    gantrain.restore(tmp_path, discriminator=twins)
    assert list(map(kernel, twins)) == [2, 3]


def test_a_function_with_dropout_in_training_mode_is_filled(tmp_path):
    def function(weight):
        model = keras.Sequential([zoo.linear(weight), layers.Dropout(0.5)])
        return model, lambda z: model(z, training=True)

    train(zoo.linear(1), 0, tmp_path, generator=function(2)[1])
    model, around = function(0)
    gantrain.load_generator(tmp_path, around)
    assert kernel(model) == 2


def test_a_pool_keeps_rows_of_a_constant_out_of_the_checkpoint(tmp_path):
    def build():
        real = tf.gather(zoo.DATA, gantrain.data.batches(np.arange(40), 8, seed=0))
        fill, mask = zoo.linear(1, 1, 1), np.float32([1, 1, 0])
        model = gantrain.gan_model(
            lambda x: x * mask + (1 - mask) * fill(x * mask), zoo.linear(1, 1, 1), real, real
        )
        return model, gantrain.gan_loss(model, tensor_pool_fn=gantrain.features.tensor_pool)

    zoo.run(build, 3, tmp_path)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("model.ckpt-3.data*"))
    assert stored
    assert not any(row[:2].tobytes() in stored for row in zoo.DATA)
