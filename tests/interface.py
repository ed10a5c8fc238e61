"""Describes the installed package's public names, arguments and flags.

At a release: python -m tests.interface > tests/stored/interface/<version>.json
"""

import importlib
import inspect
import json

import gantrain
from gantrain.cli._arguments import parser


def _arguments(value):
    def default(parameter):
        if parameter.default is parameter.empty:
            return ""
        plain = parameter.default is None or isinstance(parameter.default, str | int | float)
        return f"={parameter.default!r}" if plain else "=..."

    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    marks = ["", "", "*", "keyword ", "**"]  # For each kind of parameter.
    parameters = inspect.signature(value).parameters.values()
    return [marks[p.kind] + p.name + default(p) for p in parameters]


def _names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from _names(importlib.import_module(path))
            continue
        yield path, _arguments(value)
        # A hook's methods are internal.
        if inspect.isclass(value) and not hasattr(value, "after_create_session"):
            own = [base for base in value.__mro__ if base.__module__.startswith("gantrain")]
            for part in dict.fromkeys(part for base in own for part in vars(base)):
                if part[0] != "_":
                    yield f"{path}.{part}", _arguments(getattr(value, part))


def describe():
    (commands,) = (action.choices for action in parser()._actions if action.dest == "command")
    flags = {
        f"gantrain {name} {flag}": []
        for name, command in commands.items()
        for action in command._actions
        for flag in action.option_strings or [action.dest]
    }
    return dict(_names(gantrain)) | flags


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(x)}" for name, x in describe().items()]
    print("{", ",\n".join(lines), "}", sep="\n")
