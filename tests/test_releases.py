"""A program that was written for a release keeps working."""

import json
from pathlib import Path

import pytest

from tests import interface

RELEASES = sorted((Path(__file__).parent / "stored" / "interface").glob("*.json"))


def fits(released, now):
    """Whether every released call still means the same. New arguments must be optional."""
    positional = [argument for argument in released if not argument.startswith(("keyword ", "**"))]
    # An argument that had to be given by name may since have gained a position.
    now = [f"keyword {x}" if f"keyword {x}" in released else x for x in now]
    # One that was required may since have gained a default.
    now = [x.partition("=")[0] if x.partition("=")[0] in released else x for x in now]
    added = [argument for argument in now if argument not in released]
    return (
        now[: len(positional)] == positional
        and set(released) <= set(now)
        and all("=" in argument or argument[0] == "*" for argument in added)
    )


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_argument_default_and_flag_is_still_there(release):
    released, now = json.loads(release.read_bytes()), interface.describe()
    # Which private module defines a class is not promised: Keras finds it by its registered name.
    released = {name: x for name, x in released.items() if " in gantrain." not in name}
    assert len(released) > 200
    assert not released.keys() - now.keys()
    assert not {
        name: (was, now[name]) for name, was in released.items() if not fits(was, now[name])
    }
