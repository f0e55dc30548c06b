"""`robustcheck run`."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from robustcheck.cli.common import (
    given_options,
    load_imports,
    markup,
    reported,
    typed_data,
    typed_method,
    typed_models,
)
from robustcheck.cli.parser import CELL_BOUNDS, DROPS
from robustcheck.configuration import Configuration
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid, declare_grid, declare_models
from robustcheck.gates.bounds import limits
from robustcheck.gates.cell import Cell
from robustcheck.gates.summary import Summary
from robustcheck.reporting.terminal import wrapped
from robustcheck.reporting.views import one_line
from robustcheck.session import Session
from robustcheck.wording import in_command


def main(options: Namespace) -> bool:
    with reported(options) as session:
        _gate(options, session)
    if not (session.results.tests or session.results.is_saved):
        print("Nothing was judged. For a gate, give a bound such as --min-index.")
    return session.results.document().verdict != "failed"


def _gate(options: Namespace, session: Session) -> None:
    project = session.configuration
    load_imports(options)
    typed = {key: getattr(options, key) for key in ("suite", "corruptions", "severities", "reference")}
    typed |= {
        "models": typed_models(options, project),
        "data": typed_data(options, project),
        **typed_method(options),
    }
    given = {**project.defaults, **{key: value for key, value in typed.items() if value is not None}}
    for key in ("models", "data"):
        if given.get(key) is None:
            raise RobustcheckError(f"Nothing gives {key}. Pass --{key}, or set {key} in [tool.robustcheck].")
    specs = declare_models(given["models"])
    grid = declare_grid(given, project.root, specs)
    _check_ready(options, project, grid)
    if not any(spec.scheme == "zoo" for spec in specs):  # A recipe may use any name.
        project.check_data_names([given["data"]])
    for summary in session.summaries(specs, given["data"], grid):
        if options.max_mce is not None:
            summary.require_mce()
        for item, check in _checks(options, summary):
            try:
                check() if check else summary.cells[0].require_index()
                item.finish()
            except AssertionError as failure:
                if all(each.passed for each in item.checks):  # It came from the user's model.
                    raise
                first, *rest = failure.args[0].spelled(in_command).splitlines()
                print(*(markup(line, red=True) for line in wrapped([f"FAILED {first}"])), sep="\n")
                for line in rest:  # A list of classes must stay whole, to be pasted.
                    print(*([one_line(line)] if "--classes" in line else wrapped([line])), sep="\n")
            session.record(summary, item, is_test=bool(check))


def _grid_bounds(options: Namespace) -> dict[str, Any]:
    bounds = {"min_index": options.min_mean_index, "max_mce": options.max_mce}
    return {name: bound for name, bound in bounds.items() if bound is not None}


def _checks(
    options: Namespace, summary: Summary
) -> Iterator[tuple[Cell | Summary, Callable[[], None] | None]]:
    """A cell with no bound of its own comes with None."""
    bounds, drops, overall = (
        given_options(options, CELL_BOUNDS),
        given_options(options, DROPS),
        _grid_bounds(options),
    )

    def check(cell: Cell) -> None:
        if bounds:
            cell.check(**bounds)
        if drops:
            cell.check_baseline(**drops)

    is_judged = bool(bounds or drops)
    if is_judged or not (overall and options.quick):
        yield from ((cell, partial(check, cell) if is_judged else None) for cell in summary.cells)
    if overall:
        yield summary, partial(summary.check, **overall)


def _check_ready(options: Namespace, project: Configuration, grid: Grid) -> None:
    """Find what would spoil the run before any model loads."""
    drop = given_options(options, DROPS)
    for bounds in filter(None, (given_options(options, CELL_BOUNDS), drop)):
        limits(bounds, grid.points)
    if overall := _grid_bounds(options):
        try:
            limits(overall, grid.points)
        except RobustcheckError as error:
            raise RobustcheckError(str(error).replace("min_index", "--min-mean-index")) from None
    if project.location("save_baseline"):
        return
    if options.baseline and not drop:
        raise RobustcheckError("--baseline alone would check nothing. Give --max-drop too.")
    if drop and not ((path := project.location("baseline")) and path.is_file()):
        absent = f", and {path} is none" if path else ""
        raise RobustcheckError(
            f"--max-drop needs a --baseline file{absent}. Make one with --save-baseline FILE."
        )
