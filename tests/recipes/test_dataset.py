"""A run resumes on the data that it began with, and on no other."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from gantrain.data import ImageSet, load
from gantrain.recipes import DCGAN1
from gantrain.recipes._dataset import prepare


def released_fingerprint(images, labels):
    """What the first release stored, for up to 1,000 images."""
    parts = [str(images.shape).encode(), images.tobytes(), np.array(labels, np.int64).tobytes()]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def plain(shades):
    return np.array(shades, np.uint8).reshape(-1, 1, 1, 1) * np.ones((16, 16, 1), np.uint8)


def save(path, shade, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (16, 16), shade).save(path, **options)


@pytest.mark.parametrize("part", ["images", "labels", "held_out"])
def test_a_change_to_any_one_value_is_refused(part):
    data = ImageSet(plain([3] * 2500), np.zeros(2500, np.int64), ("a", "b"), (), plain([4, 5]))
    _, recipe = prepare(DCGAN1(data=data))
    values = getattr(data, part).reshape(-1)
    for index in np.random.RandomState(0).randint(len(values), size=5):
        values[index] += 1
        with pytest.raises(ValueError, match="does not hold the images and labels"):
            prepare(recipe)
        values[index] -= 1
    assert prepare(recipe)[1].fingerprint == recipe.fingerprint


def test_a_released_fingerprint_is_upgraded():
    # This value is the one in the stored run of the command line.
    _, old = prepare(DCGAN1(size=[16, 16], fingerprint="63bcc28933e54de9"))
    assert old.fingerprint == prepare(DCGAN1(size=[16, 16]))[1].fingerprint


def table(folder):
    (folder / "dataset.json").write_text(json.dumps({"labels": [["a/1.png", 1], ["b/1.png", 0]]}))
    return [1, 2], [0, 1]


def broken_table(folder):
    (folder / "dataset.json").write_text("{")
    return [1, 2], [0, 1]


def link(folder):
    (folder / "c").symlink_to("a")
    return [1, 2, 1], [0, 1, 2]


def damaged_exif(folder):
    save(folder / "b/2.png", 3, exif=b"Exif\0\0rubbish!")
    return [1, 2], [0, 1]


def another_run(folder):
    save(folder / "run/samples/latest.png", 3)
    (folder / "run/gantrain.json").write_text("{}")
    return [1, 2, 3], [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*without labels")
@pytest.mark.parametrize("add", [table, broken_table, link, damaged_exif, another_run])
def test_a_released_run_keeps_the_data_that_it_was_trained_on(tmp_path, caplog, add):
    save(tmp_path / "a/1.png", 1)
    save(tmp_path / "b/1.png", 2)
    shades, labels = add(tmp_path)
    old = released_fingerprint(plain(shades), labels)
    recipe = DCGAN1(data=str(tmp_path), size=[16, 16], fingerprint=old)
    for _ in range(2):  # Before and after the upgrade.
        dataset, recipe = prepare(recipe)
        np.testing.assert_array_equal(dataset.images, plain(shades))
        assert dataset.labels.tolist() == labels
        assert recipe.fingerprint != old
    assert "as when this run began" in caplog.text
    with pytest.raises(ValueError, match=r"dataset\.json.*give the path"):
        prepare(DCGAN1(data=load(tmp_path), fingerprint=old))
    save(tmp_path / "a/1.png", 9)
    with pytest.raises(ValueError, match="does not hold"):
        prepare(recipe)
