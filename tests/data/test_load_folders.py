"""Folders and zips: classes, order and the cache."""

import io
import os
import signal
import subprocess
import sys
import tracemalloc
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import platformdirs
import pytest
from PIL import Image

from gantrain.data import _folders, _listing, _pixels, load


def picture(shade, side=4):
    buffer = io.BytesIO()
    Image.new("L", (side, side), shade).save(buffer, "BMP")
    return buffer.getvalue()


PETS = {
    "Dogs/b.png": picture(5),
    "cats/z.png": picture(2),
    "cats/old/a.png": picture(1),
    "cats 2/a.png": picture(3),
    "Dogs/a.png": picture(4),
    "Dogs/empty.png": b"",
    "élans/é.png": picture(6),
    "only text/a.txt": b"text",
    "README": b"text",
}


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def shades(data):
    return data.images[:, 0, 0, 0].tolist()


def assert_pets(data):
    assert isinstance(data.images, np.memmap)
    assert shades(data) == [1, 2, 3, 4, 5, 6]
    np.testing.assert_array_equal(data.labels, np.array([0, 0, 1, 2, 2, 3], np.int64), strict=True)
    assert data.classes == ("cats", "cats 2", "Dogs", "élans")
    assert [name for name, _ in data.skipped] == ["Dogs/empty.png", "only text/a.txt", "README"]
    assert data.held_out is None


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda app, **_: tmp_path / "cache" / app)
    return tmp_path / "cache"


@pytest.fixture
def pets(tmp_path):
    return write_folder(tmp_path / "pets", PETS)


@pytest.fixture
def decoded(monkeypatch):
    calls, decode = [], _pixels.render
    monkeypatch.setattr(_pixels, "render", lambda *args: calls.append(args) or decode(*args))
    return calls


def test_sub_folders_are_the_classes(pets):
    assert_pets(load(pets))


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name,
        lambda name: f"pets/{name}",
        lambda name: f"./data/pets/{name}",
        lambda name: f"pets/{name}".replace("/", "\\"),
        lambda name: unicodedata.normalize("NFD", name),
    ],
)
def test_a_zip_gives_what_its_folder_does(tmp_path, rename):
    files = {rename(name): content for name, content in PETS.items()}
    litter = {"__MACOSX/pets/a.png": picture(9), ".DS_Store": b"x", "pets/": b""}
    assert_pets(load(write_zip(tmp_path / "pets.ZIP.download", files | litter)))


def test_utf8_names_need_no_flag(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"XX/a.png": picture(1), "b/a.png": picture(2)})
    path.write_bytes(path.read_bytes().replace(b"XX/", "é/".encode()))
    assert load(path).classes == ("b", "é")


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["a.png", "b.png"], ()),
        (["all/a.png", "all/b.png"], ()),
        (["cat/a.png", "dog/a.png", "loose.png"], ()),
        (["all/cat/a.png", "all/dog/a.png"], ("cat", "dog")),
    ],
)
def test_labels_need_every_image_in_one_of_several_folders(tmp_path, names, classes):
    files = dict.fromkeys(names, picture(1)) | {"LICENSE": b"text"}
    data = load(write_folder(tmp_path / "set", files))
    assert (len(data.images), data.classes) == (len(names), classes)
    assert (data.labels is None) == (not classes)


def test_links_are_followed_but_not_in_circles(pets, tmp_path):
    (pets / "Dogs").rename(tmp_path / "kennel")
    (pets / "Dogs").symlink_to(tmp_path / "kennel")
    (pets / "cats" / "up").symlink_to(pets)
    data = load(pets)
    assert data.skipped[0][0] == "cats/up"
    assert_pets(data._replace(skipped=data.skipped[1:]))


def test_zip_members_are_never_written_out(tmp_path):
    (tmp_path / "in").mkdir()
    files = {"../a.png": picture(1), f"{tmp_path}/b.png": picture(2)}
    assert len(load(write_zip(tmp_path / "in" / "a.zip", files), ignore_splits=True).images) == 2
    assert not list(tmp_path.rglob("*.png"))


def test_a_damaged_zip_member_is_skipped(tmp_path):
    files = {"a.bmp": picture(1, 128), "b.bmp": picture(2, 128) + bytes(10**5)}
    path = write_zip(tmp_path / "a.zip", files, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"\2" * 99, b"\3" * 99, 1))
    data = load(path)
    assert shades(data) == [1]
    assert "CRC" in dict(data.skipped)["b.bmp"]


def test_a_zip_past_the_limit_is_refused_unread(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(_listing, "MAX_BYTES", 10**5)
    with pytest.raises(ValueError, match=r"big\.zip unpacks to more than the limit"):
        load(write_zip(tmp_path / "big.zip", {"a.bmp": picture(1, 400)}))
    assert not decoded


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({".DS_Store": b"x"}, "holds no images"),
        ({"a\nb.heic": b"text"}, r"no images .* 1 skipped, such as 'a\\nb\.heic' \(not"),
    ],
)
@pytest.mark.parametrize("write", [write_folder, write_zip])
def test_nothing_to_load(tmp_path, write, files, message):
    with pytest.raises(ValueError, match=rf"\A.*holiday .*{message}.*\Z"):
        load(write(tmp_path / "holiday", files))


def test_a_truncated_zip(tmp_path):
    path = write_zip(tmp_path / "pets.zip", PETS)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"pets\.zip is truncated"):
        load(path)


def test_a_second_load_decodes_nothing(pets, decoded, monkeypatch):
    load(pets)
    load(pets, size=2)
    decoded.clear()
    monkeypatch.chdir(pets)
    assert_pets(load("."))
    assert not load(".", size=2).images.flags.writeable
    assert not decoded


def test_changed_files_are_noticed_and_replace_the_old_entry(pets, cache):
    before, path = load(pets), pets / "cats/z.png"
    status = path.stat()
    path.write_bytes(picture(99))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # As `cp -p` would.
    assert shades(load(pets)) == [1, 99, 3, 4, 5, 6]
    path.rename(pets / "Dogs/z.png")
    assert shades(load(pets)) == [1, 3, 4, 5, 99, 6]
    assert_pets(before)
    assert len(list((cache / "gantrain").rglob("pixels"))) == 1


def test_a_changed_zip_is_noticed(tmp_path):
    for shade in 1, 2:
        path = write_zip(tmp_path / "a.zip", {"a.bmp": picture(shade)}, zipfile.ZIP_STORED)
        assert shades(load(path)) == [shade]


def test_the_cache_may_be_inside_the_folder(pets, cache):
    for _ in range(2):
        assert_pets(load(pets, cache_dir=pets / "decoded"))
    assert not cache.exists()


def test_a_cache_that_cannot_be_written_is_named(pets):
    with pytest.raises(OSError, match=r"cannot cache .*pets in .*README: Not a directory"):
        load(pets, cache_dir=pets / "README")


LOADER = """
import os, signal, sys
from gantrain.data import _pixels, load

def decode(*args, calls=[], decode=_pixels.render):
    calls.append(args)
    if len(calls) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    return decode(*args)

_pixels.render = decode
print(load(sys.argv[1], cache_dir=sys.argv[2]).images.sum(), len(decode.__kwdefaults__["calls"]))
assert not {"tensorflow", "keras"} & set(sys.modules)
"""


def run_loader(folder, cache, kill_at=0):
    command = [sys.executable, "-c", LOADER, folder, cache, str(kill_at)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_killed_process_leaves_no_bad_cache(pets, cache):
    write_folder(pets, {"cats/z.png": picture(77)})
    load(pets, cache_dir=cache)
    write_folder(pets, PETS)
    assert run_loader(pets, cache, kill_at=4).returncode == -signal.SIGKILL
    assert_pets(load(pets, cache_dir=cache))


def test_processes_at_once_decode_once_and_without_tensorflow(tmp_path, cache):
    folder = write_folder(tmp_path / "set", {f"{i}.bmp": picture(1) for i in range(1000)})
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run_loader, [folder] * 2, [cache] * 2))
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 2
    assert sorted(run.stdout for run in runs) == ["16000 0\n", "16000 1000\n"]


def test_memory_does_not_hold_the_images(tmp_path, pets, monkeypatch):
    monkeypatch.setattr(_folders, "_THREADS", 2)
    monkeypatch.setattr(_folders, "_BATCH_FILES", 4)
    load(pets)  # So that imports are not counted.
    files = {f"{i}.pgm": b"P5 256 256 255 " + bytes([i]) * 256**2 for i in range(200)}
    folder = write_folder(tmp_path / "set", files)
    tracemalloc.start()
    images = load(folder).images
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 10


def test_progress_shows_only_when_asked(pets, capfd):
    load(pets)
    assert capfd.readouterr() == ("", "")
    load(pets, size=2, progress=True)
    out, err = capfd.readouterr()
    assert (out, "Decoding" in err) == ("", True)
