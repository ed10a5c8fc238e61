"""`gantrain export`"""

from argparse import Namespace

import gantrain
from gantrain.cli._console import plain, show, start_tensorflow
from gantrain.cli._runs import require_run


def run(args: Namespace) -> None:
    require_run(args.logdir)
    start_tensorflow()
    gantrain.export(args.logdir, args.out)
    show(plain(f"Wrote {args.out}{', a SavedModel folder' if args.out.is_dir() else ''}"))
