"""Writes dinov2_reference.npy: the features that `transformers` gives for `images()`.

Run it where torch, transformers and Pillow are installed. It does not import gantrain.
"""

from pathlib import Path

import numpy as np
from PIL import Image

FEATURES = Path(__file__).with_suffix(".npy")


def images():
    """Three uint8 batches of one: at the network's size, small and grey, large and not square."""
    rng = np.random.RandomState(0)
    for height, width, channels in [(224, 224, 3), (28, 28, 1), (300, 400, 3)]:
        y, x, channel = np.mgrid[:height, :width, :channels]
        waves = 128 + 70 * np.sin(x / 9 + channel) * np.cos(y / (5 + 4 * channel))
        yield np.uint8(waves + rng.randint(-20, 21, waves.shape))[np.newaxis]


def resized(image):
    """Pillow's bicubic resizing of each channel, without rounding to integers."""
    planes = [Image.fromarray(np.float32(plane)) for plane in np.moveaxis(image, -1, 0)]
    planes = [plane.resize((224, 224), Image.Resampling.BICUBIC) for plane in planes]
    return np.broadcast_to(np.stack(planes), (3, 224, 224)).clip(0, 255)


def main():
    import torch
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    pixels = np.stack([resized(batch[0]) for batch in images()]) / 255
    # From the model's preprocessor_config.json.
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        np.save(FEATURES, model(torch.from_numpy((pixels - mean) / std)).pooler_output.numpy())


if __name__ == "__main__":
    main()
