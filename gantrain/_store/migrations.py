"""Upgrades the data of format 1 run folders in memory, as it is read. No file is changed.

The command line reads settings before it starts TensorFlow, so only the functions for checkpoints
import it.

Format 1 selected a folder's images and labels by other rules. Each set of rules is a *reading*. The
run's fingerprint, a hash of the decoded pixels, tells which reading the run used.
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

# The values to assume for a run that was stored before these settings existed.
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
# The second release knew fewer splits, ignored labels that it could not read, and skipped whole
# output folders beside a run once that run had begun.
_RUN = OUTPUTS["gantrain.json"] + "|(samples|recordings|damaged|projector)/.*"
_HIDDEN = partial(own_outputs, patterns=OUTPUTS | {"gantrain.json": _RUN})
_SECOND = [
    {"leave_out": hidden, "ignore_splits": ignore, "labels_from": labels}
    for hidden, ignore, labels in product((_HIDDEN, None), (False, True), (None, "none"))
]


def upgrade_settings(fields: Values) -> Values:
    fields = _LATER_SETTINGS | fields
    fields.setdefault("keeps_best", not fields["recipe"].startswith("dcgan"))
    if fields.get("loss") == "wasserstein":  # This loss implied these two settings.
        fields = {"critic_steps": 3, "penalty_kind": "wgan_gp"} | fields
    if released := _released_layout(fields):
        stored: Any = fields.get("layout") or {}
        fields["layout"] = {player: x | stored.get(player, {}) for player, x in released.items()}
    return fields


def _released_layout(fields: Values) -> Values:
    """Returns the network arguments of a preset in format 1, where the current ones differ."""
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
    # Format 1's EMA hook stored any generator's inputs, which may be training images.
    values = {k: x for k, x in saved.items() if k in shapes or not _AVERAGES_INPUTS.fullmatch(k)}
    # Format 1 stored a pool as one array. Format 2 stores each entry as a serialized tensor.
    for found in filter(None, map(_POOLED.fullmatch, saved)):
        entries = [tf.make_tensor_proto(x).SerializeToString() for x in values.pop(found[0])]
        values[f"{found[1]}entries_{found[2]}"] = np.array(entries, object)
    if (seed := Role.COUNTER + "seed") in shapes:  # Format 1 did not use Keras's seed.
        values.setdefault(seed, np.int64(0))
    if not any(role_of(name) is Role.LOSS for name in saved):
        values = _with_losses_by_position(values, shapes)
    # Format 1 appended a hash of a loss's ops to the names of its terms.
    losses = {name: text.rpartition(" (#")[0] for name, text in entry.get("losses", {}).items()}
    slots = entry["slots"] if "slots" in entry else _slot_owners(saved, shapes)
    return values, entry | {
        "losses": losses,
        "slots": slots,
        "frozen": _frozen(saved, set(slots.values())),
    }


def _frozen(saved: Values, trained: set[str]) -> dict[str, str]:
    """Marks untrained weights as frozen with an unknown digest, since format 1 recorded none.

    Such weights must keep their saved values. In a network only kernels and embeddings are marked,
    since any other weight may be layer state.
    """
    return {
        name: "unknown"
        for name in saved.keys() - trained
        if (role_of(name) is Role.LOSS and np.ndim(saved[name]))
        or (role_of(name) is Role.MODEL and name.endswith(("_kernel", "_embeddings")))
    }


def _slot_owners(saved: Values, shapes: Values) -> dict[str, str]:
    """Guesses unrecorded slot owners: the current ones, if all of an optimizer's shapes match."""
    from gantrain._keras.optimizers import slot_owners

    names, now = [name for name in saved if name.startswith(Role.OPTIMIZER)], slot_owners()
    owners = dict.fromkeys(names, "unknown")
    for scope in {name.rpartition("/")[0] + "/" for name in names}:
        stored = {name: np.shape(saved[name]) for name in names if name.startswith(scope)}
        if stored == {name: shapes[name] for name in now if name.startswith(scope)}:
            owners |= {name: now[name] for name in stored}
    return owners


def _with_losses_by_position(saved: Values, known: Iterable[str]) -> Values:
    """Renames a loss's weights from the oldest checkpoints' Keras paths, like `dense_2/kernel`."""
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
    """Loads a format 1 run's data. Returns it, and whether it matches the run's fingerprint.

    If no reading matches, a decoder or a file has changed, and the first reading with the run's
    `classes` is returned. The result's `digest` is a hash of the source's bytes. Once the run has
    stored that digest as its fingerprint, later calls require an exact match.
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
    """Hashes every image if `whole` (second release), else up to 1,000 training images (first)."""
    sha = hashlib.sha256()
    for images in (data.images, data.held_out) if whole else (data.images,):
        sha.update(str(None if images is None else tuple(images.shape)).encode())
        if images is not None:
            for image in images if whole else images[:: -(-len(images) // 1000)]:
                sha.update(np.ascontiguousarray(image).data)
    sha.update(b"" if data.labels is None else np.asarray(data.labels, "<i8").tobytes())
    return sha.hexdigest()[:16]


def is_untouched(data: Path, settings: Path) -> bool:
    """Whether the data is at the path in a run's settings, and no newer than the settings file."""
    path = data.expanduser().resolve()
    written = max(each.stat().st_mtime for each in [path, *path.rglob("[!.]*")] if each.exists())
    stored = Path(read_versioned(settings)["data"] or settings).resolve()
    return stored == path and written <= settings.stat().st_mtime


def held_out_rows(images: int, count: int) -> Any:
    """Returns the held-out rows of a run whose settings do not list them."""
    return np.sort(np.random.RandomState(0).permutation(images)[:count])


def is_copy_of_numbered_grid(path: Path) -> bool:
    """Whether `path` is a `latest.png` that equals a numbered grid, so replacing it is safe."""
    if path.name != "latest.png" or not path.is_file():
        return False
    numbered = sorted(path.parent.glob("[0-9]" * 7 + "*.png"), reverse=True)
    return any(filecmp.cmp(path, other, shallow=False) for other in numbered)


def predates_seals(score: dict[str, Any]) -> bool:
    """Whether a `best.keras` with this `score.json` was written by a release without seals.

    The score shows that the file is gantrain's, because a user's own `model.save` drops it.
    """
    return "step" in score and "sealed" not in score
