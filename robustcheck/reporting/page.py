"""report.html: one file that asks the network for nothing."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from robustcheck.reporting.blocks import Block, Entry, Folded, Heading, Paragraph, Picture, Table, Terms
from robustcheck.reporting.classes import class_names, confusions, hits_and_sizes
from robustcheck.reporting.markdown import SIGNATURE
from robustcheck.reporting.outline import outline
from robustcheck.reporting.views import grid_views, one_line, with_interval
from robustcheck.results.schema import (
    CellRecord,
    Document,
    FlippedImage,
)

_CONFUSIONS = 25


def html_report(
    document: Document, pictures: Sequence[Picture], flipped: Mapping[str, list[FlippedImage]]
) -> str:
    style, script = (Path(__file__).with_name(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    indexes = {cell.id: cell.index for cell in document.cells}
    body = "\n".join(_block(block, indexes) for block in outline(document, pictures))
    details = json.dumps(_details(document, flipped), separators=(",", ":")).replace("<", "\\u003c")
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    return f"""<!doctype html>
{SIGNATURE}
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Robustness report: {_text(document.verdict)}</title>
<style>{style}</style>
<main data-verdict="{_text(document.verdict)}">
{body}
</main>
<dialog aria-labelledby="cell-title"></dialog>
<script type="application/json" id="details">{details}</script>
<script>{script}</script>
</html>
"""


def _text(text: str) -> str:
    return escape(one_line(text))


def _block(block: Block, indexes: Mapping[str, float | None]) -> str:
    match block:
        case Heading(level, text):
            return f"<h{level}>{_text(text)}</h{level}>"
        case Paragraph(text):
            return f"<p>{_text(text)}</p>"
        case Terms(meanings):
            items = (f"<dt>{_text(term)}</dt><dd>{_text(meaning)}</dd>" for term, meaning in meanings.items())
            return f"<dl>{''.join(items)}</dl>"
        case Picture(_, caption, png):
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            return f'<figure><img alt="{_text(caption)}" src="{source}"></figure>'
        case Folded(title, blocks):
            inside = "\n".join(_block(each, indexes) for each in blocks)
            return f"<details><summary>{_text(title)}</summary>{inside}</details>"
    return _table(block, indexes)


def _table(table: Table, indexes: Mapping[str, float | None]) -> str:
    def entry(at: int, each: Entry) -> str:
        text = f"<strong>{_text(each.text)}</strong>" if each.strong else _text(each.text)
        marks = ' class="text"' if at < table.text_columns else ""
        marks += "" if each.value is None else f' data-value="{each.value:.6g}"'
        if each.cell:
            index = indexes[each.cell]
            shade = 0 if index is None else min(1, max(0, 1 - index))
            text = f'<button data-cell="{_text(each.cell)}">{text}</button>'
            marks += f' class="heat{" dark" if shade > 0.62 else ""}" style="--loss:{shade:.0%}"'
        return f"<td{marks}>{text}</td>"

    left = ' class="text"'
    headers = "".join(
        f"<th{left * (at < table.text_columns)}><button>{_text(name)}</button></th>"
        for at, name in enumerate(table.headers)
    )
    rows = "\n".join(f"<tr>{''.join(entry(*each) for each in enumerate(row))}</tr>" for row in table.entries)
    is_map = any(each.cell for row in table.entries for each in row)
    hint = (
        "<caption>Darker is a lower index. Click a cell for its classes and confusions.</caption>"
        if is_map
        else ""
    )
    parts = f"{hint}<thead><tr>{headers}</tr></thead><tbody>{rows}</tbody>"
    return f'<div class="table"><table>{parts}</table></div>'


def _details(document: Document, flipped: Mapping[str, list[FlippedImage]]) -> object:
    """What the page shows on a click. Counts are only for the classes that have images."""
    subjects: dict[str, Any] = {}
    cells = {}
    views = grid_views(document)
    for subject in (view.subject for view in views):
        names = class_names(subject)
        hits, sizes = hits_and_sizes(confusions(subject.clean), len(names))
        present = np.flatnonzero(sizes)
        counts = {"hits": hits[present].tolist(), "sizes": sizes[present].tolist()}
        subjects[subject.id] = {"names": [*map(one_line, names)], "present": present.tolist(), **counts}
    for cell in (cell for view in views for cell in view.cells.values()):
        rows, known = confusions(cell), subjects[cell.subject]
        hits, sizes = (each[known["present"]].tolist() for each in hits_and_sizes(rows, len(known["names"])))
        mistakes = rows[rows[:, 0] != rows[:, 1]]
        cells[cell.id] = {
            "subject": cell.subject,
            "title": one_line(f"{cell.model}: {cell.name}"),
            "sentence": _sentence(cell),
            "hits": hits,
            "sizes": None if sizes == known["sizes"] else sizes,
            "confusions": mistakes[np.argsort(-mistakes[:, 2], kind="stable")[:_CONFUSIONS]].tolist(),
            "flipped": [each.model_dump() for each in flipped.get(cell.id, [])],
        }
    return {"subjects": subjects, "cells": cells}


def _sentence(cell: CellRecord) -> str:
    return (
        f"{cell.metric.capitalize()} {with_interval(cell, 'score', '.1%')} on {cell.images:,} images, "
        f"against {cell.clean_score:.1%} clean. Index {with_interval(cell, 'index', '.3f')}."
    )
