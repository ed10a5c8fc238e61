"""The result of `score`."""

from typing import Any

from gantrain.eval._numerics.checks import Array


class Scores(dict[str, float]):
    """A dict from `"<extractor>/<metric>"` to a number, which also knows how it was measured.

    Attributes:
        values: As a dict's. The constructor takes the numbers under this name.
        protocol: The settings that two results must share to be comparable, ready for JSON.
        held_out: The same metrics for held-out real data: what a perfect generator would get.
        class_shares: The share of the samples in each class, if the class metrics were computed.
        at_held_out_count: Where there are fewer held-out examples than samples, the metrics for
            just as many samples. These are the ones to compare with `held_out`. Otherwise empty.
    """

    def __init__(
        self,
        values: dict[str, float],
        protocol: dict[str, Any],
        held_out: dict[str, float],
        class_shares: Array | None,
        at_held_out_count: dict[str, float] | None = None,
    ) -> None:
        super().__init__(values)
        self.protocol = protocol
        self.held_out = held_out
        self.class_shares = class_shares
        self.at_held_out_count = at_held_out_count or {}

    def __str__(self) -> str:
        columns = {"samples": self, "held out": self.held_out}
        if self.at_held_out_count:
            count = self.protocol["num_held_out_scored"]
            columns = {
                "samples": self,
                f"{count} samples": self.at_held_out_count,
                f"{count} held out": self.held_out,
            }
        width = max(map(len, self), default=0)
        lines = [" " * width + "".join(f"{title:>15}" for title in columns if columns[title])]
        for name in self:
            cells = (f"{column[name]:15.4g}" for column in columns.values() if name in column)
            lines.append(f"{name:{width}}{''.join(cells)}")
        lines.append(", ".join(f"{key}={value}" for key, value in self.protocol.items()))
        return "\n".join(line.rstrip() for line in lines)
