"""Suites: for each corruption, its parameters at severity 1, 2, 3 and so on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from robustcheck.corruptions.registry import find_corruption
from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import RobustcheckError, unknown, whole_number

TABLES: dict[str, dict[str, list[object]]] = {
    "sensor": {
        "gaussian_noise": [0.1, 0.3, 0.5],
        "salt_and_pepper": [0.05, 0.1, 0.2],
        "gaussian_blur": [0.5, 1.0, 2.0],
    },
    "distortions": {
        "gaussian_noise": [0.02, 0.05, 0.1, 0.2, 0.3],
        "kernel_blur": [3, 5, 7, 9, 11],
        "rotation": [5, 10, 15, 30, 45],
        "dimming": [0.2, 0.4, 0.6, 0.8, 0.9],
        "jpeg_compression": [70, 50, 30, 20, 10],
    },
}


@dataclass(frozen=True)
class Suite:
    name: str
    rows: dict[str, list[Treatment]]

    def row(self, corruption: str) -> list[Treatment]:
        if corruption not in self.rows:
            raise unknown(f"corruption in suite {self.name}:", corruption, self.rows)
        return self.rows[corruption]

    def treatment(self, corruption: str, severity: object) -> Treatment:
        row = self.row(corruption)
        position = whole_number("severity", severity, least=1)
        if position > len(row):
            raise RobustcheckError(
                f"{corruption} has severities 1 to {len(row)} in suite {self.name}, got {severity}."
            )
        return row[position - 1]


def find_suite(suite: object) -> Suite:
    """A suite by its name, or from a user's table such as {"rotation": [15, 30]}."""
    if isinstance(suite, Mapping):
        if not suite:
            raise RobustcheckError('The suite is empty. Give it a row, such as {"rotation": [15, 30]}.')
        return Suite("custom", {name: _row(name, strengths) for name, strengths in suite.items()})
    if not isinstance(suite, str) or suite not in TABLES:
        raise unknown("suite", suite, TABLES, 'A table such as {"rotation": [15, 30]} is a suite too.')
    return _built_in(suite)


@cache
def _built_in(name: str) -> Suite:
    return Suite(name, find_suite(TABLES[name]).rows)


def _row(name: str, strengths: object) -> list[Treatment]:
    find_corruption(name)
    if isinstance(strengths, str | Mapping | set) or not isinstance(strengths, Iterable):
        raise RobustcheckError(
            f"The suite's {name} must be a list, one entry per severity, got {strengths!r}."
        )
    row = [Treatment.of(name, strength) for strength in strengths]
    if not row:
        raise RobustcheckError(f"The suite's {name} has no values, so it would test nothing.")
    return row
