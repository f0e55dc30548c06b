"""A table of image files and their labels."""

import os
from pathlib import Path
from typing import Any

from robustcheck.data.columns import column_named, flag_matrix, label_columns, names_in
from robustcheck.data.imageset import ImageSet
from robustcheck.data.labelling import Wanted, labelled
from robustcheck.data.locating import Finder
from robustcheck.data.spec import Data
from robustcheck.data.splits import Split, rows_of_split
from robustcheck.data.tables import Table, image_column, read_table
from robustcheck.errors import RobustcheckError
from robustcheck.wording import data_fields, keywords


def read_listing(path: Path, name: str, data: Data, split: Split, wanted: Wanted, root: Path) -> ImageSet:
    data.allow_only("a table", "image_column", "label_column", "split", "image_folder")
    finder = Finder(_image_folder(path, data, root), root)
    table = _rows_of(data.split, split, read_table(path, finder), path)
    columns = table.columns
    images = (
        column_named(data.image_column, columns, path)
        if data.image_column
        else image_column(table, path, finder)
    )
    if not all(columns[images]):
        raise RobustcheckError(f"Line {table.lines[columns[images].index('')]} of {path} has no path.")
    files = finder.files(columns[images], path, data.split)
    lines: dict[str, int] = {}
    for line, file in zip(table.lines, files, strict=True):
        image = os.path.relpath(file, finder.folder).replace(os.sep, "/")
        if lines.setdefault(image, line) != line:
            raise RobustcheckError(
                f"{path} lists {image} twice, on lines {lines[image]} and {line}. Keep one."
            )
    labels, classes = (None, None) if wanted == "none" else _labels(table, images, data, wanted, path)
    return labelled(name, list(lines), files, labels, classes, wanted, columns)


def _image_folder(path: Path, data: Data, root: Path) -> Path:
    for start in (path.parent, root):
        if (folder := start / Path(data.image_folder or "").expanduser()).is_dir():
            return Path(os.path.normpath(folder))
    raise RobustcheckError(
        t"{data_fields(image_folder=str(data.image_folder))} is no folder in {path.parent}, nor in {root}."
    )


def _rows_of(split: str | None, purpose: Split, table: Table, path: Path) -> Table:
    if (kept := rows_of_split(table.columns, split, purpose, path)) is None:
        return table
    return table._replace(
        columns={header: [cells[at] for at in kept] for header, cells in table.columns.items()},
        lines=[table.lines[at] for at in kept],
    )


def _labels(
    table: Table, images: str, data: Data, wanted: Wanted, path: Path
) -> tuple[Any, list[str] | None]:
    others = {header: cells for header, cells in table.columns.items() if header != images}
    chosen = label_columns(others, data.label_column, wanted, path)
    if isinstance(chosen, list):
        places = [f"Line {line}" for line in table.lines]
        return flag_matrix(others, chosen, places, path), chosen if table.has_header else None
    labels = names_in(others[chosen], wanted)
    if "" in labels and any(labels):
        raise RobustcheckError(
            t"Line {table.lines[others[chosen].index('')]} of {path} has no label. Fill it in, or if an "
            t"image may have none, give {keywords(task='multilabel')}."
        )
    return labels, None
