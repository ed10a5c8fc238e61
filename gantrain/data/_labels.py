"""The classes of image files: from tables such as `metadata.csv`, or else from their folders."""

import csv
import io
import itertools
import json
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain.data._image_set import Options, reason
from gantrain.data._listing import HELD_OUT, File, is_split, mark, wrapper_length

# What a column or an array of labels may be called, in order of preference.
LABEL_NAMES = "label", "labels", "class", "classes", "class_name", "category", "target", "targets"
_TABLE = re.compile(r".*(meta_?data|label|class|train|split).*\.(csv|tsv|jsonl)")
_MAY_SPLIT = re.compile(rb"(?i)train|test|val|out|split|partition")
_NO_LABELS = "it has no labels for these images; `labels_from` can name a column"

Labels = tuple[NDArray[np.int64] | None, tuple[str, ...]]
Pairs = list[tuple[str, Any]]  # An image's name and its label.
Find = Callable[[str], str | None]  # Maps a table cell to the image that it names.


def label_files(
    names: list[str], others: list[File], options: Options
) -> tuple[NDArray[np.int64] | None, tuple[str, ...], dict[str, str]]:
    """Returns the labels and classes of the images `names`, and why a table was not used."""
    choice, given, notes = options.labels_from, dict[str, Any](), {}
    has_no_classes = choice == "none" or (choice != "folders" and _are_shards(names))
    by_folder = (None, ()) if has_no_classes else _by_folder(names)
    way_on = "mend the table, or set `labels_from` to a column, to folders or to none"
    if choice in ("folders", "none"):
        return *by_folder, {}
    for table in _tables(names, others, options):
        try:
            pairs = _read(table, names, options, are_in_folders=bool(by_folder[1]))
            if any(given.setdefault(name, label) != label for name, label in pairs or ()):
                raise ValueError("it gives an image two labels")
            notes[table.name] = _NO_LABELS if pairs is None else ""
        except Exception as error:  # Parsers and decompressors raise many exception types.
            raise ValueError(f"{table.name}: {reason(error)}; {way_on}") from error
    used = [name for name, why in notes.items() if not why]
    if choice and not used:
        raise ValueError(f"`labels_from` is {choice!r}, but no table has that column")
    if not given:
        return *((None, ()) if used else by_folder), notes
    if missing := [name for name in names if name not in given]:
        raise ValueError(f"{used[0]}: it has no label for {missing[0]}; {way_on}")
    # NumPy sorts numbers as numbers, and makes text of them if any label is text.
    classes, labels = np.unique([given[name] for name in names], return_inverse=True)
    return labels.astype(np.int64), tuple(map(str, classes)), notes


def check_tables(train: list[str], pictures: list[str], others: list[File]) -> None:
    """Raises if any table, used for labels or not, marks training pictures as held-out data."""
    trained, finder = set(train), cache(partial(_finder, pictures))
    for table in others:
        is_leak = False
        if table.name.lower().endswith((".csv", ".tsv", ".jsonl", ".txt")):
            with suppress(Exception):  # A damaged table is an error only if it gives the labels.
                is_leak = _holds_out_some(table, trained, finder)
        if is_leak:
            raise ValueError(
                f"{table.name} marks some of the images as test or validation data; move them "
                "into a test/ beside a train/, or set `ignore_splits` to train on all"
            )


def _holds_out_some(table: File, train: set[str], finder: Callable[[str], Find]) -> bool:
    last = posixpath.basename(table.name)
    is_test_list = mark(last) in HELD_OUT
    if last.lower().endswith(".txt") and not is_test_list:  # Skip per-image caption files.
        return False
    with table.open() as stream:
        content = stream.read()
    if not (is_test_list or _MAY_SPLIT.search(content)):  # This saves parsing a large table.
        return False
    images, headed, _ = _columns(last, content, finder(table.name.removesuffix(last)))
    if is_test_list and 0 < len(train.intersection(images)) < len(train):
        return True
    return any(
        is_split(heading, {x for name, x in zip(images, cells, strict=True) if name in train})
        for heading, cells in headed
    )


def check_distinct(classes: Sequence[str]) -> None:
    """Raises if two class names look like spellings of one. Single letters may differ in case."""
    seen: dict[str, str] = {}
    for name in classes:
        key = unicodedata.normalize("NFKC", name).strip().rstrip(".")
        if (first := seen.setdefault(key.casefold() if len(key) > 1 else key, name)) != name:
            raise ValueError(
                f"it has both {first!r} and {name!r} as classes; spell them alike if they "
                "are one, rename one if they are two, or set `labels_from` to none"
            )


def _by_folder(names: list[str]) -> Labels:
    """Labels each image by its first folder below the shared ones, if every image is in one."""
    start = wrapper_length(names)
    if not all("/" in name[start:] for name in names):
        return None, ()
    indices: dict[str, int] = {}
    labels = [indices.setdefault(name[start:].split("/")[0], len(indices)) for name in names]
    return np.array(labels, np.int64), tuple(indices)


def _are_shards(names: list[str]) -> bool:
    """Whether the folders are shards of 1,000, as in `00001/img00001234.png` or `01000/01234`."""
    start = wrapper_length(names)
    found = (re.fullmatch(r"(\d{5})/(?:img)?(\d{2,9})\d{3}\.\w+", name[start:]) for name in names)
    return all(each and int(each[1]) in (int(each[2]), 1000 * int(each[2])) for each in found)


def _tables(names: list[str], others: list[File], options: Options) -> list[File]:
    """Returns the nearest `dataset.json` above all the images, or else the other tables."""
    shared, stylegan, tables = names[0][: wrapper_length(names)], [], []
    for file in others:
        last = posixpath.basename(file.name)
        folder = file.name.removesuffix(last)
        if last.lower() == "dataset.json" and shared.startswith(folder):
            stylegan.append(file)
        elif _TABLE.fullmatch(last.lower()) and mark(last) in (None, "train"):
            tables += [file] if any(name.startswith(folder) for name in names) else []
    nearest = [] if options.labels_from else sorted(stylegan, key=lambda x: len(x.name))[-1:]
    return nearest if nearest or options.lenient else tables


def _finder(names: list[str], folder: str) -> Find:
    """Returns a function that finds the image named by a cell of a table in `folder`.

    A cell may have extra leading folders, or omit folders and the extension if that is unambiguous.
    """
    paths = {name[len(folder) :]: name for name in names if name.startswith(folder)}
    whole = {key for x in map(str.casefold, paths) for key in (x, posixpath.splitext(x)[0])}
    short: dict[str, str | None] = {}
    for path, name in paths.items():
        parts = path.casefold().split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            for key in tail, posixpath.splitext(tail)[0]:
                short[key] = name if short.get(key, name) == name else None

    def find(cell: str) -> str | None:
        path = posixpath.normpath(unicodedata.normalize("NFC", cell).replace("\\", "/"))
        found, tail = paths.get(path) or short.get(path.casefold()), path.casefold()
        while not found and (tail := tail.partition("/")[2]):
            found = short.get(tail) if tail in whole else None
        return found

    return find


def _read(table: File, names: list[str], options: Options, are_in_folders: bool) -> Pairs | None:
    """Returns a table's (image, label) pairs, or `None` if it is valid but has none for `names`."""
    find = _finder(names, table.name[: table.name.rfind("/") + 1])
    with table.open() as stream:
        content = stream.read()
    if table.name.lower().endswith(".json"):
        return _stylegan_pairs(json.loads(content), find)
    images, columns, files = _columns(table.name, content, find)
    if not any(images):
        return None
    headed = dict(columns)
    if len(columns) == 2 and images[0]:  # The table has no header row.
        headed = {"label": columns[columns[0][1] is files][1]}
    for heading in [_heading(options.labels_from)] if options.labels_from else LABEL_NAMES:
        if heading in headed:
            return _typed([pair for pair in zip(images, headed[heading], strict=True) if all(pair)])
    if are_in_folders and not options.labels_from:  # The folders may be classes or mere shards.
        raise ValueError("it has no column called label")
    return None


def _columns(
    name: str, content: bytes, find: Find
) -> tuple[list[str | None], list[tuple[str, Sequence[str]]], Sequence[str]]:
    """Returns each row's image, the columns with their headings, and the column of the files."""
    text = content.decode("utf-8-sig")
    if name.lower().endswith(".jsonl"):
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
        keys = list(dict.fromkeys(key for record in records for key in record))
        rows = [keys, *(["" if x.get(k) is None else str(x[k]) for k in keys] for x in records)]
    else:  # Pick the separator that gives the most rows with an image's name in a cell.
        rows = max(
            (_csv_rows(text, separator) for separator in ",;\t|"),
            key=lambda rows: sum(any(map(find, row)) for row in rows if len(row) > 1),
        )
    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    # The file column is the one that names the most images. Ties go to the longest cells, since a
    # column of row numbers can also match file names.
    files = max(columns, key=lambda x: (len({*map(find, x), None}), len("".join(x))), default=())
    images = list(map(find, files))
    top = next((index for index, image in enumerate(images) if image), 0)
    headed = [(_heading(cell), cells) for cells in columns for cell in cells[:top] or [""]]
    return images, headed, files


def _csv_rows(text: str, separator: str) -> list[list[str]]:
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _typed(pairs: list[tuple[Any, str]]) -> Pairs:
    """Converts the labels to integers if all are. Raises if all are other numbers, or lists."""
    if all(re.fullmatch(r"[-+]?\d+(\.0+)?", cell) for _, cell in pairs) and pairs:
        return [(name, int(cell.partition(".")[0])) for name, cell in pairs]
    if all(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|\[.*\]", cell) for _, cell in pairs):
        raise ValueError("its labels are empty, fractions or lists, and not classes")
    return pairs


def _heading(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def _stylegan_pairs(content: Any, find: Find) -> Pairs | None:
    fields = {key.lower(): x for key, x in content.items()} if isinstance(content, dict) else {}
    if (pairs := fields.get("labels", "")) in (None, []):
        return []
    if isinstance(pairs, dict) and any(map(find, pairs)):
        pairs = list(map(list, pairs.items()))
    if not isinstance(pairs, list) or not any(isinstance(pair, list) for pair in pairs):
        return None  # It is another tool's file.
    found = [(name, label) for path, label in map(_stylegan_pair, pairs) if (name := find(path))]
    if not found:
        raise ValueError("it names none of the images")
    return found


def _stylegan_pair(pair: Any) -> tuple[str, int | str]:
    match pair:
        case [str(name), str(value)] if value:
            return name, unicodedata.normalize("NFC", value)
        case [str(name), int(number) | float(number) | [int(number)]] if number % 1 == 0:
            return name, int(number)
        case [str(name), list(row)] if row.count(1) == 1 == len(row) - row.count(0):
            return name, row.index(1)
    raise ValueError(
        f"{json.dumps(pair):.60} is not a file's name with a whole number, text or a one-hot row"
    )
