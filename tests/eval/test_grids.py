import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gantrain import eval as ev
from tests.eval.helpers import modes

IMAGES = np.arange(1, 6 * 4 * 5 * 3 + 1, dtype=np.float32).reshape(6, 4, 5, 3)
BLANK = np.zeros_like(IMAGES[0])


def tiled(*rows):
    return np.vstack([np.hstack(list(row)) for row in rows])


@pytest.mark.parametrize("run", modes)
@pytest.mark.parametrize("images", [IMAGES, IMAGES.reshape(6, -1)])
def test_image_grid(run, images):
    grid = run(lambda x: ev.image_grid(x, (2, 3), (4, 5)), images)
    assert_array_equal(grid, [tiled(IMAGES[:3], IMAGES[3:])])


def test_python_image_grid():
    grid = ev.python_image_grid(IMAGES, (3, 2))
    assert_array_equal(grid, tiled(IMAGES[:2], IMAGES[2:4], IMAGES[4:]))


def test_image_reshaper_pads():
    assert_array_equal(ev.image_reshaper(IMAGES[:5]), [tiled(IMAGES[:3], [*IMAGES[3:5], BLANK])])
    grid = ev.image_reshaper(list(IMAGES), num_cols=4)
    assert_array_equal(grid, [tiled(IMAGES[:4], [*IMAGES[4:], BLANK, BLANK])])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ev.image_grid(IMAGES, (2, 2), (4, 5)), "needs 4 images; got 6"),
        (lambda: ev.image_grid(IMAGES, (2, 3), (5, 4)), "Set `image_shape`"),
        (lambda: ev.python_image_grid(IMAGES, (1, 7)), "needs 7 images; got 6"),
        (lambda: ev.python_image_grid(IMAGES[..., 0], (2, 3)), "last axis of 1"),
        (lambda: ev.image_reshaper(IMAGES[:0]), "at least one"),
        (lambda: ev.image_reshaper(IMAGES, 0), "`num_cols` must"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
