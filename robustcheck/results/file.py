"""results.json: opening any format of it, and writing the latest."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from robustcheck.errors import RobustcheckError, newer_format
from robustcheck.results.schema import FORMAT, Document

# The file has each of these under its metric's name too, as in clean_accuracy.
_SCORES = ("score", "score_interval", "clean_score", "mean_score", "mean_score_interval")
_METRICS_OF_FORMAT_1 = {
    "accuracy": "Accuracy",
    "loss": "Loss",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "top5_accuracy": "Top 5",
    "balanced_accuracy": "",
    "calibration_error": "Calibration",
}


def results_file(path: Path) -> Path:
    return path / "results.json" if path.is_dir() else path


def is_in(results: Path | None, folder: Path) -> bool:
    """Whether a report in `folder` would replace those results."""
    return results is not None and results_file(results).resolve() == (folder / "results.json").resolve()


def read_results(path: Path) -> Document:
    """`path` is the file or its folder."""
    try:
        plain = json.loads(results_file(path).read_bytes())
        if plain["generator"] != "robustcheck":
            raise ValueError("it is another kind of file")
        if plain["format"] > FORMAT:
            raise newer_format(path, plain["format"], FORMAT)
        if plain["format"] == 1:
            _upgrade_1(plain)
        return _whole(Document.model_validate(plain))
    except RobustcheckError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        reason: object = f"it lacks {place!r}" if first["type"] == "missing" else f"{place}: {first['msg']}"
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", error)
    raise RobustcheckError(
        f"Cannot use {results_file(path)} as results: {reason}. "
        "Name the results.json that a run wrote, or its folder."
    )


def _whole(document: Document) -> Document:
    """Its records must fit each other, which the schema cannot say."""
    subjects = document.subject
    for owner in (
        *(each.subject for each in document.grids),
        *(m.subject for s in document.studies for m in s.members),
    ):
        if owner not in subjects:
            raise KeyError(owner)
    passes = [(each.clean, each) for each in document.subjects] + [
        (c, subjects[c.subject]) for c in document.cells
    ]
    for figures, subject in passes:
        for name in subject.metrics:
            figures.value(name)
        images = subject.images if not figures.estimate else figures.images
        if not len(figures.bits) == images <= len(subject.labels) == len(subject.image_keys):
            raise ValueError(f"the figures of {subject.model} do not match its images")
    for cell in document.cells:
        if cell.places and (
            len(cell.places) != cell.images or max(cell.places) >= subjects[cell.subject].images
        ):
            raise ValueError(f"the places of {cell.name} do not match its images")
    return document


def as_json(document: Document) -> dict[str, Any]:
    plain = document.model_dump()
    for record, metric in _scored(plain):
        if any(metric in each.metrics for each in document.subjects):  # A user's own may have any name.
            record |= {key.replace("score", metric): record[key] for key in _SCORES if key in record}
    return plain


def _upgrade_1(plain: dict[str, Any]) -> None:
    """It knew only classification, by accuracy."""
    plain["format"] = 2
    for subject in plain["subjects"]:
        subject |= {"task": "classification", "metrics": _METRICS_OF_FORMAT_1}
    for record in (
        *plain["subjects"],
        *plain["grids"],
        *plain["cells"],
        *(s["clean"] for s in plain["subjects"]),
    ):
        record["metric"] = "accuracy"
    for record, metric in _scored(plain):
        record |= {key: record[old] for key in _SCORES if (old := key.replace("score", metric)) in record}


def _scored(plain: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for record in (*plain["grids"], *plain["cells"], *(each["clean"] for each in plain["subjects"])):
        yield from ((each, record["metric"]) for each in (record, *(record.get("groups") or {}).values()))
