"""Parquet files as Hugging Face's datasets library writes them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robustcheck.data.arrays import content_ids, labelled
from robustcheck.data.imageset import ImageSet, Source
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError, listing, require

_IMAGES = ("image", "img")
_LABELS = ("label", "labels", "fine_label", "class")


def parquet_splits(folder: Path) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for file in sorted([*folder.glob("*.parquet"), *folder.glob("data/*.parquet")]):
        split = re.match(r"train|test|val|", file.name.lower())
        splits.setdefault(split[0] if split else "", []).append(file)
    return splits


def parquet_files(folder: Path, split: str) -> list[Path]:
    """A folder's files, or where it holds several splits, those for training or the held-out ones."""
    splits = parquet_splits(folder)
    if split == "train" and "train" in splits:
        return splits["train"]
    if split == "train" and splits.keys() - {""}:
        raise RobustcheckError(f"{folder} holds only held-out splits, and training needs train-*.parquet.")
    if len(splits) > 1:
        splits.pop("train", None)
    if len(splits) > 1:
        raise RobustcheckError(
            f"{folder} holds several held-out splits "
            f"({listing(files[0].name for files in splits.values())}). "
            "Name one with a pattern, such as test-*.parquet."
        )
    return next(iter(splits.values()), [])


def read_parquet(files: list[Path], name: str) -> ImageSet:
    parquet = require("pyarrow.parquet", "parquet")
    places: list[Path | slice] = []
    labels: list[Any] = []
    classes = []
    with spool() as copies:
        for file in files:
            schema, rows = _open(parquet, file)
            features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
            classes.append(features.get("features", {}).get(_column(schema, _LABELS, file), {}).get("names"))
            for cell, label in rows:
                content, start = _content(cell, file), copies.tell()
                places.append(
                    content if isinstance(content, Path) else slice(start, start + copies.write(content))
                )
                labels.append(label)
        copies.write(b"\0")  # An empty file cannot be mapped.
        copies.flush()
        mapped = np.memmap(copies, np.uint8, "r").data
    if not places or any(names != classes[0] for names in classes):
        raise RobustcheckError(f"The parquet files of {name} must hold images, and name the same classes.")
    sources: list[Source] = [place if isinstance(place, Path) else mapped[place] for place in places]
    return labelled(name, content_ids(sources), sources, labels, classes[0])


def _open(parquet: Any, file: Path) -> tuple[Any, Iterator[tuple[Any, Any]]]:
    """The schema, and each row's image and label, read a few at a time."""

    def rows(columns: list[str]) -> Iterator[tuple[Any, Any]]:
        with _reading(file), parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
            for batch in table.iter_batches(64, columns=columns):
                yield from zip(*(batch[column].to_pylist() for column in columns), strict=True)

    with _reading(file):
        schema = parquet.read_schema(file)
    return schema, rows([_column(schema, _IMAGES, file), _column(schema, _LABELS, file)])


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise RobustcheckError(f"Cannot read {file}: {error}") from None


def _column(schema: Any, wanted: tuple[str, ...], file: Path) -> str:
    names: dict[str, str] = {title.lower(): title for title in schema.names}
    for title in wanted:
        if title in names:
            return names[title]
    raise RobustcheckError(
        f"{file} needs a column named {' or '.join(wanted)}, and has {listing(schema.names)}."
    )


def _content(cell: object, file: Path) -> Path | bytes:
    content = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(content, str) and (file.parent / content).is_file():
        return file.parent / content
    if not isinstance(content, bytes):
        raise RobustcheckError(f"{file} has a row with neither an image's bytes nor its path: {cell!r:.80}.")
    return content
