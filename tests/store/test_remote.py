"""Runs in object storage: MinIO on loopback for S3, and for faults a bucket in memory."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tenacity
import tensorflow as tf
from fsspec.implementations.memory import MemoryFileSystem

import gantrain
from gantrain._store import remote
from gantrain._store.folder import RunFolder
from gantrain.cli import main
from tests import zoo
from tests.cli.test_commands import weights
from tests.processes import Process

pytestmark = [pytest.mark.slow, pytest.mark.unoptimized]

URL = "gs://bucket/run"
MINIO = shutil.which("minio") or shutil.which(
    "minio", path=Path(__file__).parents[2] / ".tools/bin"
)


class Killed(BaseException):
    pass


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    disks = (tmp_path / f"disk_{i}" for i in itertools.count())

    def move(disk=None):
        monkeypatch.setenv("XDG_CACHE_HOME", str(disk := disk or next(disks)))
        return disk

    move()
    return move


@pytest.fixture
def bucket(monkeypatch, new_machine):
    """Each change first raises the next of `faults`, unless that is None."""

    class Bucket(MemoryFileSystem):
        cachable = False

        def put_file(self, *paths):
            self._change()
            self.pipe_file(paths[1], Path(paths[0]).read_bytes())

        def rm_file(self, path):
            self._change()
            super().rm_file(path)

        def _change(self):
            if fault := next(self.faults, None):
                raise fault

    files = Bucket()
    files.store, files.pseudo_dirs, files.faults = {}, [""], iter(())
    monkeypatch.setattr(fsspec, "filesystem", lambda *_, **__: files)
    monkeypatch.setattr(remote._RETRYING, "wait", tenacity.wait_none())
    return files


def save(*steps):
    folder = RunFolder(URL)
    with folder.locked():
        folder.newest()
        folder.open_for_writing({})
        for step in steps:
            with folder.saving(step, keep=1) as prefix:
                tf.raw_ops.SaveV2(
                    prefix=prefix, tensor_names=["a"], shape_and_slices=[""], tensors=[step]
                )


def stored():
    return RunFolder(URL).read()[1]["a"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("same_machine", [False, True])
@pytest.mark.parametrize("done", range(5))
def test_a_kill_between_any_two_changes_leaves_a_run(bucket, new_machine, done, same_machine):
    save(1)
    bucket.faults = itertools.chain([None] * (done + 1), itertools.repeat(Killed))
    with pytest.raises(Killed):
        save(2)
    bucket.faults = iter(())
    if not same_machine:
        new_machine()
    assert stored() == (2 if same_machine or done >= 2 else 1)
    save(3)
    names = [
        "checkpoint",
        "gantrain.json",
        "model.ckpt-3.data-00000-of-00001",
        "model.ckpt-3.index",
    ]
    assert bucket.find("bucket") == [f"/bucket/run/{name}" for name in names]


def test_a_failed_upload_is_retried_and_reported_and_loses_nothing(bucket, new_machine, caplog):
    bucket.faults = iter([OSError("Busy")] * 3)
    save(1)
    assert not caplog.text
    bucket.faults = itertools.repeat(OSError("Gone"))
    with pytest.raises(ConnectionError, match=f"write to {URL}: Gone. The run is safe in"):
        save(2, 3)
    assert caplog.text.count("will be sent later") == 3
    assert bucket.exists("bucket/run/model.ckpt-1.index")
    bucket.faults = iter(())
    save()
    new_machine()
    assert stored() == 3


def test_a_copy_follows_the_job_that_went_on_and_keeps_what_it_never_sent(bucket, new_machine):
    first = new_machine()
    save(1)
    bucket.faults = itertools.repeat(OSError("Gone"))
    with pytest.raises(ConnectionError):
        save(9)
    bucket.faults = iter(())
    new_machine()
    save(2)
    new_machine(first)
    assert stored() == 2
    assert len(list(first.rglob("unsent_*/model.ckpt-9.index"))) == 1
    bucket.rm("bucket/run", recursive=True)
    assert RunFolder(URL).newest() is None


def test_a_copy_that_was_cleaned_away_comes_back(bucket):
    save(1)
    shutil.rmtree(RunFolder(URL).path)
    save()
    assert stored() == 1
    assert bucket.exists("bucket/run/model.ckpt-1.index")


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("error", [PermissionError("Denied"), OSError("Forbidden: b/o\nDenied")])
def test_a_bucket_that_refuses_a_write_stops_a_run_before_its_first_step(bucket, error, resumed):
    """These are the errors of s3fs and of gcsfs."""
    if resumed:
        save(1)
    bucket.faults = iter([error] * 9)
    with pytest.raises(ConnectionError, match=r"Denied$"):
        save(2)
    assert RunFolder(URL).steps() == [1] * resumed
    assert len(list(bucket.faults)) == 7  # One more try at the end, and no retries.


def test_of_two_jobs_the_slower_is_stopped(bucket, new_machine):
    save(1)
    slower = RunFolder(URL)
    new_machine()
    save(2)
    with pytest.raises(FileExistsError, match="Another job has written"), slower.locked():
        (slower.path / "model.ckpt-3.index").touch()
    assert not bucket.exists("bucket/run/model.ckpt-3.index")


def test_objects_that_are_not_the_runs_stay(bucket, tmp_path):
    bucket.pipe_file("bucket/run/settings.json", b"mine")
    with pytest.raises(FileExistsError, match="needs a path of its own"):
        save(1)
    bucket.rm("bucket/run/settings.json")
    save(1)
    others = {"bucket/run/notes.txt": b"a", "bucket/run/../../out": b"b", "bucket/run2/c": b"c"}
    bucket.pipe(others)
    save(2)
    assert {name: bucket.cat_file(name) for name in others} == others
    assert not [file for file in tmp_path.rglob("*") if file.name in ("out", "c")]


def test_the_estimator_trains_and_evaluates_there(bucket, new_machine):
    def estimator():
        optimizers = [zoo.OPTIMIZERS["v1_adam"]] * 2
        networks = zoo.get_variable(2, 3), zoo.get_variable(3, 1)
        return gantrain.estimator.GANEstimator(URL, *networks, None, None, *optimizers)

    def inputs():
        return zoo.inputs()[::-2]

    estimator().train(inputs, steps=2)
    new_machine()
    assert estimator().evaluate(inputs, steps=1)["global_step"] == 2
    assert len(bucket.find("bucket/run/eval")) == 1


@pytest.fixture
def s3(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {
        **dict.fromkeys(["MINIO_ROOT_USER", "AWS_ACCESS_KEY_ID"], "tester"),
        **dict.fromkeys(["MINIO_ROOT_PASSWORD", "AWS_SECRET_ACCESS_KEY"], "only-for-tests"),
        **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER"], "off"),
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    command = [MINIO, "server", "--quiet", "--address", address, "-S", tmp_path, tmp_path / "s3"]
    with subprocess.Popen(command) as server:
        try:
            for attempt in tenacity.Retrying(
                wait=tenacity.wait_fixed(0.1), stop=tenacity.stop_after_delay(60)
            ):
                with attempt:
                    urllib.request.urlopen(f"http://{address}/minio/health/cluster").close()
            files = fsspec.filesystem("s3", use_listings_cache=False)
            files.mkdir("bucket")
            yield files
        finally:
            server.kill()


@pytest.mark.skipif(not MINIO and "CI" not in os.environ, reason="`make .tools` installs MinIO.")
def test_a_killed_job_resumes_exactly_from_s3_on_an_empty_disk(
    s3, new_machine, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    url, flags = "s3://bucket/runs/a", "--width 1 --batch-size 4 --no-augment --penalty 0"
    # With a checkpoint at each step, the job spends nearly all its time on saving and sending.
    job = Process("gantrain", *f"train --logdir {url} --checkpoint-steps 1 {flags}".split())
    while job.is_alive() and not s3.exists("bucket/runs/a/model.ckpt-3.data-00000-of-00001"):
        time.sleep(0.01)
    job.kill()
    assert job.wait() == -signal.SIGKILL

    new_machine()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})  # As the job.
    assert main(["train", "--logdir", url, "--steps", "30", "--checkpoint-steps", "99"]) == 0
    assert "Restored" in capsys.readouterr().err
    assert main(f"train --logdir whole --steps 30 {flags}".split()) == 0
    s3.get("bucket/runs/a/", "download", recursive=True)
    np.testing.assert_equal(weights("download"), weights("whole"))

    new_machine()
    for run, out in [(url, "there.npy"), ("whole", "here.npy")]:
        assert main(["sample", run, "--count", "2", "--out", out]) == 0
    np.testing.assert_equal(np.load("there.npy"), np.load("here.npy"))
    capsys.readouterr()
    assert main(["evaluate", url, "--extractor", "raw", "--samples", "10", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["step"] == 30
    assert main(["report", url]) == 0
    assert "<title>a: gantrain report" in Path("report.html").read_text("utf-8")
    assert main(["report", "s3://bucket/runs/b"]) == 1
    assert "there is no run at s3://bucket/runs/b" in capsys.readouterr().err


def test_a_url_that_lost_a_slash_is_not_taken_for_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="as text"):
        RunFolder(Path(URL))
    assert main(["train", "--logdir", "s3:/bucket/run"]) == 1
    assert "s3://BUCKET/PATH" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_stopped_job_says_how_to_send_what_is_left(bucket, caplog, capsys):
    save(1)
    bucket.faults = itertools.repeat(OSError("Gone"))
    folder = RunFolder(URL)
    with pytest.raises(SystemExit), folder.locked():  # noqa: PT012
        (folder.path / "notes.txt").touch()
        raise SystemExit(143)
    assert caplog.messages[-1].endswith("Resume it on this machine to send it.")
    assert main(["cache", "--clear"]) == 0
    assert "copies of runs in object storage" in capsys.readouterr().out
    assert (folder.path / "notes.txt").exists()
