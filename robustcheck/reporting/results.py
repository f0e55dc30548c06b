"""The results document: a run's records, put together and given their verdicts."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import Any

from robustcheck.errors import RobustcheckError
from robustcheck.files import without_folders
from robustcheck.gates.mce import Comparison, Reference, mean_corruption_error
from robustcheck.gates.sameness import is_same_loss

FORMAT = 1

Record = dict[str, Any]

# What a study's later subjects leave to the one that their `images_as` names.
IMAGE_FACTS = ("image_ids", "image_keys", "labels")


class Results:
    """Takes journal entries in any order and from any process."""

    def __init__(self, root: Path | None = None) -> None:
        """Messages give their paths from `root`."""
        self._root = root
        self.is_saved = False  # as the baseline
        self._uncompared: list[str] | None = None
        self.tests: dict[str, Record] = {}
        self.declared: dict[str, Record] = {}  # the tests of a whole run, in their order
        self.conflicts: list[str] = []
        self.flipped: dict[str, list[Record]] = {}  # pictures, which the document never holds
        self._run: Record | None = None
        self._records: dict[str, dict[str, Record]] = {
            kind: {}
            for kind in ("subjects", "grids", "cells", "breaking_points", "work", "studies", "members")
        }

    def add(self, entry: Record) -> None:
        self._run = self._run or entry.get("run")
        self.flipped |= entry.get("flipped", {})
        if (left := entry.get("uncompared")) is not None:  # What any worker or job compared, is.
            self._uncompared = [
                *filter(set(left).__contains__, left if self._uncompared is None else self._uncompared)
            ]
        # Workers cannot see each other's models.
        for subject in entry.get("subjects", []):
            first = self._records["subjects"].get(subject["id"], subject)
            if not is_same_loss(first["clean"]["loss"], subject["clean"]["loss"]):
                self.conflicts.append(
                    f"Two different models are named {subject['model']!r}. Give each its own name=."
                )
        for kind, records in self._records.items():
            for record in entry.get(kind, []):
                # In a quick run, a later test may have taken a cell further.
                if record.get("images", 0) >= records.get(record["id"], {}).get("images", 0):
                    records[record["id"]] = record

    def add_test(self, name: str, outcome: str, message: str | None, judged: Sequence[Record]) -> None:
        message = message and without_folders(message, self._root)
        test = self.tests.setdefault(
            name, {"name": name, "outcome": outcome, "message": message, "judged": []}
        )
        test["judged"] = list(judged) or test["judged"]
        # Of two jobs' outcomes, a skip says least.
        if test["outcome"] != "failed" and (outcome != "skipped" or not test["judged"] or judged):
            test.update(outcome=outcome, message=message)

    def document(self, partial: Sequence[str] = (), errors: Sequence[str] = ()) -> Record:
        """`partial` gives the reasons why tests were left out, `errors` what went wrong outside them."""
        self._put_in_order()
        verdicts: dict[str, list[Record]] = {}
        for test in self.tests.values():
            for item in test["judged"]:
                verdicts.setdefault(item["id"], []).append({"outcome": test["outcome"], **item})
        cells = {key: _judged(cell, verdicts.get(key, [])) for key, cell in self._records["cells"].items()}
        subjects = subjects_of({"subjects": self._records["subjects"].values()})
        grids = [
            _judged(
                {**grid, **_scores(grid, cells, subjects[grid["subject"]])},
                verdicts.get(key, []),
            )
            for key, grid in self._records["grids"].items()
        ]
        ran = {name for name, test in self.tests.items() if test["outcome"] != "skipped"}
        unrun = len(self.declared.keys() - ran)
        reasons = [f"{unrun} of {len(self.declared)} gate tests did not run"] * bool(unrun) + list(partial)
        if missing := {cell["id"] for grid in grids for cell in grid["declared"]} - cells.keys():
            reasons.append(f"{len(missing)} of {len(missing) + len(cells)} declared cells have no figures")
        members = self._records["members"].values()
        studies = [
            {
                **study,
                "members": [
                    {key: each[key] for key in ("subject", "recipe")}
                    for each in members
                    if each["study"] == name
                ],
            }
            for name, study in self._records["studies"].items()
        ]
        for study in studies:
            if left := study["trainings"] - len(study["members"]):
                reasons.append(f"study {study['name']} lacks {left} of its {study['trainings']} trainings")
        verdict = verdict_of([*(test["outcome"] for test in self.tests.values()), *["saved"] * self.is_saved])
        return {
            "format": FORMAT,
            "generator": "robustcheck",
            "verdict": "failed" if errors or verdict == "failed" else "partial" if reasons else verdict,
            "partial": bool(reasons),
            "partial_reasons": [without_folders(reason, self._root) for reason in reasons],
            "errors": [without_folders(error, self._root) for error in errors],
            "saved": self.is_saved,
            "uncompared": self._uncompared,
            "run": self._run,
            "tests": [
                {**test, "judged": [item["id"] for item in test["judged"]]} for test in self.tests.values()
            ],
            "declared_tests": list(self.declared.values()) if unrun else [],
            "studies": studies,
            "grids": grids,
            "cells": list(cells.values()),
            "breaking_points": list(self._records["breaking_points"].values()),
            "subjects": [{**each, **self._work(key)} for key, each in self._records["subjects"].items()],
        }

    def _put_in_order(self) -> None:
        """That of the tests' declaration, whichever worker or job finished first."""
        if not self.declared:
            return
        records = self._records
        self.tests = _ordered(self.tests, self.declared)
        grids_of = {cell["id"]: key for key, grid in records["grids"].items() for cell in grid["declared"]}
        judged = (item["id"] for test in self.tests.values() for item in test["judged"])
        grids = records["grids"] = _ordered(records["grids"], (grids_of.get(key, key) for key in judged))
        cells = (cell["id"] for grid in grids.values() for cell in grid["declared"])
        records["cells"] = _ordered(records["cells"], cells)
        records["subjects"] = _ordered(records["subjects"], (grid["subject"] for grid in grids.values()))

    @property
    def has_compared(self) -> bool:
        return self._uncompared is not None

    def stopped_by(self, error: BaseException) -> Record:
        """The document of a run that got no further."""
        if isinstance(error, KeyboardInterrupt):
            return self.document(partial=["the run was interrupted"])
        return self.document(errors=[(str(error).splitlines() or [type(error).__name__])[0]])

    def _work(self, subject: str) -> Record:
        parts = [each for each in self._records["work"].values() if each["subject"] == subject]
        return {
            "images_run": sum(each["images_run"] for each in parts),
            "ran_as": sorted({form for each in parts for form in each["ran_as"]}),
            **{
                key: next(filter(None, (each.get(key) for each in parts)), None)
                for key in ("not_cached", "speed_advice")
            },
        }


def _ordered(records: dict[str, Record], keys: Iterable[str]) -> dict[str, Record]:
    """Those that `keys` leaves out come last."""
    return {key: records[key] for key in keys if key in records} | records


def subjects_of(document: Record) -> dict[str, Record]:
    """By id, each with its images."""
    subjects = {subject["id"]: subject for subject in document["subjects"]}

    def whole(subject: Record) -> Record:
        source = subjects.get(subject.get("images_as"))
        return subject | {key: whole(source)[key] for key in IMAGE_FACTS} if source else subject

    return {key: whole(subject) for key, subject in subjects.items()}


def verdict_of(outcomes: Iterable[str]) -> str:
    seen = set(outcomes)
    return next(
        (outcome for outcome in ("failed", "xfailed", "saved", "passed") if outcome in seen), "measured"
    )


def _judged(record: Record, verdicts: list[Record]) -> Record:
    verdict = {"verdict": verdict_of(each["outcome"] for each in verdicts)}
    return {
        **verdict,
        **record,
        **verdict,  # A merged record has its job's.
        "checks": [check for each in verdicts for check in each["checks"]],
        "baseline": next((each["baseline"] for each in verdicts if each["baseline"]), None),
    }


def _scores(grid: Record, cells: dict[str, Record], subject: Record) -> Record:
    """Whole-grid scores, which exist only when every declared cell has figures."""
    members = [cells[cell["id"]] for cell in grid["declared"] if cell["id"] in cells]
    complete = len(members) == len(grid["declared"])
    has_index = complete and members[0]["index"] is not None
    return {
        "complete": complete,
        "estimate": any(cell.get("estimate") for cell in members),
        "mean_accuracy": mean(cell["accuracy"] for cell in members) if complete else None,
        "mean_index": mean(cell["index"] for cell in members) if has_index else None,
        "worst": min(members, key=lambda cell: cell["accuracy"])["id"] if complete else None,
        **(
            mean_intervals(members, subject)
            if has_index
            else {"mean_accuracy_interval": None, "mean_index_interval": None}
        ),
        "groups": _groups(members) if has_index else None,
        **_mce([cells[key] for key in grid["mce_cells"]] if complete else []),
    }


def right_answers(figures: Record) -> Any:
    """A record's `correct`, as an array of booleans."""
    import numpy as np

    return np.frombuffer(figures["correct"].encode(), np.uint8) == ord("1")


def mean_intervals(cells: list[Record], subject: Record) -> Record:
    # Every pytest run imports this module, and few get as far as needing these.
    import numpy as np

    from robustcheck.gates.copies import copies_of
    from robustcheck.gates.intervals import Paired

    if any(cell.get("estimate") for cell in cells):
        return {
            f"mean_{figure}_interval": np.mean(
                [cell[f"{figure}_interval"] if cell["estimate"] else [cell[figure]] * 2 for cell in cells],
                axis=0,
            ).tolist()
            for figure in ("accuracy", "index")
        }
    clean, *corrupted = map(right_answers, (subject["clean"], *cells))
    paired = Paired.of(clean, np.mean(corrupted, axis=0)).without_copies(copies_of(subject["image_keys"]))
    return {f"mean_{figure}_interval": paired.interval(figure) for figure in ("accuracy", "index")}


def _groups(cells: list[Record]) -> Record:
    return {
        group: {
            f"mean_{figure}": mean(cell[figure] for cell in cells if cell["group"] == group)
            for figure in ("accuracy", "index")
        }
        for group in dict.fromkeys(cell["group"] for cell in cells)
    }


def _mce(cells: list[Record]) -> Record:
    scores: Record = {"mce": None, "relative_mce": None, "mce_reference": None}
    if cells and all(cell["reference"] for cell in cells):
        pairs = [
            Comparison(
                cell["corruption"], cell["accuracy"], cell["clean_accuracy"], Reference(**cell["reference"])
            )
            for cell in cells
        ]
        scores["mce_reference"] = pairs[0].reference.model
        with suppress(RobustcheckError):  # A reference with no errors leaves them undefined.
            scores["mce"] = mean_corruption_error(pairs)
            scores["relative_mce"] = mean_corruption_error(pairs, relative=True)
    return scores
