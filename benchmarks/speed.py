"""Milliseconds a round beside the peers, for the same networks and schedule.

The contenders take turns, each in a new process, so that a busy spell falls on all of them. Those
on TensorFlow run with oneDNN on and off, and Keras also with XLA. gantrain is compared with the
fastest of all peers.
"""

import statistics
from pathlib import Path

import contenders

CASES = {"dcgan": "DCGAN", "penalty": "DCGAN with gradient penalty", "mlp": "MLP"}
PUBLISHED = {"stylegan2": "StyleGAN2", "r3gan": "R3GAN"}  # Only PyTorch is a peer for these.
CASES |= PUBLISHED

parser = contenders.parser(__doc__)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
args = parser.parse_args()

PEERS = {
    "TF-GAN": (args.peers / "tfgan/bin/python", "with_tfgan.py"),
    "Keras `fit`": (None, "with_keras.py"),
    "PyTorch": (args.peers / "pytorch/bin/python", "with_pytorch.py"),
}
SETTINGS = {"PyTorch": ["on"], "Keras `fit`": ["on", "off", "xla"]}
OURS = None, "with_gantrain.py"
HAS_BFLOAT16 = "bf16" in Path("/proc/cpuinfo").read_text()


def entries_of(case):
    """Maps each contender's name and setting to its Python, script and arguments."""
    entries = {}
    for name, (python, script) in (PEERS | {"gantrain": OURS}).items():
        if case not in PUBLISHED or name in ("PyTorch", "gantrain"):
            script = contenders.FOLDER / "peers" / ("published_" * (case in PUBLISHED) + script)
            for setting in SETTINGS.get(name, ["on", "off"]):
                entries[name, setting] = python, script, case, setting
    if case == "dcgan" and HAS_BFLOAT16:
        entries["bfloat16", "on"] = *entries["gantrain", "on"][:2], "bfloat16"
    return entries


print(f"{contenders.cpu()}. Milliseconds with oneDNN on / off / with XLA.")
contenders.print_row("Case", *PEERS, "gantrain", "Fastest peer / gantrain", "TF-GAN / gantrain")
for case in args.cases:
    entries = entries_of(case)
    times = {key: [] for key in entries}
    for turn in range(args.repeats):
        for key in list(entries)[:: -1 if turn % 2 else 1]:
            onednn = "0" if key[1] == "off" else "1"
            times[key].append(float(contenders.run(*entries[key], TF_ENABLE_ONEDNN_OPTS=onednn)))
    medians = {key: statistics.median(values) for key, values in times.items()}
    cells = [
        " / ".join(f"{x:.3g}" for key, x in medians.items() if key[0] == name)
        for name in (*PEERS, "gantrain")
    ]
    ours = times["gantrain", "on"]
    for names in PEERS, ["TF-GAN"]:
        rivals = sorted((key for key in medians if key[0] in names), key=medians.get)
        cells.append(contenders.ratio(times[rivals[0]], ours) if rivals else "")
    contenders.print_row(CASES[case], *cells)
    if narrow := times.get(("bfloat16", "on")):
        print(f"float32 / bfloat16: {contenders.ratio(ours, narrow)}")
