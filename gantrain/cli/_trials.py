"""The short test runs of `gantrain check`. Each returns whether it passed, and a measurement."""

import contextlib
import functools
import logging
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import gantrain
from gantrain import losses
from gantrain._base import devices
from gantrain.recipes import _machine

Result = tuple[bool, str]
_SHAPE, _BATCH = (16, 16, 3), 8
# A GPU may multiply float32 with 10 bits of precision, which is also what float16 has.
_TOLERANCES = {"float32": 0.02, "float16": 0.1, "bfloat16": 0.3}
_PENALTIES = {
    "the gradient penalty": losses.wasserstein_gradient_penalty,
    "R1": losses.r1_penalty,
    "R2": losses.r2_penalty,
    "DRAGAN": losses.dragan_penalty,
}


def trials() -> dict[str, Callable[[], Result]]:
    def step(penalty: Any, **options: Any) -> Callable[[], Result]:
        return functools.partial(_agrees, penalty, **options)

    found: dict[str, Callable[[], Result]] = {
        "a step": step(None),
        **{f"a step with {name}": step(penalty) for name, penalty in _PENALTIES.items()},
        # These use R1 because it draws no random numbers, which would differ under XLA.
        "mixed float16": step(losses.r1_penalty, precision="float16"),
        "mixed bfloat16": step(losses.r1_penalty, precision="bfloat16"),
        "XLA": step(losses.r1_penalty, xla=True),
    }
    if (count := devices.gpu_count()) > 1:
        found[f"{count} GPUs together"] = _replicas_agree
    return found | {"an exact resume": _resumes, "speed": _speed}


def _agrees(penalty: Any, precision: str = "float32", xla: bool = False) -> Result:
    passed, found = _close(
        _train(penalty, precision=precision, xla=xla), _on_cpu(penalty), precision
    )
    if precision != "float32":
        found += f"; a convolution takes {_slowdown(precision):.1f} times as long as in float32"
    return passed, found


def _replicas_agree() -> Result:
    """Compares a multi-GPU step with one large CPU batch. Batch norm is off, as it would differ."""
    whole = _train(None, norm=False, batch=_BATCH * devices.gpu_count(), config=_plain_cpu())
    return _close(_train(None, norm=False, mirrored=True), whole, "float32")


def _close(ours: list[NDArray[Any]], theirs: list[NDArray[Any]], precision: str) -> Result:
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, theirs, strict=True)]
    error, limit = np.max(errors), _TOLERANCES[precision]
    return bool(error <= limit), f"differs from a plain CPU step by {error:.1e} (limit {limit})"


@functools.cache
def _on_cpu(penalty: Any) -> list[NDArray[Any]]:
    return _train(penalty, config=_plain_cpu())


def _plain_cpu() -> Any:
    """Returns a CPU config without graph optimization, so that a CPU's two runs still differ."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _resumes() -> Result:
    train = functools.partial(_train, losses.wasserstein_gradient_penalty, optimizer="adam")
    log = logging.getLogger("gantrain")
    with _machine.deterministic(True), contextlib.ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)  # Hides the message about restoring a checkpoint.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        train(steps=2, logdir=folder)
        same = all(map(np.array_equal, train(steps=4, logdir=folder), train(steps=4)))
    return same, f"{'the same' if same else 'other'} weights, with deterministic kernels"


def _speed() -> Result:
    times: list[float] = []
    clock = gantrain.hooks.every(1, lambda _: times.append(time.perf_counter()))
    _train(None, steps=50, optimizer="adam", batch=64, hooks=[clock])
    return True, f"{1000 * np.median(np.diff(times)):.1f} ms a round, for tiny networks at batch 64"


def _networks(precision: str, norm: bool) -> list[keras.Model]:
    dtype, layers = "float32" if precision == "float32" else f"mixed_{precision}", keras.layers
    halving = {"kernel_size": 4, "strides": 2, "padding": "same", "dtype": dtype}
    generator = [
        keras.Input([16]),
        layers.Dense(8 * 8 * 16, dtype=dtype),
        layers.Reshape([8, 8, 16], dtype=dtype),
        *([layers.BatchNormalization(dtype=dtype)] if norm else []),
        layers.LeakyReLU(dtype=dtype),
        layers.Conv2DTranspose(3, activation="tanh", **halving),
        layers.Identity(dtype="float32"),
    ]
    critic = [
        keras.Input(_SHAPE),
        layers.Conv2D(16, activation="leaky_relu", **halving),
        layers.Conv2D(16, activation="tanh", **halving),
        layers.Flatten(dtype=dtype),
        layers.Dense(1),
    ]
    return [keras.Sequential(generator), keras.Sequential(critic)]


def _train(
    penalty: Any,
    *,
    steps: int = 1,
    precision: str = "float32",
    xla: bool = False,
    optimizer: str = "sgd",
    norm: bool = True,
    batch: int = _BATCH,
    mirrored: bool = False,
    logdir: str | None = None,
    hooks: Any = (),
    config: Any = None,
) -> list[NDArray[Any]]:
    """Trains, and returns each network's weight change. One SGD step gives a scaled gradient."""
    keras.utils.set_random_seed(0)
    generator, critic = networks = _networks(precision, norm)
    images = np.random.RandomState(0).uniform(-1, 1, [64, *_SHAPE]).astype(np.float32)

    def weights() -> list[NDArray[Any]]:
        return [np.concatenate([np.ravel(w) for w in n.trainable_weights]) for n in networks]

    def build() -> tuple[Any, Any]:
        real = gantrain.data.batches(images, batch, seed=0)
        noise = gantrain.data.noise([batch, 16], seed=1)
        with tf.xla.experimental.jit_scope() if xla else contextlib.nullcontext():
            model = gantrain.gan_model(generator, critic, real, noise)
            loss = gantrain.gan_loss(model, add_summaries=False)
            total = loss.discriminator_loss + (penalty(model) if penalty else 0)
            return model, loss._replace(discriminator_loss=total)

    before, optimizers = weights(), [keras.optimizers.get(optimizer) for _ in networks]
    with tf.Graph().as_default() as graph:
        graph.seed = 0
        if mirrored:
            ops = gantrain.distributed_train_ops(
                tf.distribute.MirroredStrategy(), build, *optimizers
            )
        else:
            ops = gantrain.gan_train_ops(*build(), *optimizers)
        gantrain.gan_train(
            ops,
            logdir,
            gantrain.get_joint_train_hooks(),
            hooks=[gantrain.hooks.StopAtStepHook(last_step=steps), *hooks],
            save_checkpoint_secs=600 if logdir else None,
            save_summaries_steps=None,
            config=config,
        )
    return [now - old for now, old in zip(weights(), before, strict=True)]


def _slowdown(dtype: str) -> float:
    """How many times longer a convolution and its gradients take in `dtype` than in float32."""

    @tf.function(autograph=False)
    def gradients(images: tf.Tensor, kernel: tf.Tensor) -> list[tf.Tensor]:
        return list(tf.gradients(tf.nn.conv2d(images, kernel, 2, "SAME") ** 2, [images, kernel]))

    def seconds(dtype: str) -> float:
        inputs = tf.ones([16, 16, 16, 64], dtype), tf.ones([4, 4, 64, 64], dtype) / 1024
        # `.numpy()` waits for the GPU. The minimum leaves out the first call, which traces.
        return min(
            timeit.repeat(lambda: [g.numpy() for g in gradients(*inputs)], number=1, repeat=4)
        )

    return seconds(dtype) / seconds("float32")
