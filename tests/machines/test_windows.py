"""Windows neither replaces nor removes an open file. These tests give Linux that rule."""

import threading
import types
from pathlib import Path

import pytest

from gantrain._base import files
from gantrain._store.folder import RunFolder
from tests import zoo

pytestmark = pytest.mark.unoptimized


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that another program has open."""
    names = set()

    def guarded(method):
        def call(*paths, **options):
            if Path(paths[-1]).name in names and Path(paths[-1]).exists():
                raise PermissionError(13, "Access is denied", str(paths[-1]))
            return method(*paths, **options)

        return call

    monkeypatch.setattr(files, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "replace", guarded(Path.replace))
    monkeypatch.setattr(Path, "unlink", guarded(Path.unlink))
    return names


def test_a_file_is_replaced_once_its_reader_lets_go(opened, tmp_path):
    (tmp_path / "a.txt").write_text("old")
    opened.add("a.txt")
    threading.Timer(0.05, opened.clear).start()
    with files.atomic_write(tmp_path / "a.txt") as partial:
        partial.write_text("new")
    assert (tmp_path / "a.txt").read_text() == "new"


def test_a_run_outlasts_a_reader_that_keeps_its_files_open(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(files._rename.retry, "sleep", lambda seconds: None)
    opened.update(["checkpoint", "model.ckpt-0.index"])
    options = {"save_checkpoint_steps": 1, "keep_checkpoints": 1}
    zoo.run(zoo.plain(zoo.get_variable), 2, tmp_path, **options)
    assert (RunFolder(tmp_path).steps(), RunFolder(tmp_path).read()[0]) == ([0, 2], 2)
