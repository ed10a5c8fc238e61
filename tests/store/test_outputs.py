"""Seals, and writing that is all or nothing."""

import hashlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from gantrain._base.images import png
from gantrain._base.outputs import is_own, mark, output, output_folder, outputs

pytestmark = pytest.mark.unoptimized

KIND = "sample"
PIXELS = np.arange(16, dtype=np.uint8).reshape(4, 4)
CONTENTS = {
    "picture": png(Image.fromarray(PIXELS), mark(KIND)),
    "mark first": mark(KIND).encode() + bytes(1100),
    "mark last": bytes(1100) + mark(KIND).encode(),
}


def write(path, content=CONTENTS["picture"]):
    with output(path, KIND) as partial:
        partial.write_bytes(content)
    return path.read_bytes()


def tree(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("content", CONTENTS.values(), ids=CONTENTS)
def test_any_change_breaks_a_seal(tmp_path, content):
    sealed = write(path := tmp_path / "a", content)
    assert is_own(path, KIND)
    assert not is_own(path, "export")
    crc = sealed.index(b"SHA-256 ") + 72
    places = set(range(len(sealed))) - set(range(crc, crc + 4) if b"PNG" in sealed else ())
    flipped = (sealed[:i] + bytes([sealed[i] ^ 1]) + sealed[i + 1 :] for i in places)
    for changed in content, sealed + b"\n", sealed[:-1], *flipped:
        path.write_bytes(changed)
        assert not is_own(path, KIND)


def test_a_sealed_picture_is_a_valid_png(tmp_path):
    sealed = write(tmp_path / "a.png")
    Image.open(io.BytesIO(sealed)).verify()
    np.testing.assert_array_equal(tf.io.decode_png(sealed)[..., 0], PIXELS)


def write_group(folder, text):
    with outputs([folder / "a.md", folder / "b.json"], KIND, folder / "ab.sha256") as files:
        for file in files:
            file.write_text(text)


def write_folder(folder, text):
    with output_folder(folder, KIND) as new:
        (new / "part").mkdir()
        for name in "a.md", "b.json", f"part/{text}":
            (new / name).write_text(text)


@pytest.mark.parametrize("writer", [write_group, write_folder])
def test_files_without_comments_are_known_by_their_record(tmp_path, writer):
    for text in "old", "new":
        writer(tmp_path, text)
    (record,) = tmp_path.glob("*.sha256")
    assert f"{hashlib.sha256(b'new').hexdigest()}  b.json\n" in record.read_text()
    assert not (tmp_path / "part" / "old").exists()
    (tmp_path / "b.json").write_text("mine")
    before = tree(tmp_path)
    with pytest.raises(FileExistsError, match=r"b\.json"):
        writer(tmp_path, "newer")
    assert tree(tmp_path) == before


@pytest.mark.parametrize("writer", [write_group, write_folder])
@pytest.mark.parametrize("failing", range(6))
def test_a_failure_at_any_rename_leaves_the_old_output(tmp_path, monkeypatch, writer, failing):
    writer(tmp_path, "old")
    before, replace, count = tree(tmp_path), Path.replace, iter(range(99))

    def fail(*paths):
        replace(*paths)
        if next(count) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(KeyboardInterrupt):
        writer(tmp_path, "new")
    assert tree(tmp_path) == before


def test_a_second_writer_is_refused_and_a_killed_one_is_cleared_up(tmp_path):
    script = """
from pathlib import Path
from gantrain._base.outputs import output
with output(Path("a.png"), "sample") as partial:
    partial.write_text("half")
    print(flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as first:
        first.stdout.readline()
        with pytest.raises(FileExistsError, match="Another command is writing"):
            write(tmp_path / "a.png")
        write(tmp_path / "b.png")
        assert b"half" in tree(tmp_path).values()
        first.kill()
    write(tmp_path / "b.png")
    assert list(tree(tmp_path)) == ["b.png"]


def test_a_file_that_appears_during_the_write_stays(tmp_path):
    def write_slowly():
        with output(tmp_path / "a.png", KIND) as partial:
            partial.write_bytes(CONTENTS["picture"])
            (tmp_path / "a.png").write_text("mine")

    with pytest.raises(FileExistsError):
        write_slowly()
    assert tree(tmp_path) == {"a.png": b"mine"}
