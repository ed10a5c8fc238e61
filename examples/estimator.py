"""Digits through `GANEstimator`, which builds each graph itself and evaluates as it trains."""

import common
import gantrain
from gantrain import estimator, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

args = common.options(__doc__, logdir="runs/estimator", steps=4000, samples=10_000)

noise, image = keras.Input([64]), keras.Input([28, 28, 1])
generator = keras.Model(noise, common.decode(noise))
discriminator = keras.Model(image, layers.Dense(1)(common.encode(image)))
images, _ = common.digits()
classifier = gantrain.eval.Extractor.mnist().network


def input_fn(mode):
    batch = common.BATCH if mode == estimator.ModeKeys.TRAIN else args.samples // 10
    real = gantrain.data.batches(images, batch, seed=args.seed)
    return gantrain.data.noise([batch, 64], seed=args.seed), real


def metrics(model):
    distance = gantrain.eval.frechet_classifier_distance_streaming(
        model.real_data, model.generated_data, lambda x: classifier(x)["features"]
    )
    return {"frechet_distance": distance}


gan = estimator.GANEstimator(
    args.logdir,
    generator,
    discriminator,
    losses.modified_generator_loss,
    common.discriminator_loss,
    common.adam(),
    common.adam(),
    get_hooks_fn=gantrain.get_joint_train_hooks(),
    get_eval_metric_ops_fn=metrics,
    config=estimator.RunConfig(save_checkpoints_steps=1000),
)
hooks = [
    common.average(generator, keras.models.clone_model(generator)),
    gantrain.hooks.ProgressBar(),
]
last = estimator.train_and_evaluate(
    gan,
    estimator.TrainSpec(input_fn, args.steps, hooks),
    estimator.EvalSpec(input_fn, steps=10, throttle_secs=0),
)

samples = next(
    gan.predict(lambda: tf.constant(common.normal(100, 64)), yield_single_examples=False)
)
picture = gantrain.eval.python_image_grid(np.uint8(127.5 * samples + 128), (10, 10))
Image.fromarray(picture[..., 0]).save(f"{args.logdir}/samples.png")
print(f"Fréchet distance: {last['frechet_distance']:.2f}")
print(f"The picture is {args.logdir}/samples.png")
