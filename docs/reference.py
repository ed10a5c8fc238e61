"""Builds the reference from the parser and the docstrings. As a script, checks that it is whole."""

import importlib
import inspect
import sys
from pathlib import Path

import griffe

from gantrain.cli._arguments import parser


def define_env(env):
    """Gives the page `commands.md` each command's help."""
    (commands,) = (action.choices for action in parser()._actions if action.dest == "command")
    helps = [f"## `{name}`\n\n```text\n{x.format_help()}```" for name, x in commands.items()]
    env.variables["commands"] = "\n\n".join(helps)


def lacking():
    """Yields each public callable that the built site does not describe."""
    for page in Path("docs/reference").glob("*.md"):
        if path := page.read_text("utf-8").partition("\n::: ")[2].strip():
            module = importlib.import_module(path)
            html = Path("site/reference", f"{page.stem}.html").read_text("utf-8")
            for name in module.__all__:
                if callable(getattr(module, name)) and f'id="{path}.{name}"' not in html:
                    yield f"{path}.{name}"


class AsCalled(griffe.Extension):
    def on_attribute_instance(self, *, attr, **_):
        """Hides fields and constants, whose docstrings are those of their types."""
        if "property" not in attr.labels:
            attr.docstring = None

    def on_function_instance(self, *, func, **_):
        """A default that is an object would show as its address."""
        for parameter in func.parameters:
            if " at 0x" in str(parameter.default):
                parameter.default = "..."

    def on_package(self, *, pkg, loader, **_):
        """Griffe looks through decorators, and would show a formula in place of its loss."""
        for path in "losses", "losses.wargs":
            module = importlib.import_module(f"gantrain.{path}")
            for name in module.__all__:
                if hasattr(loss := getattr(module, name), "__wrapped__"):
                    parameters = map(_parameter, inspect.signature(loss).parameters.values())
                    text = griffe.Docstring(
                        loss.__doc__, parser="google", parser_options=loader.docstring_options
                    )
                    described = {"parameters": griffe.Parameters(*parameters), "docstring": text}
                    pkg[path].set_member(name, griffe.Function(name, **described))


def _parameter(given):
    default = None if given.default is given.empty else repr(given.default)
    kind = griffe.ParameterKind[given.kind.name.lower()]
    return griffe.Parameter(given.name, kind=kind, default=default)


if __name__ == "__main__" and (names := list(lacking())):
    sys.exit(f"The reference lacks {', '.join(names)}.")
