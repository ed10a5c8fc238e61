"""`metrics.jsonl`: a line for each step, with every scalar that was logged at it.

A script may write lines of its own to the file. They stay, and gantrain's go on after them.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gantrain._base.faults import naming

# `json.dumps` puts no space after the brace, so this tells our lines from those of a script.
_START = b'{ "step": '


class MetricsFile:
    """Opening it drops gantrain's lines past `step`, which a resumed run is about to log anew."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "metrics.jsonl"
        with naming(self._path):
            text = self._path.read_bytes() if self._path.exists() else b""
        lines = text.splitlines(keepends=True)
        steps = list(map(_step_of, lines))
        first = next((i for i, at in enumerate(steps) if at >= step), len(lines))
        later = list(zip(lines[first:], steps[first:], strict=True))
        # The last lines, which may still grow, and their bytes as they are in the file.
        self._rows: dict[float, Any] = {at: json.loads(line) for line, at in later if at == step}
        self._tail = b"".join(lines[first:])
        if self._tail:
            self._write(kept=b"".join(line for line, at in later if at < step))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        row = self._rows.setdefault(step, {"step": step})
        for name, value in scalars.items():
            row["step_" if name == "step" else name] = value if math.isfinite(value) else None
        self._write(newest=step)

    def _write(self, kept: bytes = b"", newest: int | None = None) -> None:
        """Replaces the tail with `kept` and the rows, or appends if the tail has been changed."""
        with naming(self._path), self._path.open("a+b") as file:
            start = max(file.tell() - len(self._tail), 0)
            file.seek(max(start - 1, 0))
            before, tail = file.read(min(start, 1)), file.read()
            if tail == self._tail:
                file.truncate(start)
            else:
                kept, before = b"", before + tail
                self._rows = {step: row for step, row in self._rows.items() if step == newest}
            if (before + kept)[-1:] not in (b"", b"\n"):
                kept += b"\n"
            steps = sorted(self._rows)
            lines = [b"{ " + json.dumps(self._rows[step]).encode()[1:] + b"\n" for step in steps]
            file.write(kept + b"".join(lines))
        # A round's summaries are logged under the step that it started at, after its hooks have
        # logged the next one. So the last two lines may still be rewritten.
        self._rows = {step: self._rows[step] for step in steps[-2:]}
        self._tail = b"".join(lines[-2:])


def _step_of(line: bytes) -> float:
    """-1 for a script's line, which always stays, and infinity for one that a kill cut short."""
    if not _START.startswith(line[: len(_START)]):
        return -1
    try:
        return int(json.loads(line)["step"])
    except (TypeError, ValueError):
        return -1 if line.endswith(b"\n") else math.inf
