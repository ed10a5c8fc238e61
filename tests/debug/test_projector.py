import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from PIL import Image
from tensorboard.plugins.projector import ProjectorConfig

import gantrain
from gantrain import debug
from gantrain.debug._projector import sprite
from tests.debug.runs import IMAGES, LABELS, Crash, Toy, judge

pytestmark = pytest.mark.unoptimized

NAMES = ["tab\there", "line\nbreak\r", "", "é\u2028"]
SHOWN = [r"tab\there", r"line\nbreak\r", "", r"é\u2028"]


def entries(logdir):
    config = text_format.Parse((logdir / "projector_config.pbtxt").read_text(), ProjectorConfig())
    return {entry.tensor_name: entry for entry in config.embeddings}


def read(logdir, entry):
    features = np.loadtxt(logdir / entry.tensor_path, delimiter="\t")
    assert list(features.shape) == list(entry.tensor_shape)
    lines = (logdir / entry.metadata_path).read_bytes().decode().splitlines()
    header, *rows = (line.split("\t") for line in lines)
    return features, dict(zip(header, zip(*rows, strict=True), strict=True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Seven rounds in which the discriminator stands still, and so has known features."""
    logdir, toy = tmp_path_factory.mktemp("run"), Toy(rates=(0.05, 0.0))
    with toy.graph.as_default():
        one_hot, text = tf.one_hot(toy.labels, 4), tf.gather(NAMES, toy.labels)
    options = {"steps": 5, "count": 20}
    toy.train(
        logdir,
        7,
        debug.Projector(labels=one_hot, class_names=NAMES, **options),
        debug.Projector(layer="relu", generated_labels=lambda model: text, **options),
        debug.Projector(extractor=lambda images: 2 * images[:, 0], name="top", **options),
        debug.Projector(extractor="mnist", **options),
        save_summaries_steps=None,
    )
    return logdir, toy.weights()


def test_each_hook_has_an_entry_at_its_interval_and_at_the_end(run):
    names = "raw", "relu", "top", "mnist"
    assert set(entries(run[0])) == {f"{name} at step {step}" for name in names for step in (5, 7)}
    assert next(iter(entries(run[0]))).endswith("step 7")


def test_rows_labels_and_thumbnails_stay_together(run):
    logdir, entry = run[0], entries(run[0])["raw at step 5"]
    pixels, columns = read(logdir, entry)
    assert columns["source"] == ("real",) * 20 + ("generated",) * 20
    assert columns["step"] == (("3",) * 4 + ("4",) * 16) * 2

    gaps = np.abs(pixels[:20, None] - IMAGES.reshape(-1, 16)).max(axis=2)
    assert gaps.min(axis=1).max() < 1e-5
    assert list(columns["label"]) == [SHOWN[LABELS[i]] for i in gaps.argmin(axis=1)] + ["none"] * 20

    sheet = np.asarray(Image.open(logdir / entry.sprite.image_path))[..., 0]
    assert (sheet.shape, list(entry.sprite.single_image_dim)) == ((28, 28), [4, 4])
    thumbnails = sheet.reshape(7, 4, 7, 4).swapaxes(1, 2).reshape(49, 16)[:40]
    low, high = pixels[:20].min(), pixels[:20].max()
    np.testing.assert_allclose(
        thumbnails, ((pixels - low) / (high - low)).clip(0, 1) * 255, atol=0.51
    )


def test_the_features_of_a_layer_and_of_extractors(run):
    logdir, weights = run
    found = {name.split()[0]: read(logdir, e) for name, e in entries(logdir).items() if "7" in name}
    pixels = found["raw"][0]
    np.testing.assert_allclose(found["relu"][0], judge(weights, pixels)[0], atol=1e-4)
    np.testing.assert_allclose(found["top"][0], 2 * pixels[:, :4], atol=1e-4)
    assert found["mnist"][0].shape == (40, 128)
    assert set(found["relu"][1]["label"]) == {"none", *SHOWN}


def test_entries_survive_a_resume_unless_their_steps_are_redone(tmp_path):
    options = {"save_checkpoint_steps": 4, "save_summaries_steps": None}
    projector = debug.Projector(steps=2, count=4)
    (tmp_path / "projector_config.pbtxt").write_text('embeddings { tensor_name: "my own" }')
    with pytest.raises(RuntimeError, match="crash"):
        Toy().train(tmp_path, 9, projector, Crash(after=7), **options)
    assert "raw at step 6" in entries(tmp_path)

    Toy().train(tmp_path, 5, projector, **options)
    assert list(entries(tmp_path)) == [*(f"raw at step {step}" for step in (5, 4, 2)), "my own"]
    assert sorted(int(path.name) for path in tmp_path.glob("projector/raw/*")) == [2, 4, 5]


def test_a_large_sprite_shrinks_to_what_the_viewer_loads():
    sheet, side = sprite(np.broadcast_to(np.uint8(255), [129 * 128, 2, 70, 1]))
    assert (sheet.size, side) == ((129 * 63, 129 * 63), 63)
    assert (sheet.getpixel((30, 31)), sheet.getpixel((30, 0))) == ((255, 255, 255), (0, 0, 0))


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="not both"):
        debug.Projector(layer="relu", extractor=gantrain.eval.Extractor.raw())
    with pytest.raises(ValueError, match="`name` names a folder"):
        debug.Projector(name="a/b")
    toy = Toy()
    with pytest.raises(ValueError, match=r"the discriminator applies .* It is 'pixels'"):
        toy.train(tmp_path, 1, debug.Projector(layer="pixels"))
    with pytest.raises(ValueError, match="Two projectors are named 'raw'"):
        toy.train(tmp_path, 1, debug.Projector(), debug.Projector(count=9))
    with pytest.raises(ValueError, match="`labels` must be a tensor of the graph"):
        toy.train(tmp_path, 1, debug.Projector(labels=LABELS))


def test_an_extractors_error_does_not_pass_for_the_end_of_the_data(tmp_path):
    with pytest.raises(StopIteration):
        Toy().train(tmp_path, 2, debug.Projector(extractor=lambda _: next(iter(())), steps=1))
