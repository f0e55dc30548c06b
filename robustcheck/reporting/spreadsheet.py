"""results.csv: a row for each cell."""

import csv
import io
import json
import re

from robustcheck.reporting.views import one_line
from robustcheck.results.schema import (
    Document,
)

_NAMES = ("model", "data", "suite", "corruption", "group", "severity", "parameters", "verdict", "images")
_FIGURES = ("accuracy", "clean_accuracy", "index", "degradation", "loss", "precision", "recall", "f1")
_MORE = ("top5_accuracy", "balanced_accuracy", "calibration_error")
_RANGES = ("accuracy_low", "accuracy_high", "index_low", "index_high")
_SCORES = ("metric", "score", "clean_score", "score_low", "score_high")

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(
    rf"[=+\-@'$(.#]|\d[\d\W]*(e[-+]?\d+|[ap]m|({_MONTHS})[a-z]*[\d\W]*)?$|({_MONTHS})[a-z]*\W*\d[\d\W]*$|(true|false)$",
    re.IGNORECASE,
)

# A later release adds columns only at the end.
SIGNATURE = ",".join((*_NAMES, *_FIGURES))


def csv_report(document: Document) -> str:
    file = io.StringIO()
    file.write("\ufeff")  # Excel needs it to read UTF-8.
    writer = csv.writer(file)
    added = [
        *dict.fromkeys(n for each in document.subjects for n in each.metrics if n not in (*_FIGURES, *_MORE))
    ]
    writer.writerow([*_NAMES, *_FIGURES, *_MORE, *_RANGES, "baseline_drop", "estimate", *_SCORES, *added])
    # Quoting all text keeps a ; in a name whole for a spreadsheet that splits on it.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for cell in document.cells:
        values = {**dict(cell), "parameters": json.dumps(cell.parameters)}
        row = [values.get(name) for name in (*_NAMES, *_FIGURES, *_MORE)]
        row += [
            *(cell.score_interval if cell.metric == "accuracy" else (None, None)),
            *(cell.index_interval or (None, None)),
        ]
        row += [cell.baseline and cell.baseline.drop, int(cell.estimate)]
        row += [cell.metric, cell.score, cell.clean_score, *cell.score_interval, *map(values.get, added)]
        writer.writerow([_as_text(value) if isinstance(value, str) else value for value in row])
    return file.getvalue()


def _as_text(text: str) -> str:
    """A spreadsheet would run =A1 as a formula, and turn 007, 1e5 or MAR-1 into a number or a date."""
    text = one_line(text)
    return f"'{text}" if _CONVERTED.match(text) else text
