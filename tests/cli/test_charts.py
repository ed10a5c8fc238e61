import re

import numpy as np
import pytest
import tensorflow as tf
from matplotlib.figure import Figure

from gantrain.recipes._charts import _plot, draw, read_curves

pytestmark = pytest.mark.unoptimized

v1 = tf.compat.v1


def log(logged, folder):
    with tf.Graph().as_default(), v1.summary.FileWriter(folder) as writer:
        for tag, values in logged.items():
            for step, value in enumerate(values):
                summary = v1.Summary(value=[v1.Summary.Value(tag=tag, simple_value=value)])
                writer.add_summary(summary, 100 * step)


def plotted(*curves):
    axes = Figure().add_subplot()
    return _plot(axes, curves, {"color": "C0"}).get_xydata().tolist(), axes


def test_a_skipped_penalty_and_health_are_no_curves_and_an_evaluation_is_one(tmp_path):
    log({"gap": [1]}, tmp_path / "eval")
    log({"loss_terms/lazy_r1": [0, 2, 0, 4, 0], "health/x": [1], "fid": [np.nan, 7]}, tmp_path)
    assert read_curves(tmp_path) == {
        "loss_terms/lazy_r1": [(100, 2), (300, 4)],
        "fid": [(100, 7)],
        "eval: gap": [(0, 1)],
    }


def test_step_0_flattens_no_curve_and_a_short_one_keeps_it():
    assert plotted([(0, 900), (1, 2), (2, 1)])[0] == [[1, 2], [2, 1]]
    assert plotted([(0, 5), (1, 4)])[0] == [[0, 5], [1, 4]]


def test_seeds_give_their_mean_in_a_band_of_one_deviation_also_at_other_steps():
    line, axes = plotted([(1, 0), (3, 4)], [(1, 2), (2, 6), (3, 4)])
    assert line == [[1, 1], [2, 4], [3, 4]]
    edge = axes.collections[0].get_paths()[0].vertices
    assert np.ptp(edge[edge[:, 0] == 2, 1]) == pytest.approx(2 * np.std([2, 6], ddof=1))


def test_names_are_drawn_as_text_and_the_axes_have_ticks():
    (picture,) = draw({r"$\nope$": {"_a$b$": [[(10, 1), (50, 3)]]}}, ["svg"])
    assert {r"$\nope$", "_a$b$", "step", "30"} <= set(re.findall("<!-- (.*) -->", picture.decode()))
