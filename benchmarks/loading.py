"""Time and peak memory of `gantrain.data.load` on 5,000 and on 50,000 colour JPEG files.

    python benchmarks/loading.py

Each load has a process of its own, and the two folders take turns so that a busy spell of the
machine falls on both. It needs Linux and about 1 GB of temporary disk.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from gantrain.data import load

SIZE = 64


def write_folder(folder: Path, count: int) -> None:
    """Writes blotches of 80 by 96 pixels in ten classes, so that loading has to resize them."""
    random = np.random.RandomState(0)
    for index in range(count):
        path = folder / str(index % 10) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(0, 256, (5, 6, 3), np.uint8)).resize((96, 80)).save(path)


def measure(folder: Path, cache: str) -> tuple[float, float]:
    """Returns the seconds of one load and the peak resident megabytes of this process."""
    start = time.perf_counter()
    load(folder, size=SIZE, cache_dir=cache)
    seconds = time.perf_counter() - start
    # Not `ru_maxrss`, which starts from the parent's peak.
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(kibibytes) * 1024 / 1e6


def in_new_process(folder: Path, cache: str) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, folder, cache).result()


def main() -> None:
    parser = argparse.ArgumentParser(description="Times loading a folder of images.")
    parser.add_argument("--count", type=int, default=5000, help="images in the smaller folder")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    runs: dict[int, list[tuple[float, float, float]]] = {args.count: [], 10 * args.count: []}
    with tempfile.TemporaryDirectory() as root:
        for count in runs:
            write_folder(Path(root, str(count)), count)
        for _ in range(args.repeats):
            for count, results in runs.items():
                with tempfile.TemporaryDirectory() as cache:
                    first, megabytes = in_new_process(Path(root, str(count)), cache)
                    again, _ = in_new_process(Path(root, str(count)), cache)
                results.append((first, again, megabytes))

    print("| Images | Decoded | First load (range) | Cached load | Peak memory |")
    print("| --- | --- | --- | --- | --- |")
    medians = []
    for count, results in runs.items():
        firsts, agains, peaks = zip(*results, strict=True)
        medians.append(statistics.median(firsts))
        print(
            f"| {count:,} | {count * SIZE * SIZE * 3 / 1e6:.0f} MB "
            f"| {medians[-1]:.1f} s ({min(firsts):.1f} to {max(firsts):.1f}) "
            f"| {statistics.median(agains):.2f} s | {max(peaks):.0f} MB |"
        )
    print(f"\nTen times the images took {medians[1] / medians[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
