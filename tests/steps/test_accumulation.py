import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo


def train(parts, steps, logdir=None, seed=0, per_round=None):
    """Batches of 12 in all. The latents are an array, so they are the same however it is cut."""
    keras.utils.set_random_seed(seed)
    generator, critic = (
        keras.Sequential([layers.Dense(4, "tanh"), layers.Dense(n)]) for n in (3, 1)
    )

    def penalized(model):
        penalty = losses.r1_penalty(model) + losses.r2_penalty(model)
        return losses.paired_relativistic_discriminator_loss(model) + penalty

    with tf.Graph().as_default():
        real, noise = (
            gantrain.data.batches(x, 12 // parts, seed=0) for x in (zoo.DATA, zoo.DATA[::-1, :2])
        )
        model = gantrain.gan_model(generator, critic, real, noise)
        loss = gantrain.gan_loss(model, losses.paired_relativistic_generator_loss, penalized)
        options = {"epsilon": 1e-3, "gradient_accumulation_steps": parts if parts > 1 else None}
        optimizers = [keras.optimizers.Adam(0.05, **options) for _ in range(2)]
        schedule = gantrain.get_joint_train_hooks([per_round or parts] * 2)
        zoo.train(
            gantrain.gan_train_ops(model, loss, *optimizers), steps, logdir, schedule=schedule
        )
    return np.concatenate(
        [weight.ravel() for weight in generator.get_weights() + critic.get_weights()]
    )


@pytest.mark.parametrize("per_round", [3, 1])
def test_three_small_batches_equal_a_large_one_with_penalties_and_across_a_resume(
    tmp_path, per_round
):
    rounds = 4 * 3 // per_round
    train(3, rounds // 2 - 1, tmp_path, per_round=per_round)  # With 1, in mid-accumulation.
    resumed = train(3, rounds, tmp_path, seed=1, per_round=per_round)
    np.testing.assert_allclose(resumed, train(1, 4), atol=1e-5)
