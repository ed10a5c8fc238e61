"""The classes of image files: from a `dataset.json`, or else from their folders."""

import json
import posixpath
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.checks import warn
from gantrain.data._image_set import Options, naming_memory, reason
from gantrain.data._listing import File, Listing, wrapper_length

Labels = tuple[NDArray[np.int64] | None, tuple[str, ...]]


class _OtherKindError(Exception):
    """Many tools write a `dataset.json`, and this one does not label files."""


def labelled(
    source: Path,
    listing: Listing,
    names: list[str],
    others: list[tuple[File, str]],
    options: Options,
) -> tuple[NDArray[np.int64] | None, tuple[str, ...], tuple[tuple[str, str], ...]]:
    """Returns the labels and classes of the images `names`, and which `others` are skipped."""
    labels: Labels = _by_folder(names) if options.first_rules or not _sharded(names) else (None, ())
    table = None if options.first_rules else _table(names, [file for file, _ in others])
    fault = None
    if table:
        try:
            with naming_memory(f"{table.name} in {source}"):
                labels = _from_table(listing, table, names)
        except _OtherKindError:
            fault = 'it has no "labels" that are pairs of a file and its class'
        except Exception as error:  # A zip's decompressors raise all kinds.
            if isinstance(error, MemoryError):
                raise
            labels, fault = (None, ()), reason(error)
            warn(f"{source} loads without labels, since its {table.name} is unusable: {fault}")
    reasons = ((file.name, fault if file is table else why) for file, why in others)
    return *labels, tuple((name, why) for name, why in reasons if why)


def warn_of_alike(source: str, classes: tuple[str, ...]) -> None:
    """Reports what is likely one class, typed in two ways. "A" and "a" are likely two."""
    seen: dict[str, str] = {}
    for name in classes:
        key = unicodedata.normalize("NFKC", name).replace("\0", "").strip()
        if (first := seen.setdefault(key.casefold() if len(key) > 1 else key, name)) != name:
            warn(
                f"{source} has both {first!r} and {name!r} as classes; to merge them, use one name"
            )
            return


def _by_folder(names: list[str]) -> Labels:
    """Labels images by the first folder that tells them apart, if each is in one."""
    start = wrapper_length(names)
    if not all("/" in name[start:] for name in names):
        return None, ()
    indices: dict[str, int] = {}
    labels = [indices.setdefault(name[start:].split("/")[0], len(indices)) for name in names]
    return np.array(labels, np.int64), tuple(indices)


def _sharded(names: list[str]) -> bool:
    """Whether the folders only count thousands, as in `00001/img00001234.png` or `01000/01234`."""
    start = wrapper_length(names)
    found = (re.fullmatch(r"(\d{5})/(?:img)?(\d{2,9})\d{3}\.\w+", name[start:]) for name in names)
    return all(each and int(each[1]) in (int(each[2]), 1000 * int(each[2])) for each in found)


def _table(names: list[str], others: list[File]) -> File | None:
    """Returns the nearest `dataset.json` that has all the images beside or below it."""
    shared = names[0][: wrapper_length(names)]
    tables = [
        file
        for file in others
        if posixpath.basename(file.name).lower() == "dataset.json"
        and shared.startswith(file.name[: -len("dataset.json")])
    ]
    return max(tables, key=lambda file: len(file.name), default=None)


def _from_table(listing: Listing, table: File, names: list[str]) -> Labels:
    if table.fault:
        raise ValueError(table.fault)
    with listing.open(table.place) as stream:
        try:
            content = json.load(stream)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error})") from error
    fields = {key.lower(): x for key, x in content.items()} if isinstance(content, dict) else {}
    if (pairs := fields.get("labels", "")) in (None, []):
        return None, ()
    wanted = [name[len(table.name) - len("dataset.json") :] for name in names]
    if isinstance(pairs, dict) and not set(wanted).isdisjoint(map(_plain, pairs)):
        pairs = list(map(list, pairs.items()))
    if not isinstance(pairs, list) or not any(isinstance(pair, list) for pair in pairs):
        raise _OtherKindError
    given = _classes_by_name(pairs)
    folded = {name.casefold(): value for name, value in given.items()}
    values = [given.get(name, folded.get(name.casefold())) for name in wanted]
    if missing := [name for name, value in zip(wanted, values, strict=True) if value is None]:
        raise ValueError(f"{len(missing)} of the images have no label, starting with {missing[0]}")
    if len(set(map(type, values))) > 1:
        raise ValueError("some of its labels are numbers and others text")
    classes, labels = np.unique(np.array(values, object), return_inverse=True)
    return labels.astype(np.int64), tuple(map(str, classes))


def _classes_by_name(pairs: list[Any]) -> dict[str, int | str]:
    given: dict[str, int | str] = {}
    for pair in pairs:
        match pair:
            case [str(name), str(value)] if value:
                label: int | str = unicodedata.normalize("NFC", value)
            case [str(name), int(number) | float(number) | [int(number)]] if number % 1 == 0:
                label = int(number)
            case [str(name), list(row)] if row.count(1) == 1 == len(row) - row.count(0):
                label = row.index(1)
            case _:
                raise ValueError(
                    f"{json.dumps(pair):.60} is not a file's name with a whole number, text or "
                    "a one-hot row"
                )
        if given.setdefault(_plain(name), label) != label:
            raise ValueError(f"it gives {name} two labels")
    return given


def _plain(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
