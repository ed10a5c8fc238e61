"""`gantrain train`"""

from argparse import Namespace
from pathlib import Path

from gantrain.cli._console import plain, say, start_tensorflow
from gantrain.cli._dataset import Dataset, prepare
from gantrain.cli._settings import Settings, resolve


def run(args: Namespace) -> None:
    dataset, settings = prepare(resolve(args.logdir, vars(args)))
    step = train(args.logdir, settings, dataset)
    print(plain(f"Step {step}. The picture is {args.logdir / 'samples' / 'latest.png'}"))


def train(logdir: Path, settings: Settings, dataset: Dataset) -> int:
    shape = "x".join(map(str, dataset.images.shape[1:]))
    aside = f", with {settings.held_out:,} more held out" if settings.held_out else ""
    say(f"training {logdir} on {len(dataset.rows):,} images of {shape}{aside}")
    start_tensorflow()
    import tensorflow as tf

    from gantrain.cli import _recipe

    try:
        return _recipe.train(logdir, settings, dataset)
    except tf.errors.OpError as error:
        raise RuntimeError(error.message.strip().splitlines()[0]) from error
