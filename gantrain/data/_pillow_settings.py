"""The settings of Pillow that loading needs, for as long as any load runs."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from PIL import Image

from gantrain.data._image_set import MAX_PIXELS


class _SharedSettings:
    """Sets Pillow up for `decode`. The settings are the process's, so this encloses all threads.

    Loads may overlap: the first to begin changes the settings, and the last to end restores them.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(_settings())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


pillow_settings = _SharedSettings()


@contextmanager
def _settings() -> Iterator[None]:
    Image.init()
    core = Image.core  # type: ignore[attr-defined]
    limit, block = Image.MAX_IMAGE_PIXELS, core.get_block_size()
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses from twice this, at the header.
    # In one block, a large picture goes back to the system when it is freed. In many small ones,
    # the allocator would keep it for the thread that decoded it.
    core.set_block_size(2**30)
    try:
        with warnings.catch_warnings():
            # Hides the decoders' warnings about metadata. gantrain's warnings name the user's
            # module, and so still show.
            warnings.filterwarnings("ignore", module=r"(PIL|pi_heif|numpy|zipfile|gantrain)\b")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit
        core.set_block_size(block)
