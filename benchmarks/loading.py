"""Time and peak memory of `gantrain.data.load` on JPEG files.

    python benchmarks/loading.py speed    # One core against two.
    python benchmarks/loading.py memory   # 20,000 photographs, through an epoch and into training.
    python benchmarks/loading.py huge     # The largest pictures, of the costliest kinds.

Each load has a process of its own. It needs Linux, and `memory` 4 GB of temporary disk.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gantrain import data

import numpy as np
import tifffile
from PIL import Image, ImageCms

DISTINCT = 100  # Further files are links to these, and are decoded like any other.
BATCH = 8


def write_photographs(folder, count):
    """Writes grainy blotches of 500 by 375 pixels, the commonest size in ImageNet."""
    random = np.random.RandomState(0)
    for index in range(min(count, DISTINCT)):
        blotches = Image.fromarray(random.randint(20, 236, (15, 20, 3), np.uint8))
        pixels = blotches.resize((500, 375)) + random.normal(0, 5, (375, 500, 1))
        Image.fromarray(np.uint8(pixels.clip(0, 255))).save(folder / f"{index}.jpg", quality=90)
    for index in range(DISTINCT, count):
        (folder / f"{index}.jpg").hardlink_to(folder / f"{index % DISTINCT}.jpg")


def memory_of(field):
    """`VmHWM` is the most that was resident. `RssAnon` leaves out pages of mapped files."""
    [kibibytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return f"{int(kibibytes) * 1024 / 1e9:.2f} GB"


def in_new_process(function, folder, *args):
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, folder, cache, *args).result()


def time_loads(folder, cache, size, cores):
    """Returns the seconds of a first load, and of one from the cache."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    load, times = data.load, [time.perf_counter()]
    for _ in range(2):
        load(folder, size=size, cache_dir=cache)
        times.append(time.perf_counter())
    return np.diff(times)


def speed(folder, args):
    if len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("This needs two cores.")
    write_photographs(folder, args.count or 2000)
    runs = {1: [], 2: []}
    for turn in range(args.repeats):  # They take turns, so that a busy spell falls on both.
        for cores in (2, 1) if turn % 2 else (1, 2):
            runs[cores].append(in_new_process(time_loads, folder, args.size, cores))
    print("| Cores | First load (range) | Cached load |\n| --- | --- | --- |")
    for cores, results in runs.items():
        firsts, agains = zip(*results, strict=True)
        print(
            f"| {cores} | {statistics.median(firsts):.1f} s ({min(firsts):.1f} to "
            f"{max(firsts):.1f}) | {statistics.median(agains):.2f} s |"
        )
    gains = [one[0] / two[0] for one, two in zip(*runs.values(), strict=True)]
    print(
        f"\nTwo cores are {statistics.median(gains):.2f} times as fast "
        f"({min(gains):.2f} to {max(gains):.2f})."
    )


def go_through_epoch(folder, cache, size):
    loaded = data.load(folder, size=size, cache_dir=cache)
    images = loaded.images
    print(f"{len(images):,} images take {images.nbytes / 1e9:.2f} GB.")
    print(f"The peak while loading is {memory_of('VmHWM')}. Mapped files aside, it holds after")

    import gantrain

    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default():
        batch = tf.cast(data.batches(images, BATCH, seed=0), tf.float32)
        loss = v1.get_variable("weight", initializer=0.0) * tf.reduce_mean(batch)
        step = gantrain.create_train_op(loss, v1.train.GradientDescentOptimizer(0.0))
        with v1.train.MonitoredSession() as session:
            print(f"  starting TensorFlow: {memory_of('RssAnon')}")
            for _ in range(0, len(images), BATCH):
                session.run(step)
    print(f"  an epoch of batches of {BATCH}: {memory_of('RssAnon')}", flush=True)
    # This is long enough for a checkpoint, and for the run to start scoring itself.
    recipe = gantrain.recipes.Projected1(data=loaded, batch_size=BATCH, seconds=120)
    gantrain.recipes.train(recipe, Path(cache, "run"))
    print(f"  two minutes of {recipe.name}: {memory_of('RssAnon')}", flush=True)


def memory(folder, args):
    write_photographs(folder, args.count or 20_000)
    in_new_process(go_through_epoch, folder, args.size)


def load_once(folder, cache, size):
    loaded = data.load(folder, size=size, cache_dir=cache)
    return f"{memory_of('VmHWM')}, {len(loaded.skipped)} skipped"


def write_huge(folder, cache, kind, megapixels):
    """Writes two large pictures after small ones, of which the threads may have kept memory."""
    sides = [int(1000 * (megapixels / share) ** 0.5) for share in [40] * 8 + [1]]
    for index, side in enumerate(sides):
        path = folder / f"{index}.{kind.split()[-1].lower()}"
        if index and side == sides[index - 1]:
            path.hardlink_to(path.with_stem("0"))
        elif kind.endswith("TIFF"):
            colour = np.float32([0.1, 0.5, 1]) if "float" in kind else np.uint16([9, 999, 60000])
            pixels = np.broadcast_to(colour, (side, side, 3))
            tifffile.imwrite(path, pixels, photometric="rgb", compression="zlib")
        else:
            exif = Image.Exif()
            exif[0x0112] = 6  # Turned.
            srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
            # With red and green swapped, the profile is one that has to be applied.
            profile = re.sub(b"([rg])XYZ", lambda x: b"gXYZ" if x[1] == b"r" else b"rXYZ", srgb)
            image = Image.new("RGBA" if "RGBA" in kind else "RGB", (side, side), (0, 99, 9, 200))
            image.save(path, exif=exif, icc_profile=profile)
    path.with_stem("9").hardlink_to(path)


def huge(folder, args):
    kinds = {"turned JPEG": 250, "turned RGBA PNG": 250, "16-bit TIFF": 166, "float TIFF": 83}
    for kind, megapixels in (kinds | {"turned WebP": 120}).items():
        (small := folder / kind).mkdir()
        in_new_process(write_huge, small, kind, args.count or megapixels)
        (large := folder / f"{kind}, large").mkdir()
        for path in small.glob("[89].*"):
            (large / path.name).hardlink_to(path)
        # At 4,096 pixels, JPEG skips no detail.
        peaks = in_new_process(load_once, small, 4096), in_new_process(load_once, large, None)
        print(f"{kind}, {args.count or megapixels} MP: at 4096 {peaks[0]}; whole {peaks[1]}")


def main():
    parts = {part.__name__: part for part in (speed, memory, huge)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--count", type=int, help="photographs, or for `huge` megapixels")
    parser.add_argument("--size", type=int, default=256, help="for `speed` and `memory`")
    parser.add_argument("--repeats", type=int, default=5, help="for `speed`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[args.part](Path(folder), args)


if __name__ == "__main__":
    main()
