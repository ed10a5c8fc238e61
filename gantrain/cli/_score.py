"""`gantrain score`"""

import json
import sys
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import gantrain
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._evaluate import as_json, extractor_of, statistics_path
from gantrain.cli._runs import before_loading, check_outside
from gantrain.data._image_set import NeedsSizeError
from gantrain.recipes._dataset import reading_options

_METRICS = "frechet", "kernel", "classes", "precision_recall"


def run(args: Namespace) -> None:
    if args.fake is None and not args.save_statistics:
        raise ValueError("give FAKE, the images to score, or --save-statistics")
    if not set(args.metrics or ()) <= set(_METRICS):
        raise ValueError(
            f"--metrics takes some of {','.join(_METRICS)}, not {','.join(args.metrics)}; the "
            "first three give FID, KID and the Inception Score"
        )
    if args.fake is not None and _holds_statistics(args.fake, alone=True):
        raise ValueError(f"{args.fake} holds statistics, which only REAL, the first, may be")
    for source in args.real, args.fake:
        if saved := statistics_path(args):
            check_outside(saved, source, "--save-statistics")
    real = args.real if _holds_statistics(args.real) else _images(args.real, args)
    fake = real[:2] if args.fake is None else _images(args.fake, args)
    if isinstance(fake, str):
        raise ValueError(f"{args.real} holds statistics already")
    start_tensorflow()
    metrics = ["kernel"] if args.fake is None else args.metrics  # For two images, that is no work.
    if metrics is None and not isinstance(real, str):  # The others compare all pairs, for hours.
        metrics = [
            *(["frechet"] if args.extractor != "raw" else []),  # All pixels' covariance is huge.
            "kernel",
            *(["classes"] if args.extractor in (None, "inception", "mnist") else []),
        ]
    if (extractor := extractor_of(args, "inception")) == "raw":
        extractor = gantrain.eval.Extractor.raw(pixel_range=(-1, 1))  # As in `evaluate`.
    result = gantrain.eval.score(
        fake,
        real=real,
        extractor=extractor,
        pixel_range=(0, 255),
        real_pixel_range=(0, 255),
        metrics=metrics,
        progress=sys.stderr.isatty(),
        save_statistics=saved,
    )
    result.protocol["size"] = args.size
    if args.fake is None:
        show(plain(f"Wrote {saved}"))
    else:
        show(json.dumps(as_json(result), indent=1) if args.json else str(result))


def _holds_statistics(source: str, alone: bool = False) -> bool:
    """Some published files have a batch of images beside their statistics."""
    path = Path(source).expanduser()
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    return names == {"mu.npy", "sigma.npy"} if alone else "mu.npy" in names


def _images(source: str, args: Namespace) -> Any:
    before_loading(source)
    try:
        found = gantrain.data.load(
            source, size=args.size, progress=sys.stderr.isatty(), **reading_options(args)
        )
    except NeedsSizeError as error:
        raise ValueError(str(error).replace("give a size", "give a `size`")) from error
    for name, why in found.skipped:
        say(f"skipped {name} in {source}: {why}")
    if len(found.images) < 2:
        raise ValueError(f"{source} has one image, and a score needs at least two")
    return found.images
