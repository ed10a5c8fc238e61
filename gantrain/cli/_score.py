"""`gantrain evaluate` and `gantrain score`"""

import inspect
import json
import sys
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import gantrain
from gantrain._base import onednn
from gantrain._base.outputs import is_own
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._runs import before_loading, data_of, load_generator, own_task
from gantrain.data._image_set import ImageSet, Loaded, NeedsSizeError
from gantrain.data._load import load_source
from gantrain.recipes._dataset import reading_options
from gantrain.recipes._scoring import as_json, as_scores
from gantrain.recipes._settings import check_outside, stored, stored_basics

_METRICS = "frechet", "kernel", "classes", "precision_recall"


def evaluate(args: Namespace) -> None:
    if task := own_task(args):
        recipe, data, generator, step = task
        options = scoring_options(args, recipe)
    else:
        recipe = (
            stored(args.logdir, args.own_recipe) if args.own_recipe else stored_basics(args.logdir)
        )
        if saved := statistics_path(args):
            check_outside(saved, recipe.data, "--save-statistics")
        # Loading a generator may pass it one image, a delay that only Inception's long pass repays.
        onednn.choose(only_batches=args.extractor == "inception")
        data = data_of(recipe, args.logdir)
        generator, step = load_generator(args)
        options = scoring_options(args, recipe)
    result = as_scores(recipe.score(generator, data, **options))
    if not result:
        raise ValueError(f"{type(recipe).__name__} needs a method `score` that returns metrics")
    show(
        json.dumps({"step": step, **as_json(result)}, indent=1)
        if args.json
        else f"Step {step}\n{result}"
    )


def scoring_options(args: Namespace, recipe: Any) -> dict[str, Any]:
    """Returns the keyword arguments for a recipe's `score`, from the flags that were given."""
    options = {
        "extractor": extractor_of(args),
        "num_samples": args.samples,
        "num_real": args.real_samples,
        "k": args.k,
        "real": getattr(args, "real", None),
        "save_statistics": getattr(args, "save_statistics", None),
    }
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        try:
            inspect.signature(recipe.score).bind_partial(**{name: None})
        except TypeError:
            flag = {"num_samples": "samples", "num_real": "real_samples"}.get(name, name)
            raise ValueError(
                f"the `score` of {type(recipe).__name__} takes no argument {name!r}; leave out "
                f"--{flag.replace('_', '-')}"
            ) from None
    return given


def extractor_of(args: Namespace, default: str | None = None) -> Any:
    """Returns the extractor that the flags describe, or just its name if it takes no options."""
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


def score(args: Namespace) -> None:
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
    onednn.choose(only_batches=True)
    is_stored = _holds_statistics(args.real)
    sources = [x for x in (None if is_stored else args.real, args.fake) if x is not None]
    sets = _image_sets(sources, args, is_stored)
    real = args.real if is_stored else sets[args.real]
    fake = real[:2] if args.fake is None else sets[args.fake]
    if isinstance(fake, str):
        raise ValueError(f"{args.real} holds statistics already")
    start_tensorflow()
    # With no FAKE only statistics are wanted, so two images get the cheapest metric.
    metrics = ["kernel"] if args.fake is None else args.metrics
    if metrics is None and not isinstance(real, str):  # Omits precision_recall: it takes hours.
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
        k=args.k or 5,
        progress=sys.stderr.isatty(),
        save_statistics=saved,
    )
    result.protocol["size"] = args.size
    if args.fake is None:
        show(plain(f"Wrote {saved}"))
    else:
        show(json.dumps(as_json(result), indent=1) if args.json else str(result))


def _holds_statistics(source: str, alone: bool = False) -> bool:
    """Returns whether `source` is a .npz of mu and sigma, and with `alone`, of nothing else.

    Some published files also hold a batch of images.
    """
    path = Path(source).expanduser()
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    return names == {"mu.npy", "sigma.npy"} if alone else "mu.npy" in names


def _image_sets(sources: list[str], args: Namespace, beside_statistics: bool) -> dict[str, Any]:
    """Loads each source. `--value-range` skips an 8-bit set beside a deeper one or statistics."""
    options = reading_options(args)
    loaded = {x: _load(x, args.size, {} if _are_samples(x) else options) for x in sources}
    plain_sets = [source for source, each in loaded.items() if not each.deep_scale]
    if options.pop("value_range", None) and (beside_statistics or len(plain_sets) < len(loaded)):
        loaded |= {x: _load(x, args.size, options) for x in plain_sets if not _are_samples(x)}
    return {source: _images(source, each.data) for source, each in loaded.items()}


def _are_samples(source: str) -> bool:
    """Returns whether `gantrain sample` wrote `source`, so that no reading option applies to it."""
    path = Path(source).expanduser()
    return is_own(path / "sample_000000.png" if path.is_dir() else path, "sample")


def _load(source: str, size: Any, options: dict[str, Any]) -> Loaded:
    before_loading(source)
    try:
        return load_source(source, size=size, progress=sys.stderr.isatty(), **options)
    except NeedsSizeError as error:
        raise ValueError(str(error).replace("give a size", "give a `size`")) from error


def _images(source: str, found: ImageSet) -> Any:
    for name, why in found.skipped:
        say(f"skipped {name} in {source}: {why}")
    if len(found.images) < 2:
        raise ValueError(f"{source} has one image, and a score needs at least two")
    return found.images
