"""What torch-fidelity 0.4.0 computes from random Inception weights, and files that PyTorch wrote.

Run `write_weights` with gantrain. Then, where torch-fidelity is installed:

    python tests/eval/inception_reference.py WEIGHTS.safetensors
"""

import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("torch")
SIZES = (32, 32), (299, 299), (75, 400)


def images(count, size, seed=0):
    """Noise over coarse blocks, so that both resizing and content show in the features."""
    random = np.random.RandomState(seed)
    blocks = random.randint(0, 200, [count, 4, 4, 3]).repeat(100, 1).repeat(100, 2)
    coarse = blocks[:, :: 400 // size[0], :: 400 // size[1]][:, : size[0], : size[1]]
    return np.uint8(coarse + random.randint(0, 56, coarse.shape))


def features(seed):
    return np.random.RandomState(seed).gamma(2, 0.2 + seed / 50, [203, 16]).astype(np.float32)


def write_weights(path):
    import safetensors.numpy
    import tensorflow as tf

    from gantrain.eval._extraction.inception import inception

    shapes = {"fc.bias": (1008,)}

    def note(name, *shape):
        shapes[name] = shape
        return np.ones(shape, np.float32)

    traced = tf.function(lambda images: inception(images, note), autograph=False)
    traced.get_concrete_function(tf.TensorSpec([1, 299, 299, 3]))
    random, weights = np.random.RandomState(0), {}
    for name, shape in sorted(shapes.items()):
        values = random.randint(-127, 128, shape, np.int8) / np.float32(127)
        if len(shape) > 1:
            weights[name] = values * np.float32(np.sqrt(6 / np.prod(shape[1:])))
        else:
            weights[name] = values / 4 + np.float32(name.endswith(("bn.weight", "running_var")))
    safetensors.numpy.save_file(weights, path)


if __name__ == "__main__":
    import safetensors.torch
    import torch
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
    from torch_fidelity.metric_isc import isc_features_to_metric
    from torch_fidelity.metric_kid import kid_features_to_metric

    pickled = Path(sys.argv[1]).with_suffix(".pth")
    torch.save(safetensors.torch.load_file(sys.argv[1]), pickled)
    wanted = ["2048", "logits_unbiased"]
    network = FeatureExtractorInceptionV3("", wanted, feature_extractor_weights_path=str(pickled))
    values = {}
    for size in SIZES:
        with torch.no_grad():
            found = network(torch.tensor(images(1, size)).permute(0, 3, 1, 2).contiguous())
        values[f"features_{size[0]}"], values[f"logits_{size[0]}"] = (
            x.numpy()[:, ::8] for x in found
        )
    first, second = (torch.tensor(features(seed)).double() for seed in (0, 1))
    values["kid"] = [
        *kid_features_to_metric(first, second, kid_subsets=7, kid_subset_size=50).values()
    ]
    values["score"] = [*isc_features_to_metric(first * 5).values()]
    FOLDER.mkdir(exist_ok=True)
    np.savez(FOLDER / "inception.npz", **values)

    whole = torch.arange(12.0).reshape(3, 4)
    state = torch.nn.BatchNorm1d(2).state_dict()
    state.update(turned=whole.T, part=whole[1:, ::2], half=torch.nn.Parameter(whole.half()))
    torch.save(state, FOLDER / "zip.pth")
    torch.save(state, FOLDER / "stream.pth", _use_new_zipfile_serialization=False)
