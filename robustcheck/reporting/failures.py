"""What failed, and by how much."""

from collections.abc import Iterator

from robustcheck.reporting.blocks import Block, Entry, Folded, Heading, Table
from robustcheck.reporting.views import GridView
from robustcheck.results.schema import (
    Document,
    GateTest,
)

_SHOWN = 15


def failure_blocks(document: Document, views: list[GridView]) -> Iterator[Block]:
    if not (tests := [test for test in document.tests if test.outcome == "failed"]):
        return
    yield Heading(2, "Failures")
    misses = dict(sorted(_misses(views), key=lambda miss: -miss[1]))
    if misses:
        headers = ["Model", "Where", "Figure", "Value", "Bound", "Missed by"]
        yield from _first_few(Table(headers, list(misses), text_columns=3))
    # One cause, such as an unreadable image, can fail every test.
    others: dict[str, list[str]] = {}
    bounds = {row[4].text.split()[0] for row in misses if isinstance(row[4], Entry)}
    for test in tests:
        if not any(f" {bound} " in _reason(test) for bound in bounds):
            others.setdefault(_reason(test), []).append(test.name)
    if others:
        rows = [
            [names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else ""), why]
            for why, names in others.items()
        ]
        yield from _first_few(Table(["Test", "Reason"], rows, text_columns=2))
    every = Table(["Test", "Reason"], [[test.name, _reason(test)] for test in tests], text_columns=2)
    yield Folded("Every failed test", [every])


def _reason(test: GateTest) -> str:
    return str(test.message)[:1000]


def _first_few(table: Table) -> Iterator[Block]:
    yield table._replace(rows=table.rows[:_SHOWN])
    if rest := table.rows[_SHOWN:]:
        yield Folded(f"{len(rest)} more", [table._replace(rows=rest)])


def _misses(views: list[GridView]) -> Iterator[tuple[tuple[str | Entry, ...], float]]:
    """Each failed check as a row, with its miss as a fraction to sort by."""
    for view in views:
        names = [each.grid.model for each in views]
        model = view.grid.model if names.count(view.grid.model) == 1 else view.title
        for place, record in [("whole grid", view.grid), *((c.name, c) for c in view.cells.values())]:
            for check in record.checks if record.verdict == "failed" else []:
                if check.passed:
                    continue
                value, text = check.value, f"{'~' if check.estimated_from else ''}{check.value:.3f}"
                if (
                    check.confidence and check.interval
                ):  # It is the interval's worse end that must clear the bound.
                    value = check.interval[check.bound.startswith("max_")]
                    text += f" ({check.confidence:.0%} interval to {value:.3f})"
                miss = abs(value - check.limit)
                row = (
                    model,
                    "clean images" if check.figure.lower().startswith("clean") else place,
                    check.figure,
                    Entry(text, check.value),
                    Entry(f"{check.bound} {check.limit:g}", check.limit),
                    Entry(f"{miss:.3f}" if miss >= 0.001 else f"{miss:.1g}", miss, strong=True),
                )
                yield row, miss / (100 if check.bound.endswith(("degradation", "mce")) else 1)
