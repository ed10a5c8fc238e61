"""Going through rows in batches, with a progress bar."""

from collections.abc import Iterator

from tqdm import tqdm


def batches(count: int, batch_size: int, label: str | None = None) -> Iterator[slice]:
    """Slices that cover `count` rows. With a label, work that lasts over a second shows a bar."""
    with tqdm(
        desc=label, total=count, unit=" samples", disable=label is None, delay=1, leave=False
    ) as bar:
        for start in range(0, count, batch_size):
            stop = min(start + batch_size, count)
            yield slice(start, stop)
            bar.update(stop - start)
