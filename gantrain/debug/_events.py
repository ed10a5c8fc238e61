"""A run folder's TensorBoard events, as one history across crashes and resumes."""

from collections.abc import Callable
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

from gantrain._graph import v1
from gantrain._run import Run

HEALTH = "health/"  # Before the tags of the curves that the rules read.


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


def rewind(run: Run, step: int) -> None:
    """Tells every reader that the rounds from `step` on are done anew."""

    def is_metric(event: v1.Event) -> bool:
        scalars = all(value.HasField("simple_value") for value in event.summary.value)
        return event.step == step and scalars and not is_health(event)

    if run.logdir and run.writer:
        run.writer.flush()
        # What `Run.log` wrote at this step came before the checkpoint, and will not come again.
        metrics = read(run.logdir, is_metric) if step else []
        run.writer.add_session_log(v1.SessionLog(status=v1.SessionLog.START), step)
        for event in metrics:
            run.writer.add_event(event)
        run.writer.flush()
