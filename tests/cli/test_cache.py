"""`gantrain cache` shows and clears gantrain's own files, and no others."""

import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs
import pytest
from filelock import FileLock

import gantrain
from gantrain.cli import main
from tests.data.test_load_folders import PETS, assert_pets, write_folder

pytestmark = pytest.mark.unoptimized


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def pets(tmp_path, cache):
    gantrain.data.load(folder := write_folder(tmp_path / "pets", PETS))
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_shows_and_then_clears_all_that_was_cached(pets, cache, capsys):
    loaded = gantrain.data.load(pets, size=8)
    real, held_out, samples = np.random.RandomState(0).randint(0, 256, (3, 20, 8, 8, 1), np.uint8)
    extractor = gantrain.eval.Extractor.mnist()
    gantrain.eval.score(samples, real=real, extractor=extractor, held_out=held_out, progress=False)
    before = contents(cache)
    assert len({path.name for path in before if path.suffix == ".npz"}) == 4

    assert main(["cache"]) == 0
    shown = capsys.readouterr().out
    assert f"6 images of 4x4x1 from {pets}\n" in shown
    assert f"6 images of 8x8x1 from {pets}\n" in shown
    total = float(shown.split("total: ")[1].removesuffix("kB\n"))
    assert 1000 * total == pytest.approx(sum(map(len, before.values())), rel=0.01)
    assert contents(cache) == before

    assert main(["cache", "--clear"]) == 0
    assert capsys.readouterr().out == shown.replace("total:", "removed:")
    assert not list(cache.glob("*/*"))
    assert_pets(loaded)  # A run that is under way keeps its images.


def test_other_files_stay(pets, cache, tmp_path):
    (entry,) = cache.glob("data/*")
    names = "notes.txt", "data/mine/pixels", f"data/{entry.name}/a.png", f"eval/{'a' * 16}/my.npz"
    write_folder(cache, dict.fromkeys([*names, f"data/{'b' * 16}/pixels/a.png"], b"mine"))
    elsewhere = write_folder(tmp_path / "elsewhere", {"pixels": b"mine"})
    (cache / "data" / ("c" * 16)).symlink_to(elsewhere)
    (cache / "data" / ("b" * 16) / "notes.json").symlink_to(elsewhere / "pixels")
    mine = {path: content for path, content in contents(cache).items() if content == b"mine"}
    assert main(["cache", "--clear"]) == 0
    assert contents(cache) == mine
    assert (elsewhere / "pixels").exists()


def test_old_and_unfinished_entries_are_cleared(cache, capsys):
    write_folder(cache / "data" / ("a" * 16), {"pixels": bytes(32), "notes.json": b"{}"})
    write_folder(cache / "data" / ("b" * 16), {".partial.pixels": bytes(5)})
    assert main(["cache", "--clear"]) == 0
    shown = capsys.readouterr().out
    assert "34B  unfinished, damaged or outdated" in shown
    assert "5B  unfinished, damaged or outdated" in shown
    assert not list(cache.glob("*/*"))


def test_an_entry_that_is_being_written_stays(pets, cache, capsys):
    (entry,) = cache.glob("data/*")
    with FileLock(entry / "lock"):
        assert main(["cache", "--clear"]) == 0
    printed = capsys.readouterr()
    assert ("removed: 0B" in printed.out, f"kept {entry}" in printed.err) == (True, True)
    assert (entry / "pixels").exists()


def test_it_needs_neither_a_cache_nor_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = "import sys, gantrain.cli as c; c.main(['cache']); print('tensorflow' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.endswith("total: 0B\nFalse\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("refused", ["iterdir", "unlink"])
def test_an_entry_without_permission_holds_up_no_other(cache, capsys, monkeypatch, refused):
    for name in "ab":
        write_folder(cache / "data" / (name * 16), {"pixels": bytes(5)})
    allowed = getattr(Path, refused)

    def refusing(path, **options):
        if "a" * 16 in path.parts:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return allowed(path, **options)

    monkeypatch.setattr(Path, refused, refusing)
    assert main(["cache", "--clear"]) == 0
    printed = capsys.readouterr()
    assert f"{'a' * 16}: Permission denied" in printed.err
    assert "removed: 5B" in printed.out
