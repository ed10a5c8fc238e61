"""Milliseconds a round beside the peers, for the same networks and schedule.

The contenders take turns, each in a new process, so that a busy spell falls on all of them.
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
OURS = None, "with_gantrain.py"
HAS_BFLOAT16 = "bf16" in Path("/proc/cpuinfo").read_text()


def ratio(slower, faster):
    """Within each turn, and then the median and range over the turns."""
    ratios = [a / b for a, b in zip(slower, faster, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


contenders.print_row("Case", *PEERS, "gantrain", "Fastest peer / gantrain")
for case in args.cases:
    entries = {name: (*entry, case) for name, entry in (PEERS | {"gantrain": OURS}).items()}
    if case in PUBLISHED:
        entries = {
            k: (entries[k][0], f"published_{entries[k][1]}", case) for k in ("PyTorch", "gantrain")
        }
    if case == "dcgan" and HAS_BFLOAT16:
        entries["bfloat16"] = *OURS, "bfloat16"
    times = {name: [] for name in entries}
    for turn in range(args.repeats):
        for name in list(entries)[:: -1 if turn % 2 else 1]:
            python, script, argument = entries[name]
            printed = contenders.run(python, contenders.FOLDER / "peers" / script, argument)
            times[name].append(float(printed))
    medians = {name: statistics.median(values) for name, values in times.items()}
    cells = [f"{medians[name]:.3g}" if name in medians else "" for name in (*PEERS, "gantrain")]
    fastest = times[min(PEERS.keys() & medians.keys(), key=medians.get)]
    contenders.print_row(CASES[case], *cells, ratio(fastest, times["gantrain"]))
    if "bfloat16" in times:
        gain = f"float32 / bfloat16: {ratio(times['gantrain'], times['bfloat16'])}"
        contenders.print_row("DCGAN in bfloat16", "", "", "", f"{medians['bfloat16']:.3g}", gain)
