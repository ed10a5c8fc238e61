"""One call that scores samples against real data, and its result."""

import html
import importlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gantrain._base.checks import check_count
from gantrain._base.files import user_cache
from gantrain._base.outputs import check_output
from gantrain.eval import _published
from gantrain.eval._classes import class_coverage
from gantrain.eval._extraction import (
    PixelRange,
    Source,
    checked_range,
    from_array,
    from_generator,
    require_eager,
)
from gantrain.eval._extractor import Extractor, as_extractor
from gantrain.eval._features import Array, feature_arrays
from gantrain.eval._frechet import warn_if_few
from gantrain.eval._statistics import Sets, Statistics, features_in_parts

# Each metric has a module `_<name>.py` here, whose `measure(sets)` returns the numbers to report.
METRICS = ("frechet", "kernel", "precision_recall", "classes", "memorization")


class Scores(dict[str, float]):
    """A dict from `"<extractor>/<metric>"` to a number, which also knows how it was measured.

    Attributes:
        values: The usual dict method. The constructor's argument of this name takes the scores.
        protocol: The settings that two results must share to be comparable, ready for JSON.
        held_out: The same metrics for held-out real data: what a perfect generator would get.
        class_shares: The share of the samples in each class, if the class metrics were computed.
        at_held_out_count: Where there are fewer held-out examples than samples, the metrics for
            just as many samples. These are the ones to compare with `held_out`. Otherwise empty.
        untouched: For image translation, the same metrics for the untranslated inputs, or empty.
    """

    def __init__(
        self,
        values: Mapping[str, float],
        protocol: dict[str, Any] | None = None,
        held_out: Mapping[str, float] | None = None,
        class_shares: Array | None = None,
        at_held_out_count: dict[str, float] | None = None,
    ) -> None:
        super().__init__({name: float(value) for name, value in values.items()})
        self.protocol = protocol or {}
        self.held_out = {name: float(value) for name, value in (held_out or {}).items()}
        self.class_shares = class_shares
        self.at_held_out_count = at_held_out_count or {}
        self.untouched: dict[str, float] = {}

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def __str__(self) -> str:
        columns = {"samples": self, "untouched": self.untouched, "held out": self.held_out}
        if self.at_held_out_count:
            count = self.protocol["num_held_out_scored"]
            columns = {
                "samples": self,
                f"{count} samples": self.at_held_out_count,
                f"{count} held out": self.held_out,
            }
        width = max(map(len, self), default=0)
        lines = [" " * width + "".join(f"{title:>15}" for title in columns if columns[title])]
        for name in self:
            cells = (f"{x[name]:15.4g}" if name in x else " " * 15 for x in columns.values() if x)
            lines.append(f"{name:{width}}{''.join(cells)}")
        lines.append(", ".join(f"{key}={value}" for key, value in self.protocol.items()))
        return "\n".join(line.rstrip() for line in lines)


def score(
    samples: Any,
    *,
    real: Any,
    extractor: Any,
    held_out: Any = None,
    more_real: Any = None,
    pixel_range: PixelRange | None = None,
    real_pixel_range: PixelRange | None = None,
    metrics: Collection[str] | None = None,
    num_samples: int | None = None,
    noise_shape: Sequence[int] | None = None,
    inputs: Any = None,
    k: int = 5,
    seed: int = 0,
    batch_size: int = 64,
    cache: bool | str | Path = True,
    progress: bool = True,
    subsets: int | None = None,
    subset_size: int = 1000,
    splits: int | None = None,
    save_statistics: str | Path | None = None,
) -> Scores:
    """Scores a generator, or an array of samples, against real data.

    It runs eagerly, extracts each set's features once, and leaves all global random state alone.

    Args:
        samples: An array with a row for each sample, or a generator: a Keras model, which is
            called with `training=False`, or any function of a batch of inputs.
        real: An array of the training data. All of it is used. Or, for the Fréchet distance and
            the classifier score alone, its features' mean `mu`, `[width]`, and covariance `sigma`,
            `[width, width]`, in a mapping or at the path of a `.npz` file.
        extractor: `"mnist"`, `"dinov2"`, `"inception"`, `"raw"`, an `Extractor`, or a network.
        held_out: Real data that the generator has not seen. It enables the memorization check, and
            is scored too, subsampled to the number of samples, as the result's `held_out`.
        more_real: The rest of the training data, where `real` is only a sample of it. The
            memorization check alone reads it, in parts, so it may be larger than memory.
        pixel_range: The samples' `(black, white)`. uint8 images need none.
        real_pixel_range: The same for all real data. By default, (0, 255) for uint8 and
            otherwise `pixel_range`.
        metrics: Some of `"frechet"`, `"kernel"`, `"precision_recall"`, `"classes"` (needs
            logits) and `"memorization"` (needs `held_out`). By default, all that apply.
        num_samples: How many samples a generator makes; 10,000 by default.
        noise_shape: The shape of one sample's standard normal noise. A Keras model has its own.
        inputs: The generator's inputs for all samples, in place of noise: an array, or a list or
            dict of arrays.
        k: The neighbour that sets the radii in `precision_recall`.
        seed: Seeds the noise, and the random blocks, subsets, splits and subsamples.
        batch_size: How many samples go through a network at once.
        cache: The folder for the real data's statistics. True is the user's cache folder.
        progress: Whether stages that last over a second show a bar.
        subsets: Makes the kernel distance a mean over this many random subsets, as KID is. By
            default 100 for Inception. Other extractors cut the sets into blocks.
        subset_size: The samples of each set in a subset, or all of the smaller set.
        splits: Makes the classifier score a mean over this many parts. By default 10 for
            Inception, and otherwise 1.
        save_statistics: A `.npz` file that gets the `mu` and `sigma` of `real`.

    Returns:
        A dict such as `{"mnist/frechet_distance": 2.4, ...}`, with its protocol; see `Scores`.
    """
    require_eager()
    check_count("k", k)
    check_count("seed", seed, minimum=0)
    _check_metrics(metrics, held_out)
    for name, count in ("subsets", subsets), ("splits", splits):
        check_count(name, 1 if count is None else count)
    check_count("subset_size", subset_size, minimum=2)
    if saved := save_statistics and Path(save_statistics).expanduser():
        if _published.is_published(real):  # A copy would be labelled with this extractor.
            raise ValueError("`save_statistics` needs real data, but `real` is statistics.")
        check_output(saved, _published.KIND)
    sets = {"real": _published.published(real, metrics)} if _published.is_published(real) else {}
    extractor = as_extractor(extractor)
    subsets, splits = subsets or extractor._subsets, splits or extractor._splits
    if callable(samples):
        source = from_generator(samples, pixel_range, inputs, noise_shape, num_samples, seed)
    elif any(option is not None for option in (num_samples, noise_shape, inputs)):
        raise ValueError(
            "`num_samples`, `noise_shape` and `inputs` need a generator; `samples` is data. "
            "Leave them out, and slice the array to score fewer."
        )
    else:
        source = from_array(samples, pixel_range, "samples")
    sources = {"samples": source}
    if not sets:
        sources["real"] = _real_source("real", real, real_pixel_range, pixel_range)
    if held_out is not None:
        sources["held_out"] = _real_source("held_out", held_out, real_pixel_range, pixel_range)
    streamed = {}
    if more_real is not None:
        streamed["more_real"] = _real_source("more_real", more_real, real_pixel_range, pixel_range)
    ranges = _pixel_ranges(extractor, sources | streamed, batch_size)
    sizes = {name: _image_size(extractor, data) for name, data in (sources | streamed).items()}
    if sets:
        sizes["real"] = _published.image_size(real)
        _published.check_extractor(real, extractor)
        _published.check_width(sets["real"], extractor, source)
    if other := next((name for name, x in sizes.items() if x not in ("", sizes["samples"])), None):
        raise ValueError(
            f"The images of `{other}` are {sizes[other]} and the samples {sizes['samples']}. That "
            "difference would bias every score. Load both at one `size`."
        )

    folder = user_cache("eval") if cache is True else Path(cache).expanduser() if cache else None
    sets |= {
        name: Statistics.of(
            data, extractor, batch_size, progress, None if data is source else folder
        )
        for name, data in sources.items()
    }
    generated, reference, unseen = sets["samples"], sets["real"], sets.get("held_out")
    if metrics is None:
        lacking = {"classes": generated.logits is None, "memorization": unseen is None}
        possible = METRICS if len(reference) else ("frechet", "classes")
        metrics = [name for name in possible if not lacking.get(name)]
    features = {name: sets[name].features for name in sources}
    feature_arrays(k + 1 if "precision_recall" in metrics else 2, **features)
    if saved:
        _published.write(saved, reference, extractor, sizes["real"])
    if "frechet" in metrics:  # Held-out data is a baseline, so its bias is meant to show.
        warn_if_few(**{name: x for name, x in features.items() if name != "held_out"})
    rest: Iterable[Array] = ()
    if streamed:
        rest = features_in_parts(streamed["more_real"], extractor, batch_size, progress, folder)

    def measure(samples: Statistics, held_out: Statistics | None = None) -> dict[str, float]:
        files = (importlib.import_module(f"gantrain.eval._{m}") for m in METRICS if m in metrics)
        given = Sets(samples, reference, held_out, k, seed, subsets, subset_size, splits or 1, rest)
        found = {name: x for file in files for name, x in file.measure(given).items()}
        return {
            f"{extractor.name}/{extractor._names.get(n, n)}": float(x) for n, x in found.items()
        }

    values = measure(generated, unseen)
    baseline, fewer, count = {}, {}, min(len(generated), len(unseen or ()))
    if unseen is not None:
        # Most metrics depend on the number of samples, so the larger set is cut to the smaller.
        def cut(whole: Statistics) -> Statistics:
            return whole.subset(np.random.RandomState(seed).permutation(len(whole))[:count])

        baseline = measure(cut(unseen))
        fewer = measure(cut(generated)) if count < len(generated) else {}
    protocol = {
        "extractor": extractor.name,
        "extractor_version": extractor.version,
        "extractor_pixel_range": extractor.pixel_range,
        "resize": extractor._resize,
        "pixel_range": ranges["samples"],
        "real_pixel_range": ranges.get("real"),
        "num_samples": len(generated),
        "num_real": len(reference) or None,
        "num_held_out": len(unseen or ()),
        "num_held_out_scored": count,
        "k": int(k),
        "seed": int(seed),
    }
    if streamed and "memorization" in metrics:
        protocol["num_more_real"] = streamed["more_real"].size
    if subsets and "kernel" in metrics:
        protocol |= {
            "subsets": subsets,
            "subset_size": min(subset_size, len(generated), len(reference)),
        }
    if splits and "classes" in metrics:
        protocol["splits"] = min(splits, len(generated))
    shares = None
    if "classes" in metrics and (logits := generated.logits) is not None:
        shares = class_coverage(logits.argmax(axis=1), logits.shape[1]).shares
    return Scores(values, protocol, baseline, shares, fewer)


def _check_metrics(metrics: Collection[str] | None, held_out: Any) -> None:
    if metrics is None:
        return
    if not metrics or not set(metrics) <= set(METRICS):
        raise ValueError(f"`metrics` must be a list of some of {METRICS}; got {metrics!r}.")
    if "memorization" in metrics and held_out is None:
        raise ValueError(
            "The metric 'memorization' needs `held_out`; got none. Pass real data that the "
            "generator has not seen."
        )


def _real_source(name: str, data: Any, declared: Any, of_samples: Any) -> Source:
    source = from_array(data, declared, name, "real_pixel_range")
    if declared is None and of_samples is not None and source.first().dtype != np.uint8:
        return from_array(data, of_samples, name, "real_pixel_range")
    return source


def _pixel_ranges(
    extractor: Extractor, sources: dict[str, Source], batch_size: int
) -> dict[str, PixelRange | None]:
    firsts = {name: source.first() for name, source in sources.items()}
    if extractor.pixel_range is None and len({x.dtype == np.uint8 for x in firsts.values()}) > 1:
        found = ", ".join(f"`{name}` as {first.dtype}" for name, first in firsts.items())
        raise ValueError(
            f"The extractor {extractor.name} takes values as they are, so all sets need one "
            f"scale; got {found}. Give it a range, as in `Extractor(network, pixel_range=...)`, "
            "or convert the data."
        )
    return {name: checked_range(extractor, source, batch_size) for name, source in sources.items()}


def _image_size(extractor: Extractor, source: Source) -> str:
    """Returns the image size, such as "28x28", or "" if the extractor does not take images."""
    return "x".join(map(str, source.first().shape[1:3])) if extractor.pixel_range else ""
