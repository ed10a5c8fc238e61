"""Resuming when the weights that a loss uses have other names than in the checkpoint."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.unoptimized]


def run(logdir, steps, generator_loss=losses.wasserstein_generator_loss, *more, **options):
    def build():
        model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), tf.ones([2, 1]), tf.ones([2, 1]))
        return model, gantrain.gan_loss(model, generator_loss, *more)

    return zoo.run(build, steps, logdir, **options)


def using(weight):
    return lambda model: tf.reduce_mean(model.discriminator_gen_outputs * weight)


def test_layers_that_the_first_release_stored_under_keras_names(tmp_path):
    """These are the names that it wrote, where the layers were the ninth and tenth to be made."""
    stored = run(tmp_path, 0)
    for layer, value in ("dense_9", 2), ("dense_10", 3):
        stored[f"sequential_2/{layer}/kernel"] = np.float32([[value]])
    stored["sequential_2/dropout/seed_generator/seed_generator_state"] = np.int64([1, 0])
    names, values = zip(*stored.items(), strict=True)
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "model.ckpt-0"),
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=list(map(tf.constant, values)),
    )
    (tmp_path / "gantrain.json").write_text('{"format": 1}')
    first, second = (layers.Dense(1, use_bias=False, trainable=False) for _ in range(2))
    fixed = keras.Sequential([first, layers.Dropout(0.5), second])
    run(tmp_path, 1, lambda model: tf.reduce_mean(fixed(model.generated_data)))
    assert np.ravel(fixed.get_weights()).tolist() == [2, 3]


def test_owned_weights_and_their_slots_stay_when_another_comes_first(tmp_path):
    owned, new = keras.Variable(7.0), keras.Variable([0.5], trainable=False)
    critic_loss = losses.owning(using(owned), owned)
    before = run(tmp_path, 1, using(1.0), critic_loss)
    owned.assign(0.0)
    after = run(tmp_path, 1, using(new), critic_loss)
    assert (owned.numpy(), new.numpy()) == (pytest.approx(6.99), 0.5)
    assert not zoo.changed({k: x for k, x in before.items() if "optimizers/" in k}, after)

    owned.assign(0.0)
    run(None, 0, using(new), critic_loss, warm_start_from=tmp_path)
    assert (owned.numpy(), new.numpy()) == (pytest.approx(6.99), 0.5)


def test_weights_that_cannot_be_told_apart_are_refused(tmp_path):
    old, new = (keras.Variable(value, trainable=False) for value in (7.0, 0.5))
    run(tmp_path, 0, using(old))
    with pytest.raises(ValueError, match=r"unclear which is which.*a `name` of its own"):
        run(tmp_path, 0, using(new), using(old))
    run(None, 0, using(new), using(old), warm_start_from=tmp_path)
    run(tmp_path, 0, using(keras.Variable(0.5, trainable=False, name="new")), using(old))
    assert (old.numpy(), new.numpy()) == (7, 0.5)


def summed(*weights):
    return lambda model: sum(using(weight)(model) for weight in weights)


def frozen(start):
    return keras.Variable(np.arange(start, start + 3, dtype="float32"), trainable=False)


def test_frozen_weights_of_one_shape_never_get_each_others_values(tmp_path):
    run(tmp_path, 0, summed(frozen(10), frozen(20)))
    weights = [frozen(20), frozen(10)]
    with pytest.raises(ValueError, match="other values than the run in"):
        run(tmp_path, 0, summed(*weights))
    run(None, 0, summed(*weights), warm_start_from=tmp_path)
    assert [weight.numpy()[0] for weight in weights] == [20, 10]


def test_a_student_that_starts_as_its_teacher_resumes_as_itself(tmp_path):
    def resumed():
        student, teacher = keras.Variable([10.0, 11, 12]), frozen(10)
        run(tmp_path, 1, using(1.0), losses.owning(summed(student, teacher), student))
        return student.numpy()[0], teacher.numpy()[0]

    first = resumed()
    assert first[0] != first[1] == 10
    assert resumed() == first


def through(frozen_model, as_network):
    def loss(model):
        fn = gantrain.network(frozen_model, "Fixed", training=False) if as_network else frozen_model
        return tf.reduce_mean(fn(model.generated_data))

    return loss


@pytest.mark.parametrize("as_network", [False, True])
def test_a_swapped_frozen_model_is_refused_and_a_warm_start_uses_it(tmp_path, as_network):
    old, new = (zoo.linear(weight, trainable=False) for weight in (2, 3))
    run(tmp_path, 1, through(old, as_network))
    run(tmp_path, 2, through(zoo.linear(2, trainable=False), as_network))
    with pytest.raises(ValueError, match=r"frozen .* has other values than the run in"):
        run(tmp_path, 3, through(new, as_network))
    run(None, 0, through(new, as_network), warm_start_from=tmp_path)
    assert new.get_weights()[0] == 3

    gantrain.restore(tmp_path, others={"Fixed" if as_network else "loss_weights": new})
    assert run(tmp_path, 3, through(new, as_network))["global_step"] == 3


def test_a_frozen_value_that_a_hook_assigned_comes_back(tmp_path):
    weight = keras.Variable(1.0, trainable=False)
    run(tmp_path, 1, using(weight), hooks=[gantrain.hooks.every(1, lambda _: weight.assign(4.0))])
    for steps, start in enumerate([4.0, 1.0, 1.0], 2):  # In this process, and then in new ones.
        run(tmp_path, steps, using(weight := keras.Variable(start, trainable=False)))
        assert weight.numpy() == 4


def test_a_model_that_was_trained_and_is_now_frozen_comes_from_the_run(tmp_path):
    head = zoo.linear(2)
    run(tmp_path, 1, losses.owning(through(head, False), head))
    for steps in 2, 3:
        run(tmp_path, steps, through(again := zoo.linear(steps + 5, trainable=False), False))
        assert again.get_weights()[0] == head.get_weights()[0] != 2
