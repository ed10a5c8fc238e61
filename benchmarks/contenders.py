"""What the benchmarks against the peers share: their Pythons, and running a script in one."""

import argparse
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


def run(python: Path | str | None, *arguments: object) -> str:
    """Returns what the command prints. Its other output is shown only if it fails."""
    command = [str(part) for part in (python or sys.executable, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\n{' '.join(command)} failed.")
    return done.stdout


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
