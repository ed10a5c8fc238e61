"""StyleGAN2 and R3GAN against their authors' programs, and files of other shapes and kinds."""

import dataclasses
import pickle
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from keras.src.backend.common.global_state import GLOBAL_STATE_TRACKER

import gantrain
from gantrain import networks, recipes
from gantrain.recipes import _warm_start

REFERENCE = Path(__file__).with_name("reference")
GENERATOR = "stylegan2_generator"


def stored(name):
    return safetensors.numpy.load_file(REFERENCE / f"{name}.safetensors")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("family", ["stylegan2", "r3gan"])
def test_images_logits_and_gradients_are_the_authors(family):
    values = dict(np.load(REFERENCE / f"{family}_values.npz"))
    generator = networks.from_state_dict(REFERENCE / f"{family}_generator.safetensors")
    critic = networks.from_state_dict(str(REFERENCE / f"{family}_discriminator.safetensors"))
    inputs, images = [values["noise"], values["labels"]], tf.constant(values["images"])
    assert_close(generator(inputs), values["generated"])
    with tf.GradientTape() as tape:
        tape.watch(images)
        logits = critic([images, tf.constant(values["labels"])])
    assert_close(logits, values["logits"])
    assert_close(tape.gradient(logits, images), values["image_gradients"])
    if family == "stylegan2":
        assert_close(networks.truncated(generator, 0.7)(inputs), values["generated_truncated"])


def changed(name, folder, drop="$^", cut=(), more=()):
    """The network of a reference file without some weights, and with parts of others."""
    weights = {key: x for key, x in stored(name).items() if not re.search(drop, key)}
    weights |= {key: weights[key][part].copy() for key, part in dict(cut).items()} | dict(more)
    safetensors.numpy.save_file(weights, folder / "net.safetensors")
    return networks.from_state_dict(folder / "net.safetensors")


def test_other_depths_and_class_counts_load(tmp_path):
    values = np.load(REFERENCE / "stylegan2_values.npz")
    plain = changed(
        "stylegan2_generator", tmp_path, "embed|fc1", {"mapping.fc0.weight": np.s_[:, :8]}
    )
    assert plain(values["noise"]).shape == (4, 16, 16, 3)
    assert plain.get_layer("mapping").depth == 1
    cut = {"b4.out.weight": np.s_[:1], "b4.out.bias": np.s_[:1]}
    assert changed("stylegan2_discriminator", tmp_path, "mapping|skip", cut)(
        values["images"]
    ).shape == (4, 1)

    cut = {
        "Model.EmbeddingLayer.weight": np.s_[:, :2],
        "Model.AggregationLayer.Layer.weight": np.s_[:1],
    }
    two = changed("r3gan_generator", tmp_path, r"MainLayers\.0\.Layers\.2", cut)
    assert two([values["noise"], values["labels"] % 2]).shape == (4, 16, 16, 1)
    cut = {"Model.MainLayers.2.Layers.2.LinearLayer.weight": np.s_[:1]}
    assert changed("r3gan_discriminator", tmp_path, "Embedding", cut)(values["images"]).shape == (
        4,
        1,
    )


def test_a_larger_size_loads(tmp_path):
    def halved(name, x):  # The next block has half of this one's 8 and 16 channels.
        if "noise_const" in name:
            return np.tile(x, [2, 2])
        axes = 1 if "affine" in name else x.ndim
        return x[tuple(slice(n // 2 if n in (8, 16) else n) for n in x.shape[:axes])].copy()

    block = {k: x for k, x in stored("stylegan2_generator").items() if ".b16." in k and x.ndim}
    more = {k.replace("b16", "b32"): halved(k, x) for k, x in block.items()}
    more |= {f"synthesis.b32.conv{i}.noise_strength": np.zeros((), "float32") for i in (0, 1)}
    assert changed("stylegan2_generator", tmp_path, more=more).output_shape == (None, 32, 32, 3)


@pytest.mark.parametrize("grid", [(4, 5), (4, 8)])
def test_wide_images_load_and_warm_start(grid, tmp_path):
    rows, columns = grid
    planes = {k: x for k, x in stored(GENERATOR).items() if k.endswith("const")}
    wide = {k: np.resize(x, (*x.shape[:-1], x.shape[-1] * columns // 4)) for k, x in planes.items()}
    shape = 4 * rows, 4 * columns, 3
    assert changed(GENERATOR, tmp_path, more=wide).output_shape[1:] == shape
    file = (tmp_path / "net.safetensors").rename(tmp_path / "generator.safetensors")
    kernel = stored("stylegan2_discriminator")["b4.fc.weight"]
    wide = {"b4.fc.weight": np.resize(kernel, (len(kernel), kernel.shape[1] * columns // 4))}
    with pytest.raises(ValueError, match=f"{rows * columns} cells, so give the images' `size`"):
        changed("stylegan2_discriminator", tmp_path, more=wide)
    other = (tmp_path / "net.safetensors").rename(tmp_path / "discriminator.safetensors")
    assert networks.from_state_dict(other, size=shape[:2]).inputs[0].shape[1:] == shape
    recipe = _warm_start.shaped_by(recipes.StyleGAN2ADA1(warm_start=file, conditional=True), file)
    recipe = dataclasses.replace(recipe, classes=list("abc")).fitted(shape, 9)
    models = recipe.generator(shape, 3), recipe.discriminator(shape, 3)
    _warm_start._fill(recipe, *models)
    np.testing.assert_equal(models[0].get_weights(), networks.from_state_dict(file).get_weights())


def test_a_discriminator_from_the_tensorflow_program_has_no_layers_after_its_embedding(tmp_path):
    critic = changed("stylegan2_discriminator", tmp_path, r"mapping\.fc")
    weights = stored("stylegan2_discriminator")
    embedded = weights["mapping.embed.weight"].T / 3**0.5 + weights["mapping.embed.bias"]
    expected = embedded / np.sqrt(np.mean(embedded**2, 1, keepdims=True))
    assert_close(critic.get_layer("mapping")(tf.range(3)), expected)


@pytest.mark.parametrize(
    ("name", "port"),
    [
        ("g_ema.input.input", "rosinality"),
        ("convs.1.conv1.0.weight", "rosinality"),
        ("constant_input.weight", "BasicSR"),
        ("synthesis.early_layer.const", "GenForce"),
        ("synthesis.input.freqs", "StyleGAN3"),
        ("G_synthesis/4x4/Const/const", "TensorFlow"),
    ],
)
def test_another_ports_file_is_refused_with_its_name(name, port, tmp_path):
    with pytest.raises(ValueError, match=f"has the weight names of .*{port}"):
        changed(GENERATOR, tmp_path, ".", more={name: np.zeros(1)})


def test_scores_give_each_image_fresh_noise_and_samples_do_not():
    def features(images):
        seen.append(np.reshape(images, [len(images), -1]))
        return seen[-1][:, :2]

    generator, seen = networks.from_state_dict(REFERENCE / f"{GENERATOR}.safetensors"), []
    inputs = [np.ones([4, 8], "float32"), np.zeros(4, "int32")]
    before = generator(inputs).numpy()
    options = {"extractor": features, "metrics": ["kernel"], "cache": False, "inputs": inputs}
    scores = [gantrain.eval.score(generator, real=before, **options) for _ in range(2)]
    assert scores[0] == scores[1]
    assert max(len(np.unique(batch.round(4), axis=0)) for batch in seen) == 4
    assert_close(generator(inputs), before[[0] * 4])


def test_other_files_are_refused_by_name(tmp_path):
    with pytest.raises(
        ValueError, match=r"net.safetensors is not quite .* lacks synthesis.b8.conv1"
    ):
        changed("stylegan2_generator", tmp_path, r"b8\.conv1\.bias")
    with pytest.raises(ValueError, match="it also has extra"):
        changed("r3gan_generator", tmp_path, more={"extra": np.zeros(1)})
    with pytest.raises(ValueError, match="is incomplete"):
        changed("stylegan2_generator", tmp_path, "w_avg")
    with pytest.raises(ValueError, match=r"is no generator or discriminator .* start with conv1"):
        changed("r3gan_generator", tmp_path, ".", more={"conv1.weight": np.zeros(1)})
    (tmp_path / "net.pkl").write_bytes(pickle.dumps({"G_ema": 1}))
    with pytest.raises(ValueError, match=r"net\.pkl looks like a pickle.* Convert it"):
        networks.from_state_dict(tmp_path / "net.pkl")
    with pytest.raises(ValueError, match=r"net\.bin is damaged, or is not a safetensors file"):
        networks.from_state_dict((tmp_path / "net.pkl").rename(tmp_path / "net.bin"))
    with pytest.raises(IsADirectoryError, match="is a folder"):
        networks.from_state_dict(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[:1], "has shape"),
        (lambda x: x.astype(np.int8), "holds int8"),
        (lambda x: x * np.nan, "holds values that are not finite"),
        (lambda x: np.float16(x) + np.inf, "holds values that are not finite"),
        (lambda x: np.float64(x) + 1e39, "holds values that are not finite"),
    ],
)
def test_a_flawed_weight_is_named(spoil, message, tmp_path):
    name = "synthesis.b8.conv1.bias"
    with pytest.raises(ValueError, match=f"net.safetensors .* its {name} {message}"):
        changed("stylegan2_generator", tmp_path, more={name: spoil(stored(GENERATOR)[name])})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_any_type_of_float_loads(dtype, tmp_path):
    weights = {name: x.astype(dtype) for name, x in stored(GENERATOR).items()}
    found = changed(GENERATOR, tmp_path, more=weights).get_layer("mapping").w_avg
    np.testing.assert_array_equal(found, weights["mapping.w_avg"].astype(np.float32))


def test_shapes_are_checked_before_they_take_memory(tmp_path):
    """A network of this width would take 9 TB for each kernel."""
    wide = {
        "synthesis.b4.const": np.zeros([500_000, 4, 4], np.float16),
        "synthesis.b16.torgb.weight": np.zeros([3, 500_000, 1, 1], np.float16),
    }
    with pytest.raises(ValueError, match=r"net\.safetensors is not quite .* has shape"):
        changed(GENERATOR, tmp_path, more=wide)


@pytest.mark.parametrize(
    ("family", "side", "options", "counts"),
    [
        ("stylegan2", 256, {"channel_base": 16_384}, [24_767_458, 24_001_089]),
        ("stylegan2", 1024, {}, [30_370_060, 29_012_513]),
        ("r3gan", 32, {"classes": 10}, [20_781_952, 21_280_512]),
        (
            "residual",
            128,
            {"variant": "biggan", "classes": 1000, "width": 96},
            [70_433_988, 87_982_370],
        ),
    ],
)
def test_the_published_parameter_counts(family, side, options, counts, monkeypatch):
    # Keras lists the variables that it puts off. A later test would have to initialize them all.
    monkeypatch.setattr(GLOBAL_STATE_TRACKER, "uninitialized_variables", [], raising=False)
    with keras.StatelessScope(initialize_variables=False):  # Shapes are enough.
        makers = (
            getattr(networks, f"{family}_{player}") for player in ("generator", "discriminator")
        )
        models = [make((side, side, 3), **options) for make in makers]
    assert [sum(np.prod(w.shape) for w in model.trainable_weights) for model in models] == counts
