"""From cells and summaries to the plain records that results.json holds."""

import platform
import subprocess
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from robustcheck import __version__
from robustcheck.data.labels import is_synset
from robustcheck.digests import digest
from robustcheck.evaluation.cell import Cell
from robustcheck.evaluation.run import Run
from robustcheck.evaluation.subject import Subject
from robustcheck.evaluation.summary import Summary
from robustcheck.files import portable
from robustcheck.gates.metrics import Metrics, figure_from_hits
from robustcheck.reporting.flipped import flipped_images
from robustcheck.reporting.results import Record


class Journal:
    """Writes down what has been measured, each thing once. It never makes a model run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._written: set[str] = set()
        self._uncompared: list[str] | None = None

    def entry(self, judged: Iterable[tuple[Summary, Cell | Summary]]) -> Record:
        """The records that are new, and for each of `judged` its id and its checks."""
        entry: Record = {
            "subjects": [],
            "grids": [],
            "cells": [],
            "breaking_points": [],
            "judged": [],
            "work": [],
        }
        for summary, item in judged:
            subject = item.subject
            if not item.was_read:
                continue
            if self._is_new("run"):
                entry["run"] = self._run.origin or provenance(self._run)
            if self._is_new(subject.id):
                entry["subjects"].append(subject.record or _subject(subject))
            if not subject.record:
                entry["work"].append(_work(subject))
            grid_id = digest([_cell_id(cell) for cell in summary.cells])
            if summary.uses_grid and self._is_new(grid_id):
                entry["grids"].append({"id": grid_id, **_grid(summary)})
            for cell in [item] if isinstance(item, Cell) else item.cells:
                if cell.is_measured and self._is_new(f"{_cell_id(cell)} {cell.so_far.images}"):
                    entry["cells"].append(_cell(cell))
                    if self._run.settings.report_images:
                        entry.setdefault("flipped", {})[_cell_id(cell)] = flipped_images(cell)
            for point in summary.breaking_points:
                record = {"subject": subject.id, **asdict(point), "text": str(point)}
                entry["breaking_points"].append({"id": digest(record), **record})
            entry["judged"].append(
                {
                    "id": _cell_id(item) if isinstance(item, Cell) else grid_id,
                    "checks": [{**asdict(check), "passed": check.passed} for check in item.checks],
                    "baseline": item.baseline_change and item.baseline_change.record(),
                }
            )
        if (uncompared := self._run.baselines.uncompared()) != self._uncompared:
            entry["uncompared"] = self._uncompared = uncompared
        return entry

    def _is_new(self, key: str) -> bool:
        new = key not in self._written
        self._written.add(key)
        return new


def properties(item: Cell | Summary) -> Record:
    """A test's JUnit properties: what it is about, and the figures that exist."""
    names = ["model", "data"]
    cells = [item] if isinstance(item, Cell) else item.cells
    if isinstance(item, Cell):
        names += ["corruption", "severity"]
    if all(cell.is_measured and not cell.estimate for cell in cells):
        names += ["clean_accuracy", *(["images", "accuracy", "loss"] if item in cells else ["mean_accuracy"])]
        if item.subject.refusal is None:
            names += ["index", "degradation"] if item in cells else ["mean_index"]
    return {name: getattr(item, name) for name in names}


def provenance(run: Run) -> Record:
    libraries = {name: version(name) for name in ("torch", "torchvision", "timm", "numpy", "pillow")}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "seed": run.settings.seed,
        "limit": run.settings.limit,
        "device": run.workshop.describe_device(),
        "precision": run.settings.precision,
        "platform": f"{platform.system()} {platform.machine()}",
        "commit": current_commit(run.settings.root),
        "versions": {"robustcheck": __version__, "python": platform.python_version(), **libraries},
    }


def current_commit(root: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*", "--abbrev=12"]
    try:
        found = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=10)
    except OSError, subprocess.TimeoutExpired:
        return None
    return found.stdout.strip() or None


def _subject(subject: Subject) -> Record:
    return {
        "id": subject.id,
        **subject.facts,
        "images": len(subject.data),
        "images_available": len(subject.data.whole),
        "preprocessing": subject.model.preprocessing.record(),
        "index_refused": subject.refusal,
        "weights_digest": subject.digests.weights,
        "code_digest": subject.digests.code,
        "declaration_digest": subject.model.declaration,
        "data_digest": subject.data.fingerprint,
        "training": portable(subject.model.training),
        "clean": _figures(subject.clean),
        "classes": subject.clean.class_names,
        "class_titles": _titles(subject),
        "image_ids": list(subject.data.ids),
        "image_keys": subject.image_keys,
        "labels": subject.clean.targets.tolist(),
    }


def _titles(subject: Subject) -> list[str] | None:
    """Words for classes that are known by their synsets."""
    names, aliases = subject.clean.class_names, subject.model.class_aliases
    if not aliases or not any(map(is_synset, names)):
        return None
    return [
        known[1] if is_synset(name) and known[1:] else name
        for name, known in zip(names, aliases, strict=True)
    ]


def _work(subject: Subject) -> Record:
    """So far, in this process."""
    passes = subject.passes
    return {
        "id": passes.name,
        "subject": subject.id,
        "images_run": passes.images_run,
        "ran_as": sorted(passes.runner.forms),
        "not_cached": passes.why_not_cached,
        "speed_advice": passes.runner.speed_advice,
    }


def _grid(summary: Summary) -> Record:
    return {
        "subject": summary.subject.id,
        "model": summary.model,
        "data": summary.data,
        "suite": summary.cells[0].suite,
        "suite_follows_size": summary.grid.follows_size,
        "mce_cells": [_cell_id(cell) for cell in summary.suite_cells],
        "declared": [
            {"id": _cell_id(cell), "corruption": cell.corruption, "severity": cell.severity}
            for cell in summary.cells
        ],
    }


def _cell_id(cell: Cell) -> str:
    reference = cell.grid.reference
    return digest(
        cell.subject.id, cell.suite, cell.severity, cell.treatment.key, reference and reference.name
    )


def _cell(cell: Cell) -> Record:
    # A reference model would have to run on every image.
    reference = None if cell.estimate and cell.grid.reference else cell.reference
    return {
        "model": cell.model,
        "data": cell.data,
        **cell.facts,
        "clean_accuracy": cell.clean_accuracy,
        **dict.fromkeys(("index", "degradation", "index_interval")),
        "id": _cell_id(cell),
        "subject": cell.subject.id,
        "group": cell.group,
        "reference": reference and reference._asdict(),
        "estimate": cell.estimate is not None,
        **_figures(cell.so_far),
        **_against_clean(cell),
    }


def _against_clean(cell: Cell) -> Record:
    has_index = cell.subject.refusal is None
    if not (estimate := cell.estimate):
        return {name: getattr(cell, name) for name in ("index", "degradation", "index_interval") if has_index}
    figures: Record = {}
    for name in ("accuracy", "index") if has_index else ("accuracy",):
        figures[f"{name}_interval"] = [
            figure_from_hits(name, hits, cell.clean) for hits in estimate.hits_range
        ]
    for name in ("index", "degradation") if has_index else ():
        figures[name] = figure_from_hits(name, estimate.hits, cell.clean)
    return figures


def _figures(metrics: Metrics) -> dict[str, Any]:
    names = ["images", "accuracy", "accuracy_interval", "top5_accuracy", "balanced_accuracy", "loss"]
    names += ["precision", "recall", "f1", "calibration_error"]
    return {
        **{name: getattr(metrics, name) for name in names},
        "correct": (metrics.correct.astype("u1") + ord("0")).tobytes().decode(),
        "confusions": metrics.confusions.tolist(),
    }
