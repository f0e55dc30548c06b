"""The parts of a report, as plain text. Markdown and HTML each draw them, and each escapes them."""

from collections.abc import Sequence
from typing import NamedTuple


class Heading(NamedTuple):
    level: int
    text: str


class Paragraph(NamedTuple):
    text: str


class Terms(NamedTuple):
    meanings: dict[str, str]


class Entry(NamedTuple):
    """A table's entry, with the number that it sorts by."""

    text: str
    value: float | None = None
    strong: bool = False
    cell: str | None = None  # the id of the cell that it stands for in a heat map


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str | Entry]]
    text_columns: int = 1  # These are set left, and the figures after them right.

    @property
    def entries(self) -> list[list[Entry]]:
        return [[Entry(each) if isinstance(each, str) else each for each in row] for row in self.rows]


class Picture(NamedTuple):
    file: str
    caption: str
    png: bytes


class Folded(NamedTuple):
    """Shut until the reader opens it, and the first to go where room is short."""

    title: str
    blocks: Sequence[Block]


Block = Heading | Paragraph | Terms | Table | Picture | Folded
