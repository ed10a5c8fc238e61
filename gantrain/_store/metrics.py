"""`metrics.jsonl`: a line for each step, with every scalar that was logged at it."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gantrain._base.checks import warn
from gantrain._base.faults import naming

# `json.dumps` puts no space after the brace, so this tells our lines from those of a script.
_START = b'{ "step": '


class MetricsFile:
    """Opening it drops the lines past `step`, which a resumed run is about to log anew."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "metrics.jsonl"
        self._open_rows: dict[int, dict[str, Any]] = {}  # The last lines, which may still grow.
        self._settled = 0  # The bytes before them.
        with naming(self._path):
            text = self._path.read_bytes() if self._path.exists() else b""
        self._size: int | None = len(text)
        *lines, torn = text.split(b"\n")
        try:
            rows = [json.loads(line) for line in lines if line.startswith(_START)]
        except ValueError:
            rows = []
        if len(rows) < len(lines) or not _START.startswith(torn[: len(_START)]):
            self._give_way()
        elif text:
            self._settled = sum(
                len(x) + 1 for x, row in zip(lines, rows, strict=True) if row["step"] < step
            )
            self._open_rows = {row["step"]: row for row in rows if row["step"] == step}
            if torn or rows[-1]["step"] > step:
                self._write()

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        row = self._open_rows.setdefault(step, {"step": step})
        for name, value in scalars.items():
            row["step_" if name == "step" else name] = value if math.isfinite(value) else None
        self._write()

    def _write(self) -> None:
        if self._size is not None and self._size != (
            self._path.stat().st_size if self._path.exists() else 0
        ):
            self._give_way()
        if self._size is None:
            self._open_rows.clear()
            return
        steps = sorted(self._open_rows)
        lines = [b"{ " + json.dumps(self._open_rows[step]).encode()[1:] + b"\n" for step in steps]
        with naming(self._path), self._path.open("r+b" if self._size else "wb") as file:
            file.seek(self._settled)
            file.write(b"".join(lines))
            self._size = file.truncate()
        # A round's summaries are logged under the step that it started at, after its hooks have
        # logged the next one. So the last two lines may still be rewritten.
        for step, line in zip(steps[:-2], lines, strict=False):
            self._settled += len(line)
            del self._open_rows[step]

    def _give_way(self) -> None:
        self._size = None
        warn(f"Something else has written to {self._path}, so gantrain logs nothing more there.")
