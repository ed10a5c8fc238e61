"""What tells a run that its data is the same, and the data of runs that releases began."""

import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image

from gantrain._store.migrations import load_as_released
from gantrain.data import _pixels, load
from gantrain.data._image_set import in_memory
from gantrain.data._load import load_source
from tests.data.test_load_colours import HEIC
from tests.data.test_load_folders import PETS, picture, shades, write_folder, write_zip


def test_identities_are_of_the_source_bytes_alone(tmp_path, monkeypatch):
    first = load_source(write_folder(tmp_path / "pets", PETS))
    assert len(set(first.ids)) == 6
    monkeypatch.setattr(_pixels, "render", lambda *_: np.zeros((2, 2, 1), np.uint8))
    assert load_source(write_zip(tmp_path / "moved.zip", PETS), size=2).digest == first.digest
    (tmp_path / "pets/cats/z.png").rename(tmp_path / "pets/Dogs/0.png")
    changed = load_source(write_folder(tmp_path / "pets", {"ants/a.png": picture(9)}))
    assert (set(first.ids) < set(changed.ids), changed.digest == first.digest) == (True, False)


def test_labels_and_held_out_images_are_in_the_digest(tmp_path):
    images = np.random.RandomState(0).randint(0, 256, (3, 8, 8), np.uint8)
    digests = set()
    for arrays in {}, {"y": [0, 1, 1]}, {"y": [0, 0, 1]}, {"x_test": images}:
        np.savez(tmp_path / "a.npz", x=images, **arrays)
        loaded = load_source(tmp_path / "a.npz")
        assert in_memory(loaded.data).digest == loaded.digest
        assert load_source(tmp_path / "a.npz", size=4).digest == loaded.digest
        digests.add(loaded.digest)
    assert len(digests) == 4


def fingerprint(release, train, labels, held_out):
    """As the releases took it, of plain pictures of 4x4."""
    parts = [train] if release == 1 else [train, held_out]
    sha = hashlib.sha256()
    for part in parts:
        sha.update(str(part and (len(part), 4, 4, 1)).encode())
        sha.update(b"".join(bytes([shade] * 16) for shade in part or ()))
    sha.update(np.array(labels or [], "<i8").tobytes())
    return ("2:" if release == 2 else "") + sha.hexdigest()[:16]


def saved(format, *frames):
    first, *others = map(Image.fromarray, frames)
    first.save(file := io.BytesIO(), format, save_all=bool(others), append_images=others)
    return file.getvalue()


ONES = np.ones((4, 4), np.uint8)
AB = {"a/1": picture(1), "b/1": picture(2)}
SPLIT = {"train/1": picture(1), "test/1": picture(2)}
TABLE = json.dumps({"labels": [["a/1", 1], ["b/1", 0]]}).encode()
RUN = {"gantrain.json": b"{}", "samples/latest.png": picture(9)}
# The files, and what that release read in them: the images, the labels and the held-out images.
RELEASED = [
    (1, AB | {"dataset.json": TABLE}, [1, 2], [0, 1], None),
    (1, AB | {"a/2.heic": (HEIC / "wide.heic").read_bytes()}, [1, 2], [0, 1], None),
    (1, SPLIT, [2, 1], [0, 1], None),
    (1, AB | RUN, [1, 2, 9], [0, 1, 2], None),
    (2, AB | {"dataset.json": TABLE}, [1, 2], [1, 0], None),
    (2, AB | {"dataset.json": b"{"}, [1, 2], None, None),
    (2, AB | {"metadata.csv": b"file,label\na/1,y\nb/1,x"}, [1, 2], [0, 1], None),
    (2, {"cat/1": picture(1), "cat /1": picture(2)}, [1, 2], [0, 1], None),
    (2, SPLIT, [1], None, [2]),
    (2, {"seg_train/1": picture(1), "seg_test/1": picture(2)}, [2, 1], [0, 1], None),
    (2, SPLIT | {"extra/1": picture(3)}, [3, 2, 1], [0, 1, 2], None),
    (2, AB | RUN | {"damaged/1": picture(3)}, [1, 2], [0, 1], None),
    (2, AB | RUN | {"damaged/1": picture(3)}, [1, 2, 3], [0, 1, 2], None),
    (2, {"1": saved("TIFF", ONES, 2 * ONES)}, [1], None, None),
    (2, {"1": saved("PNG", ONES * np.uint16(4095))}, [16], None, None),
    (2, {"1": saved("TIFF", -ONES.astype("f4")), "2": saved("TIFF", ONES * np.float32(0.2))},
     [0, 51], None, None),
]  # fmt: skip


@pytest.mark.parametrize(("release", "files", "train", "labels", "held_out"), RELEASED)
def test_a_released_run_gets_what_it_trained_on(tmp_path, release, files, train, labels, held_out):
    stored = fingerprint(release, train, labels, held_out)
    write_folder(tmp_path, files)
    for _ in range(2):  # Before and after its fingerprint is replaced.
        loaded, is_exact = load_as_released(tmp_path, [4, 4], [], stored)
        assert (is_exact, shades(loaded.data)) == (True, train)
        assert np.array_equal(loaded.data.labels, labels)
        stored = loaded.digest
    write_folder(tmp_path, {next(iter(files)): picture(77)})
    with pytest.raises(ValueError, match="does not hold the images"):
        load_as_released(tmp_path, [4, 4], list(loaded.data.classes), stored)


def test_a_released_run_s_test_array_keeps_its_own_scale(tmp_path):
    np.savez(
        path := tmp_path / "a.npz", x_train=[7 * ONES[..., None]], x_test=[0.2 * ONES[..., None]]
    )
    assert load_as_released(path, [4, 4], [], fingerprint(2, [7], None, [51]))[1]


def test_other_pixels_pass_once_if_the_classes_agree(tmp_path):
    stored = fingerprint(2, [1, 3], [0, 1], None)
    loaded, is_exact = load_as_released(write_folder(tmp_path, AB), [4, 4], ["a", "b"], stored)
    assert (is_exact, shades(loaded.data)) == (False, [1, 2])
    for source, classes in (tmp_path, ["a", "c"]), (load(tmp_path), ["a", "b"]):
        with pytest.raises(ValueError, match="does not hold the images"):
            load_as_released(source, [4, 4], classes, stored)


def test_the_digits_have_the_fingerprint_that_the_first_release_stored():
    assert load_as_released("mnist", [16, 16], None, "63bcc28933e54de9")[1]
