"""report.md, and its shorter form for a GitHub job summary."""

import html
import re
from collections.abc import Iterable, Sequence

from robustcheck.reporting.blocks import Block, Entry, Folded, Heading, Paragraph, Picture, Table, Terms
from robustcheck.reporting.outline import outline
from robustcheck.reporting.views import one_line
from robustcheck.results.schema import (
    Document,
)

SIGNATURE = "<!-- Written by robustcheck from results.json. The next run replaces this file. -->"

_CUT = "Shortened to fit a job summary. The report folder has the rest."


def markdown_report(document: Document, pictures: Sequence[Picture] = ()) -> str:
    return markdown(outline(document, pictures))


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join([SIGNATURE, *map(_block, blocks)]) + "\n"


def markdown_within(document: Document, limit: int) -> str:
    """At most `limit` bytes. What is folded goes first, the largest first, and then the end."""
    blocks = list(outline(document))
    if len((whole := markdown(blocks)).encode()) <= limit:
        return whole
    blocks = [*blocks[:2], Paragraph(_CUT), *(_without_inner_folds(block) for block in blocks[2:])]
    sizes = {at: len(_block(block).encode()) + 2 for at, block in enumerate(blocks)}
    folded = sorted((at for at in sizes if isinstance(blocks[at], Folded)), key=lambda at: -sizes[at])
    excess = sum(sizes.values()) + len(SIGNATURE) + 1 - limit
    for at in [*folded, *reversed(sizes)]:
        if excess > 0:
            excess -= sizes.pop(at, 0)
    return markdown(blocks[at] for at in sizes) if sizes else ""


def _without_inner_folds(block: Block) -> Block:
    if not isinstance(block, Folded):
        return block
    return Folded(block.title, [each for each in block.blocks if not isinstance(each, Folded)])


def _block(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"{'#' * level} {_text(text)}"
        case Paragraph(text):
            # These would start a list or a quotation.
            return re.sub(r"^(\d*)([-+>.)])", r"\1\\\2", _text(text))
        case Terms(meanings):
            return "\n".join(f"- **{_text(term)}**: {_text(meaning)}" for term, meaning in meanings.items())
        case Picture(file, caption, _):
            return f"![{_text(caption)}]({file})"
        case Folded(title, blocks):
            # The empty comment keeps an @name or a #number from becoming a link.
            summary = re.sub(
                r"[@#](?!x27;)|:(?=//)|(?<=www)\.", r"\g<0><!---->", html.escape(one_line(title))
            )
            return "\n\n".join([f"<details><summary>{summary}</summary>", *map(_block, blocks), "</details>"])
    return _table(block)


def _table(table: Table) -> str:
    def entry(each: Entry) -> str:
        return f"**{_text(each.text)}**" if each.strong else _text(each.text)

    # Padding the columns would treble the size of a large report.
    rules = ["---" if at < table.text_columns else "--:" for at in range(len(table.headers))]
    rows = [[*map(_text, table.headers)], rules, *([*map(entry, row)] for row in table.entries)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


# An underscore inside a word, and a < or > between spaces, are plain text already.
_MARKUP = re.compile(r"[\\`*\[\]|&~$#@]|(?<![^\W_])_|_(?![^\W_])|<(?! )|(?<! )>|:(?=//)|(?<=www)\.")


def _text(value: str) -> str:
    """Keep a user's words from acting as markup, HTML, a link or a mention."""
    # GitHub finds mentions after it has taken the backslashes off.
    return re.sub(r"@(?=\w)|#(?=\d)", r"\g<0><!---->", _MARKUP.sub(r"\\\g<0>", one_line(value)))
