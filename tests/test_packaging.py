"""The package, installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def call(*command, **options):
    return subprocess.run(
        [*map(str, command)], check=True, capture_output=True, text=True, **options
    )


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "checkout"
    for name in ("gantrain", "losses"):
        shutil.copytree(
            ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel_names(checkout, *options):
    call(sys.executable, "-m", "build", "--no-isolation", *options, checkout)
    (wheel,) = checkout.glob("dist/*.whl")
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}


@pytest.mark.parametrize("source", ["checkout", "checkout without symlinks", "sdist"])
def test_the_wheel_holds_every_file_and_no_top_level_losses(checkout, source):
    link = checkout / "gantrain" / "losses"
    expected = {f"gantrain/losses/{path.name}" for path in link.iterdir()}
    expected |= {
        path.relative_to(checkout).as_posix()
        for path in checkout.glob("gantrain/**/*.*")
        if link not in path.parents
    }
    if source == "checkout without symlinks":
        link.unlink()
        link.write_text("../losses")
    assert wheel_names(checkout, *["--wheel"] * (source != "sdist")) == expected
    assert "gantrain/py.typed" in expected


def test_the_readmes_script_runs_from_a_git_install_beside_a_users_losses(checkout, tmp_path):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *command, cwd=checkout)
    site, work = tmp_path / "site", tmp_path / "work"
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", site
    call(sys.executable, "-m", "pip", "install", *options, f"git+{checkout.as_uri()}")

    script = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    work.mkdir()
    (work / "losses.py").write_text("MINE = True")
    check = "import losses as mine; print(mine.MINE, digits.shape, gantrain.losses.__file__)"
    (work / "train.py").write_text(re.sub(r"last_step=\d+", "last_step=2", script) + check)
    done = call(sys.executable, "train.py", cwd=work, env={**os.environ, "PYTHONPATH": str(site)})
    assert done.stdout == f"True (16, 28, 28, 1) {site / 'gantrain' / 'losses' / '__init__.py'}\n"
