"""`gantrain evaluate`"""

import json
from argparse import Namespace
from typing import Any

from gantrain.cli._console import show
from gantrain.cli._runs import load_generator, prepare
from gantrain.recipes._catalogue import stored_basics
from gantrain.recipes._scoring import scores


def run(args: Namespace) -> None:
    dataset, _ = prepare(stored_basics(args.logdir))
    generator, step = load_generator(args.logdir, args.best)
    result = scores(generator, dataset, args.extractor, args.samples)
    show(json.dumps(as_json(result, step), indent=1) if args.json else f"Step {step}\n{result}")


def as_json(result: Any, step: int) -> dict[str, Any]:
    shares = None if result.class_shares is None else result.class_shares.tolist()
    return {
        "step": step,
        "metrics": result,
        "held_out": result.held_out,
        "class_shares": shares,
        "protocol": result.protocol,
    }
