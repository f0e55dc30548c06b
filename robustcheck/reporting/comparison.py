"""Models that met the same images under the same suite, side by side."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robustcheck.gates.means import index_draws, mean_of, shares_right
from robustcheck.reporting.views import GridView
from robustcheck.stats.bootstrap import bootstrap_p_value, paired
from robustcheck.stats.intervals import copies_of, index_gap_p_value

Place = tuple[str, int]  # corruption and severity


class Standing(NamedTuple):
    name: str
    indexes: list[float]
    leader: int | None
    is_clear: bool | None  # None where a cell is an estimate


@dataclass(frozen=True)
class ModelComparison:
    views: list[GridView]

    @property
    def title(self) -> str:
        grid = self.views[0].grid
        return f"{grid.data}, suite {grid.suite}"

    @property
    def corruptions(self) -> list[str]:
        return list(dict.fromkeys(name for view in self.views for name in view.corruptions))

    @cached_property
    def rated(self) -> list[GridView]:
        """Those that have an index."""
        return [view for view in self.views if not view.subject.index_refused]

    def shared(self) -> dict[str, list[Place]]:
        """By corruption, the cells that every rated model has."""
        rows: dict[str, list[Place]] = {}
        for place in self.rated[0].cells if self.rated else []:
            if all(place in view.cells for view in self.rated):
                rows.setdefault(place[0], []).append(place)
        return rows

    def standings(self) -> list[Standing]:
        rows = self.shared() if len(self.rated) > 1 else {}
        if len(rows) > 1 and all(view.grid.complete for view in self.rated):
            rows["all corruptions"] = [place for places in rows.values() for place in places]
        return [self._standing(name, places, 0.05 / len(rows)) for name, places in rows.items()]

    def _standing(self, name: str, places: list[Place], level: float) -> Standing:
        rows = [[view.cells[place] for place in places] for view in self.rated]
        indexes = [mean_of(cells, "index") for cells in rows]
        first, second = sorted(range(len(indexes)), key=lambda at: -indexes[at])[:2]
        leader = first if indexes[first] - indexes[second] > 1e-12 else None
        if any(cell.estimate for cells in rows for cell in cells):
            return Standing(name, indexes, leader, None)
        if (clean := self.rated[first].subject.clean).draws is not None:
            gaps = np.subtract(
                *paired(*(index_draws(self.rated[at].subject.clean, rows[at])[1] for at in (first, second)))
            )
            chance = bootstrap_p_value(indexes[first] - indexes[second], gaps, clean.step / clean.score)
            return Standing(name, indexes, leader, chance < level)
        answers = [(self.rated[at].subject.clean.correct, shares_right(rows[at])) for at in (first, second)]
        copies = copies_of(self.rated[first].subject.image_keys)
        return Standing(name, indexes, leader, index_gap_p_value(*answers, copies=copies) < level)


def comparisons(views: list[GridView]) -> list[ModelComparison]:
    """Every grid that has figures is in exactly one."""
    groups: list[list[GridView]] = []
    for view in views:
        if view.cells:
            group = next(
                (group for group in groups if all(_are_comparable(view, other) for other in group)), None
            )
            if group is None:
                groups.append(group := [])
            group.append(view)
    return [*map(ModelComparison, groups)]


def _are_comparable(one: GridView, other: GridView) -> bool:
    def declared(view: GridView) -> object:
        return view.grid.suite, [(cell.corruption, cell.severity) for cell in view.grid.declared]

    def treatments(view: GridView) -> str:
        return json.dumps([view.cells[p].parameters for p in sorted(one.cells.keys() & other.cells.keys())])

    return (
        one.grid.model != other.grid.model
        and declared(one) == declared(other)
        and all(
            getattr(one.subject, key) == getattr(other.subject, key)
            for key in ("absent_classes_masked", "metric", "image_keys")
        )
        and treatments(one) == treatments(other)
    )
