"""Work on all cores, with its results in order and its memory bounded."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

SHARED_BYTES = 700_000_000  # For all the items under way.

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """Returns how many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], bytes_for: Callable[[Item], int]
) -> Generator[Result, None, None]:
    """Yields `work(item)` for each item. One that needs all of `SHARED_BYTES` runs alone.

    An item's bytes count as held until the result after its own is asked for.
    """
    threads, held = cores(), 0
    running: deque[tuple[int, Future[Result]]] = deque()
    pool = ThreadPoolExecutor(threads, "gantrain-load")
    try:
        for index, item in enumerate(items):
            # The first result often shows that the whole is to be refused, so it comes alone.
            needed = bytes_for(item) if index else SHARED_BYTES
            while running and (len(running) >= 4 * threads or held + needed >= SHARED_BYTES):
                held -= running[0][0]
                yield running.popleft()[1].result()
            if needed >= SHARED_BYTES:
                _give_back_memory()
                yield work(item)
            else:
                held += needed
                running.append((needed, pool.submit(work, item)))
        while running:
            yield running.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)


def _give_back_memory() -> None:
    """The GNU C library keeps what each thread has freed, for that thread alone."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)
