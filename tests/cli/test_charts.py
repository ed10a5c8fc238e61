import pytest
import tensorflow as tf

from gantrain.cli._report import charts

pytestmark = pytest.mark.unoptimized

v1 = tf.compat.v1


def charts_of(logged, folder):
    with tf.Graph().as_default(), v1.summary.FileWriter(folder) as writer:
        for tag, values in logged.items():
            for step, value in enumerate(values):
                summary = v1.Summary(value=[v1.Summary.Value(tag=tag, simple_value=value)])
                writer.add_summary(summary, 100 * step)
    return charts(folder)


def test_step_0_flattens_no_curve_and_a_short_one_keeps_it(tmp_path):
    logged = {"loss/generator": [900, 2, 1, 3], "loss_terms/drift": [5, 4], "health/x": [1]}
    loss, drift = charts_of(logged, tmp_path)
    assert (list(loss["low"]), list(loss["high"])) == ([100, 1], [300, 3])
    assert loss["lines"] == {"generator": "0.0,50.0 50.0,100.0 100.0,0.0"}
    assert (drift["title"], drift["lines"]) == ("loss_terms/drift", {"": "0.0,0.0 100.0,100.0"})


def test_losses_come_first_a_lone_point_is_central_and_a_skipped_penalty_is_no_point(tmp_path):
    logged = {"loss_terms/lazy_r1": [0, 2, 0, 4, 0], "mnist/score": [7], "loss/generator": [1, 1]}
    lines = {chart["title"]: chart["lines"] for chart in charts_of(logged, tmp_path)}
    assert list(lines.items()) == [
        ("loss", {"generator": "0.0,50.0 100.0,50.0"}),
        ("mnist/score", {"": "50.0,50.0 50.0,50.0"}),
        ("loss_terms/lazy_r1", {"": "0.0,100.0 100.0,0.0"}),
    ]


def test_every_metric_has_a_chart_of_its_own_and_so_has_an_evaluation(tmp_path):
    charts_of({"gap": [1]}, tmp_path / "eval")
    logged = {"spread_error": [1], "inception/fid": [2], "loss/mine": [3], "loss/generator": [4]}
    titles = [chart["title"] for chart in charts_of(logged, tmp_path)]
    assert titles == ["loss", "spread_error", "inception/fid", "loss/mine", "eval: gap"]
