import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from gantrain import eval as ev
from gantrain._tuples import CycleGANModel, GANModel, StarGANModel

v1 = tf.compat.v1


def images(first):
    """Five images of one pixel, numbered from `first`."""
    return tf.reshape(tf.range(first, first + 5.0), [5, 1, 1, 1])


def make(kind, **fields):
    return kind(**{**dict.fromkeys(kind._fields), **fields})


def gan(prefix=""):
    fields = {}
    for player, name, value in [("generator", "G", 2.0), ("discriminator", "G2", 4.0)]:
        with v1.variable_scope(prefix + name) as scope:
            weight = v1.get_variable("w", initializer=value, regularizer=tf.nn.l2_loss)
        fields |= {f"{player}_scope": scope, f"{player}_variables": [weight]}
    return make(
        GANModel,
        generator_inputs=images(10),
        generated_data=images(20),
        real_data=images(50),
        **fields,
    )


def cyclegan():
    y2x = gan("y")._replace(generator_inputs=images(30), generated_data=images(40))
    return CycleGANModel(gan("x"), y2x, images(60), images(70))


def stargan():
    return make(
        StarGANModel, input_data=images(10), generated_data=images(20), reconstructed_data=images(5)
    )


def shown():
    """What each summary of the graph shows, by its tag."""
    found = {}
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        for summary in v1.get_collection(v1.GraphKeys.SUMMARIES):
            written, values = session.run([summary, summary.op.inputs[1]])
            items = v1.Summary.FromString(written).value
            for item, value in zip(items, values[..., 0] if values.ndim else [values], strict=True):
                found[item.tag] = value.tolist()
    return found


# Tags and layouts are those that TF-GAN 2.1.0 gives, StarGAN's aside.
@pytest.mark.parametrize(
    ("model", "add", "expected"),
    [
        (
            gan,
            lambda model: ev.add_gan_model_image_summaries(model, 2),
            {
                "real_data/image": [[50, 51], [52, 53]],
                "generated_data/image": [[20, 21], [22, 23]],
                "generator_variables/G/w_0": 2,
                "discriminator_variables/G2/w_0": 4,
            },
        ),
        (
            gan,
            lambda model: ev.add_gan_model_image_summaries(model, 1, model_summaries=False),
            {"real_data/image": [[50]], "generated_data/image": [[20]]},
        ),
        (
            gan,
            lambda model: ev.add_image_comparison_summaries(model, display_diffs=True),
            {"image_comparison/image": [[10, 11], [20, 21], [50, 51], [30, 30]]},
        ),
        (
            gan,
            ev.add_regularization_loss_summaries,
            {"generator_regularization_loss": 2, "discriminator_regularization_loss": 8},
        ),
        (
            cyclegan,
            ev.add_cyclegan_image_summaries,
            {
                "x2y_image_comparison_summaries/image_comparison/image": [[10, 20, 60]],
                "y2x_image_comparison_summaries/image_comparison/image": [[30, 40, 70]],
            },
        ),
        (
            cyclegan,
            ev.add_gan_model_summaries,
            {
                "cyclegan_x2y_summaries/generator_variables/xG/w_0": 2,
                "cyclegan_x2y_summaries/discriminator_variables/xG2/w_0": 4,
                "cyclegan_y2x_summaries/generator_variables/yG/w_0": 2,
                "cyclegan_y2x_summaries/discriminator_variables/yG2/w_0": 4,
            },
        ),
        (
            cyclegan,
            ev.add_regularization_loss_summaries,
            {
                f"cyclegan_{way}_regularization_loss_summaries/{player}_regularization_loss": loss
                for way in ("x2y", "y2x")
                for player, loss in [("generator", 2), ("discriminator", 8)]
            },
        ),
        (
            stargan,
            lambda model: ev.add_stargan_image_summaries(model, display_diffs=True),
            {
                "stargan_image_generation/image/0": [[10, 20, 5], [0, 10, 5]],
                "stargan_image_generation/image/1": [[11, 21, 6], [0, 10, 5]],
            },
        ),
    ],
)
def test_summaries_show_the_model_and_add_no_stateful_op(graph, model, add, expected):
    model = model()
    before = len(graph.get_operations())
    add(model)
    stateful = [op.name for op in graph.get_operations()[before:] if op.op_def.is_stateful]
    # TensorFlow builds a `get_variable` regularizer anew at each use, with a read of its weight.
    assert all(name.endswith("Regularizer/L2Loss_1/ReadVariableOp") for name in stateful)
    assert shown() == expected


@pytest.mark.usefixtures("graph")
def test_a_short_batch_is_padded_and_grey_goes_beside_colour():
    def short(x):
        return v1.placeholder_with_default(x[:1], [None, *x.shape[1:]])

    colour = tf.cast(tf.tile(images(20), [1, 1, 1, 3]), tf.bfloat16)
    ev.add_image_comparison_summaries(gan()._replace(generated_data=short(colour)))
    assert shown() == {"image_comparison/image": [[10, 11], [20, 0], [50, 51]]}


@pytest.mark.usefixtures("graph")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ev.add_gan_model_image_summaries(gan()), "needs 16 images; `real_data` has 5"),
        (lambda: ev.add_gan_model_image_summaries(cyclegan()), "add_cyclegan_image_summaries"),
        (lambda: ev.add_cyclegan_image_summaries(gan()), "got a GANModel"),
        (
            lambda: ev.add_image_comparison_summaries(gan()._replace(generator_inputs=tf.eye(5))),
            "`generator_inputs` must be images",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_eager_summaries_go_to_the_default_writer(tmp_path):
    model = make(
        GANModel,
        real_data=images(-2),
        generated_data=images(20),
        generator_variables=[tf.Variable(1.0, name="w")],
        discriminator_variables=[],
    )
    writer = tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default(step=3):
        ev.add_gan_model_image_summaries(model, 2)
    writer.close()
    events = v1.train.summary_iterator(str(next(tmp_path.glob("events.*"))))
    written = {item.tag: item.tensor for event in events for item in event.summary.value}
    assert set(written) == {"real_data", "generated_data", "generator_variables/w_0"}
    grid = tf.io.decode_png(written["real_data"].string_val[2])
    assert_array_equal(np.squeeze(grid), [[0, 85], [170, 255]])
    with pytest.raises(RuntimeError, match="outside one"):
        ev.add_regularization_loss_summaries(model)
