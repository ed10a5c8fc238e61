"""`gantrain export`"""

import zipfile
from argparse import Namespace
from contextlib import suppress

import gantrain
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._runs import check_outside, require_run, settings_of


def run(args: Namespace) -> None:
    require_run(args.logdir)
    settings = None
    with suppress(ValueError):  # Damaged settings need not keep the generator in.
        settings = settings_of(args.logdir)
    check_outside(args.out, settings.data if settings else None)
    start_tensorflow()
    gantrain.export(args.logdir, args.out)
    show(plain(f"Wrote {args.out}{', a SavedModel folder' if args.out.is_dir() else ''}"))
    if not args.out.is_dir():
        with zipfile.ZipFile(args.out) as archive:
            if b'"gantrain>' in archive.read("config.json"):
                say("it has gantrain's layers; load it after `from gantrain import networks`")
