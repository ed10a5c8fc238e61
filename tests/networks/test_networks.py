import numpy as np
import pytest

from gantrain import networks


@pytest.mark.parametrize("shape", [(16, 16, 1), (28, 28, 1), (17, 127, 3), (128, 65, 1)])
@pytest.mark.parametrize("classes", [0, 3])
def test_the_networks_fit_the_images(shape, classes):
    generator = networks.generator(shape, latent_size=5, classes=classes, width=1)
    discriminator = networks.discriminator(shape, classes=classes, width=1)

    def given(x, label):
        return [x, np.full(2, label)] if classes else x

    noise = np.random.RandomState(0).randn(2, 5)
    images = generator(given(noise, 0)).numpy()
    assert images.shape == (2, *shape)
    assert 0 < np.abs(images).max() <= 1
    logits = discriminator(given(images, 0))
    assert logits.shape == (2, 1)
    assert np.array_equal(generator(given(noise, 1)), images) == (not classes)
    assert np.array_equal(discriminator(given(images, 1)), logits) == (not classes)


@pytest.mark.parametrize("shape", [(8, 28, 1), (28, 129, 3), (28, 28), (28, 28, 4)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="`image_shape` must be"):
        networks.generator(shape)
