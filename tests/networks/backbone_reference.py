"""Makes the feature maps that `networks.backbone` is held to. Run it where timm is installed."""

from pathlib import Path

import numpy as np

MAPS = Path(__file__).with_name("backbone_reference.npz")
NAMES = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"


def images():
    """Smooth colours with noise, at a size that no stride divides."""
    random = np.random.RandomState(0)
    coarse = random.uniform(-0.8, 0.8, (2, 9, 10, 3)).repeat(5, 1).repeat(5, 2)
    return np.float32(coarse + random.uniform(-0.2, 0.2, coarse.shape))


def some(values):
    return values.ravel()[np.random.RandomState(0).permutation(values.size)[:500]]


if __name__ == "__main__":
    import timm
    import torch

    maps = {}
    for name in NAMES:
        model = timm.create_model(f"hf_hub:{name}", pretrained=True, features_only=True).eval()
        mean, spread = (np.float32(model.pretrained_cfg[key]) for key in ("mean", "std"))
        inputs = torch.tensor((images() / 2 + 0.5 - mean) / spread).permute(0, 3, 1, 2)
        for stage, values in enumerate(model(inputs)):
            maps[f"{name}/{stage}"] = some(values.permute(0, 2, 3, 1).detach().numpy())
    np.savez_compressed(MAPS, **maps)
