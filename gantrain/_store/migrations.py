"""Upgrades what format 1 stored, once, as it is read. No file is changed.

The command line reads settings before it starts TensorFlow, so only the functions for checkpoints
import it.

Format 1 chose a folder's images and labels by other rules. Each of those choices is one of a few
readings, and the run's fingerprint, a digest of the decoded pixels, tells which.
"""

import filecmp
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gantrain._base.files import read_versioned
from gantrain._base.roles import Role, role_of
from gantrain.data._image_set import ImageSet, Loaded, in_memory
from gantrain.data._listing import OUTPUTS, own_outputs
from gantrain.data._load import load_source

Values = dict[str, Any]

# What a run means that was stored before there were these settings.
_LATER_SETTINGS: Values = {
    "recipe": "dcgan-1",
    "distortion": 0.0,
    **dict.fromkeys(["mirror", "deterministic", "ignore_splits"], False),
    **dict.fromkeys(["warm_start", "split", "value_range", "bands", "frames", "labels_from"]),
}
_POOLED = re.compile(rf"({Role.POOL}.*/)values_(\d+)")
_AVERAGES_INPUTS = re.compile(rf"{Role.AVERAGE}.*/(input_\d+|batch_sizes)")
# The first release had no splits, tables or HEIC, and read gantrain's own pictures too.
_FIRST: dict[str, Any] = {
    "leave_out": lambda names: {x for x in names if x.lower().endswith((".heic", ".heif"))},
    "ignore_splits": True,
    "labels_from": "folders",
}
# The second knew fewer splits, went on without labels that it could not read, and hid whole
# folders beside a run once that run had begun.
_RUN = OUTPUTS["gantrain.json"] + "|(samples|recordings|damaged|projector)/.*"
_HIDDEN = partial(own_outputs, patterns=OUTPUTS | {"gantrain.json": _RUN})
_SECOND = [
    {"leave_out": hidden, "ignore_splits": ignore, "labels_from": labels}
    for hidden, ignore, labels in product((_HIDDEN, None), (False, True), (None, "none"))
]


def upgrade_settings(fields: Values) -> Values:
    fields = _LATER_SETTINGS | fields
    fields.setdefault("keeps_best", not fields["recipe"].startswith("dcgan"))
    if fields.get("loss") == "wasserstein":  # The loss chose these too.
        fields = {"critic_steps": 3, "penalty_kind": "wgan_gp"} | fields
    if released := _released_layout(fields):
        stored: Any = fields.get("layout") or {}
        fields["layout"] = {player: x | stored.get(player, {}) for player, x in released.items()}
    return fields


def _released_layout(fields: Values) -> Values:
    """The networks' arguments with which a published recipe's presets began, where they differ."""
    recipe = fields["recipe"].partition("+")[0]  # A subclass has its base's name first.
    if fields.get("preset", "small") == "small":
        return {}
    if recipe == "stylegan2-ada-1":
        return {"generator": {"clamp": False}, "discriminator": {"clamp": False, "group_size": 4}}
    if recipe == "biggan-1":
        both = {"variant": "biggan", "width": fields["width"]}
        return {"generator": both, "discriminator": both}
    return {"discriminator": {"logit_bias": True}} if recipe == "sngan-1" else {}


def upgrade_checkpoint(saved: Values, entry: Values) -> tuple[Values, Values]:
    """Returns a checkpoint's values, and its entry in the manifest's history, for today's graph.

    A resumed run keeps its older checkpoints, so each entry has a format of its own.
    """
    if entry.get("format", 1) > 1:
        return saved, entry
    import tensorflow as tf

    shapes = {variable.op.name: variable.shape for variable in tf.compat.v1.global_variables()}
    # An average kept any generator's inputs, which may be training images.
    values = {k: x for k, x in saved.items() if k in shapes or not _AVERAGES_INPUTS.fullmatch(k)}
    # A pool held one array, where it now holds each entry as a serialized tensor.
    for found in filter(None, map(_POOLED.fullmatch, saved)):
        entries = [tf.make_tensor_proto(x).SerializeToString() for x in values.pop(found[0])]
        values[f"{found[1]}entries_{found[2]}"] = np.array(entries, object)
    if (seed := Role.COUNTER + "seed") in shapes:  # Randomness did not follow Keras's seed.
        values.setdefault(seed, np.int64(0))
    if not any(role_of(name) is Role.LOSS for name in saved):
        values = _with_losses_by_position(values, shapes)
    # A loss's terms were followed by a digest of its ops.
    losses = {name: text.rpartition(" (#")[0] for name, text in entry.get("losses", {}).items()}
    slots = entry["slots"] if "slots" in entry else _slot_owners(saved, shapes)
    return values, entry | {
        "losses": losses,
        "slots": slots,
        "frozen": _frozen(saved, set(slots.values())),
    }


def _frozen(saved: Values, trained: set[str]) -> dict[str, str]:
    """No digests were recorded, so what no optimizer had must stay as it was saved.

    In a network, that goes only for kernels and embeddings, which are never a layer's state.
    """
    return {
        name: "unknown"
        for name in saved.keys() - trained
        if (role_of(name) is Role.LOSS and np.ndim(saved[name]))
        or (role_of(name) is Role.MODEL and name.endswith(("_kernel", "_embeddings")))
    }


def _slot_owners(saved: Values, shapes: Values) -> dict[str, str]:
    """Without a history, an optimizer's slots count as today's if all their shapes are."""
    from gantrain._keras.optimizers import slot_owners

    names, now = [name for name in saved if name.startswith(Role.OPTIMIZER)], slot_owners()
    owners = dict.fromkeys(names, "unknown")
    for scope in {name.rpartition("/")[0] + "/" for name in names}:
        stored = {name: np.shape(saved[name]) for name in names if name.startswith(scope)}
        if stored == {name: shapes[name] for name in now if name.startswith(scope)}:
            owners |= {name: now[name] for name in stored}
    return owners


def _with_losses_by_position(saved: Values, known: Iterable[str]) -> Values:
    """The oldest checkpoints have a loss's layers as Keras named them, as in `dense_2/kernel`."""
    from gantrain._base.graphs import per_graph
    from gantrain._graph.network import Networks
    from gantrain._keras.mirrors import Mirrors

    scopes = tuple(f"{network.scope.name}/" for network in per_graph(Networks))
    strays = [
        name
        for name in sorted(saved.keys() - known, key=natural_key)
        if role_of(name) is Role.MODEL and not name.startswith(scopes)
    ]
    values = {k: x for k, x in saved.items() if not (k in strays and "seed_generator_state" in k)}
    mirrors = [m for m in per_graph(Mirrors) if role_of(m.variable.op.name) is Role.LOSS]
    # A longer path is less likely to match by chance, so those are matched first.
    mirrors.sort(key=lambda m: (-m.source.path.count("/"), natural_key(m.source.path)))
    for mirror in mirrors:
        path, shape = _unnumbered(mirror.source.path)[-2:], mirror.value.shape
        for name in strays:
            if _unnumbered(name)[-len(path) :] == path and np.shape(saved[name]) == shape:
                values[mirror.variable.op.name] = values.pop(name)
                strays.remove(name)
                break
    return values


def _unnumbered(path: str) -> list[str]:
    return [re.sub(r"(_\d+)+$", "", part) for part in path.split("/")]


def natural_key(name: str) -> str:
    """Sorts `dense` before `dense_2`, and that before `dense_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def load_as_released(
    source: str | os.PathLike[str] | ImageSet,
    size: Sequence[int] | None,
    classes: Sequence[str] | None,
    fingerprint: str,
    progress: bool = False,
) -> tuple[Loaded, bool]:
    """Returns the run's data, and whether it has the run's fingerprint.

    If no reading has, a decoder or a file has changed, and the first with the run's `classes` is
    returned. Its `digest` is of the source's bytes. Stored as the run's fingerprint, it comes back
    here, and must then match.
    """
    release, _, expected = fingerprint.rpartition(":")
    read = partial(load_source, size=size, progress=progress, lenient=True, frames="first")
    nearest, refusal = None, ""
    for reading in [*_SECOND, _FIRST] if release else [_FIRST, *_SECOND]:
        try:
            loaded = in_memory(source) if isinstance(source, ImageSet) else read(source, **reading)
        except ValueError as error:
            refusal = refusal or f" ({error})"
            continue
        loaded = loaded._replace(digest=loaded.digest.replace("3:", "released:"))
        if release == "released":
            if loaded.digest == fingerprint:
                return loaded, True
        elif _pixel_fingerprint(loaded.data, whole=bool(release)) == expected:
            return loaded, True
        elif not nearest and classes is not None and loaded.data.classes == tuple(classes):
            nearest = loaded
    problem = "does not hold the images and labels that this run was trained on"
    if isinstance(source, ImageSet):
        raise ValueError(f"`data` in memory {problem}; if it is from `load`, give the path instead")
    if not nearest:
        raise ValueError(f"`data` {source} {problem}{refusal}")
    return nearest, False


def _pixel_fingerprint(data: ImageSet, whole: bool) -> str:
    """The second release digested every image, and the first up to 1,000 training images."""
    sha = hashlib.sha256()
    for images in (data.images, data.held_out) if whole else (data.images,):
        sha.update(str(None if images is None else tuple(images.shape)).encode())
        if images is not None:
            for image in images if whole else images[:: -(-len(images) // 1000)]:
                sha.update(np.ascontiguousarray(image).data)
    sha.update(b"" if data.labels is None else np.asarray(data.labels, "<i8").tobytes())
    return sha.hexdigest()[:16]


def is_untouched(data: Path, settings: Path) -> bool:
    """Whether the data lies where a run's settings say, and none of it is newer than they are."""
    path = data.expanduser().resolve()
    written = max(each.stat().st_mtime for each in [path, *path.rglob("[!.]*")] if each.exists())
    stored = Path(read_versioned(settings)["data"] or settings).resolve()
    return stored == path and written <= settings.stat().st_mtime


def held_out_rows(images: int, count: int) -> Any:
    """The rows that a run held out before its settings listed them."""
    return np.sort(np.random.RandomState(0).permutation(images)[:count])


def is_copy_of_numbered_grid(path: Path) -> bool:
    """An old `latest.png` has no seal. It may be replaced, since it has a twin that will stay."""
    if path.name != "latest.png" or not path.is_file():
        return False
    numbered = sorted(path.parent.glob("[0-9]" * 7 + "*.png"), reverse=True)
    return any(filecmp.cmp(path, other, shallow=False) for other in numbered)


def predates_seals(score: dict[str, Any]) -> bool:
    """An old `best.keras` is known by the score inside it, which a user's own saving drops."""
    return "step" in score and "sealed" not in score
