import pytest
import tensorflow as tf

import gantrain
from tests.zoo import v1

pytestmark = pytest.mark.usefixtures("graph")


class Asking(v1.train.SessionRunHook):
    """Makes the next request in each round."""

    def __init__(self, *requests):
        self.requests, self.results = list(requests), []

    def before_run(self, _):
        return v1.train.SessionRunArgs(*self.requests[len(self.results)])

    def after_run(self, context, values):
        self.results.append(values.results)
        self.metadata = values.run_metadata
        if len(self.results) == len(self.requests):
            context.request_stop()


def train(*hooks):
    count = v1.train.get_or_create_global_step().assign_add(1)
    ops = gantrain.GANTrainOps(tf.no_op(), tf.no_op(), count)
    gantrain.gan_train(ops, None, hooks=hooks, save_checkpoint_secs=None, save_summaries_steps=None)


def test_each_hook_gets_what_it_asks_for_in_each_round():
    one, fed, variable = tf.constant(1), v1.placeholder(tf.int32, []), v1.Variable(7)
    first = Asking([one], [variable], [one], [one.op], [{"a": [one]}], [fed, {fed: 3}], [one.name])
    second = Asking([one], [one], [variable], [None], [one], [fed + 1], [variable])
    train(first, second)
    assert first.results == [1, 7, 1, None, {"a": [1]}, 3, 1]
    assert second.results == [1, 1, 7, None, 1, 4, 7]


def test_a_hook_can_trace_a_round():
    one = tf.constant(1)
    hook = Asking([one], [one, None, v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)])
    train(hook)
    assert hook.metadata.step_stats.dev_stats


def test_an_error_in_a_fetch_names_its_op():
    broken = tf.debugging.check_numerics(tf.constant(1.0) / 0, "divided")
    with pytest.raises(tf.errors.InvalidArgumentError, match="divided") as caught:
        train(Asking([broken]))
    assert caught.value.op is broken.op
