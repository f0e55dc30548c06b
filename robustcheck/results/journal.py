"""From cells and summaries to records."""

from collections.abc import Iterable
from dataclasses import asdict
from math import isnan, nan
from typing import Any

import numpy as np

from robustcheck.data.labels import is_synset
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.files import portable
from robustcheck.gates.cell import Cell
from robustcheck.gates.drops import SampledChange
from robustcheck.gates.evaluator import Evaluator
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.measurement import figure_from_hits
from robustcheck.gates.quick import Pool
from robustcheck.gates.summary import Summary
from robustcheck.results import schema
from robustcheck.results.flipped import flipped_images
from robustcheck.results.provenance import provenance
from robustcheck.results.replaying import Replay, StoredSubject
from robustcheck.stats.bootstrap import as_stored
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Message


class Journal:
    """Writes down what has been measured, each thing once. It never makes a model run."""

    def __init__(self, run: Evaluator) -> None:
        self._run = run
        self._written: set[str] = set()
        self._uncompared: list[str] | None = None

    def entry(self, judged: Iterable[tuple[Summary, Cell | Summary]]) -> schema.Entry:
        """The records that are new, and for each of `judged` its id and its checks."""
        entry, run = schema.Entry(), self._run
        for summary, item in (pair for pair in judged if pair[1].was_read):
            if self._is_new("run"):
                entry.run = run.document.run if isinstance(run, Replay) else provenance(run)
            is_new = self._is_new((subject := item.subject).id)
            if isinstance(subject, LiveSubject):
                entry.subjects += [_subject(subject, summary.cells[0])] if is_new else []
                entry.work[subject.passes.name] = _work(subject)
            elif isinstance(subject, StoredSubject) and is_new:
                entry.subjects.append(subject.record.model_copy())
            grid_id = digest([cell.id for cell in summary.cells])
            if summary.uses_grid and self._is_new(grid_id):
                entry.grids.append(_grid(grid_id, summary))
            for cell in [item] if isinstance(item, Cell) else item.cells:
                if cell.is_measured and self._is_new(f"{cell.id} {cell.so_far.images}"):
                    entry.cells.append(_cell(cell))
                    if run.settings.report_images and isinstance(subject, LiveSubject):
                        entry.flipped[cell.id] = flipped_images(cell, subject.passes.inputs)
            for point in summary.breaking_points:
                record = {"subject": subject.id, **asdict(point), "text": str(point)}
                entry.breaking_points.append(schema.BreakingRecord(id=digest(record), **record))
            entry.judged.append(_judged(item.id if isinstance(item, Cell) else grid_id, item))
        if (uncompared := run.baselines.uncompared()) != self._uncompared:
            entry.uncompared = self._uncompared = uncompared
        return entry

    def _is_new(self, key: str) -> bool:
        new = key not in self._written
        self._written.add(key)
        return new


def _judged(key: str, item: Cell | Summary) -> schema.Judged:
    record = schema.Judged(
        id=key,
        notes=item.notes,
        checks=[schema.CheckRecord(**asdict(c), passed=c.passed) for c in item.checks],
    )
    cells = [item] if isinstance(item, Cell) else item.cells
    if cells[0].subject.run.error_budget and not cells[0].is_share_right:
        record.notes.append(f"Not quick: {item.metric} is no share of right answers, so every image ran.")
    if len(cells) > 1 and all(cell.is_measured for cell in cells) and any(cell.estimate for cell in cells):
        low, high = (pool := Pool(cells)).look().hits_range()
        record.mean_range = low / pool.total, high / pool.total
    if change := item.baseline_change:
        figures = {
            **change.paired._asdict(),
            "drop_interval": change.interval,
            "estimate": isinstance(change, SampledChange),
        }
        record.baseline = schema.ChangeRecord(drop=change.drop, **figures)
    return record


def _subject(subject: LiveSubject, cell: Cell) -> schema.SubjectRecord:
    names, aliases, targets = subject.clean.class_names, subject.model.class_aliases, subject.clean.targets
    record = schema.SubjectRecord(
        id=subject.id,
        **subject.facts,
        task=subject.task.name,
        metrics={name: subject.clean.metrics[name].title for name in _recorded(subject.clean)},
        images=len(subject.data),
        images_available=len(subject.data.whole),
        preprocessing=subject.model.preprocessing.record(),
        index_refused=subject.refusal and str(Message.lines(subject.refusal)),
        weights_digest=subject.digests.weights,
        code_digest=subject.digests.code,
        declaration_digest=subject.model.declaration,
        data_digest=subject.data.fingerprint,
        training=portable(subject.model.training),
        clean=schema.Figures(**_figures(cell, is_clean=True)),
        classes=names,
        image_ids=list(subject.data.ids),
        image_keys=subject.image_keys,
        labels=targets.tolist() if targets.ndim == 1 else [np.flatnonzero(row).tolist() for row in targets],
        slices=subject.slices,
    )
    if aliases and any(map(is_synset, names)):  # They get words.
        pairs = zip(names, aliases, strict=True)
        record.class_titles = [known[1] if is_synset(name) and known[1:] else name for name, known in pairs]
    if targets.ndim > 1:
        record.class_titles = [*(record.class_titles or names), "(missed)"]
    return record


def _work(subject: LiveSubject) -> schema.Work:
    """So far, in this process."""
    scorer = subject.passes.scorer
    return schema.Work(
        id=subject.id,
        images_run=scorer.images_run,
        ran_as=sorted(scorer.runner.forms),
        not_cached=subject.passes.cache.why_not,
        speed_advice=scorer.runner.speed_advice,
    )


def _grid(key: str, summary: Summary) -> schema.GridRecord:
    return schema.GridRecord(
        id=key,
        subject=summary.subject.id,
        model=summary.model,
        data=summary.data,
        suite=summary.cells[0].suite,
        metric=summary.metric,
        suite_follows_size=summary.grid.follows_size,
        mce_cells=[cell.id for cell in summary.suite_cells],
        declared=[schema.Place(id=c.id, corruption=c.corruption, severity=c.severity) for c in summary.cells],
    )


def _cell(cell: Cell) -> schema.CellRecord:
    record = schema.CellRecord(
        id=cell.id,
        subject=cell.subject.id,
        model=cell.model,
        data=cell.data,
        group=cell.group,
        **cell.facts,
        clean_score=cell.clean_score,
        **({"clean_accuracy": cell.clean.accuracy} if "accuracy" in cell.clean.metrics else {}),
        # A reference model would have to run on every image.
        reference=None if cell.estimate and cell.grid.reference else cell.reference,
        estimate=cell.estimate is not None,
        **({"places": cell.seen.tolist()} if cell.estimate else {}),
        **_figures(cell),
    )

    if cell.estimate:
        low, high = (pool := Pool([cell])).look().hits_range()
        record.score_interval = low / pool.total, high / pool.total
        if cell.subject.refusal is None:
            hits = record.score * pool.total
            record.index, record.degradation = (
                figure_from_hits(figure, hits, cell.clean) for figure in ("index", "degradation")
            )
            record.index_interval = low / cell.clean.hits, high / cell.clean.hits
    elif cell.subject.refusal is None:
        record.index, record.degradation, record.index_interval = (
            cell.index,
            cell.degradation,
            cell.index_interval,
        )
    return record


def _scores(outcomes: Outcomes) -> dict[str, Any]:
    try:
        score = outcomes.score
    except RobustcheckError:  # A user's metric need have no value for a slice.
        score = nan
    values = {"score": score, **{name: outcomes.value(name) for name in _recorded(outcomes)}}
    draws = None if isnan(score) else outcomes.draws
    return {
        "images": outcomes.images,
        "metric": outcomes.chosen.name,
        **{name: None if isnan(value) else value for name, value in values.items()},
        "score_interval": None if isnan(score) else outcomes.interval(outcomes.chosen),
        **({} if draws is None else {"draws": as_stored(draws), "step": outcomes.step}),
        "confusions": outcomes.confusions.tolist(),
    }


def _recorded(outcomes: Outcomes) -> list[str]:
    """Those that cost a sort only if they were asked for."""
    return [
        name
        for name, each in outcomes.metrics.items()
        if (
            name in outcomes.values
            if outcomes.is_saved
            else not each.needs_outputs or each is outcomes.chosen
        )
    ]


def _figures(cell: Cell, is_clean: bool = False) -> dict[str, Any]:
    def of_slice(name: str, value: str, part: Cell) -> schema.SliceFigures:
        if not is_clean:
            return schema.SliceFigures(**_scores(part.corrupted))
        scores = _scores(part.clean)
        reason = (
            "it has no score."
            if scores["score"] is None
            else cell.subject.slice_refusal(part.clean, name, value)
        )
        return schema.SliceFigures(**scores, index_refused=reason)

    outcomes = cell.clean if is_clean else cell.so_far
    cell.require_score(outcomes)
    slices = cell.slices if is_clean or not cell.estimate else {}
    return {
        **_scores(outcomes),
        "correct": (outcomes.correct.astype("u1") + ord("0")).tobytes().decode(),
        "slices": {
            name: {v: of_slice(name, v, part) for v, part in parts.items()} for name, parts in slices.items()
        },
    }
