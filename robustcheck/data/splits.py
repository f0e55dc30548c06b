"""What splits are called, and which one to read."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from robustcheck.errors import RobustcheckError, listing, unknown
from robustcheck.wording import data_fields

Split = Literal["train", "test"]

# The words of Hugging Face's datasets library.
_KINDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def kind_of(split: str) -> str | None:
    return _KINDS.get(split.lower())


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+", name)]


def split_in(name: str) -> str:
    """The word that names a split, as in x_test or GT-final_test.csv. Empty if there is none."""
    return next((word for word in words_of(name) if word in _KINDS), "")


def choose_split(splits: Collection[str], stated: str | None, purpose: Split, where: object) -> str:
    """The empty name stands for what belongs to no split."""
    if stated is not None:
        alike = [name for name in splits if (kind_of(name) or name) == (kind_of(stated) or stated)]
        if stated in splits or len(alike) == 1:
            return stated if stated in splits else alike[0]
        raise unknown(f"split of {where}:", stated, filter(None, splits))
    training = [name for name in splits if kind_of(split_in(name)) == "train"]
    if purpose == "train" and "train" in splits:
        return "train"
    if purpose == "train" and not training and any(map(split_in, splits)):
        raise RobustcheckError(f"{where} holds only held-out splits, and training needs one called train.")
    held_out = [name for name in splits if name not in training]
    fitting = (training or held_out) if purpose == "train" else (held_out or training)
    if len(fitting) > 1:
        raise RobustcheckError(
            t"{where} holds several {'training' if purpose == 'train' else 'held-out'} splits "
            t"({listing(name or 'one without a name' for name in fitting)}). "
            t"Name one with {data_fields(split=max(fitting))}."
        )
    return fitting[0]


def rows_of_split(
    columns: Mapping[str, Sequence[str]], stated: str | None, purpose: Split, where: object
) -> list[int] | None:
    """By a column of splits. None where all the rows serve."""
    holders = [header for header in columns if words_of(header) == ["split"]] or [
        header for header, cells in columns.items() if all(map(kind_of, cells))
    ]
    if stated is None:
        # A gate on the images that a model was trained on would pass too easily.
        holders = [header for header in holders if {"train"} < set(map(kind_of, columns[header]))]
        if not holders:
            return None
    if len(holders) != 1:
        raise RobustcheckError(
            t"{data_fields(split=...)} needs one column of splits in {where}. Call that column split."
        )
    cells = columns[holders[0]]
    chosen = choose_split(sorted(set(cells)), stated, purpose, where)
    return [at for at, cell in enumerate(cells) if cell == chosen]
