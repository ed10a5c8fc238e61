"""What the workers in `test_distribute` do. Each function gets a folder and the worker's index."""

import functools

import keras
import tensorflow as tf

import gantrain
from gantrain import hooks
from gantrain.estimator import EvalSpec, GANEstimator, RunConfig, TrainSpec, train_and_evaluate
from tests import worker, zoo
from tests.zoo import v1

# Made on first use, which is inside a graph unless `eager_strategy` comes first.
strategy = functools.cache(tf.distribute.MultiWorkerMirroredStrategy)
train = functools.partial(worker.train, strategy=strategy)


def eager_strategy(folder, index):
    strategy()


def sgd(folder, index):
    # The second worker starts from other weights, and must take the chief's.
    return train(worker.without_batch_norm, None, 5, seed=index, optimizer="keras_sgd")


def modern(folder, index):
    rounds = []
    count = hooks.every(1, lambda step: rounds.append(step))
    final = train(
        worker.modern, folder / "modern", 50, index, more_hooks=[count], save_summaries_steps=10
    )
    return final, rounds


def _last_step(recipe=worker.without_batch_norm, more_hooks=(), logdir=None):
    rounds = [0]
    try:
        train(recipe, logdir, 99, more_hooks=[*more_hooks, hooks.every(1, rounds.append)])
    except (SystemExit, tf.errors.InvalidArgumentError) as error:
        return rounds[-1], type(error).__name__
    return rounds[-1], None


def one_stops(folder, index):
    return _last_step(more_hooks=[hooks.StopAfterSeconds(1e-9)] * index)


def one_is_signalled(folder, index):
    return _last_step(more_hooks=[worker.Signal("SIGTERM", 3)] * index, logdir=folder / "signalled")


def _on(data):
    def real():
        return gantrain.data.from_dataset(tf.data.Dataset.from_tensor_slices(data).batch(4))

    return functools.partial(worker.without_batch_norm, real=real)


def one_runs_out(folder, index):
    return _last_step(_on(zoo.DATA[: 28 if index else 40]))


def one_meets_nan(folder, index):
    data = zoo.DATA.copy()
    data[20] = float("nan")  # In the sixth batch, which is the second worker's third.
    return _last_step(_on(data))


def estimator(folder, index):
    keras.utils.set_random_seed(index)
    config = RunConfig(
        train_distribute=strategy(), eval_distribute=strategy(), save_checkpoints_steps=2
    )
    gan = GANEstimator(
        folder / "estimator",
        zoo.sequential(2, 3),
        zoo.sequential(3, 1),
        generator_optimizer=keras.optimizers.Adam,
        discriminator_optimizer=v1.train.AdamOptimizer,
        get_eval_metric_ops_fn=lambda model: {"mean": v1.metrics.mean(model.real_data)},
        config=config,
    )
    data = tf.data.Dataset.from_tensor_slices((zoo.DATA[:, :2], zoo.DATA)).batch(5)
    return train_and_evaluate(
        gan, TrainSpec(data.repeat(), 3), EvalSpec(data, None, throttle_secs=0)
    )


def one_dies(folder, index):
    kill = [worker.Signal("SIGKILL", 23)] * index
    train(worker.modern, folder / "killed", 50, index, more_hooks=kill, save_checkpoint_steps=10)


def restarted(folder, index):
    idle = hooks.every(1, lambda step: None)  # The straight run has one, and so its variables.
    return train(worker.modern, folder / "killed", 50, seed=7, more_hooks=[idle])


def parameter_server(folder, index):
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    cluster, job = resolver.cluster_spec(), resolver.task_type
    config = v1.ConfigProto(device_filters=["/job:ps", f"/job:worker/task:{index}"])
    server = tf.distribute.Server(cluster, job, index)
    if job == "ps":
        server.join()
    generator, discriminator = zoo.linear(0), zoo.linear(1)
    placement = v1.train.replica_device_setter(
        cluster=cluster, worker_device=f"/job:worker/task:{index}"
    )
    with tf.Graph().as_default(), v1.device(placement):
        noise = gantrain.data.batches([[1.0 + 2 * index]], 2, seed=index)
        noise = tf.cast(noise, tf.float32)
        model = gantrain.gan_model(generator, discriminator, noise, noise)
        optimizers = [
            v1.train.SyncReplicasOptimizer(v1.train.GradientDescentOptimizer(rate), 2)
            for rate in (1.0, 0.0)
        ]
        ops = gantrain.gan_train_ops(
            model, gantrain.gan_loss(model), *optimizers, is_chief=index == 0
        )
        step = gantrain.gan_train(
            ops,
            folder / "served",
            master=server.target,
            is_chief=index == 0,
            hooks=[hooks.StopAtStepHook(last_step=5)],
            config=config,
        )
    return step, generator.get_weights()[0].item()
