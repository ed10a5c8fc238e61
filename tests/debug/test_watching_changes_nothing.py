import keras
import numpy as np
import pytest

import gantrain
from gantrain import debug
from tests.debug.runs import IMAGES, Toy, keyed_inputs, stateful_inputs


@pytest.mark.parametrize(
    ("inputs", "schedule"),
    [
        (keyed_inputs, gantrain.get_sequential_train_hooks),
        (stateful_inputs, gantrain.get_sequential_train_hooks),
        (stateful_inputs, gantrain.get_joint_train_hooks),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_weights_are_the_same_with_every_hook_and_with_none(tmp_path, inputs, schedule):
    options = {"inputs": inputs, "dropout": True, "penalty": 1.0, "rates": (1e-2, 1e-2)}
    plain, watched = (Toy(optimizer=keras.optimizers.Adam, **options) for _ in range(2))
    start, rounds = plain.weights(), schedule(gantrain.GANTrainSteps(1, 2))
    plain.train(None, 4, get_hooks_fn=rounds, save_checkpoint_secs=None, save_summaries_steps=None)

    model = watched.model
    custom = debug.Collection(
        "custom",
        layers=["hidden"],
        pattern="MatMul|BiasAdd|Random|Iterator",
        input_gradients={"slope": (model.discriminator_gen_outputs, model.generator_inputs)},
        interval=1,
    )
    names = "weights", "gradients", "losses", "inputs", "outputs"
    watched.train(
        tmp_path,
        4,
        debug.Recorder(custom, *(debug.Collection(name, interval=1) for name in names)),
        debug.Projector(layer="relu", labels=watched.labels),
        debug.Watchdog(steps=1, held_out=IMAGES),
        get_hooks_fn=rounds,
        save_summaries_steps=1,
    )

    assert debug.Recording(tmp_path).steps("custom/slope") == [0, 1, 2, 3]
    assert not np.array_equal(plain.weights()[0], start[0])
    for one, other in zip(plain.weights(), watched.weights(), strict=True):
        np.testing.assert_array_equal(one, other)
