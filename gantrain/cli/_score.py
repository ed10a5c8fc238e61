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


def run(args: Namespace) -> None:
    if args.fake is None and not args.save_statistics:
        raise ValueError("give FAKE, the images to score, or --save-statistics")
    for source in args.real, args.fake:
        if saved := statistics_path(args):
            check_outside(saved, source, "--save-statistics")
    real = args.real if _holds_statistics(args.real) else _images(args.real, args.size)
    fake = real[:2] if args.fake is None else _images(args.fake, args.size)
    if isinstance(fake, str):
        raise ValueError(f"{args.real} holds statistics already")
    if not isinstance(real, str) and real.shape[1:] != fake.shape[1:]:
        shapes = ["x".join(map(str, images.shape[1:])) for images in (real, fake)]
        say(f"warning: the images are {' and '.join(shapes)}, which alone moves every score")
    start_tensorflow("score")
    metrics = ["kernel"] if args.fake is None else args.metrics  # For two images, that is no work.
    if metrics is None and not isinstance(real, str):  # The others compare all pairs, for hours.
        metrics = [
            "frechet",
            "kernel",
            *(["classes"] if args.extractor in (None, "inception", "mnist") else []),
        ]
    result = gantrain.eval.score(
        fake,
        real=real,
        extractor=extractor_of(args, "inception"),
        metrics=metrics,
        progress=sys.stderr.isatty(),
        save_statistics=saved,
    )
    result.protocol["size"] = args.size
    if args.fake is None:
        show(plain(f"Wrote {saved}"))
    else:
        show(json.dumps(as_json(result), indent=1) if args.json else str(result))


def _holds_statistics(source: str) -> bool:
    path = Path(source).expanduser()
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "mu.npy" in archive.namelist()


def _images(source: str, size: list[int] | None) -> Any:
    before_loading(source, "score")
    try:
        found = gantrain.data.load(
            source, size=(size[0], size[1]) if size else None, progress=sys.stderr.isatty()
        )
    except NeedsSizeError as error:
        raise ValueError(str(error).replace("give a size", "give a `size`")) from error
    for name, why in found.skipped:
        say(f"skipped {name} in {source}: {why}")
    return found.images
