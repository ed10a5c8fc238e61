"""Inception beside torch-fidelity, on the same random weights, and the memory of a full comparison.

    python benchmarks/inception.py speed PYTHON   # A Python that has torch-fidelity 0.4.0.
    python benchmarks/inception.py memory

50,000 images would take hours on a CPU. So `memory` runs the network on the first batch of each
set, and gives all others those features with noise added.
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import contenders

import numpy as np

sys.path.insert(0, str(contenders.FOLDER.parent / "tests" / "eval"))
import inception_reference as reference

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As `gantrain score` does.
SETS = reference.images(48, (32, 32), 0), reference.images(48, (32, 32), 1) // 2


def timed(extract):
    extract(SETS[0][:16])
    start = time.perf_counter()
    features = [extract(images) for images in SETS]
    return features, 2 * len(SETS[0]) / (time.perf_counter() - start)


def ours(weights):
    from gantrain import eval

    extractor = eval.Extractor.inception(weights)
    features, rate = timed(lambda images: extractor.extract(images, progress=False).features)
    return float(eval.frechet_classifier_distance_from_activations(*features)), rate


def theirs(weights):
    import safetensors.torch
    import torch
    from torch_fidelity import metric_fid
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    torch.save(safetensors.torch.load_file(weights), pickled := f"{weights}.pth")
    network = FeatureExtractorInceptionV3("", ["2048"], feature_extractor_weights_path=pickled)
    with torch.no_grad():
        features, rate = timed(
            lambda x: network(torch.tensor(x).permute(0, 3, 1, 2).contiguous())[0]
        )
    statistics = map(metric_fid.fid_features_to_statistics, features)
    return *metric_fid.fid_statistics_to_metric(*statistics, False).values(), rate


def speed(weights, python):
    for _ in range(3):
        (found, rate), (expected, their_rate) = (
            json.loads(contenders.run(program, __file__, name, weights))
            for program, name in [(None, "ours"), (python, "theirs")]
        )
        print(f"Images a second: {rate:.1f} against {their_rate:.1f}: {rate / their_rate:.2f}")
    print(f"Distance: {found:.5f} against {expected:.5f}, or {found / expected - 1:+.5%}")


def memory(weights):
    from gantrain.cli import main
    from gantrain.eval import _extractor

    network, *rest = _extractor.load_inception(weights)
    known, random = {}, np.random.default_rng(0)

    def repeating(images):
        if (rows := len(images)) not in known:
            known[rows] = network(images)
        return {k: x + random.random(x.shape, np.float32) for k, x in known[rows].items()}

    _extractor.load_inception = lambda _: (repeating, *rest)
    paths = [weights.with_name(f"{name}.npy") for name in ("real", "fake")]
    for path in paths:
        np.save(path, random.integers(0, 256, [50_000, 32, 32, 3], np.uint8))
    assert main(["score", *map(str, paths)]) == 0
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


command, *arguments = sys.argv[1:]
if command in ("ours", "theirs"):
    print(json.dumps(globals()[command](*arguments)))
elif command == "weights":  # In a process of its own, where it counts toward no peak.
    reference.write_weights(*arguments)
else:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        contenders.run(None, __file__, "weights", path := Path(folder, "random.safetensors"))
        {"speed": speed, "memory": memory}[command](path, *arguments)
