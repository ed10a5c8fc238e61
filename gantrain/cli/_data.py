"""`gantrain data`"""

from argparse import Namespace

import numpy as np

from gantrain.cli._arrays import write_array
from gantrain.cli._console import plain, show
from gantrain.cli._runs import before_loading, check_outside
from gantrain.recipes._dataset import load, reading_options


def run(args: Namespace) -> None:
    if args.out and (args.out.suffix.lower() != ".npy" or args.out.is_dir()):
        raise ValueError(f"--out {args.out} must be a .npy file")
    if args.out:
        check_outside(args.out, args.data)
    before_loading(args.data)
    images, labels, classes, skipped, held_out = load(args.data, args.size, **reading_options(args))
    lines = [f"images: {len(images)}", f"shape: {'x'.join(map(str, images.shape[1:]))}"]
    lines += [] if held_out is None else [f"held out: {len(held_out)}"]
    lines.append(f"classes: {len(classes)}")
    if labels is not None:
        lines += [
            f"  {name}: {n}"
            for name, n in zip(classes, np.bincount(labels, minlength=len(classes)), strict=True)
        ]
    lines += [f"skipped: {len(skipped)}", *(f"  {name}: {reason}" for name, reason in skipped)]
    show("\n".join(map(plain, lines)))
    if args.out:
        batches = (images[i : i + 64] for i in range(0, len(images), 64))
        write_array(args.out, "data set", images.shape, batches)
