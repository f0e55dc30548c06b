"""`robustcheck list`."""

from argparse import Namespace
from collections.abc import Callable

from tabulate import tabulate

from robustcheck.cli.common import configuration, load_imports, markup
from robustcheck.corruptions.registry import CORRUPTIONS
from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.tables import TABLES
from robustcheck.data.named import NAMES
from robustcheck.errors import assignments, unknown
from robustcheck.studies.design import study_files
from robustcheck.training.recipe import recipe_files


def main(options: Namespace) -> bool:
    load_imports(options)
    project = configuration(options)
    kinds: dict[str, Callable[[], str]] = {
        "suites": _suites,
        "corruptions": _corruptions,
        "recipes": lambda: "\n".join(f"zoo:{name}" for name in sorted(recipe_files(project.root))),
        "studies": lambda: "\n".join(sorted(study_files(project.root))),
        "data": lambda: "\n".join(dict.fromkeys([*NAMES, *project.settings.data_paths])),
    }
    if options.what is None:
        print("\n\n".join(f"{markup(kind.title(), bold=True)}\n{text()}" for kind, text in kinds.items()))
    elif options.what in kinds:
        print(kinds[options.what]())
    elif options.what in TABLES:
        print(_values(options.what))
    else:
        raise unknown("thing to list:", options.what, [*kinds, *TABLES])
    return True


def _suites() -> str:
    rows = [
        [suite.name, len(suite.members), sum(len(suite.row(name)) for name in suite.members)]
        for suite in map(find_suite, TABLES)
    ]
    return tabulate(rows, ["suite", "corruptions", "cells"])


def _corruptions() -> str:
    rows = [
        [name, each.group, ", ".join(suite for suite, table in TABLES.items() if name in table)]
        for name, each in sorted(CORRUPTIONS.items(), key=lambda pair: (pair[1].group, pair[0]))
    ]
    return tabulate(rows, ["corruption", "group", "suites"])


def _values(name: str) -> str:
    suite, lines = find_suite(name), []
    for corruption, row in suite.rows.items():
        lines.append(corruption + (" (runs only when named)" if corruption not in suite.members else ""))
        for severity, treatment in enumerate(row, 1):
            lines.append(f"  {severity}: {assignments(treatment.parameters)}")
    return "\n".join(lines)
