"""The `gantrain` command. Its flags are the public interface; nothing here is meant for import."""

import functools
import logging
import signal
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence

from gantrain._store.remote import is_url, local
from gantrain.cli._arguments import one_line, parse, with_flags
from gantrain.cli._check import check
from gantrain.cli._console import say
from gantrain.cli._data import cache, data
from gantrain.cli._report import report
from gantrain.cli._sample import apply, export, project, sample
from gantrain.cli._score import evaluate, score
from gantrain.cli._train import compare, train

_COMMANDS = {
    command.__name__: command
    for command in (
        train,
        compare,
        sample,
        project,
        apply,
        export,
        evaluate,
        score,
        report,
        data,
        cache,
        check,
    )
}


class _Say(logging.Handler):
    """Prints each distinct message once. A command may load the same data several times."""

    def __init__(self) -> None:
        super().__init__()
        self._say_once = functools.cache(say)

    def emit(self, record: logging.LogRecord) -> None:
        self._say_once(with_flags(record.getMessage()))


def _fetch_run(args: Namespace) -> None:
    """Replaces a URL in `args.logdir` by the run's local copy, and keeps the URL in `args.url`."""
    if args.command == "report":
        args.logdir, *args.others = args.logdir
    if is_url(getattr(args, "logdir", None)) and args.command != "compare":
        args.url = str(args.logdir)
        args.logdir = local(args.url)
        if args.command != "train" and not (args.logdir / "gantrain.json").exists():
            raise FileNotFoundError(f"there is no run at {args.url}")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = Namespace(debug="--debug" in argv, url=None)
    logger, handler = logging.getLogger("gantrain"), _Say()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            vars(args).update(vars(parse(argv)))
            _fetch_run(args)
            # Each command imports TensorFlow only once its cheap checks have passed.
            _COMMANDS[args.command](args)
    except KeyboardInterrupt:
        say("stopped.")
        return 130
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGTERM:
            say("stopped by SIGTERM, after saving the run.")
        raise
    except Exception as error:
        if args.debug:
            traceback.print_exc()
        line = one_line(error)
        if args.url and args.url not in line:
            line = line.replace(str(args.logdir), args.url)
        say(f"error: {line}")
        return 1
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0
