"""`robustcheck merge`."""

import shlex
from argparse import Namespace
from pathlib import Path

from robustcheck.cli.common import markup
from robustcheck.errors import listing
from robustcheck.reporting.folder import publish, withdraw_report
from robustcheck.reporting.terminal import terminal_lines, wrapped
from robustcheck.results.file import is_in, read_results, results_file
from robustcheck.results.merging import merge, missing_cells, missing_models, tests_left


def main(options: Namespace) -> bool:
    paths, output = [job for path in options.results for job in _jobs(path)], options.output
    if not any(is_in(path, output) for path in paths):
        withdraw_report(output)  # A later job must not judge an earlier merge, if this one is refused.
    document = merge({path: read_results(path) for path in paths})
    lines, gaps = [*terminal_lines(document, markup)], [*missing_cells(document)]
    if models := missing_models(document):
        gaps.append(f"No job has figures of {listing(models)}.")
    if tests := tests_left(document, whole_grid=False):
        gaps.append(f"No job ran {listing(tests, 10)}.")
    lines += [markup(line, red=True) for line in wrapped(gaps)]
    if count := len(tests_left(document, whole_grid=True)):
        lines.append(f"Judge the {count} whole-grid test{'s' if count > 1 else ''} with:")
        lines.append(f"  {shlex.join(['pytest', f'--robust-results={output}'])}")
    print(*lines, *publish(document, output, {}, Path.cwd()), sep="\n")
    is_only_waiting = len(document.partial_reasons) <= bool(count)
    return not gaps and is_only_waiting and document.verdict != "failed"


def _jobs(path: Path) -> list[Path]:
    """CI services download each job's folder into one. A job that left no results must still be missed."""
    if results_file(path).exists() or not any(path.glob("*/results.json")):
        return [path]
    return sorted(each for each in path.iterdir() if each.is_dir() and not each.name.startswith("."))
