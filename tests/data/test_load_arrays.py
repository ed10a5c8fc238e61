"""`.npy`, `.npz` and IDX files, the data sets known by name, and bad arguments."""

import gzip
import io
import pickle
import struct
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gantrain.data import _arrays, _named, _pixels, load, mnist

COLOUR = np.random.RandomState(0).randint(0, 256, (6, 8, 10, 3), np.uint8)
GREY = COLOUR[..., :1]
TEST = COLOUR[:2, ..., 1:2]
LABELS = np.array([2, 0, 1, 1, 0, 2], np.int64)


@pytest.fixture(autouse=True)
def _sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(_named, "_DEBIAN_FASHION", tmp_path / "debian")
    monkeypatch.setattr(_pixels, "_PIECE_BYTES", 500)  # So that arrays have several pieces.


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write(name, content):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
    return path


def write_idx_folder(folder, name="{}-{}-idx{}-ubyte.gz"):
    write(f"{folder}/{name.format('t10k', 'images', 3)}", idx(TEST[..., 0]))
    write(f"{folder}/{name.format('t10k', 'labels', 1)}", idx(LABELS[:2]))
    write(f"{folder}/{name.format('train', 'labels', 1)}", idx(LABELS))
    return write(f"{folder}/{name.format('train', 'images', 3)}", idx(GREY[..., 0]))


def assert_whole(data, classes=("0", "1", "2")):
    assert_array_equal(data.images, GREY, strict=True)
    assert_array_equal(data.labels, LABELS, strict=True)
    assert_array_equal(data.held_out, TEST, strict=True)
    assert (data.classes, data.skipped) == (classes, ())


SAVED_AS = {
    "uint8": lambda x: x,
    "int64": lambda x: x.astype(np.int64),
    "16 bits, big-endian": lambda x: (x.astype(np.uint16) * 257).astype(">u2"),
    "[0, 1]": lambda x: (x / 255).astype(np.float16),
    "[0, 1] with rounding error": lambda x: x / 254.9999 - 1e-7,
    "[-1, 1]": lambda x: x / 127.5 - 1,
    "[0, 255]": lambda x: x.astype(np.float32),
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "Fortran order": np.asfortranarray,
    "opaque alpha": lambda x: np.concatenate([x, np.full_like(GREY, 255)], axis=3),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("images", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("large", [False, True])
def test_any_usual_form_gives_the_same_images(monkeypatch, form, images, large):
    monkeypatch.setattr(_arrays, "_IN_MEMORY_BYTES", 0 if large else 10**6)
    saved = SAVED_AS[form](images)
    for path in write("a.NPY", npy(saved)), write("misnamed.npy", npz(faces=saved)):
        data = load(path)
        assert_array_equal(data.images, images, strict=True)
        assert isinstance(data.images, np.memmap) == large
        assert data[1:] == (None, (), (), None)


def test_booleans_are_black_and_white():
    assert_array_equal(load(write("a", npy(GREY[..., 0] > 9))).images, (GREY > 9) * 255)


def test_the_scale_is_that_of_the_whole_array():
    images = np.stack([np.ones((20, 20)), np.full((20, 20), 200)])
    assert load(write("a", npy(images))).images[:, 0, 0, 0].tolist() == [1, 200]


def test_arrays_are_resized_and_put_on_white_as_files_are():
    images = np.concatenate([COLOUR, GREY[::-1]], axis=3)
    Path("files").mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(f"files/{index}.png")
    path = write("a", npy(images))
    options = {"size": (5, 4), "bands": [0, 1, 2, 3]}
    assert_array_equal(load(path, **options).images, load("files", **options).images)


@pytest.mark.parametrize(
    "names",
    [
        ("x_train", "y_train", "x_test"),
        ("X_train", "Y_train", "X_test"),
        ("train_images", "train_labels", "test_images"),
        ("images", "labels", "test_images"),
    ],
)
def test_npz_layouts(names):
    arrays = dict(zip(names, (GREY[..., 0], LABELS, TEST[..., 0]), strict=True))
    path = write("a.npz", npz(**arrays, y_test=LABELS[:2], info=np.array({})))
    assert_whole(load(path))
    assert_array_equal(load(path, size=8).held_out, TEST[:, :, 1:9])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (LABELS[:, np.newaxis].astype(np.uint8), ("0", "1", "2")),
        (np.eye(3)[LABELS], ("0", "1", "2")),
        (np.array([-1.0, 2, 10], np.float32)[LABELS], ("-1", "2", "10")),
        (np.array(["ant", "bee", "élan"])[LABELS], ("ant", "bee", "élan")),
        (np.array([b"ant", b"bee", b"cat"])[LABELS], ("ant", "bee", "cat")),
    ],
)
def test_labels_become_indices(labels, classes):
    assert_whole(load(write("a.npz", npz(x=GREY, y=labels, x_test=TEST))), classes)


@pytest.mark.parametrize("name", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte", "{}_{}.IDX{}.GZ"])
def test_idx_folders_and_files(name):
    path = write_idx_folder("set", name)
    write(f"set/._{path.name}", b"litter")
    assert_whole(load("set"))
    alone = load(path)
    assert alone.held_out is None
    assert_whole(alone._replace(held_out=TEST))


def test_idx_files_beside_their_gzipped_copies():
    write_idx_folder("set")
    write_idx_folder("set", "{}-{}-idx{}-ubyte")
    assert_whole(load("set"))


def test_a_lone_test_split_is_the_data():
    write("set/t10k-images-idx3-ubyte", idx(TEST[..., 0]))
    data = load("set")
    assert_array_equal(data.images, TEST)
    assert data[1:] == (None, (), (), None)


def test_several_idx_sets_are_ambiguous():
    write_idx_folder("set", "digits-{}-{}-idx{}-ubyte")
    write_idx_folder("set", "letters-{}-{}-idx{}-ubyte")
    with pytest.raises(ValueError, match=r"set holds several .*digits-train.*give one file"):
        load("set")


def test_a_large_array_is_mapped_and_its_changes_noticed(monkeypatch):
    monkeypatch.setattr(_arrays, "_IN_MEMORY_BYTES", 10**6)
    monkeypatch.setattr(_pixels, "_PIECE_BYTES", 10**5)
    for shade in 2, 3:
        path = write(
            "a.npz", npz(x=np.full((600, 128, 128), shade, np.uint8), x_test=[[[7] * 128] * 128])
        )
        tracemalloc.start()
        data = load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (data.images == shade).all()
        assert peak < data.images.nbytes / 10


def claiming(*shape):
    return struct.pack(">HBB3I", 0, 8, 3, *shape)


BAD = {
    "flat": (npy(np.zeros((6, 784))), r"shape \(6, 784\), but a set of images needs"),
    "scalar": (npy(3), r"shape \(\), but a set of images needs"),
    "video": (npy(COLOUR[np.newaxis]), "but a set of images needs"),
    "five channels": (npy(np.zeros((2, 8, 8, 5))), "5 bands.*`bands`"),
    "one image": (npy(COLOUR[0]), "but a set of images needs"),
    "no images": (npy(COLOUR[:0]), "is empty"),
    "standardised": (npy(GREY / 64 - 2), "values run from -2 to"),
    "overshoot": (npy(GREY / 200), "values run from 0 to 1.2"),
    "undershoot": (npy(GREY / 255 - 0.1), "values run from -0.1 to"),
    "large integers": (npy(GREY.astype(int) + 200), "int64 values run from 200 to"),
    "negative integers": (npy(GREY.astype(np.int8)), "int8 values run from -1"),
    "nan": (npy(np.where(GREY[-1, -1, -1] == GREY, np.nan, 0.5)), "NaN"),
    "complex": (npy(GREY * 1j), "must be real numbers"),
    "empty file": (b"", "not a zip"),
    "cut npy": (npy(COLOUR)[:-1], "truncated"),
    "cut header": (npy(COLOUR)[:30], "EOF"),
    "cut npz": (npz(x=COLOUR)[:-30], "truncated"),
    "cut idx": (idx(GREY[..., 0])[:-1], "truncated"),
    "cut gzip": (gzip.compress(idx(GREY[..., 0]))[:-4], "ended before"),
    "bad checksum": (gzip.compress(idx(GREY[..., 0]))[:-8] + bytes(8), "CRC"),
    "appended": (npy(GREY) * 2, "holds more than"),
    "web page": (b"<html>Not found</html>", "not a zip, .npy, .npz or IDX file"),
    "too many pixels": (npy(np.zeros((1, 1, 10**6 + 1, 1), bool)), "a million pixels a side"),
    "too many bytes": (claiming(2**32 - 1, 28, 28), "limit of 1,000 GB"),
    "ambiguous": (npz(a=GREY, b=GREY), r"holds a \(6, 8, 10, 1\), b .* x_train"),
    "few labels": (npz(x=GREY, y=LABELS[:5]), r"labels, int64 \(5,\), are not 6"),
    "real labels": (npz(x=GREY, y=LABELS / 2), "not 6 whole numbers"),
    "attributes": (npz(x=GREY, y=np.ones((6, 3))), "or one-hot rows"),
    "other test split": (npz(x=GREY, x_test=COLOUR), "test images, .* differ from"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_gets_one_line_that_names_it(case):
    content, message = BAD[case]
    with pytest.raises(ValueError, match=rf"\A.*my data.*{message}.*\Z"):
        load(write("my data", content))


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    "save", [pickle.dumps, npy, lambda x: npz(x_train=x), lambda x: npz(x=GREY, y=x)]
)
def test_pickles_are_never_loaded(save):
    with pytest.raises(ValueError, match=r"a\.npy.*pickle.* never loaded"):
        load(write("a.npy", save(np.array([Marker()] * 6))))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("source", ["minst", "", Path("mnist")])
def test_a_missing_path_lists_the_names(source):
    with pytest.raises(FileNotFoundError, match=f"'{source}' is not .*mnist-full, fashion-mnist"):
        load(source)


@pytest.mark.parametrize("size", [0, -1, 2.5, True, "64", (8,), (8, 0), (8, 8, 3), 20_000])
def test_a_bad_size(size):
    with pytest.raises(ValueError, match=r"^size "):
        load("mnist", size=size)


def test_the_shipped_digits(monkeypatch):
    monkeypatch.setattr(_pixels, "_PIECE_BYTES", 10**6)
    data, (images, labels) = load("mnist"), mnist()
    assert_array_equal(data.images, images, strict=True)
    assert_array_equal(data.labels, labels, strict=True)
    assert data[2:] == (tuple("0123456789"), (), None)


def mock_keras(monkeypatch, name, load_data):
    datasets = SimpleNamespace(**{name: SimpleNamespace(load_data=load_data)})
    monkeypatch.setitem(sys.modules, "keras", SimpleNamespace(datasets=datasets))


GARMENTS = ("T-shirt/top", "Trouser", "Pullover")
DOWNLOADS = [("mnist-full", "mnist", tuple("012")), ("fashion-mnist", "fashion_mnist", GARMENTS)]


@pytest.mark.parametrize(("source", "keras_name", "classes"), DOWNLOADS)
def test_downloads_are_quiet(monkeypatch, capfd, source, keras_name, classes):
    def load_data():
        print("Downloading")
        return (GREY[..., 0], LABELS.astype(np.uint8)), (TEST[..., 0], LABELS[:2])

    mock_keras(monkeypatch, keras_name, load_data)
    assert_whole(load(source), classes)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("source", "keras_name"), [case[:2] for case in DOWNLOADS])
def test_a_failed_download(monkeypatch, source, keras_name):
    def load_data():
        raise Exception("URL fetch failure:\nno route")

    mock_keras(monkeypatch, keras_name, load_data)
    with pytest.raises(OSError, match=rf"\Acannot download {source}; .*failure: no route\)\Z"):
        load(source)


def test_installed_fashion_mnist_needs_no_keras(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    write_idx_folder("debian")
    assert_whole(load("fashion-mnist"), GARMENTS)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint16"])
def test_zeros_and_ones_are_black_and_white(tmp_path, dtype):
    bits = np.random.RandomState(0).randint(0, 2, (3, 8, 8, 1))
    np.save(tmp_path / "bits.npy", bits.astype(dtype))
    np.testing.assert_array_equal(load(tmp_path / "bits.npy").images, 255 * bits)
