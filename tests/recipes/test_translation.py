"""Image to image: the loader, the networks, the recipes, `apply` and the scores."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain import networks, recipes
from gantrain.cli import main
from gantrain.cli._arguments import parser
from gantrain.cli._score import scoring_options
from gantrain.data import load_domains
from gantrain.networks._pix2pix import InstanceNorm
from gantrain.recipes._translation_scores import in_pixels

pytestmark = pytest.mark.unoptimized

A, B = np.random.RandomState(0).randint(0, 256, [2, 6, 32, 32, 3], np.uint8)


def save(folder, images, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        Image.fromarray(image).save(folder / f"{number}.png")


def two_folders(root, pattern="{part}{side}", a=A, b=B):
    for side, images in ("A", a), ("B", b):
        save(root / pattern.format(part="train", side=side), images[:4])
        save(root / pattern.format(part="test", side=side), images[4:], 4)
    return root


@pytest.mark.parametrize("pattern", ["{part}{side}", "{part}_{side}", "{side}/{part}", None])
def test_each_layout_of_pairs_gives_the_same_sides_from_a_folder_or_its_zip(tmp_path, pattern):
    if pattern:
        two_folders(tmp_path / "set", pattern)
    else:
        save(tmp_path / "set/train", np.concatenate([A, B], 2)[:4])
        save(tmp_path / "set/val", np.concatenate([A, B], 2)[4:], 4)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")
    for source, reverse in (tmp_path / "set", False), (archive, True):
        data = load_domains(source, "paired", size=32, reverse=reverse)
        given, wanted = (B, A) if reverse else (A, B)
        for side, images in zip(data, [given[:4], wanted[:4], given[4:], wanted[4:]], strict=False):
            np.testing.assert_array_equal(side.images[:], images)
        assert [Path(name).name for name in data.test_inputs.names] == ["4.png", "5.png"]


def test_a_lone_file_and_a_pair_of_two_sizes_are_named_and_shift_no_other_pair(tmp_path):
    two_folders(tmp_path, a=A[..., 0])
    (tmp_path / "trainB/0.png").unlink()
    save(tmp_path / "trainB", B[2:3, :20], 2)
    data = load_domains(tmp_path, "paired", size=32)
    assert [name for name, _ in data.skipped] == ["trainA/0.png", "trainA/2.png"]
    np.testing.assert_array_equal(data.inputs.images[:], A[[1, 3], ..., :1])
    np.testing.assert_array_equal(data.targets.images[:], B[[1, 3]])


def test_a_pair_shares_its_crop_and_flip():
    recipe = recipes.Paired1(size=32, crop=24)
    pairs = [recipe.example(A[0], 255 - A[0], np.random.RandomState(seed)) for seed in range(9)]
    assert all((given == 255 - target).all() for given, target in pairs)
    assert len({given.tobytes() for given, _ in pairs}) > 6


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (networks.unet_generator, 54_413_955),
        (networks.resnet_generator, 11_378_179),
        (networks.patch_discriminator, 2_764_737),
    ],
)
def test_the_published_networks_have_the_published_counts(make, count):
    assert sum(np.prod(weight.shape) for weight in make().trainable_weights) == count


def test_a_patch_logit_sees_70_pixels():
    critic, image = networks.patch_discriminator(norm="batch", width=2), tf.ones([1, 256, 256, 3])
    with tf.GradientTape() as tape:
        tape.watch(image)
        middle = (logits := critic(image))[0, 15, 15]
    assert logits.shape == (1, 30, 30, 1)
    assert tape.gradient(middle, image).numpy().any((0, 2, 3)).sum() == 70


def test_the_metrics_in_pixels_have_their_closed_forms():
    grey = np.full([2, 16, 16, 1], 100, np.uint8)
    luminance = (2 * 100 * 110 + 2.55**2) / (100**2 + 110**2 + 2.55**2)
    expected = {"error": 10, "psnr": 20 * np.log10(25.5), "ssim": luminance}
    assert in_pixels(grey + 10, grey, grey) == pytest.approx(expected, rel=1e-3)
    assert in_pixels(grey - 10, grey, None) == {"change": 10}


@pytest.mark.parametrize("scale", [1, 3])
def test_tiles_give_what_the_whole_image_gives(scale):
    keras.utils.set_random_seed(0)
    blur = keras.layers.Conv2D(1, 5, padding="same", activation="tanh")
    model = keras.Sequential([keras.Input([None, None, 1]), blur, keras.layers.UpSampling2D(scale)])
    image = np.random.RandomState(0).randint(0, 256, [1, 1100, 1801, 1], np.uint8)
    whole = (model(image / 127.5 - 1).numpy() + 1) * 127.5
    assert np.abs(recipes.translate(model, image) - whole).max() < 0.51


def test_instance_norm_gives_all_tiles_one_tone():
    layers = InstanceNorm(), keras.layers.Rescaling(0.5)
    model = keras.Sequential([keras.Input([None, None, 1]), *layers])
    for ramp in np.linspace(0, 255, 3000), np.linspace(200, 0, 2500):
        image = np.tile(np.uint8(ramp)[:, None], [1, 40, 1, 1])
        whole = 127.5 + 63.75 * (image - image.mean()) / image.std()
        assert np.abs(recipes.translate(model, image) - whole).max() < 2
    assert model(np.ones([1, 4, 4, 1])).numpy().max() == pytest.approx(0, abs=1e-4)


class Tiny(recipes.Translation):
    """It learns a colour map, by L1 alone."""

    def generator(self, input_channels, output_channels):
        image = keras.Input([None, None, input_channels])
        return keras.Model(image, keras.layers.Dense(output_channels)(image))

    def discriminator(self, shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(1)])

    def gan_loss(self, model):
        error = tf.reduce_mean(tf.abs(model.generated_data - model.real_data))
        return super().gan_loss(model)._replace(generator_loss=error)

    def optimizer(self, player):
        return keras.optimizers.Adam(self.decaying(0.1, 1))


@pytest.fixture(scope="module")
def inverter(tmp_path_factory):
    root = tmp_path_factory.mktemp("inverter")
    recipes.train(
        Tiny(data=two_folders(root / "data", b=255 - A), size=32, steps=400), root / "run"
    )
    return root / "run"


def test_apply_keeps_names_and_sizes_and_goes_on_past_a_bad_file(inverter, tmp_path, capsys):
    save(tmp_path / "in/deep", [A[0, :5, :31], A[1, ..., 0]])
    Image.fromarray(A[2]).save(tmp_path / "in/photo.JPG")
    (tmp_path / "in/broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    first, *others = map(Image.fromarray, A)
    first.save(tmp_path / "in/film.gif", save_all=True, append_images=others)
    line = ["apply", str(inverter), str(tmp_path / "in"), "--out", str(tmp_path / "out")]
    assert main(line) == main(line) == 0
    errors = capsys.readouterr().err
    assert "broken.png" in errors
    assert "film.gif: it is a stack or animation of 6 frames\n" in errors
    for name, given in ("deep/0.png", A[0, :5, :31]), ("deep/1.png", A[1, ..., :1]):
        made = np.asarray(Image.open(tmp_path / "out" / name), float)
        assert made.shape == (*given.shape[:2], 3)
        assert np.abs(made - (255 - given)).max() < 4
    assert Image.open(tmp_path / "out/photo.JPG").format == "JPEG"


def test_apply_replaces_neither_its_input_nor_a_users_file(inverter, tmp_path):
    for folder in "in", "mine":
        save(tmp_path / folder, A[:1])
    before = (tmp_path / "in/0.png").read_bytes()
    for source, out in ("in", "in"), ("in/0.png", "in/0.png"), ("in/0.png", "in"), ("in", "mine"):
        with pytest.raises((ValueError, FileExistsError)):
            recipes.apply(inverter, tmp_path / source, tmp_path / out)
    assert [file.read_bytes() for file in tmp_path.glob("*/*")] == [before] * 2


def test_nothing_is_written_into_the_runs_data(inverter, capsys):
    data = inverter.parent / "data"
    assert main(["apply", str(inverter), str(data / "testA"), "--out", str(data / "trainB/x")]) == 1
    assert main(["export", str(inverter), "--out", str(data / "x.keras")]) == 1
    assert capsys.readouterr().err.count("add to the data") == 2
    assert not list(data.rglob("x*"))


def test_a_score_takes_its_flags_or_names_one_that_it_lacks(inverter):
    recipe = recipes.stored(inverter, Tiny)
    args = parser().parse_args(["evaluate", "run", "--extractor", "raw", "--real-samples", "10"])
    assert scoring_options(args, recipe) == {"extractor": "raw", "num_real": 10}
    with pytest.raises(ValueError, match="leave out --k"):
        scoring_options(parser().parse_args(["evaluate", "run", "--k", "3"]), recipe)


def test_twelve_pairs_leave_two_to_score(tmp_path):
    save(tmp_path / "A", [*A, *B])
    save(tmp_path / "B", [*B, *A])
    assert len(Tiny(data=tmp_path, size=32)._prepare(None)[0].test_inputs.names) == 2


def test_sample_points_to_apply(inverter, tmp_path, capsys):
    assert main(["sample", str(inverter), "--out", str(tmp_path / "a.png")]) == 1
    assert "gantrain apply" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "metric", "scale"),
    [
        ("", "change", 1),
        ("--recipe paired --loss least_squares", "psnr", 1),
        ("--recipe upscale --scale 3", "psnr", 3),
        ("--recipe pix2pix --reverse", "psnr", 1),
        ("--recipe cyclegan", "change", 1),
    ],
)
def test_each_recipe_resumes_exactly_and_serves_every_command(
    tmp_path, monkeypatch, capsys, flags, metric, scale
):
    def command(line):
        assert main(line.split()) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    two_folders(Path("data"), a=A if scale > 1 else A[..., 0])
    train = f"train --data data --size 32 --width 2 --batch-size 2 {flags} --logdir"
    command(f"{train} whole --steps 3")
    command(f"{train} run --steps 1")
    command("train --logdir run --steps 3")
    whole, resumed = (gantrain.load_generator(run).get_weights() for run in ("whole", "run"))
    assert all(map(np.array_equal, whole, resumed))

    scores = json.loads(command("evaluate run --extractor raw --json"))
    assert metric in scores["metrics"].keys() & scores["untouched"].keys()
    command("report run")
    assert "their translations" in Path("run/report.html").read_text("utf-8")

    save(Path("odd"), [odd := np.tile(A[0], [2, 2, 1])[:37, :50]])
    command("apply run odd --out made")
    command("export run --out generator.keras")
    made = np.atleast_3d(Image.open("made/0.png"))
    assert made.shape[:2] == (37 * scale, 50 * scale)
    exported = recipes.translate(keras.saving.load_model("generator.keras"), np.stack([odd, ~odd]))
    np.testing.assert_array_equal(exported[0], made)


@pytest.mark.slow
def test_a_comparison_has_rows_for_the_untouched_inputs_and_for_real_pictures(tmp_path):
    recipe = Tiny(data=two_folders(tmp_path / "data"), size=32, steps=2)
    options = {"losses": ["hinge", "modified"], "seeds": 1, "extractor": "raw"}
    rows = recipes.compare(recipe, tmp_path / "grid", **options).rows
    assert len(rows) == 4
    assert rows[2].cells["error"].mean == pytest.approx(np.abs(A[4:] - B[4:].astype(int)).mean())
