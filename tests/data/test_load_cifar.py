import io
import pickle
import tarfile

import numpy as np
import pytest

from gantrain.data import _named, load
from tests.data.test_load_folders import PETS, write_folder

IMAGES = np.random.RandomState(0).randint(0, 256, [12, 32, 32, 3], np.uint8)
ROWS, LABELS = IMAGES.transpose(0, 3, 1, 2).reshape(12, -1), np.arange(12) % 3
NAMES = "apple", "bee", "cat"


def cifar(classes, binary):
    """The files of a set of ten training images and two test images."""
    parts = {"train": np.s_[:10], "test": np.s_[10:]}
    if classes == 10:
        parts = {f"data_batch_{i + 1}": np.s_[2 * i : 2 * i + 2] for i in range(5)} | {
            "test_batch": np.s_[10:]
        }
    if binary:
        rows = np.uint8(np.column_stack([*[LABELS[::-1]] * (classes == 100), LABELS, ROWS]))
        names = "batches.meta.txt" if classes == 10 else "fine_label_names.txt"
        return {f"{k}.bin": rows[x].tobytes() for k, x in parts.items()} | {
            names: b"apple\nbee\ncat\n\n"
        }
    fine = b"fine_" * (classes == 100)
    fields = {k: {b"data": ROWS[x], fine + b"labels": LABELS[x].tolist()} for k, x in parts.items()}
    fields["meta" if fine else "batches.meta"] = {fine + b"label_names": [*map(str.encode, NAMES)]}
    return {name: pickle.dumps(value, 2) for name, value in fields.items()}


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"cifar/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("binary", [False, True])
def test_archives_load_packed_or_unpacked(classes, binary, tmp_path):
    files = cifar(classes, binary) | {"readme.html": b"<p>", "._train": b"\0"}
    folder = write_folder(
        tmp_path / "cifar-10-batches", {name.upper(): x for name, x in files.items()}
    )
    for source in write_tar(tmp_path / "download.tar.gz", files), folder, tmp_path:
        found = load(source)
        np.testing.assert_equal(
            [found.images, found.held_out, found.labels], [IMAGES[:10], IMAGES[10:], LABELS[:10]]
        )
        assert found.classes == NAMES


def test_the_names_download_unless_a_folder_has_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        _named, "download", lambda *_: write_tar(tmp_path / "a.tgz", cifar(10, False))
    )
    assert load("cifar10", size=16).images.shape == (10, 16, 16, 3)
    write_folder(tmp_path / "cifar10", PETS)
    assert len(load("cifar10").images) == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_batch_2": pickle.dumps(print, 2)}, r"names the code __builtin__\.print"),
        ({"data_batch_2": pickle.dumps({"data": np.array([None])}, 2)}, "bytes-like"),
        ({"data_batch_2": b""}, "Ran out of input"),
        ({"data_batch_2": None}, "lacks one of the five"),
        ({"batches.meta": None}, "or batches.meta"),
    ],
)
def test_bad_archives_are_named(changes, message, tmp_path):
    files = {name: x for name, x in (cifar(10, False) | changes).items() if x is not None}
    with pytest.raises(ValueError, match=rf"a\.tgz: cannot read it as CIFAR: .*{message}"):
        load(write_tar(tmp_path / "a.tgz", files))
