"""report.md."""

import re
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from robustcheck.reporting.results import Record
from robustcheck.reporting.views import GridView, about, grid_views, number, verdict_sentences, with_interval

SIGNATURE = "<!-- Written by robustcheck from results.json. The next run replaces this file. -->"

_GLOSSARY = """\
- **Accuracy**: the share of images whose highest score is the right class.
- **Index**: corrupted accuracy / clean accuracy. At 1, nothing is lost.
- **Degradation**: 100 × (clean − corrupted accuracy) / clean accuracy, in percent.
- **mCE**: error in percent of a reference model's, summed over severities and averaged over corruptions.
  Relative mCE first takes off each model's clean error. AlexNet's figures are for all of ImageNet-C.
- **Loss**: mean cross-entropy.
- **Precision, recall, F1**: plain means over the classes that have images.
- **Top 5**: the share of images whose right class is among the five highest scores.
- **Calibration**: the mean gap between confidence and accuracy, over 15 ranges of confidence.
- **Ranges** in brackets are 95% intervals. The index's is paired: both accuracies are of the same images.
- **Verdict**: the outcome of the cell's tests; *measured* where it had none."""


def markdown_report(document: Record) -> str:
    return "\n\n".join(_blocks(document)) + "\n"


def _blocks(document: Record) -> Iterator[str]:
    yield SIGNATURE
    yield f"# Robustness report: {document['verdict']}"
    yield " ".join(map(_text, verdict_sentences(document)))
    if failures := [test for test in document["tests"] if test["outcome"] == "failed"]:
        yield "## Failures"
        yield _table(["Test", "Reason"], [[_text(t["name"]), _text(t["message"])] for t in failures], text=2)
    for view in grid_views(document):
        yield from _grid_blocks(view)
    if points := document["breaking_points"]:
        yield "## Breaking points"
        yield "\n".join(f"- {_text(point['text'])}" for point in points)
    if run := document["run"]:
        yield "## What was run"
        versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
        facts = {**run, "versions": versions}
        yield "\n".join(
            f"- {key.title()}: {_text(value)}" for key, value in facts.items() if value is not None
        )
        yield "## Terms"
        yield _GLOSSARY


def _grid_blocks(view: GridView) -> Iterator[str]:
    yield f"## {_text(view.title)}"
    yield " ".join(map(_text, view.sentences))
    if checks := view.grid["checks"]:
        rows = [
            [c["figure"], _bound(c), f"{c['value']:.3f}", "passed" if c["passed"] else "**failed**"]
            for c in checks
        ]
        yield _table(
            ["Over the grid", "Bound", "Value", "Verdict"], [[_text(r[0]), *r[1:]] for r in rows], text=2
        )
    if not view.cells:
        return
    yield "Accuracy, with the index in brackets, by severity:"
    yield _table(
        ["Corruption", *map(str, view.severities)],
        [
            [_text(name), *(_brief(view.cells.get((name, s))) for s in view.severities)]
            for name in view.corruptions
        ],
        text=1,
    )
    headers = [
        "Cell",
        "Parameters",
        "Accuracy",
        "Index",
        "Degradation",
        "Loss",
        "Precision",
        "Recall",
        "F1",
        "Top 5",
        "Calibration",
    ]
    clean = ["clean", "", *_figures(view.subject["clean"], "", ""), "", "", ""]
    yield _table(
        [*headers, "From baseline", "Bounds", "Verdict"], [clean, *map(_row, view.cells.values())], text=2
    )


def _brief(cell: Record | None) -> str:
    if cell is None:
        return "-"
    text = f"{about(cell)}{cell['accuracy']:.1%} ({number(cell['index'], '.2f')})"
    return f"**{text} failed**" if cell["verdict"] == "failed" else text


def _row(cell: Record) -> list[str]:
    degradation = "n/a" if cell["degradation"] is None else f"{cell['degradation']:.1f}%"
    return [
        _text(f"{cell['corruption']}-{cell['severity']}"),
        _text(", ".join(f"{name}={value}" for name, value in cell["parameters"].items())),
        *_figures(cell, with_interval(cell, "index", ".3f"), degradation),
        f"{-100 * cell['baseline']['drop'] + 0:+.1f} points" if cell["baseline"] else "",
        ", ".join(map(_bound, cell["checks"])),
        "**failed**" if cell["verdict"] == "failed" else cell["verdict"],
    ]


def _figures(record: Record, index: str, degradation: str) -> list[str]:
    others = (
        f"{record[name]:.3f}"
        for name in ("loss", "precision", "recall", "f1", "top5_accuracy", "calibration_error")
    )
    return [with_interval(record, "accuracy", ".1%"), index, degradation, *others]


def _bound(check: Record) -> str:
    return f"{check['bound']} {check['limit']:g}"


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]], text: int) -> str:
    """The first `text` columns are set left, the figures after them right."""
    alignment = ["left"] * text + ["right"] * (len(headers) - text)
    return tabulate(rows, headers, "pipe", colalign=alignment, disable_numparse=True)


def _text(value: object) -> str:
    """Keep a user's words from acting as markup, HTML, a link or a mention."""
    line = " ".join(str(value).split())
    # An underscore inside a word, and a < or > between spaces, are plain text already.
    markup = r"[\\`*\[\]|&~$#@]|(?<![^\W_])_|_(?![^\W_])|<(?! )|(?<! )>|:(?=//)|(?<=www)\."
    return re.sub(markup, r"\\\g<0>", line)
