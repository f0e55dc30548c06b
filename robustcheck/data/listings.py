"""A CSV file of image paths and their labels."""

import csv
import io
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from robustcheck.data.arrays import labelled
from robustcheck.data.folders import SUFFIXES
from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError, listing

_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
_LABELS = ("label", "class", "classname", "category", "target", "labels")

Rows = list[tuple[int, list[str]]]  # each with its line number


def read_listing(path: Path, name: str) -> ImageSet:
    """Paths start at the file's own folder."""
    try:
        text = path.read_text("utf-8-sig")
        tables = [_rows(text, separator) for separator in ",;\t|"]
    except (OSError, ValueError, csv.Error) as error:
        raise RobustcheckError(f"Cannot read {path}: {error}. Save it as CSV in UTF-8.") from None
    rows, path_column, label_column = _columns(tables, path)
    lines: dict[str, int] = {}
    files, labels = [], []
    find = _finder()
    for line, cells in rows:
        given, label = (cells[at] if at < len(cells) else "" for at in (path_column, label_column))
        if not (given and label):
            raise RobustcheckError(f"Line {line} of {path} has no {'label' if given else 'path'}: {cells}.")
        file = find(Path(os.path.normpath(path.parent / given.replace("\\", "/"))))
        image = Path(os.path.relpath(file, path.parent)).as_posix()
        if lines.setdefault(image, line) != line:
            raise RobustcheckError(
                f"{path} lists {image} twice, on lines {lines[image]} and {line}. Keep one."
            )
        files.append(file)
        # A spreadsheet may write class 3 as 3.0 or 3,0.
        labels.append(re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", label))
    if not files:
        raise RobustcheckError(f"{path} lists no images under its header.")
    return labelled(name, list(lines), files, labels)


def _rows(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(tables: list[Rows], path: Path) -> tuple[Rows, int, int]:
    """The separator is the one that shows a header, which may stand under a title."""
    for rows in tables:
        for at, (_, cells) in enumerate(rows[:50]):
            titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            paths, labels = (
                [column for column, title in enumerate(titles) if title in names]
                for names in (_PATHS, _LABELS)
            )
            if paths and labels:
                body = [row for row in rows[at + 1 :] if row[1] != cells]
                if wide := next((row for row in body if any(row[1][len(cells) :])), None):
                    raise RobustcheckError(
                        f"Line {wide[0]} of {path} has more cells than the header. Quote its text."
                    )
                return body, _only(paths, cells, "path", path), _only(labels, cells, "label", path)
    for rows in tables:
        if rows and all(len(cells) == 2 for _, cells in rows):
            for column in (0, 1):
                if Path(rows[0][1][column]).suffix.lower() in SUFFIXES:
                    return rows, column, 1 - column
    raise RobustcheckError(
        f"{path} needs a header with a path column ({listing(_PATHS)}) and a label column "
        f"({listing(_LABELS)})."
    )


def _only(columns: list[int], header: list[str], role: str, path: Path) -> int:
    exact = [column for column in columns if header[column].lower() == role] or columns
    if len(exact) > 1:
        raise RobustcheckError(
            f"{path} has several {role} columns: {listing(header[at] for at in exact)}. "
            f"Name only one of them {role}."
        )
    return exact[0]


def _finder() -> Callable[[Path], Path]:
    """A list made on Windows or macOS may spell a path in another letter case."""

    @cache
    def entries(folder: Path) -> dict[str, Path]:
        return {entry.name.casefold(): entry for entry in folder.iterdir()} if folder.is_dir() else {}

    def find(path: Path) -> Path:
        return path if os.path.lexists(path) else entries(find(path.parent)).get(path.name.casefold(), path)

    return find
