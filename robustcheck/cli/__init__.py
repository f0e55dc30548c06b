"""The `robustcheck` command. A command's module loads only when it runs, so --help answers at once."""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from robustcheck.cli.parser import build_parser
from robustcheck.errors import RobustcheckError
from robustcheck.wording import for_the_command

FAILED, UNUSABLE, BROKEN, INTERRUPTED = 1, 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    try:
        return 0 if import_module(f"robustcheck.cli.{options.module}").main(options) else FAILED
    except RobustcheckError as error:
        print(f"robustcheck {options.command}: {for_the_command(str(error))}", file=sys.stderr)
        return UNUSABLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INTERRUPTED
    except Exception, SystemExit:  # Python's own exit codes would read as a verdict.
        traceback.print_exc()
        return BROKEN
