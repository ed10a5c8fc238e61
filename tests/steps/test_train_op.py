import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain._base.graphs import upstream
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.usefixtures("graph")
optimizers = pytest.mark.parametrize(
    "sgd", [keras.optimizers.SGD, v1.train.GradientDescentOptimizer]
)


def quadratic():
    a, b = v1.get_variable("s/a", initializer=1.0), v1.get_variable("s2/b", initializer=2.0)
    return a, b, a**2 + 3 * b


def after(op, *fetches):
    with zoo.session() as session:
        return [session.run(op), *session.run(fetches)]


@optimizers
def test_it_steps_counts_and_returns_the_loss(sgd):
    a, b, loss = quadratic()
    op = gantrain.create_train_op(loss, sgd(0.25))
    assert after(op, a, b, v1.train.get_global_step()) == [7, 0.5, 1.25, 1]
    assert any(op is member for member in v1.get_collection(v1.GraphKeys.TRAIN_OP))


@optimizers
def test_restricted_variables_and_no_step(sgd):
    a, b, loss = quadratic()
    step = v1.train.create_global_step()
    op = gantrain.create_train_op(loss, sgd(0.25), global_step=None, variables_to_train=[b])
    assert after(op, a, b, step) == [7, 1, 1.25, 0]


@pytest.mark.parametrize(("chosen", "expected"), [(None, [1, 1]), ([1], [0, 1]), ([], [0, 0])])
@pytest.mark.parametrize(
    "make",
    [
        lambda v: v.assign_add(1),
        lambda v: tf.group(v1.assign(v, v + 1)),
        lambda v: tf.cond(v < 5, lambda: v.assign_add(1), lambda: v),
    ],
)
def test_update_ops(chosen, expected, make):
    counts = [v1.get_variable(name, initializer=0, trainable=False) for name in "xy"]
    updates = [make(count) for count in counts]
    v1.get_collection_ref(v1.GraphKeys.UPDATE_OPS).extend(updates)
    given = None if chosen is None else [updates[i] for i in chosen]
    op = gantrain.create_train_op(quadratic()[2], keras.optimizers.SGD(), update_ops=given)
    assert after(op, *counts)[1:] == expected


def test_an_update_that_the_loss_depends_on_runs_once():
    count = v1.get_variable("count", initializer=0, trainable=False)
    update = count.assign_add(1)
    with tf.control_dependencies([update]):
        loss = tf.identity(quadratic()[2])
    assert (
        after(gantrain.create_train_op(loss, keras.optimizers.SGD(), update_ops=[update]), count)[1]
        == 1
    )


@pytest.mark.parametrize("scaled", [False, True])
def test_transforms_and_summaries_see_true_gradients(scaled):
    a, b, loss = quadratic()
    sgd = keras.optimizers.SGD(1.0)
    op = gantrain.create_train_op(
        loss,
        keras.optimizers.LossScaleOptimizer(sgd) if scaled else sgd,
        transform_grads_fn=lambda pairs: [(tf.minimum(g, 2.5), v) for g, v in pairs],
        summarize_gradients=True,
    )
    summary = v1.Summary.FromString(after(v1.summary.merge_all())[0])
    norms = {value.tag: value.simple_value for value in summary.value if value.tag.endswith("norm")}
    assert norms == {"s/a_gradient_norm": 2, "s2/b_gradient_norm": 2.5}
    assert after(op, a, b) == [7, -1, -0.5]


@optimizers
def test_a_finite_loss_with_an_infinite_gradient_is_stopped_unless_unchecked(sgd):
    x = v1.get_variable("x", initializer=0.0)
    checked = gantrain.create_train_op(tf.sqrt(x), sgd(1.0))
    unchecked = gantrain.create_train_op(tf.sqrt(x), sgd(1.0), check_numerics=False)
    with zoo.session() as session:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"gradient .* step\] \[0\]"):
            session.run(checked)
        assert session.run(x) == 0
        session.run(unchecked)
        assert session.run(x) == -np.inf


def test_a_classifier_with_batch_norm_learns_under_a_monitored_session():
    classifier, labels = zoo.sequential(3, 2), (zoo.DATA[:, 0] > 1).astype(np.int32)
    x, y = gantrain.data.batches((zoo.DATA, labels), 20, seed=0)
    net = gantrain.network(classifier, "Classifier")
    loss = v1.losses.sparse_softmax_cross_entropy(y, net(x))
    assert len(net.update_ops) == 2
    op = gantrain.create_train_op(
        loss, keras.optimizers.Adam(0.05), variables_to_train=classifier.trainable_variables
    )
    with v1.train.MonitoredTrainingSession(hooks=[gantrain.hooks.StopAtStepHook(100)]) as session:
        while not session.should_stop():
            session.run(op)
        gantrain.sync(session)
    with tf.__internal__.eager_context.eager_mode():
        assert np.mean(np.argmax(classifier(zoo.DATA), 1) == labels) >= 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: {"total_loss": tf.stack([a, b])}, r"must be a scalar, but has shape \(2,\)"),
        (lambda a, b: {"total_loss": tf.stop_gradient(a)}, "depends on none of the variables"),
        (lambda a, b: {"variables_to_train": []}, "no variables to train"),
        (lambda a, b: {"variables_to_train": [v1.train.create_global_step()]}, "not trainable"),
        (lambda a, b: {"variables_to_train": zoo.linear(1).weights}, "is not in the graph"),
        (lambda a, b: {"optimizer": "adam"}, "`optimizer` must be"),
    ],
)
def test_mistakes_are_named(change, message):
    a, b, loss = quadratic()
    with pytest.raises((TypeError, ValueError), match=message):
        gantrain.create_train_op(
            **{"total_loss": loss, "optimizer": keras.optimizers.SGD(), **change(a, b)}
        )


def test_finding_variables():
    quadratic()
    with v1.variable_scope("s") as scope:
        v1.get_variable("not_a", initializer=0.0, trainable=False)

    def names(variables):
        return [variable.op.name for variable in variables]

    assert names(gantrain.get_variables(scope)) == ["s/a", "s/not_a"]
    assert names(gantrain.get_variables("s")) == ["s/a", "s2/b", "s/not_a"]
    assert names(gantrain.get_variables(suffix="a")) == ["s/a", "s/not_a"]
    assert names(gantrain.get_trainable_variables(scope)) == ["s/a"]
    assert names(gantrain.get_variables_by_name("a")) == ["s/a"]
    assert gantrain.get_variables_by_name("a", "s2") == []


@pytest.mark.parametrize("activation", [tf.nn.relu, tf.nn.leaky_relu])
def test_a_penalty_through_relus_has_the_same_gradients_from_fewer_products(activation):
    def products(gradients):
        return sum(op.type == "MatMul" for op in upstream(gradients))

    rng = np.random.RandomState(0)
    x, *kernels = (tf.Variable(rng.randn(4, 4).astype("float32")) for _ in range(4))
    data = tf.identity(x)
    logits = activation(activation(data @ kernels[0]) @ kernels[1]) @ kernels[2]
    loss = tf.reduce_sum(tf.gradients(logits, data)[0] ** 2)
    seen = []
    gantrain.create_train_op(
        loss,
        keras.optimizers.SGD(),
        variables_to_train=kernels,
        gate_gradients=v1.train.Optimizer.GATE_NONE,
        transform_grads_fn=lambda pairs: seen.extend(g for g, _ in pairs) or pairs,
    )
    plain = tf.gradients(loss, kernels)
    assert products(seen) == products(plain) - 3  # Into two kernels, and between the two.
    with zoo.session() as session:
        np.testing.assert_array_equal(*session.run([seen, plain]))
