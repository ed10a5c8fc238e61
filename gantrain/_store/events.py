"""A run folder's TensorBoard events, as one history across crashes and resumes."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

from gantrain._base.graphs import v1

HEALTH = "health/"  # Before the tags of the curves that the rules read.


def event_writer(folder: Path) -> v1.summary.FileWriter:
    # Without a suffix, two writers that start within one second overwrite each other's file.
    return v1.summary.FileWriter(str(folder), flush_secs=10, filename_suffix=f".{time.time_ns()}")


def scalar_summary(scalars: Mapping[str, float]) -> v1.Summary:
    return v1.Summary(value=[{"tag": tag, "simple_value": x} for tag, x in scalars.items()])


def read(logdir: Path, wanted: Callable[[v1.Event], bool]) -> list[v1.Event]:
    """The wanted summary events, without those that a resume has replaced."""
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


def rewind(logdir: Path, writer: v1.summary.FileWriter, step: int) -> None:
    """Tells every reader that the rounds from `step` on are done anew."""

    def is_metric(event: v1.Event) -> bool:
        scalars = all(value.HasField("simple_value") for value in event.summary.value)
        return event.step == step and scalars and not is_health(event)

    writer.flush()
    # What `Run.log` wrote at this step came before the checkpoint, and will not come again.
    metrics = read(logdir, is_metric) if step else []
    writer.add_session_log(v1.SessionLog(status=v1.SessionLog.START), step)
    for event in metrics:
        writer.add_event(event)
    writer.flush()
