"""The `robustcheck` command. A command's module loads only when it runs, so --help answers at once."""

import os
import sys
import traceback
from argparse import ArgumentError, ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from robustcheck.cli.parser import build_parser
from robustcheck.errors import RobustcheckError
from robustcheck.wording import in_command

FAILED, UNUSABLE, BROKEN, INTERRUPTED = 1, 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = build_parser().parse_args(arguments)
    except SystemExit as stop:
        if stop.code:
            _withdraw_report(sys.argv[1:] if arguments is None else arguments)
        raise
    try:
        return 0 if import_module(f"robustcheck.cli.{options.module}").main(options) else FAILED
    except RobustcheckError as error:
        print(f"robustcheck {options.command}: {error.message.spelled(in_command)}", file=sys.stderr)
        return UNUSABLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INTERRUPTED
    except Exception, SystemExit:  # Python's own exit codes would read as a verdict.
        traceback.print_exc()
        return BROKEN


def _withdraw_report(arguments: Sequence[str]) -> None:
    """A run whose command line is refused must not leave the last one's verdict."""
    from robustcheck.cli.common import configuration
    from robustcheck.session import Session

    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in ("report", "results"):
        parser.add_argument(f"--{name}")
    if arguments and arguments[0] in ("run", "study") and "--plan" not in arguments:
        with suppress(ArgumentError, RobustcheckError):
            Session(configuration(parser.parse_known_args(arguments)[0])).withdraw_report()
