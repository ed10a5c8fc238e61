import json
import shutil

import huggingface_hub.constants
import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import gantrain
from gantrain import losses, networks
from gantrain._base import hub
from tests import zoo
from tests.networks import backbone_reference

IMAGES = backbone_reference.images()
RESNET_18 = backbone_reference.NAMES[0]


@pytest.mark.parametrize("name", backbone_reference.NAMES)
def test_it_matches_timm(name):
    maps, expected = networks.backbone(name)(IMAGES), np.load(backbone_reference.MAPS)
    assert [x.shape[1:3] for x in maps] == [(23, 25), (12, 13), (6, 7), (3, 4), (2, 2)]
    for stage, found in enumerate(maps):
        wanted = expected[f"{name}/{stage}"]
        assert_allclose(backbone_reference.some(found.numpy()), wanted, atol=2e-5 * wanted.max())


def test_it_takes_grey_images_stays_frozen_and_saves(tmp_path):
    model, grey = networks.backbone(stages=1), IMAGES[..., :1]
    assert_allclose(model(grey)[1], model(grey.repeat(3, -1))[1], atol=1e-5)
    model.trainable = True
    assert not model.trainable_weights
    model.save(tmp_path / "backbone.keras")
    assert_array_equal(
        keras.saving.load_model(tmp_path / "backbone.keras")(grey)[1], model(grey)[1]
    )


def on(backbone, *head):
    images = x = keras.Input([8, 8, 3])
    for layer in (lambda x: backbone(x)[-1], *head):
        x = layer(x)
    return keras.Model(images, x)


def train(logdir, steps, source=RESNET_18, place="discriminator", **options):
    keras.utils.set_random_seed(0)
    layers, backbone = keras.layers, networks.backbone(source, stages=0)
    generator = keras.Sequential([keras.Input([8, 8, 3]), layers.Dense(3)])
    critic = keras.Sequential([keras.Input([8, 8, 3]), layers.Flatten(), layers.Dense(1)])
    if place == "generator":
        generator = on(backbone, layers.Conv2DTranspose(3, 2, 2))
    elif place == "discriminator":
        critic = on(backbone, layers.Flatten(), layers.Dense(1))

    def generator_loss(model):
        perceptual = tf.reduce_mean(backbone(model.generated_data)[0]) if place == "loss" else 0
        return losses.wasserstein_generator_loss(model) + perceptual

    with tf.Graph().as_default():
        real, noise = (gantrain.data.noise([2, 8, 8, 3], seed=seed) for seed in (0, 1))
        model = gantrain.gan_model(generator, critic, real, noise)
        ops = zoo.train_ops(model, gantrain.gan_loss(model, generator_loss))
        return zoo.train(ops, steps, logdir, **options), generator, critic


@pytest.fixture
def another(tmp_path):
    folder = shutil.copytree(hub.fetch(RESNET_18), tmp_path / "another")
    weights = hub.read_weights(folder / "model.safetensors")
    weights = {name: x for name, x in weights.items() if "layer" not in name}
    weights["bn1.bias"] = weights["bn1.bias"] + 1e-3
    (folder / "model.safetensors").unlink()
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("place", ["discriminator", "loss"])
def test_checkpoints_lack_it_and_a_resume_needs_the_same_one(tmp_path, another, place):
    straight = train(None, 2, place=place)[0]
    train(tmp_path / "run", 1, place=place)
    shapes = [shape for _, shape in tf.train.list_variables(tmp_path / "run")]
    assert [7, 7, 3, 64] not in shapes
    with pytest.raises(ValueError, match="another backbone"):
        train(tmp_path / "run", 2, another, place)
    if place == "discriminator":
        with pytest.raises(ValueError, match="another backbone"):
            train(None, 0, another, place, warm_start_from=tmp_path / "run")
        with pytest.raises(ValueError, match="another backbone"):
            gantrain.restore(tmp_path / "run", discriminator=train(None, 0, another, place)[2])
    resumed, _, critic = train(tmp_path / "run", 2, hub.fetch(RESNET_18), place)
    assert not zoo.changed(straight, resumed)

    trained = critic.get_weights()
    critic.trainable_weights[0].assign(0 * critic.trainable_weights[0])
    gantrain.restore(tmp_path / "run", discriminator=critic)
    tf.nest.map_structure(assert_array_equal, critic.get_weights(), trained)


def test_a_generator_with_a_backbone_is_never_rebuilt_without_its_weights(tmp_path):
    generator = train(tmp_path, 1, place="generator")[1]
    with pytest.raises(ValueError, match=r"has a backbone.*pass it as `generator`"):
        gantrain.load_generator(tmp_path)
    fresh = on(networks.backbone(stages=0), keras.layers.Conv2DTranspose(3, 2, 2))
    images = IMAGES[:, :8, :8]
    assert_array_equal(gantrain.load_generator(tmp_path, fresh)(images), generator(images))


def test_what_is_wrong_with_a_folder_is_named(another):
    with pytest.raises(ValueError, match=r"lacks layer1\.0"):
        networks.backbone(another)
    (another / "model.safetensors").write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        networks.backbone(another)
    (another / "config.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"lacks config\.json"):
        networks.backbone(another)
    (another / "config.json").write_text(json.dumps({"architecture": "resnet18d"}))
    with pytest.raises(ValueError, match="names resnet18d"):
        networks.backbone(another)
    with pytest.raises(ValueError, match="4 `stages`, not 5"):
        networks.backbone(stages=5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.1.conv1.weight": None}, "lacks layer1.1.conv1.weight"),
        ({"layer1.2.conv1.weight": np.ones(1)}, "also has layer1.2.conv1.weight"),
        ({"bn1.bias": np.ones(1)}, r"bn1.bias has shape \(1,\), not \(64,\)"),
        ({"bn1.bias": np.ones(64, np.int8)}, "bn1.bias holds int8"),
        ({"bn1.bias": np.full(64, np.nan)}, "bn1.bias holds values that are not finite"),
        ({"bn1.running_var": -np.ones(64)}, "negative variance"),
    ],
)
def test_a_flawed_file_is_refused(change, message, tmp_path):
    shutil.copy(hub.fetch(RESNET_18) / "config.json", tmp_path)
    weights = hub.read_weights(hub.fetch(RESNET_18) / "model.safetensors") | change
    weights = {name: x for name, x in weights.items() if x is not None and name < "layer2"}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"is no timm resnet18: .*{message}"):
        networks.backbone(tmp_path, stages=1)


@pytest.mark.parametrize(
    "colours", [None, {"mean": [0] * 3, "std": [0] * 3}, {"mean": 0, "std": 1}]
)
def test_flawed_colour_statistics_are_refused(colours, another):
    (another / "config.json").unlink()
    config = {"architecture": "resnet18", "pretrained_cfg": colours}
    (another / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="mean and std"):
        networks.backbone(another, stages=0)


def test_offline_it_needs_the_cache(monkeypatch, tmp_path):
    folder = hub.fetch(RESNET_18)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert hub.fetch(RESNET_18) == folder
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConnectionError, match="not in the cache"):
        networks.backbone()
