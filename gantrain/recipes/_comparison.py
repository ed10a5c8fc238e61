"""The result of `compare`, as a table in Markdown, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_LEVEL = 0.05  # The significance level of Welch's t-test against the first row.
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "≈": r"$\approx$"},
}


class Cell(NamedTuple):
    """A metric over the seeds. With one seed, `std` and `p` are NaN. So is the first row's `p`."""

    mean: float
    std: float = math.nan
    p: float = math.nan

    def __str__(self) -> str:
        spread = "" if math.isnan(self.std) else f" ± {self.std:.2g}"
        return f"{self.mean:.4g}{spread}{' ≈' if self.p >= _LEVEL else ''}"


class Row(NamedTuple):
    name: str
    settings: Mapping[str, Any]
    steps: str
    cells: Mapping[str, Cell]
    diverged: int = 0


class Comparison:
    """The scores of a grid of runs. Print it for the table, or show it in a notebook.

    Attributes:
        runs: For each combination's name, a dict for each seed, as in `compare.json`. It has the
            `seed`, and either the `step` and the `metrics`, or the error with which it `diverged`.
        settings: For each combination's name, its `loss` and the settings that were varied.
        rows: The table's rows, each with a `name`, and `cells` of each metric's `mean`, `std`, `p`.
    """

    def __init__(
        self, runs: Mapping[str, list[dict[str, Any]]], settings: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self.runs, self.settings = runs, settings
        scored = [run for group in runs.values() for run in group if "metrics" in run]
        names = dict.fromkeys(name for run in scored for name in run["metrics"])
        # The spread over seeds replaces the kernel distance's own spread over subsets.
        self._metrics = [name for name in names if not name.endswith("kernel_distance_std")]
        self._protocol = scored[0]["protocol"] if scored else {}
        self.rows = self._rows("metrics", "")
        # Most metrics depend on the sample count, so add rows scored at the held-out row's count.
        if scored and scored[0]["at_held_out_count"]:
            count = self._protocol["num_held_out_scored"]
            self.rows += self._rows("at_held_out_count", f", {count} samples")
        for part, title in ("untouched", "untouched inputs"), ("held_out", "held-out real data"):
            if scored and scored[0].get(part):
                cells = {name: Cell(value) for name, value in scored[0][part].items()}
                self.rows.append(Row(title, {}, "", cells))

    def _rows(self, part: str, suffix: str) -> list[Row]:
        rows, baseline = [], None
        for name, group in self.runs.items():
            scored = [run for run in group if "metrics" in run]
            values = {m: [run[part][m] for run in scored if m in run[part]] for m in self._metrics}
            cells = {m: _cell(x, baseline[m] if baseline else []) for m, x in values.items() if x}
            steps = f"{np.mean([run['step'] for run in scored]):.0f}" if scored else ""
            diverged = len(group) - len(scored)
            rows.append(Row(name + suffix, self.settings[name], steps, cells, diverged))
            baseline = baseline or values
        return rows

    def _lines(self) -> list[list[str]]:
        lines = [["loss", "steps", *self._metrics]]
        for row in self.rows:
            fate = f" ({row.diverged} of {self._seeds} diverged)" if row.diverged else ""
            cells = (str(row.cells.get(metric, "")) for metric in self._metrics)
            lines.append([row.name + fate, row.steps, *cells])
        return lines

    @property
    def _seeds(self) -> int:
        return len(next(iter(self.runs.values())))

    def _note(self) -> str:
        note = f"Mean ± standard deviation over {self._seeds} seeds"
        note += ", without those that diverged." if any(row.diverged for row in self.rows) else "."
        if self._seeds == 1:
            note = "One seed cannot tell a difference from noise."
        elif len(self.runs) > 1:
            note += (
                " ≈ marks a difference from the first row that is within the noise of the seeds "
                f"(Welch's t-test, p of at least {_LEVEL}, for each cell alone)."
            )
        if {"num_samples", "num_held_out_scored", "num_real"} <= self._protocol.keys():
            note += (
                " {num_samples} samples and {num_held_out_scored} held-out images, each against "
                "{num_real} training images."
            ).format(**self._protocol)
        return note

    def __str__(self) -> str:
        def text(cell: str) -> str:  # Escapes Markdown, except underscores within a word.
            return re.sub(r"([\\`*\[\]<>|$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(cell.split()))

        head, *body = ([text(cell) for cell in line] for line in self._lines())
        lines = [head, ["---"] * len(head), *body]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
        return "\n".join([*table, "", self._note()])

    _repr_markdown_ = __str__

    def to_csv(self) -> str:
        """Returns the table as CSV, with columns for each metric's mean, `std` and p-value."""

        def text(value: Any) -> Any:  # A spreadsheet would run a cell that starts like a formula.
            return (
                f"'{value}" if isinstance(value, str) and re.match(r"\s*[-+=@]", value) else value
            )

        varied = list(next(iter(self.settings.values())))
        parts = [(metric, field) for metric in self._metrics for field in Cell._fields]
        writer = csv.writer(file := io.StringIO())
        writer.writerow(map(text, ["row", *varied, "steps", "diverged", *map(" ".join, parts)]))
        for row in self.rows:
            numbers = (getattr(row.cells.get(m, Cell(math.nan)), field) for m, field in parts)
            known = [row.name, *(row.settings.get(x, "") for x in varied), row.steps, row.diverged]
            writer.writerow([*map(text, known), *("" if math.isnan(x) else x for x in numbers)])
        return file.getvalue()

    def to_latex(self) -> str:
        """Returns the table as a LaTeX `tabular` for booktabs, with its footnote as a comment."""
        head, *body = (
            " & ".join("".join(_LATEX.get(c, c) for c in " ".join(x.split())) for x in line)
            + r" \\"
            for line in self._lines()
        )
        start = r"\begin{tabular}{l" + "r" * (len(self._metrics) + 1) + "}"
        lines = [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([f"% {self._note()}", *lines, ""])


def _cell(values: list[float], baseline: list[float]) -> Cell:
    from scipy import stats  # type: ignore[import-untyped]

    if len(values) < 2:
        return Cell(float(values[0]))
    mean, std, p = float(np.mean(values)), float(np.std(values, ddof=1)), math.nan
    if len(baseline) > 1:
        theirs = np.mean(baseline), np.std(baseline, ddof=1), len(baseline)
        if std or theirs[1]:
            p = stats.ttest_ind_from_stats(mean, std, len(values), *theirs, equal_var=False).pvalue
        else:  # Both variances are 0, so the t-test is undefined.
            p = mean == theirs[0]
    return Cell(mean, std, float(p))
