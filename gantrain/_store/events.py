"""A run folder's TensorBoard events, as one history across crashes and resumes."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

from gantrain._base.faults import naming
from gantrain._base.graphs import v1

HEALTH = "health/"  # Before the tags of the curves that the rules read.


class EventWriter:
    """Writes each event at once. TensorFlow's `FileWriter` would meet a full disk in a thread."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Without the nanoseconds, two writers that start within a second would share a name.
        now = time.time_ns()
        self._path = folder / f"events.out.tfevents.{now // 10**9}.{socket.gethostname()}.{now}"
        with naming(self._path):
            self._records = tf.io.TFRecordWriter(str(self._path))
        self._add(None, file_version="brain.Event:2")

    def add_event(self, event: v1.Event) -> None:
        with naming(self._path):
            self._records.write(event.SerializeToString())
        self.flush()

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
        with naming(self._path):
            self._records.flush()

    def close(self) -> None:
        with naming(self._path):
            self._records.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def scalar_summary(scalars: Mapping[str, float]) -> v1.Summary:
    return v1.Summary(value=[{"tag": tag, "simple_value": x} for tag, x in scalars.items()])


def scalars_in(summary: v1.Summary) -> dict[str, float]:
    """They are float32, and get no more digits than that has."""
    values = (value for value in summary.value if value.HasField("simple_value"))
    return {value.tag: float(str(np.float32(value.simple_value))) for value in values}


def read(logdir: Path, wanted: Callable[[v1.Event], bool]) -> list[v1.Event]:
    """The wanted summary events, without those that a resume has replaced."""
    events: list[v1.Event] = []
    for path in sorted(logdir.glob("events.out.tfevents.*")):
        for event in _events_in(path):
            if event.session_log.status == v1.SessionLog.START:
                events = [earlier for earlier in events if earlier.step < event.step]
            elif event.summary.value and wanted(event):
                events.append(event)
    return events


def _events_in(path: Path) -> Iterator[v1.Event]:
    with naming(path):
        yield from map(v1.Event.FromString, RawEventFileLoader(str(path)).Load())


def is_health(event: v1.Event) -> bool:
    return all(value.tag.startswith(HEALTH) for value in event.summary.value)


def rewind(logdir: Path, writer: EventWriter, step: int) -> None:
    """Tells every reader that the rounds from `step` on are done anew."""

    def is_metric(event: v1.Event) -> bool:
        scalars = all(value.HasField("simple_value") for value in event.summary.value)
        return event.step == step and scalars and not is_health(event)

    # The metrics of this very step were logged before its checkpoint, and a resumed run does not
    # log them again. So they are written anew after the restart.
    metrics = read(logdir, is_metric) if step else []
    writer.add_session_log(v1.SessionLog(status=v1.SessionLog.START), step)
    for event in metrics:
        writer.add_event(event)
