"""A run's records, put together and given their verdicts."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from robustcheck.errors import RobustcheckError
from robustcheck.files import without_folders
from robustcheck.gates import means
from robustcheck.gates.mce import mean_corruption_error
from robustcheck.gates.means import mean_of, means_by_group, worst_of
from robustcheck.results import schema
from robustcheck.results.schema import (
    CellRecord,
    Document,
    Entry,
    GateTest,
    GridRecord,
    Judged,
    SubjectRecord,
)
from robustcheck.stats.intervals import Interval, copies_of
from robustcheck.stats.sameness import is_same_loss


class Results:
    """Takes journal entries in any order and from any process."""

    def __init__(self, root: Path | None = None) -> None:
        """Messages give their paths from `root`."""
        self._root = root
        self.is_saved = False  # as the baseline
        self.uncompared: list[str] | None = None  # None until a test compares with the baseline
        self.tests: dict[str, GateTest] = {}
        self.declared: dict[str, schema.DeclaredTest] = {}  # the tests of a whole run, in their order
        self.conflicts: list[str] = []
        self.flipped: dict[str, list[schema.FlippedImage]] = {}
        self._run: schema.Provenance | None = None
        self._judged: dict[str, Sequence[Judged]] = {}  # by test
        self._subjects: dict[str, SubjectRecord] = {}
        self._grids: dict[str, GridRecord] = {}
        self._cells: dict[str, CellRecord] = {}
        self._breaking_points: dict[str, schema.BreakingRecord] = {}
        self._work: dict[str, schema.Work] = {}
        self._studies: dict[str, schema.StudyRecord] = {}
        self._members: dict[str, dict[str, schema.Member]] = {}  # by study and subject

    def add(self, entry: Entry) -> None:
        self._run = self._run or entry.run
        if (left := entry.uncompared) is not None:  # What any worker or job compared, is.
            self.uncompared = [
                *filter(set(left).__contains__, left if self.uncompared is None else self.uncompared)
            ]
        for subject in entry.subjects:  # Workers cannot see each other's models.
            first = self._subjects.get(subject.id, subject)
            if not is_same_loss(first.clean.value("loss"), subject.clean.value("loss")):
                self.conflicts.append(
                    f"Two different models are named {subject.model!r}. Give each its own name=."
                )
            self._subjects[subject.id] = subject
        for cell in entry.cells:  # In a quick run, a later test may have taken it further.
            if cell.images >= self._cells.get(cell.id, cell).images:
                self._cells[cell.id] = cell
        for study in entry.studies:
            self._studies[study.id] = study
            self._members.setdefault(study.id, {}).update((each.subject, each) for each in study.members)
        self._grids |= {each.id: each for each in entry.grids}
        self._breaking_points |= {each.id: each for each in entry.breaking_points}
        self._work |= entry.work
        self.flipped |= entry.flipped

    def add_test(self, name: str, outcome: str, message: str | None, judged: Sequence[Judged]) -> None:
        first = self.tests.get(name)
        ids = [each.id for each in self._judged.setdefault(name, judged)]
        if judged:
            self._judged[name], ids = judged, [each.id for each in judged]
        # Of two jobs' outcomes, a skip says least.
        if first and (first.outcome == "failed" or (outcome == "skipped" and ids and not judged)):
            outcome, message = first.outcome, first.message
        message = message and without_folders(message, self._root)
        self.tests[name] = GateTest(name=name, outcome=outcome, message=message, judged=ids)

    def document(self, partial: Sequence[str] = (), errors: Sequence[str] = ()) -> Document:
        """`partial` gives the reasons why tests were left out, `errors` what went wrong outside them."""
        self._put_in_order()
        schema.share_images(self._subjects.values())
        verdicts: dict[str, list[tuple[str, Judged]]] = {}
        for name, test in self.tests.items():
            for item in self._judged[name]:
                verdicts.setdefault(item.id, []).append((test.outcome, item))
        cells = {key: _with_verdict(cell, verdicts.get(key, [])) for key, cell in self._cells.items()}
        grids = [_with_verdict(grid, verdicts.get(key, [])) for key, grid in self._grids.items()]
        for grid in grids:
            _add_figures(grid, cells, self._subjects[grid.subject])
        studies = [
            study.model_copy(update={"members": [*self._members[key].values()]})
            for key, study in self._studies.items()
        ]
        unrun = len(
            self.declared.keys() - {name for name, test in self.tests.items() if test.outcome != "skipped"}
        )
        reasons = (
            [f"{unrun} of {len(self.declared)} gate tests did not run", *partial] if unrun else [*partial]
        )
        if missing := {cell.id for grid in grids for cell in grid.declared} - cells.keys():
            reasons.append(f"{len(missing)} of {len(missing) + len(cells)} declared cells have no figures")
        for study in studies:
            if left := study.trainings - len(study.members):
                reasons.append(f"study {study.name} lacks {left} of its {study.trainings} trainings")
        verdict = verdict_of(
            [*(test.outcome for test in self.tests.values()), "saved" if self.is_saved else ""]
        )
        return Document(
            verdict="failed" if errors or verdict == "failed" else "partial" if reasons else verdict,
            partial=bool(reasons),
            partial_reasons=[without_folders(reason, self._root) for reason in reasons],
            errors=[without_folders(error, self._root) for error in errors],
            saved=self.is_saved,
            uncompared=self.uncompared,
            run=self._run,
            tests=[*self.tests.values()],
            declared_tests=[*self.declared.values()] if unrun else [],
            studies=studies,
            grids=grids,
            cells=[*cells.values()],
            breaking_points=[*self._breaking_points.values()],
            subjects=[*map(self._with_work, self._subjects.values())],
        )

    def _put_in_order(self) -> None:
        """That of the tests' declaration, whichever worker or job finished first."""
        if not self.declared:
            return
        self.tests = _ordered(self.tests, self.declared)
        grids_of = {cell.id: key for key, grid in self._grids.items() for cell in grid.declared}
        judged = (key for test in self.tests.values() for key in test.judged)
        grids = self._grids = _ordered(self._grids, (grids_of.get(key, key) for key in judged))
        self._cells = _ordered(self._cells, (cell.id for grid in grids.values() for cell in grid.declared))
        self._subjects = _ordered(self._subjects, (grid.subject for grid in grids.values()))

    def _with_work(self, subject: SubjectRecord) -> SubjectRecord:
        whole, parts = subject.model_copy(), [each for each in self._work.values() if each.id == subject.id]
        whole.images_run = sum(each.images_run for each in parts)
        whole.ran_as = sorted({form for each in parts for form in each.ran_as})
        whole.not_cached = next((each.not_cached for each in parts if each.not_cached), None)
        whole.speed_advice = next((each.speed_advice for each in parts if each.speed_advice), None)
        return whole


def _ordered[Value](records: dict[str, Value], keys: Iterable[str]) -> dict[str, Value]:
    """Those that `keys` leaves out come last."""
    return {key: records[key] for key in keys if key in records} | records


def verdict_of(outcomes: Iterable[str]) -> str:
    seen = set(outcomes)
    return next(
        (outcome for outcome in ("failed", "xfailed", "saved", "passed") if outcome in seen), "measured"
    )


def _with_verdict[Item: Judged](record: Item, verdicts: list[tuple[str, Judged]]) -> Item:
    record = record.model_copy()
    record.verdict = verdict_of(outcome for outcome, _ in verdicts)
    record.checks = [check for _, each in verdicts for check in each.checks]
    record.notes = [*dict.fromkeys(note for _, each in verdicts for note in each.notes)]
    record.baseline = next((each.baseline for _, each in verdicts if each.baseline), None)
    ranges = [each.mean_range for _, each in verdicts if each.mean_range]
    record.mean_range = min(ranges, key=lambda ends: ends[1] - ends[0], default=None)
    return record


def _add_figures(grid: GridRecord, cells: dict[str, CellRecord], subject: SubjectRecord) -> None:
    members = [cells[cell.id] for cell in grid.declared if cell.id in cells]
    vars(grid).update(schema.GridFigures())  # A merged record has its job's.
    grid.complete, grid.estimate = len(members) == len(grid.declared), any(cell.estimate for cell in members)
    if not grid.complete:
        return
    grid.mean_score, grid.worst = mean_of(members, "score"), worst_of(members).id
    if members[0].index is not None:
        grid.mean_index, indexes = mean_of(members, "index"), means_by_group(members, "index")
        grid.mean_score_interval = mean_interval(members, subject, "score")
        grid.mean_index_interval = mean_interval(members, subject, "index")
        if grid.estimate and grid.mean_range:
            (low, high), clean = grid.mean_range, subject.clean.score
            grid.mean_score_interval, grid.mean_index_interval = (low, high), (low / clean, high / clean)
        grid.groups = {
            group: schema.GroupMeans(mean_score=score, mean_index=indexes[group])
            for group, score in means_by_group(members, "score").items()
        }
    suite = [cells[key] for key in grid.mce_cells]
    if suite and (reference := suite[0].reference) and all(cell.reference for cell in suite):
        grid.mce_reference, scores = reference.model, [cell.score for cell in suite]
        with suppress(RobustcheckError):  # A reference with no errors leaves them undefined.
            grid.mce = mean_corruption_error(suite, scores)
            grid.relative_mce = mean_corruption_error(suite, scores, relative=True)


def mean_interval(cells: Sequence[CellRecord], subject: SubjectRecord, figure: str) -> Interval:
    if not any(cell.estimate for cell in cells):
        return means.mean_interval(subject.clean, copies_of(subject.image_keys), cells, figure)
    ends = [
        getattr(cell, f"{figure}_interval") if cell.estimate else [getattr(cell, figure)] * 2
        for cell in cells
    ]
    low, high = np.mean(ends, axis=0).tolist()
    return low, high
