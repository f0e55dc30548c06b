"""Models trained from one recipe with different pollution and seeds, as means and standard deviations."""

import json
from collections.abc import Sequence
from statistics import mean, stdev
from typing import NamedTuple

from robustcheck.reporting.results import Record


class Spread(NamedTuple):
    """Over seeds. With one seed there is no deviation."""

    mean: float
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(mean(values), stdev(values) if len(values) > 1 else None)


class Dose(NamedTuple):
    """One share of pollution. `accuracy` and `loss` are under the polluting corruption."""

    share: float
    runs: int
    accuracy: Spread
    clean_accuracy: Spread
    loss: Spread
    clean_loss: Spread


class Sweep(NamedTuple):
    architecture: str
    corruption: str
    parameters: Record
    doses: list[Dose]

    @property
    def setting(self) -> str:
        return " ".join([self.corruption, *(f"{name}={value}" for name, value in self.parameters.items())])


def sweeps(document: Record) -> list[Sweep]:
    """A model trained on clean images counts as a share of 0 in every setting."""
    families: dict[str, list[Record]] = {}
    cells: dict[str, list[Record]] = {}
    for cell in document["cells"]:
        cells.setdefault(cell["subject"], []).append(cell)
    for subject in document["subjects"]:
        if subject["training"]:
            recipe = {**subject["training"]["recipe"], "seed": None, "pollution": None}
            families.setdefault(json.dumps([recipe, subject["data_digest"]], sort_keys=True), []).append(
                subject
            )
    found = []
    for family in families.values():
        pollutions = [subject["training"]["recipe"]["pollution"] or {"share": 0} for subject in family]
        settings = [{**each, "share": None} for each in pollutions if each.get("corruption")]
        for setting in (each for at, each in enumerate(settings) if each not in settings[:at]):
            runs: dict[float, list[tuple[Record, Record]]] = {}
            for subject, pollution in zip(family, pollutions, strict=True):
                matches = (c for c in cells.get(subject["id"], []) if _is_under(c, setting))
                if (not pollution["share"] or {**pollution, "share": None} == setting) and (
                    match := next(matches, None)
                ):
                    runs.setdefault(pollution["share"], []).append((match, subject["clean"]))
            if len(runs) > 1:
                architecture = family[0]["training"]["recipe"]["architecture"]
                doses = [_dose(share, runs[share]) for share in sorted(runs)]
                found.append(Sweep(architecture, setting["corruption"], setting["parameters"], doses))
    return found


def _is_under(cell: Record, setting: Record) -> bool:
    return all(cell[key] == setting[key] for key in ("corruption", "parameters")) and not cell["jpeg_pass"]


def _dose(share: float, runs: list[tuple[Record, Record]]) -> Dose:
    spreads = (
        Spread.of([run[side][name] for run in runs]) for name in ("accuracy", "loss") for side in (0, 1)
    )
    return Dose(share, len(runs), *spreads)
