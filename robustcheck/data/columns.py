"""Which of a table's columns hold the labels, and how their text is read."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.labelling import Wanted, unlabelled
from robustcheck.data.splits import kind_of
from robustcheck.errors import RobustcheckError, listing, unknown
from robustcheck.wording import data_fields, keywords

type Columns = Mapping[str, Sequence[str]]
type Matrix = NDArray[np.int64]

LABEL_HEADERS = ("label", "class", "classname", "category", "target", "labels")
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_PRINTED_LIST = re.compile(rf"\[(?:{_QUOTED},? *)*\]")  # as pandas saves a column of lists
_BITS = {"0": 0, "1": 1, "false": 0, "true": 1}
# In fewer rows, the labels themselves may all differ.
_ROWS_TO_TELL_IDS = 20


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def whole(cell: str) -> str:
    """A spreadsheet may write 3 as 3.0 or 3,0."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell)


def column_named(name: str, headers: Collection[str], where: object) -> str:
    alike = [header for header in headers if plain(header) == plain(name)]
    if name in headers or len(alike) == 1:
        return name if name in headers else alike[0]
    raise unknown(f"column of {where}:", name, headers)


def label_columns(
    columns: Columns, stated: str | Sequence[str] | None, wanted: Wanted, where: object
) -> str | list[str]:
    """Among all but the images' column: the one with the labels, or those of 0 and 1, one for each class."""
    if isinstance(stated, str):
        return column_named(stated, columns, where)
    if stated:
        return [column_named(name, columns, where) for name in stated]
    for titled in (
        [header for header in columns if header.lower() == "label"],
        [header for header in columns if plain(header) in LABEL_HEADERS],
        [each for each in columns if re.sub("(s|id|idx|index|name)$", "", plain(each)) in LABEL_HEADERS],
    ):
        if titled:
            return _only(titled, where)
    values = {header: {whole(cell).lower() for cell in set(cells)} for header, cells in columns.items()}
    filled = [header for header in columns if any(values[header])]
    flags = [header for header in filled if _is_flag(values[header], columns[header])]
    others = [header for header in filled if header not in flags and _varies(values[header], columns[header])]
    if len(flags) > 1:
        has_lists = any(_separator(set(columns[header]), "auto") for header in others)
        if not others or (wanted == "several" and not has_lists):
            return flags
        raise RobustcheckError(
            t"The labels of {where} could be in {listing(others)}, or in its columns of 0 and 1. Give "
            t"{data_fields(label_column=others[0])} or {data_fields(label_column=flags)}."
        )
    if not filled:
        raise unlabelled(where, "it has no column of labels")
    return _only([*flags, *others] or filled, where)


def _is_flag(values: set[str], cells: Sequence[str]) -> bool:
    """A few other values count too, so that such a class is reported and not left out."""
    return values <= {*_BITS, "", "-1"} or sum(cell in _BITS for cell in cells) > 0.9 * len(cells)


def _varies(values: set[str], cells: Sequence[str]) -> bool:
    """As labels do: unlike a constant, an id or a split."""
    is_id = len(values) == len(cells) >= _ROWS_TO_TELL_IDS
    return len(values) > 1 and not is_id and not all(map(kind_of, values))


def _only(headers: list[str], where: object) -> str:
    if len(headers) > 1:
        raise RobustcheckError(
            t"The labels of {where} could be in any of {listing(headers)}. Name their column with "
            t"{data_fields(label_column=...)}. With no labels, give {keywords(task='consistency')}."
        )
    return headers[0]


def flag_matrix(columns: Columns, headers: Sequence[str], places: Sequence[str], where: object) -> Matrix:
    """`places` say where each row is."""
    matrix = np.empty((len(places), len(headers)), np.int64)
    for at, header in enumerate(headers):
        bits = {cell: _BITS.get(whole(cell).lower(), -1) for cell in set(columns[header])}
        matrix[:, at] = [bits[cell] for cell in columns[header]]
        if matrix[row := int(matrix[:, at].argmin()), at] < 0:
            raise RobustcheckError(
                t"{places[row]} of {where} must have 0 or 1 for the class {header}, got "
                t"{columns[header][row]!r}. Correct it, or name the labels with "
                t"{data_fields(label_column=...)}."
            )
    return matrix


def names_in(cells: Sequence[str], wanted: Wanted) -> list[str] | list[set[str]]:
    """Each cell's name, or its set of names if the column holds lists."""
    if all(_PRINTED_LIST.fullmatch(cell) for cell in cells):
        return [{quoted[1:-1] for quoted in re.findall(_QUOTED, cell)} for cell in cells]
    if separator := _separator(set(cells), wanted):
        return [{*map(whole, _parts(cell, separator))} for cell in cells]
    names = [*map(whole, cells)]
    return [{name} - {""} for name in names] if wanted == "several" else names


def _parts(cell: str, separator: str) -> list[str]:
    return [part for each in cell.split(separator) if (part := each.strip())]


def _separator(values: set[str], wanted: Wanted) -> str | None:
    """Single names hold these marks too: "tench, Tinca tinca", "red panda", "Aves;Corvus", "0,5"."""
    for mark in "|;," if wanted == "one" else "|;, ":
        if not any(mark in whole(value) for value in values):
            continue
        lists = {frozenset(_parts(value, mark)) for value in values}
        uses = Counter(part for each in lists for part in each)
        longer = [each for each in lists if len(each) > 1]
        joined = {part for each in longer for part in each}
        alone = _share([part in values for part in joined])
        # Names such as "ace of spades" combine words too, but none is another with one word more.
        grown = _share([any(each - {part} in lists for part in each) for each in longer])
        is_combined = len(lists) > len(uses) and grown > 0.5
        is_numbers = all(part.isdecimal() for part in uses)
        if mark in "|;":
            is_clear = len(set(map(len, lists))) > 1 or wanted == "several"
        elif mark == ",":
            is_clear = alone == 1 if is_numbers else alone > 0.5 or is_combined
        else:
            is_clear = alone == 1 or is_numbers or is_combined
        recurs = is_numbers or _share([uses[part] > 1 for part in joined]) >= 0.5
        if is_clear or (wanted == "several" and recurs):
            return mark
    return None


def _share(answers: list[bool]) -> float:
    return sum(answers) / max(len(answers), 1)
