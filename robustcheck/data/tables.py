"""A CSV or list file as columns of text. Its separator and header show by where the images are named."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from robustcheck.data.columns import LABEL_HEADERS, Columns, plain
from robustcheck.data.folders import SUFFIXES, has_ending
from robustcheck.data.imageset import numbered
from robustcheck.data.locating import Finder
from robustcheck.errors import RobustcheckError, listing
from robustcheck.wording import data_fields

type Rows = list[tuple[int, list[str]]]  # each with its line number
type Test = Callable[[str], object]  # whether a cell names an image

_PATH_HEADERS = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
_SEPARATORS = ",;\t|"
_SAMPLE = 50
# Where spaces separate, a name may still hold some, up to its ending.
_NAME_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\s+(.*)", re.IGNORECASE)


class Table(NamedTuple):
    columns: Columns  # Those without a header go by their number, from 1.
    lines: Sequence[int]
    has_header: bool


def read_table(path: Path, finder: Finder) -> Table:
    try:
        text = path.read_text("utf-8-sig")
        readings = [_rows(text, separator) for separator in _SEPARATORS]
    except (OSError, ValueError, csv.Error) as error:
        raise RobustcheckError(f"Cannot read {path}: {error}. Save it as CSV in UTF-8.") from None
    for rows in readings:
        for at, (_, cells) in enumerate(rows[:_SAMPLE]):
            titles = set(map(plain, cells))
            if titles.intersection(_PATH_HEADERS) and titles.intersection(LABEL_HEADERS):
                return _table(cells, rows[at + 1 :], path)
    if not (spaced := _spaced_rows(text)):
        raise RobustcheckError(f"{path} is empty.")
    for test in (finder.at, finder.near, has_ending):
        for rows in (*readings, spaced):
            if (start := _first_image(rows, test)) is not None:
                header, body = _headed(rows, start)
                if rows is spaced and len({len(cells) for _, cells in body}) > 1:
                    body = [(line, [cells[0], " ".join(cells[1:])]) for line, cells in body]
                return _table(header, body, path)
    raise _no_images(path, finder)


def image_column(table: Table, path: Path, finder: Finder) -> str:
    columns = table.columns
    samples = {header: _sample(cells) for header, cells in columns.items()}
    titled = [header for header in columns if header.lower() == "path"] or [
        header for header in columns if plain(header) in _PATH_HEADERS
    ]
    # A titled column whose files are lost must not give way to another, such as the masks'.
    if len(titled) == 1 and any(has_ending(cell) or finder.at(cell) for cell in samples[titled[0]]):
        return titled[0]
    for test in (finder.images, has_ending):
        found = [header for header, cells in columns.items() if _names_images(cells, test)]
        # A counter names files too, if those are numbered.
        found = [header for header in found if not all(map(str.isdecimal, samples[header]))] or found
        found = [header for header in found if header in titled] or found
        # An id and a file name may well name the same files.
        is_same = test is not has_ending and len({str([*map(test, samples[each])]) for each in found}) == 1
        if len(found) > 1 and not is_same:
            raise RobustcheckError(
                t"{path} has several columns that name images: {listing(found)}. Name the right one with "
                t"{data_fields(image_column=...)}."
            )
        if found:
            return found[0]
    raise _no_images(path, finder)


def _no_images(path: Path, finder: Finder) -> RobustcheckError:
    return RobustcheckError(
        t"No column of {path} names image files in {finder.folder} or the folders under it. If they lie "
        t"elsewhere, give {data_fields(image_folder=...)}."
    )


def _rows(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _spaced_rows(text: str) -> Rows:
    def cells(line: str) -> list[str]:
        return [named[1], *named[2].split()] if (named := _NAME_FIRST.match(line)) else line.split()

    return [(at, cells(line.strip())) for at, line in enumerate(text.split("\n"), 1) if line.strip()]


def _sample[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: len(items) // _SAMPLE + 1]


def _names_images(cells: Sequence[str], test: Test) -> bool:
    """Repeats count once: a label such as 3 may name a file too."""
    sample = _sample(cells)
    return 2 * sum(bool(cell and test(cell)) for cell in set(sample)) >= len(sample)


def _cells(rows: Rows, column: int) -> list[str]:
    return [cells[column] if column < len(cells) else "" for _, cells in rows]


def _first_image(rows: Rows, test: Test) -> tuple[int, int] | None:
    """Its row and column."""
    for column in range(max((len(cells) for _, cells in _sample(rows)), default=0)):
        cells = _cells(rows, column)
        row = next((at for at, cell in enumerate(cells[:_SAMPLE]) if cell and test(cell)), None)
        if row is not None and _names_images(cells[row:], test):
            return row, column
    return None


def _headed(rows: Rows, start: tuple[int, int]) -> tuple[list[str], Rows]:
    """The header, if there is one, and the rows under it."""
    row, column = start
    width = min(len(cells) for _, cells in rows[row:][:_SAMPLE])
    while row and len(above := rows[row - 1][1]) >= max(width, column + 1):
        if not _is_like(above, rows[row:], column):
            # A spreadsheet pads a title with empty cells.
            return above if len(above) < 3 or any(above[1:]) else [], rows[row:]
        row -= 1
    return [], rows[row:]


def _is_like(cells: list[str], rows: Rows, column: int) -> bool:
    """A row whose file is lost must not pass for the header."""
    name, body = cells[column], [row for row in rows if row[1] != cells]
    if plain(name) in _PATH_HEADERS:
        return False
    is_id = any(map(str.isdigit, name)) and len(name) in map(len, _cells(body[:_SAMPLE], column))
    recurring = [cell in _cells(body, at) for at, cell in enumerate(cells) if cell and at != column]
    return has_ending(name) or is_id or (bool(recurring) and all(recurring))


def _table(header: list[str], rows: Rows, path: Path) -> Table:
    if not (body := [row for row in rows if row[1] != header]):
        raise RobustcheckError(f"{path} lists no images under its header.")
    width = len(header or body[0][1])
    if wide := next((line for line, cells in body if any(cells[width:])), None):
        raise RobustcheckError(
            f"Line {wide} of {path} has more cells than the {'header' if header else 'first line'}. "
            "Quote its text."
        )
    titles = header or [""] * width
    names = numbered(title or str(at) for at, title in enumerate(titles, 1))
    columns = {name: cells for at, name in enumerate(names) if any(cells := _cells(body, at)) or titles[at]}
    return Table(columns, [line for line, _ in body], bool(header))
