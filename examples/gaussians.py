"""Six losses on a grid of 25 Gaussians: which find every mode, and which stay close to them?"""

import itertools

import common
import gantrain
from gantrain import losses

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from keras import layers
from PIL import Image, ImageDraw

args = common.options(__doc__, logdir="runs/gaussians", steps=20_000)

MODES = np.float32(list(itertools.product([-4, -2, 0, 2, 4], repeat=2)))
SIGMA = 0.05
BATCH = 256


def paired_with_penalties(model):
    """A penalty blurs what the discriminator sees: first it finds the modes, then their shape."""
    falling = keras.optimizers.schedules.ExponentialDecay(1.0, args.steps, 0.001)
    gamma = gantrain.follow_global_step(falling)()
    return losses.paired_relativistic_discriminator_loss(model) + common.penalty(model, gamma)


# The generator's loss, the discriminator's, and the weight of WGAN's gradient penalty.
LOSSES = {
    "non-saturating": (losses.modified_generator_loss, losses.modified_discriminator_loss),
    "least-squares": (losses.least_squares_generator_loss, losses.least_squares_discriminator_loss),
    "hinge": (losses.wasserstein_hinge_generator_loss, losses.wasserstein_hinge_discriminator_loss),
    "wasserstein-gp": (
        losses.wasserstein_generator_loss,
        losses.wasserstein_discriminator_loss,
        0.1,
    ),
    "relativistic": (losses.relativistic_generator_loss, losses.relativistic_discriminator_loss),
    "paired-r1-r2": (losses.paired_relativistic_generator_loss, paired_with_penalties),
}


def mlp(outputs, frequency, depth):
    # Sines of random frequencies: from bare coordinates, fine detail takes far longer to learn.
    waves = layers.Dense(
        64,
        activation=keras.ops.sin,
        kernel_initializer=keras.initializers.RandomNormal(stddev=frequency),
        bias_initializer=keras.initializers.RandomUniform(-np.pi, np.pi),
    )
    hidden = [layers.Dense(64, activation="leaky_relu") for _ in range(depth)]
    return keras.Sequential([keras.Input([2]), waves, *hidden, layers.Dense(outputs)])


def train(name):
    """Returns 10,000 samples of a generator trained with these losses."""
    keras.utils.set_random_seed(args.seed)  # Every loss starts from the same weights.
    generator, discriminator = mlp(2, frequency=2.0, depth=5), mlp(1, frequency=3.0, depth=2)
    with tf.Graph().as_default():
        mixture = tfp.distributions.MixtureSameFamily(
            tfp.distributions.Categorical(logits=tf.zeros(25)),
            tfp.distributions.MultivariateNormalDiag(MODES, [SIGMA, SIGMA]),
        )
        real = mixture.sample(BATCH, seed=gantrain.data.seed())
        noise = gantrain.data.noise([BATCH, 2], seed=args.seed)

        model = gantrain.gan_model(generator, discriminator, real, noise)
        loss = gantrain.gan_loss(model, *LOSSES[name])
        rate = keras.optimizers.schedules.CosineDecay(2e-3, args.steps)
        ops = gantrain.gan_train_ops(model, loss, common.adam(rate), common.adam(rate))
        common.train(ops, f"{args.logdir}/{name}", args.steps)
    return generator(common.normal(10_000, 2)).numpy()


def measure(samples):
    """The number of modes that have 20 samples within 3 sigma, and the share of such samples."""
    distances = np.linalg.norm(samples[:, None] - MODES, axis=-1)
    close = distances < 3 * SIGMA
    return np.sum(close.sum(axis=0) >= 20), close.any(axis=1).mean()


def plot(samples, title):
    panel = Image.new("RGB", (240, 240), "white")
    draw = ImageDraw.Draw(panel)
    for mode in MODES:
        draw.circle(list(120 + 22 * mode), 22 * 3 * SIGMA + 1, outline="orangered")
    draw.point((120 + 22 * samples[:2500]).ravel().tolist(), "navy")
    draw.text((120, 4), title, "black", anchor="mt")
    return panel


picture = Image.new("RGB", (720, 480))
for index, name in enumerate(LOSSES):
    samples = train(name)
    modes, share = measure(samples)
    title = f"{name}: {modes} modes, {share:.1%} within 3 sigma"
    print(title)
    picture.paste(plot(samples, title), (index % 3 * 240, index // 3 * 240))
picture.save(f"{args.logdir}/samples.png")
print(f"The picture is {args.logdir}/samples.png")
