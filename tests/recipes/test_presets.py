"""Each published preset against its authors' values, on one device and on two."""

import dataclasses
import math
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import gantrain
from gantrain import losses, networks, recipes
from gantrain._base.graphs import per_graph
from gantrain._graph.counters import Counters
from gantrain.cli import main
from gantrain.recipes import _machine

pytestmark = pytest.mark.unoptimized

G, D = math.sqrt(4 / 5), math.sqrt(16 / 17)  # See the test of lazy penalties below.


def stylegan2(batch, group, rate, gamma, half_life, channels, mapping=8, **more):
    return {
        "batch": batch,
        "images": 25e6,
        "generator": (G * rate, 0, 0.99),
        "discriminator": (D * rate, 0, 0.99),
        "gamma": gamma,
        "half_life": half_life,
        "ada_ramp": 500_000,
        "generator channel_base": channels,
        "generator mapping_layers": mapping,
        "generator clamp": True,
        "discriminator group_size": group,
    } | more


def r3gan(batch, images, gamma, chance, half_life, widths):
    """Halfway along the cosine, each schedule is at the mean of its ends."""
    adam = (2e-4 + 5e-5) / 2, 0, (0.9 + 0.99) / 2
    return {
        "batch": batch,
        "images": images,
        "generator": adam,
        "discriminator": adam,
        "gamma": (gamma + gamma / 10) / 2,
        "chances": [chance / 2, chance / 4, chance / 2],
        "half_life": half_life / 2,
        "generator width": widths,
        "discriminator groups": [width // 8 for width in widths],
    }


def residual(batch, steps, critic_steps, rates, beta_2, **more):
    return {
        "batch": batch,
        "images": steps * batch,
        "critic_steps": critic_steps,
        "generator": (rates[0], 0, beta_2),
        "discriminator": (rates[-1], 0, beta_2),
    } | more


CIFAR = {"images": 100e6, "generator": (0.002, 0, 0.99199), "generator mixing": 0}
WARM, TAPER = {"warm_start": "ffhq_generator.safetensors"}, [768] * 4 + [384, 192, 96]
# The recipe, the images' side, settings, the images seen so far, and the published values there.
PRESETS = [
    ("stylegan2-ada", 32, {}, 2e7, stylegan2(64, 32, 0.0025, 0.01, 5e5, 32_768, 2, **CIFAR)),
    ("stylegan2-ada", 32, {}, 64e3, {"half_life": 0.05 * 64e3}),
    ("stylegan2-ada", 32, WARM, 64e3, {"half_life": 5e5, "ada_ramp": 100_000}),
    ("stylegan2-ada", 128, {}, 64e3, stylegan2(64, 8, 0.0025, 0.0512, 2e4, 16_384)),
    ("stylegan2-ada", 256, {}, 64e3, stylegan2(64, 8, 0.0025, 1, 2e4, 16_384)),
    ("stylegan2-ada", 512, {}, 64e3, stylegan2(64, 8, 0.0025, 0.5, 2e4, 32_768)),
    ("stylegan2-ada", 1024, {}, 64e3, stylegan2(32, 4, 0.002, 2, 1e4, 32_768)),
    ("r3gan", 32, {}, 1e7, r3gan(512, 250e6, 0.05, 0.55, 5e6, TAPER[:4])),
    ("r3gan", 32, {}, 3e7, {"gamma": 0.005, "chances": [0.55, 0.275, 0.55], "half_life": 5e6}),
    ("r3gan", 64, {}, 1e7, r3gan(256, 100e6, 2, 0.3, 5e5, TAPER[:5])),
    ("r3gan", 256, WARM, 1e7, r3gan(256, 200e6, 150, 0.3, 5e5, TAPER)),
    ("sngan", 32, {}, 64 * 25e3, residual(64, 50e3, 5, [1e-4], 0.9)),
    ("sngan", 32, {}, 0, {"discriminator logit_bias": False}),
    ("sngan", 64, {}, 64 * 225e3, residual(64, 250e3, 5, [1e-4], 0.9)),
    ("sngan", 128, {}, 64 * 425e3, residual(64, 450e3, 5, [1e-4], 0.9)),
    ("biggan", 32, {}, 0, residual(50, 125e3, 4, [2e-4], 0.999)),
    ("biggan", 32, {}, 0, {"generator variant": "biggan_cifar10", "generator width": 64}),
    ("biggan", 64, {}, 0, {"generator width": [1536, 1536, 768, 384, 192]}),
    ("biggan", 128, {}, 0, residual(2048, 150e3, 2, [5e-5, 2e-4], 0.999)),
]


@pytest.fixture
def devices(monkeypatch, request):
    strategy = tf.distribute.MirroredStrategy([f"CPU:{i}" for i in range(request.param)])
    monkeypatch.setattr(_machine, "strategy", lambda: strategy)
    return request.param


def observed(recipe, shape, devices, seen, monkeypatch):
    """What the recipe's methods give. Networks and penalties only report their arguments."""
    steps, recipe = recipe.steps, _machine.for_each_device(recipe)
    found = {"batch": (batch := recipe.batch_size * devices), "images": steps * batch}
    found["critic_steps"] = getattr(recipe, "critic_steps", 1)
    for player in "generator", "discriminator":
        for family in "stylegan2", "r3gan", "residual":
            monkeypatch.setattr(networks, f"{family}_{player}", lambda _, **options: options)
        found |= {f"{player} {k}": x for k, x in getattr(recipe, player)(shape, 0).items()}
    monkeypatch.setattr(gantrain.features, "augment", lambda *_, probability: probability)
    monkeypatch.setattr(gantrain, "gan_loss", lambda *_, **__: gantrain.GANLoss(0.0, 0.0))
    monkeypatch.setattr(losses, "lazy", lambda penalty, every: penalty)
    monkeypatch.setattr(losses, "r1_penalty", lambda _: tf.constant(2.0))
    monkeypatch.setattr(losses, "r2_penalty", lambda _: 0.0)
    step = tf.constant(seen / batch, tf.float32)
    monkeypatch.setattr(gantrain, "follow_global_step", lambda schedule: lambda: schedule(step))
    monkeypatch.setattr(type(recipe), "images_per_step", batch)
    for player in "generator", "discriminator":
        adam = recipe.optimizer(player)
        found[player] = [float(x) for x in (adam.learning_rate, adam.beta_1, adam.beta_2)]
    model = types.SimpleNamespace(real_data=tf.TensorSpec([2, *shape]))
    found["gamma"] = float(recipe.gan_loss(model).discriminator_loss)
    found["half_life"] = batch / -np.log2(max(float(recipe.average_decay(step)), 1e-9))
    if isinstance(augment := recipe.augmentation(), keras.Layer):
        found["ada_ramp"] = augment.ramp_examples
    elif augment:
        found["chances"] = list(map(float, augment(None)))
    return found


@pytest.mark.parametrize("devices", [1, 2], indirect=True)
@pytest.mark.parametrize(("name", "side", "settings", "seen", "published"), PRESETS)
def test_a_preset_has_its_published_values(
    name, side, settings, seen, published, devices, monkeypatch
):
    recipe = recipes.get(name)(**settings).fitted((side, side, 3), 50_000)
    found = observed(recipe, (side, side, 3), devices, seen, monkeypatch)
    for key, value in published.items():
        # The half-life comes from a float32 decay that is close to 1.
        tolerance = 2e-3 if key == "half_life" else 1e-5
        expected = value if isinstance(value, str) else pytest.approx(value, tolerance)
        assert found[key] == expected, key


def test_images_per_step_counts_all_devices():
    with tf.Graph().as_default():
        per_graph(Counters).start_replica(0, 4)
        assert recipes.R3GAN1(batch_size=16).images_per_step == 64


@pytest.mark.parametrize("devices", [2], indirect=True)
def test_a_split_batch_gives_one_run_on_any_number_of_devices(devices, tmp_path, monkeypatch):
    images = np.random.RandomState(0).randint(0, 256, [16, 16, 16, 1], np.uint8)
    settings = {"data": images, "held_out": 0, "width": 4, "augment": False, "ramp": 32}
    recipe = recipes.R3GAN1(**settings, batch_size=8, split_batch=True, steps=3)
    with pytest.raises(ValueError, match="7 cannot be divided evenly among 2 devices"):
        recipes.train(dataclasses.replace(recipe, batch_size=7), tmp_path / "odd")
    two = recipes.train(recipe, tmp_path / "two").get_weights()
    assert recipes.stored(tmp_path / "two").batch_size == 8
    monkeypatch.undo()
    for found, one in zip(two, recipes.train(recipe, tmp_path / "one").get_weights(), strict=True):
        assert_allclose(found, one, atol=2e-5)


@pytest.mark.parametrize(("player", "every"), [("generator", 4), ("discriminator", 16)])
def test_adam_moves_as_far_as_with_a_step_of_its_own_for_a_lazy_penalty(player, every):
    def moved(gradients, rate, beta_2):
        square = distance = 0
        for count, gradient in enumerate(gradients, 1):
            square = beta_2 * square + (1 - beta_2) * gradient**2
            distance += rate * gradient / np.sqrt(square / (1 - beta_2**count))
        return distance.mean()

    random = np.random.RandomState(0)
    main = random.normal(0.1, 1, [200, every, 500])
    penalty = every * random.normal(0.02, 0.1, [200, 1, 500])
    ratio = every / (every + 1)
    authors = moved(np.hstack([main, penalty]).reshape(-1, 500), 0.0025 * ratio, 0.99**ratio)
    main[:, :1] += penalty
    adam = recipes.StyleGAN2ADA1().fitted((256, 256, 3), 1000).optimizer(player)
    ours = moved(main.reshape(-1, 500), float(adam.learning_rate), adam.beta_2)
    assert ours == pytest.approx(authors, rel=0.01)


@pytest.mark.parametrize(
    ("variant", "deviation"), [("sngan", math.sqrt(2 / (9 * 256))), ("biggan_cifar10", 0.02)]
)
def test_the_residual_blocks_first_weights(variant, deviation):
    generator = networks.residual_generator((32, 32, 3), variant, classes=10)
    kernels = [w for w in generator.get_weights() if w.shape == (3, 3, 256, 256)]
    assert_allclose(np.std(kernels, (1, 2, 3, 4)), [deviation] * 6, rtol=0.01)
    assert generator.inputs[0].shape[1] == 128
    assert not any("attention" in layer.name for layer in generator.layers)


def test_r3gan_refuses_float16():
    with pytest.raises(ValueError, match="give `precision` bfloat16"):
        recipes.R3GAN1(precision="float16").fitted((32, 32, 3), 1000)


def test_a_mistyped_preset_lists_the_recipes_own(tmp_path, capsys):
    assert main(["train", "--recipe", "biggan", "--preset", "256", "--logdir", str(tmp_path)]) == 1
    assert "choose from cifar10, imagenet, small" in capsys.readouterr().err
