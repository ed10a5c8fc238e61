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
    """

    def __init__(
        self,
        values: dict[str, float],
        protocol: dict[str, Any],
        held_out: dict[str, float],
        class_shares: Array | None,
    ) -> None:
        super().__init__(values)
        self.protocol = protocol
        self.held_out = held_out
        self.class_shares = class_shares

    def __str__(self) -> str:
        width = max(map(len, self), default=0)
        lines = [f"{'':{width}}{'samples':>12}{'held out' if self.held_out else '':>12}"]
        for name, value in self.items():
            baseline = f"{self.held_out[name]:12.4g}" if name in self.held_out else ""
            lines.append(f"{name:{width}}{value:12.4g}{baseline}")
        lines.append(", ".join(f"{key}={value}" for key, value in self.protocol.items()))
        return "\n".join(line.rstrip() for line in lines)
