"""The manual's code runs, its links lead somewhere, and it names all that is public."""

import enum
import importlib
import re
import shlex
import subprocess
import sys
from inspect import getdoc, isclass, ismodule, signature
from pathlib import Path

import pytest
import tensorflow as tf

import gantrain
from gantrain.cli._arguments import parser

pytestmark = pytest.mark.unoptimized

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = {"README.md": ROOT / "README.md"}
PAGES |= {path.relative_to(DOCS).as_posix(): path for path in sorted(DOCS.rglob("*.md"))}
MODULES = ["", *(name for name in gantrain.__all__ if ismodule(getattr(gantrain, name)))]


def imported(module):
    return importlib.import_module(f"gantrain.{module}") if module else gantrain


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def shortened(block):
    """Runs of thousands of steps are cut short, and two seeds are enough for a deviation."""
    block = block.replace("seeds = [0, 1, 2]", "seeds = [0, 1]")
    return re.sub(r"\b(last_step|steps)=\d{4,}", r"\1=3", block)


@pytest.mark.slow
def test_the_ported_script_runs(tmp_path, monkeypatch):
    """It changes TensorFlow's mode, and so gets a process of its own."""
    monkeypatch.chdir(tmp_path)
    (script,) = blocks("migration.md", "python")
    subprocess.run([sys.executable, "-c", shortened(script)], check=True)
    assert tf.train.load_variable("runs/ported", "global_step") == 3
    assert tf.train.load_variable("runs/ported", "Generator/batch_normalization/moving_mean").any()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p != "migration.md"])
@pytest.mark.slow
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(shortened(block), page, "exec"), names)
    used = [getattr(x, "__module__", None) or getattr(x, "__name__", "") for x in names.values()]
    assert any(name.startswith("gantrain") for name in used)


def test_the_commands_parse():
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    commands = re.findall(r"(?:^|' )gantrain (.*)", text, re.M)
    parsed = {parser().parse_args(shlex.split(line, comments=True)).command for line in commands}
    assert parsed == set(re.findall(r"^    (\w+)  ", parser().format_help(), re.M))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page].read_text("utf-8"))
    assert not [link for link in links if not (PAGES[page].parent / link).exists()]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_exists_and_is_in_the_manual(module):
    namespace = imported(module)
    manual = "".join(path.read_text("utf-8") for path in PAGES.values())
    # Only code counts: the prose would have a word such as "train" or "score" in any case.
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.S))
    assert all(getattr(namespace, name) for name in namespace.__all__)
    assert not [name for name in namespace.__all__ if not re.search(rf"\b{name}\b", code)]


def undescribed(value):
    """The arguments that have no line of their own, and that the prose does not name as code."""
    if isclass(value) and issubclass(value, Exception | enum.Enum):
        return []
    text = value.__doc__ or ""
    if "All the fields of a `GANModel`" in text:
        text += getdoc(gantrain.GANModel)
    parameters = signature(value).parameters.values()
    names = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
    return [n for n in names if not re.search(rf"`\*?{n}[`=(\[]|^ +\*?{n}:", text, re.M)]


@pytest.mark.parametrize("module", [*MODULES, "losses.wargs"])
def test_every_public_callable_describes_itself_and_its_arguments(module):
    namespace = imported(module)
    public = {name: x for name in namespace.__all__ if callable(x := getattr(namespace, name))}
    assert not [name for name, value in public.items() if not value.__doc__]
    assert not {name: lack for name, value in public.items() if (lack := undescribed(value))}
    assert (
        f"::: {namespace.__name__}\n" in PAGES[f"reference/{module or 'gantrain'}.md"].read_text()
    )
