"""`robustcheck compare`."""

from argparse import Namespace

from tabulate import tabulate

from robustcheck.cli.common import markup
from robustcheck.errors import RobustcheckError
from robustcheck.gates.bounds import RULES, checked_number
from robustcheck.reporting.terminal import wrapped
from robustcheck.reporting.views import shortened
from robustcheck.results.comparing import Move, compare, has_estimates
from robustcheck.results.file import read_results


def main(options: Namespace) -> bool:
    limit = options.max_drop
    if limit is not None:
        checked_number("--max-drop", limit, RULES["max_drop"])
    old, new = read_results(options.old), read_results(options.new)
    if limit is not None and has_estimates(old, new):
        raise RobustcheckError("--max-drop needs full runs, and these hold estimates. Run without --quick.")
    moves, problems = compare(old, new)
    if not moves:
        raise RobustcheckError("\n".join(["The two files have no cell to compare.", *problems[:3]]))
    level = 0.05 / len(moves)

    def has_failed(move: Move) -> bool:
        return limit is not None and move.drop > limit

    for move in moves if limit is not None else []:
        if not has_failed(move) and (problem := move.removal.problem(move.drop, limit)):
            problems.append(f"{move.title}, {move.cell}: {problem.replace('baseline', 'first file')}.")

    def row(move: Move) -> list[str]:
        (low, high), change = move.interval, f"{-100 * move.drop + 0:+.1f}"
        return [
            shortened(move.cell, 26),
            f"{move.before:.1%}",
            f"{move.before - move.drop:.1%}",
            markup(f"!{change}", red=True) if has_failed(move) else change,
            f"{-100 * high:+.1f} to {-100 * low:+.1f}{' *' if move.p_value < level else ''}",
            f"{move.images:,}",
        ]

    for title in dict.fromkeys(move.title for move in moves):
        print(*(markup(line, bold=True) for line in wrapped([title])), sep="\n")
        rows = [row(move) for move in moves if move.title == title]
        headers = ["cell", "old", "new", "points", "95% interval", "images"]
        print(
            tabulate(
                rows, headers, colalign=["left", *["right"] * 3, "left", "right"], disable_numparse=True
            ),
            "\n",
        )
    lines = ["* marks a change beyond noise: a paired test, at 5% over all rows.", *problems[:10]]
    lines += [f"{len(problems) - 10} more cannot be compared."] if len(problems) > 10 else []
    for which, document in (("first", old), ("second", new)):
        lines += [
            f"The {which} run is not whole: {why}" for why in (*document.partial_reasons, *document.errors)
        ]
    lines += ["Quick runs are compared on the images that both got to."] if has_estimates(old, new) else []
    failed = sum(map(has_failed, moves))
    if limit is not None:
        lines.append(
            f"{failed} of {len(moves)} fell by more than {limit:g}; {len(problems)} cannot be compared."
        )
    print(*wrapped(lines), sep="\n")
    return limit is None or not (failed or problems)
