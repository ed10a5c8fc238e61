"""`gantrain compare`"""

import json
from argparse import Namespace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from gantrain._files import replacing
from gantrain._images import grid
from gantrain.cli._console import say
from gantrain.cli._dataset import prepare
from gantrain.cli._evaluate import as_json
from gantrain.cli._generating import load_generator, typical
from gantrain.cli._scoring import scores
from gantrain.cli._settings import resolve
from gantrain.cli._train import train

_SHOWN = 36


def run(args: Namespace) -> None:
    seeds = range(args.seed or 0, (args.seed or 0) + args.seeds)
    # Any conflict shows before the first run starts, and all runs get the first one's settings.
    plans = {
        (loss, seed): resolve(
            args.logdir / loss / f"seed_{seed}", {**vars(args), "loss": loss, "seed": seed}
        )
        for seed in seeds
        for loss in args.losses
    }
    shared = {
        (s.steps, s.seconds, s.conditional, s.batch_size, s.width, s.precision)
        for s in plans.values()
    }
    if len(shared) > 1:
        raise ValueError(
            f"the runs in {args.logdir} have other settings; repeat the first command's options"
        )

    runs: dict[str, list[dict[str, Any]]] = {loss: [] for loss in args.losses}
    pictures: dict[str, Any] = {}
    fingerprint = None
    for (loss, seed), planned in plans.items():
        logdir = args.logdir / loss / f"seed_{seed}"
        dataset, settings = prepare(planned)
        if settings.fingerprint != (fingerprint := fingerprint or settings.fingerprint):
            raise ValueError(
                f"the runs in {args.logdir} have other data; repeat the first command's --data"
            )
        step = train(logdir, settings, dataset)
        generator = load_generator(logdir)
        runs[loss].append(
            {
                "seed": seed,
                **as_json(scores(generator, dataset, args.extractor, args.samples), step),
            }
        )
        pictures.setdefault(loss, grid(typical(generator, _SHOWN, dataset.labels)))
    pictures["real"] = grid(dataset.images[dataset.some(_SHOWN)])

    table = _table(runs)
    for name, text in [("compare.md", table), ("compare.json", json.dumps(runs, indent=1))]:
        with replacing(args.logdir / name) as partial:
            partial.write_text(text + "\n", encoding="utf-8")
    with replacing(args.logdir / "compare.png") as partial:
        _side_by_side(pictures).save(partial)
    print(json.dumps(runs, indent=1) if args.json else table)
    say(f"the samples are side by side in {args.logdir / 'compare.png'}")


def _table(runs: dict[str, list[dict[str, Any]]]) -> str:
    first = next(iter(runs.values()))[0]
    names = list(first["metrics"])

    def spread(values: list[float]) -> str:
        deviation = f" ± {np.std(values, ddof=1):.2g}" if len(values) > 1 else ""
        return f"{np.mean(values):.4g}{deviation}"

    rows = [["loss", "steps", *names], ["---"] * (len(names) + 2)]
    for loss, results in runs.items():
        cells = [spread([result["metrics"][name] for result in results]) for name in names]
        rows.append([loss, f"{np.mean([result['step'] for result in results]):.0f}", *cells])
    if held_out := first["held_out"]:
        rows.append(
            [
                "held-out real data",
                "",
                *(f"{held_out[n]:.4g}" if n in held_out else "" for n in names),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    note = (
        "Mean ± standard deviation over {seeds} seeds. {num_samples} samples and "
        "{num_held_out_scored} held-out images, each against {num_real} training images."
    )
    return "\n".join([*lines, "", note.format(seeds=len(results), **first["protocol"])])


def _side_by_side(pictures: dict[str, Image.Image]) -> Image.Image:
    width, height = (max(sides) for sides in zip(*(p.size for p in pictures.values()), strict=True))
    width = max(width, 110) + 8
    sheet = Image.new("RGB", (width * len(pictures) - 8, height + 16), "white")
    for column, (name, picture) in enumerate(pictures.items()):
        ImageDraw.Draw(sheet).text((column * width, 2), name, "black")
        sheet.paste(picture, (column * width, 16))
    return sheet
