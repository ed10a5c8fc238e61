import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from gantrain import eval as ev
from tests.eval.helpers import two_sets


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        yield session


def placeholders(width=6):
    return [tf.compat.v1.placeholder(tf.float64, [None, width]) for _ in range(2)]


@pytest.mark.parametrize(
    ("streaming", "at_once"),
    [
        (
            ev.frechet_classifier_distance_from_activations_streaming,
            ev.frechet_classifier_distance_from_activations,
        ),
        (
            lambda x, y: ev.frechet_classifier_distance_streaming(x, y, tf.sin, 2),
            lambda x, y: ev.frechet_classifier_distance(x, y, tf.sin),
        ),
        (
            lambda x, _: ev.classifier_score_from_logits_streaming(x),
            lambda x, _: ev.classifier_score_from_logits(x),
        ),
        (
            lambda x, _: ev.classifier_score_streaming(x, tf.sin, 2),
            lambda x, _: ev.classifier_score(x, tf.sin),
        ),
    ],
)
def test_uneven_batches_far_from_the_origin_add_up(session, streaming, at_once):
    x, y = placeholders()
    (value, update), whole = streaming(x, y), at_once(x, y)
    assert not tf.compat.v1.global_variables()
    # The second round shows that initializing starts afresh.
    for seed in range(2):
        a, b = (z + 1e6 for z in two_sets(seed=seed))
        session.run(tf.compat.v1.local_variables_initializer())
        for start, stop in [(0, 9), (9, 10), (10, 60)]:
            updated = session.run(update, {x: a[start:stop], y: b[start:stop]})
            expected = session.run(whole, {x: a[:stop], y: b[:stop]})
            assert_allclose([updated, session.run(value)], expected, rtol=1e-7)


def test_one_sample_gives_no_frechet_distance(session):
    x, y = placeholders(1)
    value, update = ev.frechet_classifier_distance_from_activations_streaming(x, y)
    session.run(tf.compat.v1.local_variables_initializer())
    assert np.isnan(session.run(update, {x: [[0]], y: [[3]]}))
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least 2 samples"):
        session.run(value)
    assert_allclose(session.run(update, {x: [[1]], y: [[4]]}), 9)


@pytest.mark.usefixtures("session")
def test_an_unknown_width_is_refused():
    with pytest.raises(ValueError, match="needs the width"):
        ev.classifier_score_from_logits_streaming(placeholders(None)[0])


def test_an_eager_call_is_refused():
    with pytest.raises(RuntimeError, match="without `_streaming`"):
        ev.classifier_score_from_logits_streaming(np.eye(3))
