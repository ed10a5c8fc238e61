"""`gantrain evaluate`"""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import gantrain
from gantrain.cli._console import show, start_tensorflow
from gantrain.cli._runs import check_outside, load_generator, prepare
from gantrain.recipes._catalogue import stored_basics
from gantrain.recipes._scoring import scores


def run(args: Namespace) -> None:
    settings = stored_basics(args.logdir)
    if saved := statistics_path(args):
        check_outside(saved, settings.data, "--save-statistics")
    dataset, _ = prepare(settings, args.logdir)
    start_tensorflow()
    generator, step = load_generator(args.logdir, args.best)
    options = {"real": args.real} if args.real else {}
    result = scores(
        generator, dataset, extractor_of(args), args.samples, save_statistics=saved, **options
    )
    show(
        json.dumps({"step": step, **as_json(result)}, indent=1)
        if args.json
        else f"Step {step}\n{result}"
    )


def extractor_of(args: Namespace, default: str | None = None) -> Any:
    """The extractor that the flags describe, or its name if that is all there is to it."""
    name = args.extractor or default
    if args.resize and name != "inception":
        raise ValueError("--resize is for --extractor inception")
    if name == "inception":
        return gantrain.eval.Extractor.inception(args.weights, resize=args.resize or "bilinear")
    if args.weights and name != "dinov2":
        raise ValueError("--weights is for --extractor inception or dinov2")
    return gantrain.eval.Extractor.dinov2(args.weights) if args.weights else name


def statistics_path(args: Namespace) -> Path | None:
    path: Path | None = args.save_statistics
    if path and path.suffix.lower() != ".npz":
        raise ValueError(f"--save-statistics {path} must be a .npz file")
    return path


def as_json(result: Any) -> dict[str, Any]:
    shares = None if result.class_shares is None else result.class_shares.tolist()
    return {
        "metrics": result,
        "held_out": result.held_out,
        "at_held_out_count": result.at_held_out_count,
        "class_shares": shares,
        "protocol": result.protocol,
    }
