"""`gantrain export`"""

import zipfile
from argparse import Namespace

import gantrain
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._runs import require_run


def run(args: Namespace) -> None:
    require_run(args.logdir)
    start_tensorflow()
    gantrain.export(args.logdir, args.out)
    show(plain(f"Wrote {args.out}{', a SavedModel folder' if args.out.is_dir() else ''}"))
    if not args.out.is_dir():
        with zipfile.ZipFile(args.out) as archive:
            if b'"gantrain>' in archive.read("config.json"):
                say("it has gantrain's layers; load it after `from gantrain import networks`")
