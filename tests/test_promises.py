"""The library's promises, over one table of families, network kinds, optimizers and schedules."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import hooks
from tests import worker, zoo
from tests.zoo import v1

pytestmark = pytest.mark.filterwarnings("ignore:The discriminator has batch norm")

_ROWS = [(zoo.plain, kind) for kind in zoo.KINDS]
_ROWS += itertools.product(zoo.FAMILIES[1:], [zoo.sequential, zoo.get_variable])
_ROWS += [(zoo.new_method, zoo.sequential)]
_QUICK = [(zoo.plain, kind) for kind in (zoo.sequential, zoo.closure, zoo.get_variable)]
_QUICK += [(zoo.cyclegan, zoo.sequential), (zoo.new_method, zoo.sequential)]
_SETTINGS = itertools.cycle(itertools.product(zoo.OPTIMIZERS, zoo.SCHEDULES))
table = pytest.mark.parametrize(
    ("family", "kind", "optimizer", "schedule"),
    [
        pytest.param(
            *row,
            *pair,
            id="-".join([row[0].__name__, row[1].__name__, *pair]),
            marks=[] if row in _QUICK else [pytest.mark.slow],
        )
        # A stride of 4 through 9 settings pairs every optimizer with every schedule.
        for row, pair in zip(_ROWS, itertools.islice(_SETTINGS, 0, None, 4), strict=False)
    ],
)


def assert_each_op_moves_only_its_player(session, ops, family):
    start = zoo.values(session)
    session.run(ops.generator_train_op)
    middle = zoo.values(session)
    session.run(ops.discriminator_train_op)
    end = zoo.values(session)
    by_generator, by_discriminator = zoo.changed(start, middle), zoo.changed(middle, end)
    assert all(name.startswith("counters/") for name in by_generator & by_discriminator)
    assert "global_step" not in by_generator | by_discriminator
    for scope, moved, still in [
        ("Generator/", by_generator, by_discriminator),
        ("Discriminator/", by_discriminator, by_generator),
    ]:
        assert not [name for name in still if scope in name]
        state = [n for n in start if scope in n and n.endswith(("kernel", "first", "last", "mean"))]
        assert len(state) >= 3
        assert set(state) <= moved
    if family is zoo.new_method:  # The losses use a fixed network, a head, and a running mean.
        fixed, head, mean = (
            {n for n in start if n.startswith(f"loss_weights/{i}/")} for i in range(3)
        )
        assert len(fixed) == len(head) == 8
        assert {n for n in by_generator if n.startswith("loss_weights")} == mean != set()
        assert fixed.isdisjoint(by_discriminator)
        assert {n for n in head if "1_bias" not in n} <= by_discriminator


def assert_a_joint_step_equals_each_op_alone(session, ops, reset):
    session.run(reset)
    expected = {}
    for op, scope in [(ops[0], "Generator/"), (ops[1], "Discriminator/")]:
        start = zoo.values(session, "loss_weights/")
        session.run(op)
        owned = zoo.values(session, "loss_weights/")
        expected |= zoo.values(session, scope) | {n: owned[n] for n in zoo.changed(start, owned)}
        session.run(reset)
    for _ in range(10):
        session.run(ops[:2])
        joint = zoo.values(session)
        session.run(reset)
        for name, value in expected.items():
            # Batch norm cancels the first bias, whose gradient is all rounding.
            if "1_bias" not in name and "Adam" not in name:
                np.testing.assert_allclose(joint[name], value, atol=2e-4, err_msg=name)


def assert_a_nan_reaches_no_variable(session, ops):
    zoo.DATA[:, 1] = np.nan
    before = {}

    def train():
        for _ in range(9):  # A source may have read some batches ahead.
            before.update(zoo.values(session))
            session.run(ops.discriminator_train_op)

    with pytest.raises(tf.errors.InvalidArgumentError, match="discriminator loss is not finite"):
        train()
    assert not zoo.changed(before, zoo.values(session))


@table
def test_the_train_ops(family, kind, optimizer, schedule, monkeypatch):
    """Three promises share a graph, since building it takes most of the time."""
    monkeypatch.setattr(zoo, "DATA", zoo.DATA.copy())
    build = family(kind, dropout=0.2)
    with tf.Graph().as_default():
        ops, reset = zoo.train_ops(*build(), optimizer), v1.global_variables_initializer()
        with zoo.session() as session:
            assert_each_op_moves_only_its_player(session, ops, family)
            assert_a_joint_step_equals_each_op_alone(session, ops, reset)
            assert_a_nan_reaches_no_variable(session, ops)


@table
def test_watching_and_resuming_change_no_bit(family, kind, optimizer, schedule, tmp_path):
    def run(steps, seed, *args, **options):
        keras.utils.set_random_seed(seed)
        build = family(kind, dropout=0.2)
        return zoo.run(
            build, steps, *args, optimizer=optimizer, schedule=zoo.SCHEDULES[schedule], **options
        )

    straight = run(7, 0)
    watchers = [hooks.every(2, lambda step: {"step": step}), hooks.ProgressBar(), hooks.Hook()]
    run(4, 0, tmp_path, watchers, save_summaries_steps=2, save_checkpoint_steps=3)
    resumed = run(7, 1, tmp_path)
    assert straight["global_step"] == 7
    assert not zoo.changed(straight, resumed)


@pytest.mark.parametrize("family", [*zoo.FAMILIES, zoo.new_method])
def test_only_train_ops_move_the_inputs_on(family):
    build = family(zoo.sequential, dropout=0.5)
    with tf.Graph().as_default():
        model, loss = build()
        ops = zoo.train_ops(model, loss)
        with zoo.session() as session:
            foreseen = session.run(loss)
            assert session.run(loss) == foreseen
            np.testing.assert_allclose(
                np.ravel(session.run(ops.discriminator_train_op)),
                np.reshape(foreseen, [-1, 2])[:, 1],
                rtol=1e-5,
            )
            assert session.run(loss) != foreseen


def _masks(seed):
    keras.utils.set_random_seed(seed)
    dropout, critic, seen = keras.layers.Dropout(0.5), zoo.linear(1, 1, 1), []

    def discriminator(x, _):
        seen.extend(dropout(tf.ones([64])) for _ in range(2))
        return critic(x) * tf.reduce_mean(seen[-1] + seen[-2])

    generator = zoo.sequential(2, 3)
    with tf.Graph().as_default():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, discriminator, real, noise)
        ops = zoo.train_ops(model, gantrain.gan_loss(model, gradient_penalty_weight=1.0))
        with zoo.session() as session:
            steps = [session.run([op, seen])[1] for op in (*ops[:2], *ops[:2])]
    return [mask.tobytes() for step in steps for mask in step]


def test_dropout_differs_on_every_use_pass_and_sub_step_and_repeats_for_a_seed():
    masks = _masks(seed=0)
    assert len(masks) == len(set(masks)) == 4 * 3 * 2
    assert _masks(seed=0) == masks
    assert set(_masks(seed=1)).isdisjoint(masks)


def test_penalty_mixes_differ_by_example_and_sub_step(graph):
    critic, seen = zoo.linear(1), []
    model = gantrain.gan_model(
        zoo.linear(1), lambda x, _: critic(seen.append(x) or x), tf.zeros([8, 1]), tf.ones([8, 1])
    )
    op = zoo.train_ops(model, gantrain.gan_loss(model, gradient_penalty_weight=1.0))[1]
    with zoo.session() as session:
        shares = np.ravel([session.run([op, seen[-1]])[1] for _ in range(50)])
    assert len(set(shares)) == 400
    assert 0 <= shares.min() < 0.02 and 0.98 < shares.max() < 1  # noqa: PT018


@pytest.mark.parametrize("schedule", ["sequential", "joint"])
def test_watching_draws_nothing_from_iterators_or_stateful_noise(schedule, tmp_path):
    def run(*args, **options):
        keras.utils.set_random_seed(0)
        generator, discriminator = zoo.sequential(2, 3), zoo.sequential(3, 1)
        average = hooks.AverageWeights(generator, keras.models.clone_model(generator))
        with tf.Graph().as_default():
            real = gantrain.data.from_dataset(
                tf.data.Dataset.from_tensor_slices(zoo.DATA).batch(4).repeat()
            )
            model = gantrain.gan_model(
                generator, discriminator, real, tf.random.normal([4, 2], seed=3)
            )
            v1.summary.histogram("real", real)
            ops = zoo.train_ops(model, gantrain.gan_loss(model), summarize_gradients=True)
            return zoo.train(
                ops,
                6,
                *args,
                hooks=[average] * bool(args),
                schedule=zoo.SCHEDULES[schedule],
                **options,
            )

    assert not zoo.changed(run(), run(tmp_path, save_summaries_steps=1, save_checkpoint_steps=1))


def test_watching_draws_nothing_within_a_lazy_penalty(graph, tmp_path):
    counting = tf.data.Dataset.range(100, output_type=tf.float32)
    iterator = v1.data.make_one_shot_iterator(counting)
    x = tf.ones([1, 1])
    model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), x, x)
    penalty = gantrain.losses.lazy(
        lambda m: tf.reduce_mean(m.generated_data) + tf.stop_gradient(iterator.get_next()), 2
    )
    following = v1.train.FinalOpsHook(iterator.get_next())
    ops = zoo.train_ops(model, gantrain.gan_loss(model, penalty))
    zoo.train(ops, 4, tmp_path, [following], save_summaries_steps=1)
    assert following.final_ops_values == 2


def test_watching_a_pool_changes_nothing(tmp_path):
    watched = worker.train(worker.cycle_with_pool, tmp_path, 6, save_summaries_steps=1)
    assert not zoo.changed(worker.train(worker.cycle_with_pool, None, 6), watched)


def test_racing_ops_with_a_branch_in_the_discriminator(graph):
    def critic(x, _):
        w = v1.get_variable("w", initializer=2.0)
        slow = tf.reduce_sum(tf.linalg.inv(tf.eye(200) + 0 * tf.reduce_sum(x))) / 200
        return tf.cond(slow > 0, lambda: w * x, lambda: x)

    generator = lambda z: v1.get_variable("g", initializer=3.0) * z  # noqa: E731
    model = gantrain.gan_model(generator, critic, tf.ones([1, 1]), tf.ones([1, 1]))
    # The discriminator's loss is quick, and needs none of the generator's passes.
    (g,), (w,) = model.generator_variables, model.discriminator_variables
    loss = gantrain.gan_loss(model)._replace(discriminator_loss=w * g)
    ops = gantrain.gan_train_ops(
        model, loss, *(v1.train.GradientDescentOptimizer(1.0) for _ in "gd")
    )
    with zoo.session() as session:
        for _ in range(30):
            session.run([g.initializer, w.initializer])
            session.run(ops[:2])
            assert session.run([g, w]) == [3 + 2, 2 - 3]


def test_frozen_layers_stay_frozen_and_no_flag_is_flipped():
    generator, discriminator = zoo.sequential(2, 3), zoo.sequential(3, 1)
    frozen = [generator.get_layer("first"), discriminator.get_layer("norm")]
    for layer in frozen:
        layer.trainable = False
    weights = generator.weights + discriminator.weights
    flags, before = [w.trainable for w in weights], [w.numpy() for w in weights]
    with tf.Graph().as_default():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, discriminator, real, noise)
        loss = gantrain.gan_loss(
            model,
            gantrain.losses.modified_generator_loss,
            gantrain.losses.modified_discriminator_loss,
        )
        zoo.train(zoo.train_ops(model, loss), 3)
    assert [w.trainable for w in weights] == flags
    still = {id(w) for w, old in zip(weights, before, strict=True) if np.array_equal(w, old)}
    assert still == {id(w) for layer in frozen for w in layer.weights}
