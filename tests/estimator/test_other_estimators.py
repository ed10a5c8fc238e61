import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import estimator
from tests.zoo import v1

pytestmark = pytest.mark.unoptimized


def sgd(learning_rate=0.0):
    return v1.train.GradientDescentOptimizer(learning_rate)


@pytest.mark.parametrize("kind", ["function", "keras"])
def test_the_latent_estimator_ends_where_tfgans_does(kind, tmp_path):
    def doubling(noise, mode):
        return noise * v1.get_variable("w", initializer=2.0)

    def make_generator(value):
        layer = keras.layers.Dense(
            3, use_bias=False, kernel_initializer=keras.initializers.Identity(value)
        )
        return doubling if kind == "function" else layer

    def critic(data, _, mode):
        return data * v1.get_variable("v", initializer=1.0)

    def inputs():
        return tf.zeros([2, 3]), tf.constant([[1.0, 4, -1]] * 2)

    gan = estimator.GANEstimator(tmp_path / "gan", make_generator(2), critic, None, None, sgd, sgd)
    gan.train(inputs, steps=1)
    search = estimator.get_latent_gan_estimator(
        make_generator(7),
        critic,
        lambda model, features, labels, _: tf.reduce_sum((model.generated_data - labels) ** 2),
        sgd,
        {"batch_size": 2, "z_shape": [3], "learning_rate": 0.1, "input_clip": 1.0},
        estimator.RunConfig(model_dir=tmp_path / "latents"),
        tmp_path / "gan",
    )
    search.train(inputs, steps=30)
    np.testing.assert_allclose(
        search.get_variable_value("new_var_z_input"), [[0.5, 1, -0.5]] * 2, 1e-5
    )
    assert search.evaluate(inputs, steps=1)["loss"] == pytest.approx(8)
    np.testing.assert_allclose(next(search.predict(inputs)), [1, 2, -1], 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": None}, "`params` must have"),
        ({"ckpt_dir": None}, "Give `ckpt_dir`"),
        ({"ckpt_dir": "./latents"}, "is the GAN's folder"),
    ],
)
def test_the_latent_estimator_names_mistakes(changes, message):
    options = {
        "params": {"batch_size": 2, "z_shape": [3], "learning_rate": 1},
        "config": estimator.RunConfig(model_dir="latents"),
        "ckpt_dir": "gan",
    }
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.get_latent_gan_estimator(abs, abs, abs, sgd, **options | changes)


def test_the_stargan_estimator_takes_data_then_domains_and_a_loss_of_the_model(tmp_path):
    def generator(data, domains):
        return data + domains[:, None, :, None] * v1.get_variable("shift", initializer=1.0)

    def critic(data, num_domains):
        logits = data[:, 0, :, 0] * v1.get_variable("slope", initializer=1.0)
        return logits[:, :1], logits

    def loss_fn(model):
        translated = tf.reduce_sum(model.generated_data)  # Two ones, each times the shift.
        return gantrain.GANLoss(
            translated, tf.reduce_sum(model.discriminator_input_data_source_predication)
        )

    def inputs():
        return tf.fill([2, 1, 2, 1], 5.0), tf.eye(2)

    kinds = list(estimator.SummaryType)
    gan = estimator.StarGANEstimator(
        tmp_path, generator, critic, loss_fn, sgd(0.1), sgd(), add_summaries=kinds
    )
    gan.train(inputs, steps=2)
    predicted = next(gan.predict(estimator.stargan_prediction_input_fn_wrapper(inputs)))
    np.testing.assert_allclose(predicted.ravel(), [5.6, 5])
