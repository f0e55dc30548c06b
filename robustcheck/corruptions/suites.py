"""Suites: named sets of treatments, by corruption and severity."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from robustcheck.corruptions.registry import CORRUPTIONS, find_corruption
from robustcheck.corruptions.tables import EXTRAS, SAVED_AT, TABLES
from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import RobustcheckError, unknown, whole_number


@dataclass(frozen=True)
class Suite:
    name: str
    rows: dict[str, list[Treatment]]
    guests: tuple[str, ...] = ()

    @property
    def members(self) -> list[str]:
        """The corruptions that run unless others are named."""
        return [name for name in self.rows if name not in (*EXTRAS.get(self.name, ()), *self.guests)]

    def row(self, corruption: str) -> list[Treatment]:
        if corruption not in self.rows:
            advice = (
                "It runs in another suite, or from a table of values." if corruption in CORRUPTIONS else ""
            )
            raise unknown(f"corruption in suite {self.name}:", corruption, self.rows, advice)
        return self.rows[corruption]

    def with_guests(self, names: Iterable[str]) -> Suite:
        """Add those of `names` that are a user's corruptions with severities of their own."""
        guests = {
            name: _row(name, CORRUPTIONS[name].severities, SAVED_AT.get(self.name))
            for name in names
            if name not in self.rows and name in CORRUPTIONS and CORRUPTIONS[name].severities
        }
        return replace(self, rows=self.rows | guests, guests=tuple(guests)) if guests else self

    def with_frost(self, photographs: object) -> Suite:
        """Blend in a folder of photographs in place of the drawn ice."""
        first = self.row("frost")[0]
        key = first.corruption.parameters({**first.parameters, "photographs": photographs})["photographs"]
        row = [
            replace(each, parameters={**each.parameters, "photographs": key}) for each in self.row("frost")
        ]
        return replace(self, rows={**self.rows, "frost": row})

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


def default_suite(height: int, width: int) -> str:
    """ImageNet-C's constants would wipe out a small image."""
    return "cifar-c" if max(height, width) <= 64 else "imagenet-c"


@cache
def _built_in(name: str) -> Suite:
    return Suite(name, {key: _row(key, row, SAVED_AT.get(name)) for key, row in TABLES[name].items()})


def _row(name: str, strengths: object, saved_at: int | None = None) -> list[Treatment]:
    find_corruption(name)
    if isinstance(strengths, str | Mapping | set) or not isinstance(strengths, Iterable):
        raise RobustcheckError(
            f"The suite's {name} must be a list, one entry per severity, got {strengths!r}."
        )
    row = [replace(Treatment.of(name, strength), saved_at=saved_at) for strength in strengths]
    if not row:
        raise RobustcheckError(f"The suite's {name} has no values, so it would test nothing.")
    return row
