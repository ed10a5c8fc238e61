"""A run's TensorBoard events and `metrics.jsonl`, as one history across crashes and resumes.

Lines that a user's script writes to `metrics.jsonl` are kept, and gantrain appends after them.
"""

import contextlib
import json
import math
import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

from gantrain._base.graphs import v1

HEALTH = "health/"  # The tag prefix of the curves that the diagnosis rules read.
# `json.dumps` puts no space after the brace, so this tells our lines from those of a script.
_START = b'{ "step": '


class EventWriter:
    """Writes events synchronously. `FileWriter` would hit a full disk in a background thread."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Without the nanoseconds, two writers that start within a second would share a name.
        now = time.time_ns()
        self._path = folder / f"events.out.tfevents.{now // 10**9}.{socket.gethostname()}.{now}"
        self._records = tf.io.TFRecordWriter(str(self._path))
        self._add(None, file_version="brain.Event:2")

    def add_event(self, event: v1.Event) -> None:
        try:
            self._records.write(event.SerializeToString())
            self._records.flush()
        except tf.errors.OpError as error:  # An OutOfRangeError would look like the end of data.
            raise OSError(f"Could not write {self._path}: {error.message}") from error

    def add_summary(self, summary: v1.Summary | bytes, global_step: int | None = None) -> None:
        parsed = v1.Summary.FromString(summary) if isinstance(summary, bytes) else summary
        self._add(global_step, summary=parsed)

    def add_session_log(self, session_log: v1.SessionLog, global_step: int | None = None) -> None:
        self._add(global_step, session_log=session_log)

    def add_graph(self, graph: tf.Graph, global_step: int | None = None) -> None:
        self._add(global_step, graph_def=graph.as_graph_def(add_shapes=True).SerializeToString())

    def _add(self, step: int | None, **content: Any) -> None:
        self.add_event(v1.Event(wall_time=time.time(), step=int(step or 0), **content))

    def flush(self) -> None:
        """Does nothing, since `add_event` flushes each event."""

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # `add_event` has raised any such error.
            self._records.close()


def scalar_summary(scalars: Mapping[str, float]) -> v1.Summary:
    return v1.Summary(value=[{"tag": tag, "simple_value": x} for tag, x in scalars.items()])


def scalars_in(summary: v1.Summary) -> dict[str, float]:
    """Returns the summary's scalars by tag, each with the shortest digits that float32 needs."""
    values = (value for value in summary.value if value.HasField("simple_value"))
    return {value.tag: float(str(np.float32(value.simple_value))) for value in values}


def read(logdir: Path, wanted: Callable[[v1.Event], bool]) -> list[v1.Event]:
    """Returns the `wanted` summary events, without those that a resume has replaced."""
    events: list[v1.Event] = []
    for path in sorted(logdir.glob("events.out.tfevents.*")):
        for event in map(v1.Event.FromString, RawEventFileLoader(str(path)).Load()):
            if event.session_log.status == v1.SessionLog.START:
                events = [earlier for earlier in events if earlier.step < event.step]
            elif event.summary.value and wanted(event):
                events.append(event)
    return events


def is_health(event: v1.Event) -> bool:
    return all(value.tag.startswith(HEALTH) for value in event.summary.value)


def rewind(logdir: Path, writer: EventWriter, step: int) -> None:
    """Writes a START event, which makes readers discard the earlier events from `step` on."""

    def is_metric(event: v1.Event) -> bool:
        scalars = all(value.HasField("simple_value") for value in event.summary.value)
        return event.step == step and scalars and not is_health(event)

    # The metrics of `step` itself were logged before its checkpoint, and a resumed run does not log
    # them again. So they are copied after the START event.
    metrics = read(logdir, is_metric) if step else []
    writer.add_session_log(v1.SessionLog(status=v1.SessionLog.START), step)
    for event in metrics:
        writer.add_event(event)


class MetricsFile:
    """Writes `metrics.jsonl`. Opening drops gantrain's lines past `step`, which a resume redoes."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "metrics.jsonl"
        text = self._path.read_bytes() if self._path.exists() else b""
        lines = text.splitlines(keepends=True)
        steps = list(map(_step_of, lines))
        first = next((i for i, at in enumerate(steps) if at >= step), len(lines))
        later = list(zip(lines[first:], steps[first:], strict=True))
        # `_rows` are the last lines, which may get more scalars. `_tail` is their bytes on disk.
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
        """Replaces the tail with `kept` and the rows, or appends if a script changed the tail."""
        with self._path.open("a+b") as file:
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
    """Returns a line's step: -1 for a script's line, and infinity for one that a kill cut short."""
    if not _START.startswith(line[: len(_START)]):
        return -1
    try:
        return int(json.loads(line)["step"])
    except (TypeError, ValueError):
        return -1 if line.endswith(b"\n") else math.inf
