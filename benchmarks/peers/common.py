"""What all contenders share in `benchmarks/speed.py`: the data, the sizes and the clock.

Each script in this folder takes a case's name, and prints its milliseconds a round. A round is a
generator step, then a discriminator step, each on a fresh batch. Adam has rate 2e-4 and beta1 0.5.
"""

import sys
import time

import numpy as np

CASE = sys.argv[1]
MLP, PENALTY = CASE == "mlp", "penalty" in CASE
BATCH, LATENT = (256, 2) if MLP else (64, 64)
WARM_UP, ROUNDS = (200, 2000) if MLP else (5, 40)
SHAPE = (2,) if MLP else (28, 28, 1)
if CASE in ("stylegan2", "r3gan"):  # The rounds hold one lazy penalty.
    BATCH, WIDTH, SHAPE, WARM_UP, ROUNDS = 8, 64, (32, 32, 3), 2, 16
DATA = np.random.RandomState(0).uniform(-1, 1, (BATCH * 40, *SHAPE)).astype(np.float32)

_ends = []


def tick(*_):
    """Call it at the end of each round."""
    _ends.append(time.perf_counter())
    if len(_ends) == WARM_UP + ROUNDS:
        print(1000 * (_ends[-1] - _ends[WARM_UP - 1]) / ROUNDS)
