"""What the benchmarks against the peers share: their Pythons, and running a script in one."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--peers",
        type=Path,
        default=FOLDER.parent / ".peers",
        help="holds the environments tfgan/ and pytorch/, which `make benchmark` sets up",
    )
    return parser


def run(python: Path | str | None, *arguments: object, **environment: str) -> str:
    """Returns what the command prints. Its other output is shown only if it fails."""
    command = [str(part) for part in (python or sys.executable, *arguments)]
    # Importing gantrain sets this variable, and the command must make its own choice.
    inherited = {name: x for name, x in os.environ.items() if name != "TF_ENABLE_ONEDNN_OPTS"}
    done = subprocess.run(command, capture_output=True, text=True, env=inherited | environment)
    if done.returncode:
        sys.exit(f"{done.stderr}\n{' '.join(command)} failed.")
    return done.stdout


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def ratio(first: list[float], second: list[float]) -> str:
    """Divides within each turn, and returns the median and range over the turns."""
    ratios = [a / b for a, b in zip(first, second, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def cpu() -> str:
    info = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"model name\s*: (.*)", info) or ["An unnamed CPU"]
    return f"{names[0]}, {os.cpu_count()} cores, with{'out' * ('avx512f' not in info)} AVX-512"
