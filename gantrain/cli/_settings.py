"""A run's settings, as `train` stores them in the run folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

from gantrain._files import replacing

FORMAT = 1
DEFAULT_STEPS = 6000


class Loss(NamedTuple):
    """Settings that suit a loss."""

    prefix: str  # Of its two functions in `gantrain.losses`.
    learning_rate: float = 6e-3
    critic_steps: int = 1
    gradient_penalty: bool = False  # WGAN-GP's, in place of lazy R1 and R2.
    signed: bool = False  # Whether a logit of 0 divides real from generated, as ADA needs.


LOSSES = {
    "modified": Loss("modified", signed=True),
    "minimax": Loss("minimax", signed=True),
    "hinge": Loss("wasserstein_hinge", signed=True),
    "least_squares": Loss("least_squares"),
    "relativistic": Loss("relativistic", 2e-3),
    "paired_relativistic": Loss("paired_relativistic", 2e-3),
    "wasserstein": Loss("wasserstein", 3e-3, critic_steps=3, gradient_penalty=True),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each field is an option of `train`. None is a choice that is made once the data is known."""

    data: str = "mnist"
    seed: int = 0
    loss: str = "modified"
    size: list[int] | None = None
    conditional: bool = False
    batch_size: int = 64
    width: int = 16
    learning_rate: float | None = None
    penalty: float | None = None
    augment: bool | None = None
    held_out: int | None = None
    precision: str = "float32"
    xla: bool = False
    # These may change when a run resumes.
    steps: int | None = None
    seconds: float | None = None
    checkpoint_steps: int | None = None
    # These describe the data.
    classes: list[str] = dataclasses.field(default_factory=list)
    fingerprint: str | None = None

    def save(self, logdir: Path) -> None:
        with replacing(logdir / "settings.json") as partial:
            partial.write_text(json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1))


def stored(logdir: Path) -> Settings:
    path = logdir / "settings.json"
    if not path.is_file():
        raise FileNotFoundError(
            f"{logdir} is not a run of `gantrain train`: it has no settings.json"
        )
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format")) <= FORMAT:
            settings = Settings(**fields)
            LOSSES[settings.loss]
            return settings
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(f"{path} has format version {version}, which needs a newer gantrain")


def resolve(logdir: Path, options: dict[str, Any]) -> Settings:
    """The run folder's settings, or the defaults, with the options that were given."""
    names = [field.name for field in dataclasses.fields(Settings)]
    given = {name: options[name] for name in names if options.get(name) is not None}
    if logdir.exists() and not logdir.is_dir():
        raise NotADirectoryError(f"--logdir {logdir} is a file, not a folder")
    settings = Settings(steps=DEFAULT_STEPS)
    if any((logdir / name).exists() for name in ("settings.json", "checkpoint")):
        settings = stored(logdir)
        # The data may have moved: its fingerprint decides whether it is the same.
        fixed = given.keys() - {"data", "steps", "seconds", "checkpoint_steps"}
        conflicts = [
            f"--{name.replace('_', '-')} is {getattr(settings, name)} there, not {given[name]}"
            for name in sorted(fixed)
            if given[name] != getattr(settings, name)
        ]
        if conflicts:
            raise ValueError(
                f"{logdir} holds another run ({'; '.join(conflicts)}); use a new --logdir"
            )
    if given.keys() & {"steps", "seconds"}:
        given = {"steps": None, "seconds": None, **given}
    return dataclasses.replace(settings, **given)
