"""The `gantrain` command. Nothing here is for import: its interface is its options."""

import importlib
import logging
import traceback
import warnings
from collections.abc import Sequence

from gantrain.cli._arguments import parser, with_flags
from gantrain.cli._console import say
from gantrain.cli._errors import one_line


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(with_flags(record.getMessage()))


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    logger, handler = logging.getLogger("gantrain"), _Say()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            # Each command imports TensorFlow only once its cheap checks have passed.
            importlib.import_module(f"gantrain.cli._{args.command}").run(args)
    except KeyboardInterrupt:
        say("stopped.")
        return 130
    except Exception as error:
        if args.debug:
            traceback.print_exc()
        say(f"error: {one_line(error)}")
        return 1
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0
