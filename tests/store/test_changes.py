"""Resuming a script that has changed."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo

pytestmark = pytest.mark.unoptimized


def run(logdir, steps, frozen=(), optimizer="keras_adam", unused=False, **loss_options):
    """Two layers of the generator have the same shapes, so only their places tell them apart."""
    keras.utils.set_random_seed(0)
    generator = keras.Sequential([keras.Input([3]), layers.Dense(3), layers.Dense(3)])
    for index in frozen:
        generator.layers[index].trainable = False

    def build():
        if unused:
            gantrain.data.batches(zoo.DATA[:7], 2, seed=3)
        real, noise = zoo.inputs()[0], gantrain.data.noise([8, 3], seed=0)
        model = gantrain.gan_model(generator, layers.Dense(1), real, noise)
        return model, gantrain.gan_loss(model, **loss_options)

    return zoo.run(build, steps, logdir, optimizer=optimizer)


def test_slots_follow_their_variables_when_layers_are_frozen_and_thawed(tmp_path, caplog):
    first = run(tmp_path, 2)
    assert not zoo.changed(
        {"optimizers/0/1_momentum": first["optimizers/0/5_momentum"]}, run(tmp_path, 2, [0])
    )
    frozen = run(tmp_path, 4, frozen=[0])
    weights = {name for name in zoo.changed(frozen, first) if name.startswith("Generator")}
    assert weights == {"Generator/0/2_kernel", "Generator/0/3_bias"}
    assert "variables that are trained have changed" in caplog.text

    swapped = run(tmp_path, 4, frozen=[1])
    assert (swapped["optimizers/0/0_iteration"], swapped["optimizers/0/1_momentum"].any()) == (
        4,
        False,
    )
    assert swapped["optimizers/1/1_momentum"].any()


def test_a_frozen_layer_resumes_with_an_optimizer_that_names_its_slots(tmp_path):
    first, second = (run(tmp_path, 2, frozen, "v1_adam") for frozen in ([], [0]))
    assert "Generator/0/0_kernel/Adam" in first.keys() - second.keys()
    assert not zoo.changed(second, first)


def test_a_folder_without_a_history_restarts_only_the_optimizer_that_changed(tmp_path):
    first = run(tmp_path, 2)
    manifest = json.loads((path := tmp_path / "gantrain.json").read_bytes())
    del manifest["history"]
    path.write_text(json.dumps(manifest))
    second = run(tmp_path, 2, frozen=[0])
    assert not any(np.any(value) for name, value in second.items() if "optimizers/0" in name)
    assert not zoo.changed({k: x for k, x in second.items() if "optimizers/0" not in k}, first)


def test_an_unused_call_of_batches_moves_nothing(tmp_path):
    straight = run(None, 4)
    run(tmp_path, 2)
    run(tmp_path, 3, unused=True)
    assert not zoo.changed(straight, run(tmp_path, 4))


@pytest.mark.parametrize(
    "change",
    [
        {"discriminator_loss_fn": losses.least_squares_discriminator_loss},
        {"discriminator_loss_fn": lambda m: tf.reduce_mean(tf.abs(m.discriminator_gen_outputs))},
    ],
)
def test_another_loss_is_announced_once(tmp_path, caplog, change):
    for steps, options in enumerate([{}, {}, change, change], 1):
        run(tmp_path, steps, optimizer="v1_adam", **{"gradient_penalty_weight": 1.0, **options})
    (said,) = (line for line in caplog.messages if "loss" in line.partition("/")[0])
    assert said.startswith("The discriminator's loss has changed at step 2, from wasserstein_")
