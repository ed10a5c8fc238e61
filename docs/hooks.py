"""Builds the reference from the parser and the docstrings, and checks that it is complete."""

import importlib
import inspect
import logging

import griffe

from gantrain.cli._arguments import parser

COMMANDS = "<!-- commands -->"


def on_page_markdown(markdown, **_):
    if COMMANDS not in markdown:
        return markdown
    (commands,) = (action.choices for action in parser()._actions if action.dest == "command")
    helps = [f"## `{name}`\n\n```text\n{x.format_help()}```" for name, x in commands.items()]
    return markdown.replace(COMMANDS, "\n\n".join(helps))


def on_page_content(html, page, **_):
    _, found, rest = page.markdown.partition("\n::: ")
    if found:
        module = importlib.import_module(rest.strip())
        for name in module.__all__:
            if callable(getattr(module, name)) and f'id="{module.__name__}.{name}"' not in html:
                logging.getLogger("mkdocs").warning(f"The reference lacks {name}.")
    return html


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
