"""Draws the curves of all runs that translation.py has made under one folder.

    python benchmarks/translation_figures.py runs/benchmark/translation

Each data set and task gets a panel of `curves.png`, in that folder. The figures are printed too.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot as plt

DISTANCE = "dinov2/frechet_distance"
BASELINES = {"pix2pix": "paired", "cyclegan": "unpaired"}


def main(folder):
    panels = defaultdict(list)
    for file in sorted(folder.glob("*/*/curve.json")):
        recipe, curve = file.parent.name.partition("_")[0], json.loads(file.read_text())
        panels[f"{file.parents[1].name}, {BASELINES.get(recipe, recipe)}"].append((recipe, curve))
        print(file.parent.relative_to(folder))
        for point in curve:
            print("   ", {k: round(x, 1) for k, x in point.items() if not isinstance(x, dict)})
    rows = -(-len(panels) // 4)
    figure = plt.figure(figsize=(12, 3 * rows), layout="constrained")
    for place, (title, runs) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, 4, place)
        for recipe, curve in runs:
            points = ([point[key] for point in curve] for key in ("minutes", DISTANCE))
            axes.plot(*points, ".-", color="C1" if recipe in BASELINES else "C0", label=recipe)
        for key, label, style in ("untouched", "inputs", ":"), ("held_out", "real", "--"):
            axes.axhline(curve[0][key][DISTANCE], color="grey", linestyle=style, label=label)
        ticks = [x for x in (1, 2, 5, 10, 30, 60) if x <= max(c[-1]["minutes"] for _, c in runs)]
        axes.set_title(title.replace("_", " "), fontsize=10)
        axes.set(xscale="log", xlabel="minutes", ylabel="Fréchet distance", ylim=0)
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        lines = {line.get_label(): line for line in axes.lines}
        axes.legend(lines.values(), lines.keys(), fontsize="small")
    figure.savefig(folder / "curves.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
