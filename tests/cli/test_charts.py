import tensorflow as tf

from gantrain.cli._charts import charts

v1 = tf.compat.v1


def test_step_0_flattens_no_curve_and_a_short_one_keeps_it(tmp_path):
    logged = {"loss/generator": [900, 2, 1, 3], "loss_terms/drift": [5, 4], "other/x": [1]}
    with tf.Graph().as_default(), v1.summary.FileWriter(tmp_path) as writer:
        for tag, values in logged.items():
            for step, value in enumerate(values):
                summary = v1.Summary(value=[v1.Summary.Value(tag=tag, simple_value=value)])
                writer.add_summary(summary, 100 * step)
    loss, drift = charts(tmp_path)
    assert (list(loss["low"]), list(loss["high"])) == ([100, 1], [300, 3])
    assert loss["lines"] == {"generator": "0.0,50.0 50.0,100.0 100.0,0.0"}
    assert (drift["title"], drift["lines"]) == ("loss_terms/drift", {"": "0.0,0.0 100.0,100.0"})
