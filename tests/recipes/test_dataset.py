"""A run resumes on the data that it began with, and holds out pictures that it has never seen."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from gantrain import recipes
from gantrain.cli import main
from gantrain.data import ImageSet, load
from gantrain.recipes import DCGAN1, _scoring, _settings
from gantrain.recipes._dataset import prepare
from gantrain.recipes._settings import resolve

pytestmark = pytest.mark.unoptimized

STORED = Path(__file__).parents[1] / "stored"
IMAGES = np.random.RandomState(0).randint(0, 256, [1000, 16, 16, 1], np.uint8)
NUMBERS = {image.tobytes(): number for number, image in enumerate(IMAGES)}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(images):
    return [NUMBERS[image.tobytes()] for image in images]


def parts(dataset):
    """The numbers, in `IMAGES`, of the pictures trained on and of those scored."""
    return set(numbers(dataset.images[dataset.rows])), set(numbers(dataset.held_out(10**6)[:]))


def begin(folder, data, **settings):
    """Leaves what a run stores about its data, without training."""
    dataset, recipe = prepare(DCGAN1(data=data, **settings))
    dataset.seen().write(Path(folder))
    _settings.write(recipe, Path(folder), 0)
    return dataset


def reopen(folder, **changes):
    return prepare(dataclasses.replace(recipes.stored(folder), **changes), Path(folder))


def save(folder, rows):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for row in rows:
        Image.fromarray(IMAGES[row, ..., 0]).save(Path(folder, f"{row:04}.png"))


def edit(folder, **fields):
    path = Path(folder, "settings.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def use_another_decoder(monkeypatch, tmp_path):
    """One whose pictures are a level darker."""
    opened = Image.open

    def open_otherwise(*args, **options):
        image = opened(*args, **options)
        image.paste(image.point(lambda level: max(level - 1, 0)))
        return image

    monkeypatch.setattr(Image, "open", open_otherwise)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "new_cache"))


@pytest.mark.parametrize("part", ["images", "labels", "held_out"])
def test_a_change_to_any_one_value_is_refused(part):
    data = ImageSet(IMAGES.copy(), np.zeros(1000, np.int64), ("a", "b"), (), IMAGES[:2] // 2)
    _, recipe = prepare(DCGAN1(data=data))
    values = getattr(data, part).reshape(-1)
    for index in np.random.RandomState(0).randint(len(values), size=5):
        values[index] ^= 1
        with pytest.raises(ValueError, match="does not hold the images and labels"):
            prepare(recipe)
        values[index] ^= 1
    assert prepare(recipe)[1].fingerprint == recipe.fingerprint


def test_another_decoder_is_no_change_to_the_data_but_another_file_is(monkeypatch, tmp_path):
    save("photos", range(40))
    first = begin("run", "photos", held_out=10)
    np.testing.assert_array_equal(reopen("run", data=load("photos"))[0].rows, first.rows)
    use_another_decoder(monkeypatch, tmp_path)
    again, _ = reopen("run")
    np.testing.assert_array_equal(again.images, first.images.clip(1) - 1)
    np.testing.assert_array_equal(again.rows, first.rows)
    with pytest.raises(ValueError, match="at most 10 "):
        prepare(DCGAN1(data="photos", held_out=11, warm_start="run"))
    shutil.copy("photos/0000.png", "photos/0001.png")
    with pytest.raises(ValueError, match=r"does not hold .* `warm_start`"):
        reopen("run")


def test_about_a_tenth_of_each_class_is_held_out_and_stays_so_as_pictures_come():
    before = set()
    for count in 199, 200, 201, 500, 1000:
        order = np.random.RandomState(count).permutation(count)
        trained, held_out = parts(prepare(DCGAN1(data=IMAGES[order]))[0])
        assert trained | held_out == set(range(count))
        assert len(trained) + len(held_out) == count
        assert (len(held_out) > 0) == (count >= 200)
        assert before <= held_out
        before = held_out
    assert np.abs(np.bincount(np.array([*held_out]) // 250) - 25).max() < 15  # 3 deviations.


def test_no_more_than_2000_are_held_out():
    images = np.random.RandomState(0).randint(0, 256, [25_000, 16, 16, 1], np.uint8)
    dataset, recipe = prepare(DCGAN1(data=images))
    assert (recipe.held_out, len(dataset.rows)) == (2000, 23_000)


@pytest.mark.parametrize("seed", range(20))
def test_copies_go_together_and_every_class_keeps_a_picture(seed):
    random = np.random.RandomState(seed)
    rows, labels = random.randint(30, size=60), np.minimum(random.geometric(0.3, 60), 9) - 1
    data = ImageSet(IMAGES[rows], labels, tuple("abcdefghi"), (), None)
    dataset, _ = prepare(DCGAN1(data=data, held_out=12))
    trained, held_out = parts(dataset)
    assert (trained & held_out, trained | held_out) == (set(), set(rows))
    assert len(dataset.held_out(100)) == len(held_out) == 12
    assert set(labels[dataset.rows]) == set(labels)


def test_a_copy_in_another_format_or_mirrored_is_the_same_picture():
    save("photos", range(20))
    for row in range(20):
        Image.fromarray(IMAGES[row, ..., 0]).save(f"photos/{row}.bmp")
        Image.fromarray(IMAGES[row, :, ::-1, 0]).save(f"photos/{row}_flipped.png")
    dataset, _ = prepare(DCGAN1(data="photos", held_out=10, mirror=True))
    trained = {image.tobytes() for image in dataset.images[dataset.rows]}
    unseen = dataset.held_out(100)[:]
    assert (len(dataset.rows), len(unseen)) == (30, 10)
    assert not trained & {image.tobytes() for image in [*unseen, *unseen[:, :, ::-1]]}


def test_a_test_split_is_sampled_fairly_and_loses_what_training_has():
    dataset, _ = prepare(DCGAN1(data=ImageSet(IMAGES[:300], None, (), (), IMAGES[200:])))
    assert parts(dataset) == (set(range(300)), set(range(300, 1000)))
    assert np.mean(numbers(dataset.held_out(200)[:])) == pytest.approx(650, abs=40)


def test_a_chain_of_warm_starts_holds_out_nothing_that_any_run_trained_on():
    a_trained, a_held = parts(begin("a", IMAGES[:300], held_out=70))
    b_trained, b_held = parts(begin("b", IMAGES[300:600], held_out=0, warm_start="a"))
    shutil.rmtree("a")
    test = ImageSet(IMAGES[900:], None, (), (), IMAGES[:900])
    assert parts(begin("d", test, warm_start="b"))[1] == a_held | set(range(600, 900))
    _, held_out = parts(begin("c", IMAGES, warm_start="b"))
    assert not held_out & (a_trained | b_trained | b_held)
    assert a_held < held_out
    shutil.rmtree("b")
    assert parts(reopen("c", data=IMAGES)[0])[1] == held_out


def test_a_run_writes_a_record_without_pixels_that_a_warm_start_follows():
    small = {"steps": 0, "width": 1, "augment": False, "penalty": 0}
    recipes.train(DCGAN1(data=IMAGES[:300], held_out=50, **small), "first")
    trained, held_out = parts(reopen("first", data=IMAGES[:300])[0])
    with np.load("first/seen_digests.npz") as record:
        assert {name: x.nbytes for name, x in record.items()} == {
            "trained": 8 * 250,
            "held_out": 8 * 50,
            "complete": 1,
        }
    _, later = parts(prepare(DCGAN1(data=IMAGES[:400], warm_start="first"))[0])
    assert held_out <= later
    assert not trained & later


def released_split(count, held_out):
    return sorted(np.random.RandomState(0).permutation(count)[held_out:])


@pytest.mark.parametrize(
    ("run", "count", "held_out"),
    [
        ("format_1/command_line", 10_000, 1000),
        ("format_1/dcgan-2", 10_000, 1000),
        ("b4e4324/conditional", 12, 3),
    ],
)
def test_a_released_run_and_its_warm_starts_keep_its_split(run, count, held_out, caplog):
    shutil.copytree(STORED / run, "run")
    shutil.copytree(STORED / "b4e4324" / "photos", "photos")
    old = recipes.stored("run")
    for _ in range(2):  # Before and after the migration is stored.
        later, _ = prepare(DCGAN1(data=old.data, size=16, warm_start="run"))
        dataset, recipe = reopen("run")
        assert dataset.rows.tolist() == later.rows.tolist() == released_split(count, held_out)
        assert recipe.fingerprint != old.fingerprint
        _settings.write(recipe, Path("run"), 0)
    assert not caplog.text


@pytest.fixture
def _released_run():
    shutil.copytree(STORED / "b4e4324" / "photos", "photos")
    shutil.copytree(STORED / "b4e4324" / "conditional", "run")
    for path in Path("photos"), *Path("photos").rglob("*"):
        os.utime(path, (0, 0))
    os.utime("run/settings.json", (10, 10))


@pytest.mark.usefixtures("_released_run")
def test_a_released_run_resumes_under_another_decoder(monkeypatch, tmp_path, capsys):
    use_another_decoder(monkeypatch, tmp_path)
    assert main(["train", "--logdir", "run", "--steps", "3"]) == 0
    assert "a newer decoder" in capsys.readouterr().err
    assert reopen("run")[0].rows.tolist() == released_split(12, 3)
    shutil.copy("photos/a/0.jpg", "photos/a/2.jpg")
    with pytest.raises(ValueError, match="does not hold"):
        reopen("run")


@pytest.mark.usefixtures("_released_run")
def test_a_released_run_refuses_changed_files_and_its_warm_start_holds_none_of_them_out(caplog):
    shutil.copytree("photos", "other")
    Path("other/a/0.jpg").write_bytes(Path("other/a/2.jpg").read_bytes())
    for path in Path("other").rglob("*"):
        os.utime(path, (0, 0))
    with pytest.raises(ValueError, match="does not hold"):
        reopen("run", data="other")
    for row in range(200):
        Image.fromarray(IMAGES[row, ..., 0]).save(f"photos/a/new_{row}.png")
    with pytest.raises(ValueError, match="does not hold"):
        reopen("run")
    assert len(begin("second", "photos", size=16, warm_start="run").rows) == 212
    assert "it is unknown which ones" in caplog.text
    with pytest.raises(ValueError, match=r"at most 0 .* `warm_start`"):
        prepare(DCGAN1(data="photos", size=16, held_out=5, warm_start="second"))


@pytest.mark.usefixtures("_released_run")
def test_a_released_run_that_names_itself_as_its_warm_start_opens():
    edit("run", warm_start="run")
    assert reopen("run")[0].rows.tolist() == released_split(12, 3)


@pytest.mark.parametrize("split", [None, {}])
def test_a_damaged_split_is_not_chosen_again(split):
    begin("run", IMAGES)
    edit("run", split=split)
    with pytest.raises(ValueError, match='"split" does not list rows'):
        recipes.stored("run")


def test_a_generator_that_copies_is_caught_whichever_images_it_copies(monkeypatch):
    monkeypatch.setitem(_scoring._COUNTS, "raw", (20, 100, 100))
    dataset, _ = prepare(DCGAN1(data=IMAGES))
    copied = dataset.images[dataset.rows[-8:]].reshape(8, -1) / 127.5 - 1
    layers = [
        keras.layers.Lambda(lambda z: keras.ops.one_hot(keras.ops.argmax(z, 1), 8)),
        keras.layers.Dense(256, kernel_initializer=keras.initializers.Constant(copied)),
        keras.layers.Reshape((16, 16, 1)),
    ]
    found = _scoring.scores(keras.Sequential([keras.Input([8]), *layers]), dataset, "raw", None)
    assert found["raw/memorization_near_copies"] == 1
    assert found.protocol["num_real"] + found.protocol["num_more_real"] == len(dataset.rows)


@pytest.mark.parametrize(
    ("logdir", "data"),
    [("photos", "photos"), ("photos/.runs/a", "photos"), ("link/run", "photos"), (".", "Samples")],
)
def test_a_new_run_that_would_write_into_its_data_is_refused(logdir, data):
    save(data, range(3))
    Path("link").symlink_to(data)
    before = set(Path().rglob("*"))
    with pytest.raises(ValueError, match=r"never writes into its data|writes its own Samples"):
        recipes.train(DCGAN1(data=data), logdir)
    assert set(Path().rglob("*")) == before


@pytest.mark.usefixtures("_released_run")
def test_data_may_lie_in_a_run_folder_and_a_stored_run_in_its_data():
    assert resolve(DCGAN1(data="photos"), Path()).data == "photos"
    shutil.copytree("run", "photos", dirs_exist_ok=True)
    assert main(["train", "--logdir", "photos", "--steps", "4"]) == 0
    assert reopen("photos")[0].rows.tolist() == released_split(12, 3)


def test_the_loaders_options_are_flags_and_stay_with_the_run(capsys):
    scans = np.random.RandomState(0).randint(-100, 156, [6, 16, 16, 5]).astype(np.int16)
    np.save("scans.npy", scans)
    flags = ["--value-range", "-100,155", "--bands", "3"]
    assert main(["data", "scans.npy"]) == 1
    assert "--bands" in capsys.readouterr().err
    assert main(["data", "scans.npy", "--out", "loaded.npy", *flags]) == 0
    assert main(["score", "scans.npy", "scans.npy", "--extractor", "raw", *flags]) == 0
    small = ["--steps", "0", "--width", "1", "--no-augment", "--penalty", "0"]
    assert main(["train", "--data", "scans.npy", "--logdir", "run", *small, *flags]) == 0
    for images in np.load("loaded.npy"), reopen("run")[0].images:
        np.testing.assert_array_equal(images, scans[..., 3:4] + 100)
    assert main(["train", "--logdir", "run", "--bands", "2"]) == 1
    assert "--bands is [3] there" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"give `bands` to `gantrain\.data\.load`"):
        prepare(DCGAN1(data=IMAGES, bands=[0]))


def test_a_test_split_stays_held_out_when_a_warm_start_merges_the_data():
    begin("a", ImageSet(IMAGES[:300], None, (), (), IMAGES[300:400]))
    _, held_out = parts(begin("b", IMAGES[:500], warm_start="a"))
    assert set(range(300, 400)) <= held_out <= set(range(300, 500))
