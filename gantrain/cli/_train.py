"""`gantrain train` and `gantrain compare`"""

import dataclasses
import itertools
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from gantrain._base.images import grid, png
from gantrain._base.outputs import check_output, mark, outputs
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._runs import load_generator, plan
from gantrain.cli._score import as_json, extractor_of
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._scoring import check_extractor, fixed_samples, scores

_SHOWN = 36
_KIND = "comparison"


def train(args: Namespace) -> None:
    dataset, recipe = plan(args.logdir, vars(args))
    step = _fit(args.logdir, recipe, dataset, args.url)
    picture = f"{args.url}/samples/latest.png" if args.url else args.logdir / "samples/latest.png"
    show(plain(f"Step {step}. The picture is {picture}"))


def _fit(logdir: Path, recipe: Recipe, dataset: Dataset, url: str | None = None) -> int:
    """With a `url`, `logdir` is its copy on this machine."""
    start_tensorflow()
    from gantrain.recipes import _machine, _training

    shape, names = "x".join(map(str, dataset.images.shape[1:])), _machine.device_names()
    aside = f", with {recipe.held_out:,} more held out" if recipe.held_out else ""
    each = f", each with a batch of {recipe.batch_size}" if len(names) > 1 else ""
    say(
        f"training {url or logdir} with {recipe.name} on {len(dataset.rows):,} images of "
        f"{shape}{aside}, using {', '.join(names)}{each}"
    )
    if recipe.distortion:
        say(
            f"bending the real images by {recipe.distortion:.1%} of a side, so that the generator "
            "does not copy them; a new run with --distortion 0 trains on them as they are"
        )
    if recipe.conditional and dataset.labels is not None:
        names = recipe.classes or []
        counts = np.bincount(dataset.labels[dataset.rows], minlength=len(names))
        say(f"classes: {', '.join(f'{k} ({n:,})' for k, n in zip(names, counts, strict=True))}")
    return _training.fit(recipe, dataset, url or logdir)[0]


def compare(args: Namespace) -> None:
    seeds = range(args.seed or 0, (args.seed or 0) + args.seeds)
    paths = [args.logdir / f"compare.{suffix}" for suffix in ("png", "md", "json")]
    record = args.logdir / "compare.sha256"
    for path in *paths, record:
        check_output(path, _KIND, record)
    folders = {
        (loss, seed): args.logdir / loss / f"seed_{seed}"
        for seed, loss in itertools.product(seeds, args.losses)
    }
    plans: dict[tuple[str, int], Recipe] = {}
    # All runs share the first one's split, so a stored run goes first.
    for loss, seed in sorted(folders, key=lambda x: not (folders[x] / "settings.json").exists()):
        options, like = {**vars(args), "loss": loss, "seed": seed}, next(iter(plans.values()), None)
        dataset, plans[loss, seed] = plan(folders[loss, seed], options, like)
    _check_alike(args.logdir, list(plans.values()))
    start_tensorflow()
    check_extractor(dataset, extractor := extractor_of(args))

    runs: dict[str, list[dict[str, Any]]] = {loss: [] for loss in args.losses}
    pictures: dict[str, Any] = {}
    for (loss, seed), logdir in folders.items():
        _fit(logdir, plans[loss, seed], dataset)
        generator, step = load_generator(logdir)
        runs[loss].append(
            {
                "seed": seed,
                "step": step,
                **as_json(scores(generator, dataset, extractor, args.samples)),
            }
        )
        pictures.setdefault(loss, grid(fixed_samples(generator, _SHOWN, dataset.labels)))
    pictures["real"] = grid(dataset.images[dataset.some(_SHOWN)])

    table = _table(runs)
    with outputs(paths, _KIND, record) as (picture_file, table_file, numbers_file):
        picture_file.write_bytes(png(_side_by_side(pictures), mark(_KIND)))
        table_file.write_bytes(f"{table}\n".encode())
        numbers_file.write_bytes(f"{json.dumps(runs, indent=1)}\n".encode())
    show(json.dumps(runs, indent=1) if args.json else table)
    say(f"the samples are side by side in {args.logdir / 'compare.png'}")


def _check_alike(logdir: Path, plans: list[Recipe]) -> None:
    """Runs that an earlier command began may have other settings than those that begin now."""
    free = {"seed", "loss", "data", "checkpoint_steps"}
    for a, b in itertools.combinations(map(dataclasses.asdict, plans), 2):
        per_loss = {"learning_rate", "penalty"} if a["loss"] != b["loss"] else set()
        if names := [name for name in a if name not in free | per_loss and a[name] != b[name]]:
            what = "data" if "fingerprint" in names else names[0].replace("_", "-")
            raise ValueError(
                f"the runs in {logdir} would differ in --{what}; repeat the first command's options"
            )


def _table(runs: dict[str, list[dict[str, Any]]]) -> str:
    first = next(iter(runs.values()))[0]
    names = list(first["metrics"])

    def spread(values: list[float]) -> str:
        deviation = f" ± {np.std(values, ddof=1):.2g}" if len(values) > 1 else ""
        return f"{np.mean(values):.4g}{deviation}"

    rows = [["loss", "steps", *names], ["---"] * (len(names) + 2)]
    # Most metrics depend on the count, so the held-out row needs rows of as few samples beside it.
    fewer = f", {first['protocol']['num_held_out_scored']} samples"
    for part, suffix in ("metrics", ""), ("at_held_out_count", fewer):
        for loss, results in runs.items() if first[part] else ():
            cells = [
                spread([x[part][n] for x in results]) if n in first[part] else "" for n in names
            ]
            rows.append([loss + suffix, f"{np.mean([x['step'] for x in results]):.0f}", *cells])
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
    return "\n".join(
        [*lines, "", note.format(seeds=len(next(iter(runs.values()))), **first["protocol"])]
    )


def _side_by_side(pictures: dict[str, Image.Image]) -> Image.Image:
    width, height = (max(sides) for sides in zip(*(p.size for p in pictures.values()), strict=True))
    width = max(width, 110) + 8
    sheet = Image.new("RGB", (width * len(pictures) - 8, height + 16), "white")
    for column, (name, picture) in enumerate(pictures.items()):
        ImageDraw.Draw(sheet).text((column * width, 2), name, "black")
        sheet.paste(picture, (column * width, 16))
    return sheet
