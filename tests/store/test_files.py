"""The user's files stay, and a fault of the machine is named."""

import contextlib
import errno
import filecmp
import os
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain import hooks
from gantrain._base.images import png
from gantrain._store import events
from gantrain._store.folder import RunFolder
from gantrain.debug._projector import Embeddings
from tests.debug.runs import Toy
from tests.store import released
from tests.store.limits import size_limit
from tests.store.released import RELEASED

pytestmark = pytest.mark.unoptimized

DATA = "data-00000-of-00001"


@pytest.fixture(scope="module")
def toy():
    return Toy()


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("trained")
    toy.train(logdir, 2, keep_checkpoints=2, save_summaries_steps=None)
    return logdir


@pytest.fixture
def logdir(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def put(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return paths


def intact(paths):
    return all(path.read_text() == "mine" for path in paths)


def test_rotation_takes_only_its_own_two_files(toy, logdir):
    names = "model.ckpt-0.keras", f"model.ckpt-0.{DATA}.bak", f"model.ckpt-best.{DATA}"
    of_a_saver = "model.ckpt-1.index", "model.ckpt-1.meta", f"model.ckpt-1.{DATA}"
    mine = put(*(logdir / name for name in (*names, *of_a_saver, ".saving/notes")))
    toy.train(logdir, 3, keep_checkpoints=2, save_summaries_steps=None)
    assert intact(mine)
    assert RunFolder(logdir).steps() == [1, 2, 3]


@pytest.mark.parametrize("name", ["checkpoint", f"model.ckpt-9.{DATA}", ".lock", "gantrain.json"])
def test_a_folder_with_another_programs_files_is_refused(toy, tmp_path, name):
    mine = put(tmp_path / name)
    with pytest.raises((FileExistsError, ValueError), match=name):
        toy.train(tmp_path, 1)
    assert intact(mine)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif(os.sep != "/", reason="A backslash is the separator on Windows.")
@pytest.mark.parametrize("name", ["a\\b", "caf\udce9"])
def test_paths_that_tensorflow_misreads_are_blamed(tmp_path, name):
    with pytest.raises(ValueError, match="must be a local path"):
        RunFolder(tmp_path / name)


def test_a_checkpoint_and_its_folder_are_flushed_before_the_old_one_goes(toy, logdir, monkeypatch):
    flushed, fsync = [], os.fsync

    def note(descriptor):
        if (logdir / "model.ckpt-0.index").exists():
            flushed.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    toy.train(logdir, 3, keep_checkpoints=2, save_summaries_steps=None)
    assert RunFolder(logdir).steps() == [2, 3]
    order = f"model.ckpt-3.{DATA}", "", "model.ckpt-3.index", "", "checkpoint", ""
    assert flushed[-6:] == [(logdir / name).stat().st_ino for name in order]


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.DataLossError(None, None, f"x; {os.strerror(errno.EIO)}"),
        tf.errors.ResourceExhaustedError(None, None, "OOM"),
        MemoryError(),
    ],
)
def test_an_unreadable_checkpoint_is_not_a_damaged_one(logdir, monkeypatch, error):
    def fail(_):
        raise error

    monkeypatch.setattr(tf.train, "load_checkpoint", fail)
    folder = RunFolder(logdir)
    with pytest.raises((OSError, MemoryError, tf.errors.ResourceExhaustedError)):
        folder.newest()
    assert not folder.damaged


def _write_events(logdir):
    with contextlib.closing(events.EventWriter(logdir)) as writer:
        for step in range(100):
            writer.add_summary(events.scalar_summary({"loss": 1.0}), step)


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (_write_events, OSError),
        (lambda logdir: gantrain.export(logdir, logdir / "g.keras"), OSError),
        (lambda logdir: gantrain.export(logdir, logdir / "saved"), tf.errors.OpError),
        (lambda logdir: Embeddings(logdir, "a").add(1, np.ones([99, 99]), {}, None), OSError),
    ],
)
def test_a_size_limit_is_named_and_is_not_the_end_of_the_data(logdir, write, error):
    with size_limit(1000), pytest.raises(error, match="File too large"):
        write(logdir)
    assert not list(logdir.rglob(".partial*"))


@pytest.mark.parametrize("name", ["bookmarks.txt", "metadata.tsv"])
def test_projector_entries_that_the_user_changed_stay_and_so_do_comments(tmp_path, name):
    config = tmp_path / "projector_config.pbtxt"
    config.write_text(own := '# Mine.\nembeddings { tensor_name: "words" }\n')
    entries, folder = Embeddings(tmp_path, "a"), tmp_path / "projector" / "a"
    for step in 5, 6:
        entries.add(step, np.ones([1, 2]), {"source": ["real"]}, None)
    mine = put(folder / "000000005" / name)
    entries.remove_after(4)
    assert (config.read_text(), os.listdir(folder)) == (own, ["000000005"])  # noqa: PTH208
    entries.add(5, np.ones([1, 2]), {"source": ["real"]}, None)
    assert "000000005-1/metadata.tsv" in config.read_text()
    assert intact(mine)


def retouch(path):
    """As an editor that keeps a picture's text would."""
    with Image.open(path) as picture:
        picture.putpixel((0, 0), 255 - picture.getpixel((0, 0)))
        path.write_bytes(png(picture, picture.info["Software"]))
    return path.read_bytes()


def test_a_sample_grid_replaces_its_own_unchanged_pictures_only_wherever_the_run_is(toy, logdir):
    grid = hooks.SampleGrid(toy.generator)
    toy.train(logdir, 2, grid, save_summaries_steps=None)
    logdir = shutil.copytree(logdir, logdir.with_name("copy"), ignore=shutil.ignore_patterns(".*"))
    toy.train(logdir, 3, grid, save_summaries_steps=None)
    latest = logdir / "samples" / "latest.png"
    assert latest.read_bytes() == latest.with_name("0000003.png").read_bytes()
    edited = retouch(latest)
    with pytest.warns(UserWarning, match="latest.png exists, and is not an earlier sample grid"):
        toy.train(logdir, 4, grid, save_summaries_steps=None)
    assert latest.read_bytes() == edited
    assert latest.with_name("0000004.png").exists()


def test_a_released_run_goes_on_drawing_and_keeping_its_best(tmp_path):
    logdir = shutil.copytree(RELEASED / "run", tmp_path / "run")
    old = (logdir / "samples" / "0000001.png").read_bytes()
    generator = released.train(logdir, 2)
    assert (logdir / "samples" / "0000001.png").read_bytes() == old
    assert filecmp.cmp(logdir / "samples/latest.png", logdir / "samples/0000002.png", shallow=False)
    best = keras.models.load_model(logdir / "best.keras")
    np.testing.assert_equal(best.get_weights(), generator.get_weights())


def test_keep_best_leaves_its_file_once_that_is_edited(toy, logdir):
    watching = hooks.every(1, lambda step: {"score": -step}), hooks.KeepBest(toy.generator, "score")
    toy.train(logdir, 3, *watching, save_summaries_steps=None)
    with zipfile.ZipFile(logdir / "best.keras", "a") as archive:
        archive.writestr("notes.txt", "mine")
    with pytest.raises(FileExistsError, match=r"best\.keras"):
        toy.train(logdir, 4, *watching, save_summaries_steps=None)
    assert zipfile.Path(logdir / "best.keras", "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["g.keras", "saved/variables/variables.index", "saved/notes.md"])
def test_a_changed_export_stays(logdir, tmp_path, name):
    gantrain.export(logdir, out := tmp_path / Path(name).parts[0])
    with (tmp_path / name).open("ab") as file:
        file.write(b"!")
    with pytest.raises(FileExistsError, match=Path(name).name):
        gantrain.export(logdir, out)
    assert (tmp_path / name).read_bytes().endswith(b"!")


def test_keep_best_leaves_a_file_that_it_did_not_write(toy, logdir):
    mine = put(logdir / "best.keras")
    with pytest.raises(ValueError, match="was not saved for"):
        toy.train(logdir, 3, hooks.KeepBest(toy.generator, "score"))
    assert intact(mine)


def test_exports_leave_the_users_files_and_links(toy, logdir, tmp_path):
    mine = put(*(tmp_path / name for name in ("clone/.git/HEAD", "site/assets/a.svg", "a.keras")))
    for _ in range(2):
        gantrain.export(logdir, tmp_path / "clone")
    toy.discriminator.save(tmp_path / "critic.keras")
    toy.generator.export(str(tmp_path / "theirs"), verbose=False)
    for name in ("site", "a.keras", "critic.keras", "theirs"):
        with pytest.raises(FileExistsError, match="not an earlier export"):
            gantrain.export(logdir, tmp_path / name)
    (tmp_path / "link.keras").symlink_to("v1.keras")
    for name in ("a.KERAS", "link.keras", "link.keras"):
        gantrain.export(logdir, tmp_path / name)
    assert intact(mine)
    assert (tmp_path / "link.keras").resolve(strict=True).name == "v1.keras"


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: hooks.ProgressBar(seconds=float("nan")), "seconds"),
        (lambda: hooks.StopAfterSeconds("60"), "seconds"),
        (lambda: hooks.EarlyStopping("fid", min_delta=None), "min_delta"),
        (lambda: hooks.SampleGrid(abs, columns=-1), "columns"),
        (lambda: hooks.SampleGrid(abs, value_range=(1, 1)), "value_range"),
    ],
)
def test_absurd_settings_of_watchers_are_refused_by_name(make, name):
    with pytest.raises((ValueError, TypeError), match=f"`{name}"):
        make()
