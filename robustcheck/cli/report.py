"""`robustcheck report`."""

from argparse import Namespace
from pathlib import Path

from robustcheck.cli.common import markup
from robustcheck.errors import RobustcheckError
from robustcheck.reporting.folder import publish
from robustcheck.reporting.terminal import terminal_lines
from robustcheck.results.file import read_results, results_file


def main(options: Namespace) -> bool:
    document = read_results(options.results)
    folder = options.output or results_file(options.results).parent
    if (
        not options.output
        and results_file(options.results).name != "results.json"
        and results_file(folder).exists()
    ):
        raise RobustcheckError(
            f"Drawing {options.results} in {folder} would replace the report of another run there. "
            "Give --output DIR."
        )
    lines = [*terminal_lines(document, markup), *publish(document, folder, {}, Path.cwd())]
    print(*lines, sep="\n")
    return True
