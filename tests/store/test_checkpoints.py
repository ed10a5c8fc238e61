"""The run folder: what is saved, what is kept, and what is refused."""

import gc
import json
import shutil
import weakref
from importlib import metadata
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import hooks
from tests import worker, zoo
from tests.zoo import v1

pytestmark = pytest.mark.unoptimized


def run(steps, logdir, *args, seed=0, **options):
    keras.utils.set_random_seed(seed)
    return zoo.run(zoo.plain(zoo.sequential), steps, logdir, *args, **options)


def saved_steps(logdir):
    return sorted(int(path.stem.split("-")[1]) for path in logdir.glob("*.index"))


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("trained")
    return logdir, run(5, logdir, save_checkpoint_steps=2, keep_checkpoints=3)


@pytest.fixture
def logdir(trained, tmp_path):
    """A moved copy of a run of 5 steps."""
    return shutil.copytree(trained[0], tmp_path / "größer als")


def test_the_layout(logdir):
    checkpoints = {
        f"model.ckpt-{n}.{end}" for n in (2, 4, 5) for end in ("index", "data-00000-of-00001")
    }
    assert {path.name for path in contents(logdir)} == {"gantrain.json", "checkpoint", *checkpoints}
    manifest = json.loads((logdir / "gantrain.json").read_text())
    assert (manifest["format"], manifest["version"]) == (2, metadata.version("gantrain"))
    assert tf.train.latest_checkpoint(str(logdir)) == str(logdir / "model.ckpt-5")


def test_saving_by_time(tmp_path):
    run(3, tmp_path, save_checkpoint_secs=1e-9, keep_checkpoints=None)
    assert saved_steps(tmp_path) == [0, 1, 2, 3]


def test_a_finished_run_is_announced_and_trains_no_further(logdir, trained, caplog):
    assert not zoo.changed(trained[1], run(5, logdir, seed=1))
    assert f"Restored {logdir / 'model.ckpt-5'}" in caplog.text


def test_leftovers_of_interrupted_saves_are_cleared(logdir):
    before = contents(logdir).keys()
    (logdir / ".saving").mkdir()
    (logdir / ".saving" / "model.ckpt-6.index.tempstate1").write_text("half")
    (logdir / "model.ckpt-7.data-00000-of-00001").write_text("no index yet")
    run(5, logdir)
    assert contents(logdir).keys() == before


def _flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("part", ["index", "data-00000-of-00001"])
@pytest.mark.parametrize("damage", [_flip, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(logdir, trained, part, damage, caplog):
    damage(logdir / f"model.ckpt-5.{part}")
    with pytest.warns(UserWarning, match="model.ckpt-5 is damaged"):
        assert not zoo.changed(trained[1], run(5, logdir, seed=1))
    assert "model.ckpt-4" in caplog.text
    assert list((logdir / "damaged").iterdir())


def test_a_damaged_list_of_checkpoints_does_not_matter(logdir, trained):
    (logdir / "checkpoint").write_bytes(b"\xff\x00")
    assert not zoo.changed(trained[1], run(5, logdir, seed=1))


@pytest.mark.filterwarnings("ignore:The checkpoint")
@pytest.mark.parametrize("damage", [_flip, Path.unlink])
def test_it_never_starts_again_from_nothing(logdir, damage):
    for path in logdir.glob("model.ckpt-*"):
        damage(path)
    with pytest.raises(ValueError, match="Every checkpoint"):
        run(6, logdir)


def test_a_full_disk_leaves_the_last_checkpoint(logdir, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = contents(logdir)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        run(6, logdir, keep_checkpoints=1)
    assert {k: v for k, v in contents(logdir).items() if k.suffix != ".json"} == {
        k: v for k, v in before.items() if k.suffix != ".json"
    }


@pytest.mark.parametrize(
    ("kind", "optimizer", "message"),
    [
        (
            lambda i, o, _: keras.layers.Dense(o),
            "keras_adam",
            r"0_kernel has shape \(2, 3\) here, and \(2, 5\) there",
        ),
        (zoo.closure, "keras_adam", "Generator/1/0_kernel .* is not there|6_kernel has shape"),
        (zoo.sequential, "keras_sgd", "optimizers/0/"),
    ],
)
def test_another_architecture_is_refused_before_anything_is_written(
    logdir, kind, optimizer, message
):
    before = contents(logdir)
    with pytest.raises(ValueError, match=message):
        zoo.run(zoo.plain(kind), 9, logdir, optimizer=optimizer, save_summaries_steps=1)
    assert contents(logdir) == before


def test_a_newer_format_is_refused(logdir):
    (logdir / "gantrain.json").write_text('{"format": 3}')
    before = contents(logdir)
    with pytest.raises(ValueError, match="format version 3"):
        run(9, logdir)
    assert contents(logdir) == before


@pytest.mark.parametrize("name", ["hdfs://bucket/run", "lr[0.1]"])
def test_folders_that_tensorflow_would_misread_are_refused(name):
    with pytest.raises(ValueError, match="must be a local path"):
        run(1, name)


def test_a_second_trainer_is_refused(tmp_path):
    def intrude(step):
        with pytest.raises(RuntimeError, match="Another process is training"):
            run(9, tmp_path)
        refused.append(step)

    refused = []
    run(1, tmp_path, [hooks.every(1, intrude)])
    assert refused == saved_steps(tmp_path)[1:] == [1]


def test_a_resumed_run_takes_its_learning_rate_from_the_script(logdir, trained, monkeypatch):
    monkeypatch.setitem(zoo.OPTIMIZERS, "keras_adam", lambda: keras.optimizers.Adam(0.0))
    assert not [
        name for name in zoo.changed(trained[1], run(7, logdir)) if name.endswith("_kernel")
    ]


def test_divergence_names_player_and_step_and_leaves_a_finite_checkpoint(tmp_path):
    generator, build_on = zoo.sequential(2, 3), zoo.sequential(3, 1)

    def build():
        real, _, noise = zoo.inputs()
        noise /= tf.cast(3 - v1.train.get_or_create_global_step(), tf.float32)
        model = gantrain.gan_model(generator, build_on, real, noise)
        return model, gantrain.gan_loss(model)

    with pytest.raises(tf.errors.InvalidArgumentError) as error:
        zoo.run(build, 9, tmp_path, save_checkpoint_steps=2, save_summaries_steps=1)
    assert error.value.message.startswith(
        "The generator loss is not finite at global step 3. The step"
    )
    assert saved_steps(tmp_path) == [0, 2]
    assert all(np.isfinite(weight).all() for weight in generator.get_weights())
    assert generator.get_layer("norm").moving_mean.numpy().any()  # It was synced on the way out.


def test_a_checkpoint_object_as_the_scaffolds_saver(tmp_path):
    def train(steps, seed):
        keras.utils.set_random_seed(seed)
        generator, discriminator = zoo.sequential(2, 3), zoo.sequential(3, 1)
        with tf.Graph().as_default():
            real, _, noise = zoo.inputs()
            model = gantrain.gan_model(generator, discriminator, real, noise)
            ops = zoo.train_ops(model, gantrain.gan_loss(model))
            saver = tf.train.Checkpoint(
                step=v1.train.get_global_step(), weights=model.generator_variables
            )
            return zoo.train(
                ops,
                steps,
                tmp_path / str(steps == 4 and seed == 0),
                scaffold=v1.train.Scaffold(saver=saver),
            )

    train(2, 0)
    assert not zoo.changed(train(4, 0), train(4, 1))
    step = tf.Variable(0, dtype=tf.int64)
    tf.train.Checkpoint(step=step).restore(
        tf.train.latest_checkpoint(tmp_path / "False")
    ).expect_partial()
    assert step == 4


def test_a_scaffolds_saver_and_init_fn_are_honoured(tmp_path, graph):
    ops, calls = zoo.train_ops(*zoo.plain(zoo.get_variable)()), []
    for steps in (3, 4):  # One graph can be trained twice.
        scaffold = v1.train.Scaffold(
            init_fn=lambda *_: calls.append(1), saver=v1.train.Saver(max_to_keep=2)
        )
        zoo.train(ops, steps, tmp_path, scaffold=scaffold, save_checkpoint_steps=1)
    assert (saved_steps(tmp_path), calls) == ([3, 4], [1])


def test_fine_tuning_takes_the_weights_only(logdir, trained, tmp_path):
    start = run(0, tmp_path / "new", seed=1, warm_start_from=logdir)
    networks = {name for name in start if name.startswith(("Generator", "Discriminator"))}
    assert networks.isdisjoint(zoo.changed(trained[1], start))
    assert not any(np.any(start[name]) for name in start.keys() - networks)
    trained = run(2, tmp_path / "new", warm_start_from=logdir)
    assert not zoo.changed(trained, run(2, tmp_path / "new", warm_start_from=logdir))
    with pytest.raises(ValueError, match="Generator/first"):
        zoo.run(zoo.plain(zoo.get_variable), 0, tmp_path / "other", warm_start_from=logdir)


def test_hooks_may_come_and_go(logdir):
    run(6, logdir, [hooks.StopAfterSeconds(100)])
    with pytest.warns(UserWarning, match="No variable uses the checkpoint's hooks/seconds"):
        assert run(7, logdir)["global_step"] == 7


@pytest.mark.slow
def test_a_sweep_frees_each_runs_graph(tmp_path):
    graphs = []
    for seed in range(2):
        keep = hooks.every(1, lambda _: None)
        worker.train(
            worker.modern, tmp_path / str(seed), 1, seed, more_hooks=[keep], save_summaries_steps=1
        )
        graphs.append(weakref.ref(keep.session.graph))
    del keep
    gc.collect()
    assert [graph() for graph in graphs[:-1]] == [None]


def test_a_stored_run_of_format_1_resumes_and_samples(tmp_path, monkeypatch):
    # The expected values are for an `AdaptiveAugment` that took the sign of the logits themselves.
    monkeypatch.setattr("gantrain.losses._adversarial.set_boundary", lambda *_: None)
    stored = Path(__file__).parents[1] / "stored" / "format_1"
    logdir = shutil.copytree(stored / "run", tmp_path / "run")
    with np.load(stored / "expected.npz") as expected:
        samples = gantrain.load_generator(logdir)(expected["latents"])
        np.testing.assert_allclose(samples, expected["samples"], atol=1e-5)
        final = worker.train(worker.modern, logdir, 8, seed=1)
        np.testing.assert_allclose(
            final["Generator/0/0_kernel"], expected["kernel_at_8"], atol=1e-4
        )


def test_of_two_gans_in_a_graph_the_run_describes_the_one_that_trains(tmp_path):
    generators = zoo.sequential(2, 3), zoo.sequential(2, 3)
    with tf.Graph().as_default():
        both = []
        for number, generator in enumerate(generators):
            real, _, noise = zoo.inputs()
            scopes = f"G{number}", f"D{number}"
            model = gantrain.gan_model(generator, zoo.sequential(3, 1), real, noise, *scopes)
            both.append(zoo.train_ops(model, gantrain.gan_loss(model)))
        zoo.train(both[0], 2, tmp_path)
    loaded = gantrain.load_generator(tmp_path)
    np.testing.assert_equal(loaded.get_weights(), generators[0].get_weights())


@pytest.mark.parametrize(("first", "recorded"), [(None, True), (9, True), (None, False)])
def test_checkpoints_that_a_run_was_told_to_keep_stay(first, recorded, tmp_path):
    run(3, tmp_path, save_checkpoint_steps=1, keep_checkpoints=first)
    if not recorded:  # As in a folder from before this field.
        manifest = json.loads((tmp_path / "gantrain.json").read_bytes())
        del manifest["keep_checkpoints"], manifest["kept"]
        (tmp_path / "gantrain.json").write_text(json.dumps(manifest))
    for steps in 6, 9:
        run(steps, tmp_path, save_checkpoint_steps=1, keep_checkpoints=2)
        assert saved_steps(tmp_path) == [0, 1, 2, 3, steps - 1, steps]


def test_the_last_checkpoint_with_a_departed_hooks_state_stays(tmp_path):
    run(1, tmp_path, [hooks.StopAfterSeconds(99)], keep_checkpoints=1)
    with pytest.warns(UserWarning, match=r"hooks/seconds.*model\.ckpt-1 stays"):
        run(3, tmp_path, save_checkpoint_steps=1, keep_checkpoints=1)
    assert saved_steps(tmp_path) == [1, 3]
