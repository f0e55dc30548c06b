"""Parquet files as Hugging Face's datasets library writes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robustcheck.data.arrays import content_ids
from robustcheck.data.columns import column_named, flag_matrix, label_columns, names_in
from robustcheck.data.folders import has_ending
from robustcheck.data.imageset import ImageSet, Source
from robustcheck.data.labelling import Wanted, as_sets, labelled
from robustcheck.data.spec import Data
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError, listing, require
from robustcheck.wording import data_fields

_IMAGES = ("image", "img")
_LABELS = ("label", "labels", "fine_label", "class")


def read_parquet(files: list[Path], name: str, data: Data, wanted: Wanted) -> ImageSet:
    parquet = require("pyarrow.parquet", "parquet")
    schemas = []
    for file in files:
        with _reading(file):
            schemas.append(parquet.read_schema(file))
    classes = _classes(schemas[0])
    images = _image_column(parquet, schemas[0], data, files[0])
    shared = set.intersection(*(set(schema.names) for schema in schemas))
    kinds = {field.name: field.type for field in schemas[0] if field.name in shared - {images}}
    lists = [key for key, kind in kinds.items() if _is_list(kind) and _is_scalar(kind.value_type)]
    values: dict[str, list[Any]] = {key: [] for key in kinds if key in lists or _is_scalar(kinds[key])}
    places: list[Path | slice] = []
    with spool() as copies:
        for file in files:
            for batch in _batches(parquet, file, [images, *values]):
                for cell in batch[images]:
                    content, start = _content(cell, file), copies.tell()
                    places.append(
                        content if isinstance(content, Path) else slice(start, start + copies.write(content))
                    )
                for key, cells in values.items():
                    cells += batch[key]
        copies.write(b"\0")  # An empty file cannot be mapped.
        copies.flush()
        mapped = np.memmap(copies, np.uint8, "r").data
    if not places or any(_classes(schema) != classes for schema in schemas):
        raise RobustcheckError(f"The parquet files of {name} must hold images, and name the same classes.")
    sources: list[Source] = [place if isinstance(place, Path) else mapped[place] for place in places]
    texts = {key: [_text(cell, classes.get(key, [])) for cell in cells] for key, cells in values.items()}
    labels, names = (None, None) if wanted == "none" else _labels(values, texts, classes, data, wanted, name)
    columns = {key: cells for key, cells in texts.items() if key not in lists}
    return labelled(name, content_ids(sources), sources, labels, names, wanted, columns)


def _labels(
    values: dict[str, list[Any]],
    texts: dict[str, list[str]],
    classes: dict[str, list[str]],
    data: Data,
    wanted: Wanted,
    name: str,
) -> tuple[Any, list[str] | None]:
    titled = [key for title in _LABELS for key in values if key.lower() == title]
    titled += [*classes] if len(classes) == 1 else []
    chosen = label_columns(texts, data.label_column or next(iter(titled), None), wanted, name)
    if isinstance(chosen, list):
        places = [f"Row {at + 1}" for at in range(len(texts[chosen[0]]))]
        return flag_matrix(texts, chosen, places, name), chosen
    cells, names = values[chosen], classes.get(chosen)
    if all(isinstance(cell, str) for cell in cells) and not names:
        return names_in(cells, wanted), None
    if not all(isinstance(cell, list) for cell in cells):
        return cells, names
    # A list names an image's classes, unless it has a 0 or 1 for each of them.
    width = len(names or cells[0])
    is_hot = width > 1 and all(len(cell) == width and set(cell) <= {0, 1} for cell in cells)
    return cells if is_hot or all(len(cell) == 1 for cell in cells) else as_sets(cells, name), names


def _batches(parquet: Any, file: Path, columns: list[str]) -> Iterator[dict[str, list[Any]]]:
    """A few rows at a time."""
    with _reading(file), parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
        for batch in table.iter_batches(64, columns=columns):
            yield {column: _values(batch[column]) for column in columns}


def _values(column: Any) -> Any:
    # Python's own types cannot hold nanoseconds.
    return (
        column.cast("string") if "[ns" in str(column.type) and _is_scalar(column.type) else column
    ).to_pylist()


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError) as error:
        raise RobustcheckError(f"Cannot read {file}: {error}") from None


def _classes(schema: Any) -> dict[str, list[str]]:
    """For each column of ClassLabel, or of lists of those."""
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for key, feature in notes.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and isinstance(inner.get("names"), list):
            found[key] = inner["names"]
    return found


def _is_list(kind: Any) -> bool:
    return str(kind).startswith(("list", "large_list", "fixed_size_list"))


def _is_scalar(kind: Any) -> bool:
    return not kind.num_fields and "binary" not in str(kind) and not str(kind).startswith("extension")


def _text(cell: object, names: list[str]) -> str:
    if isinstance(cell, list):
        return "|".join(_text(each, names) for each in cell)
    if isinstance(cell, int) and 0 <= cell < len(names):
        return names[cell]
    return "" if cell is None else str(cell).strip()


def _image_column(parquet: Any, schema: Any, data: Data, file: Path) -> str:
    if data.image_column:
        return column_named(data.image_column, schema.names, file)
    titled = [key for title in _IMAGES for key in schema.names if key.lower() == title]
    holders = [field.name for field in schema if "binary" in str(field.type) and not _is_list(field.type)]
    if not (titled or holders):
        first = next(_batches(parquet, file, schema.names), {})
        holders = [key for key, cells in first.items() if isinstance(cells[0], str) and has_ending(cells[0])]
    if not titled and len(holders) != 1:
        raise RobustcheckError(
            t"Name the column of images in {file} with {data_fields(image_column=...)}: one of "
            t"{listing(holders or schema.names)}."
        )
    return str((titled or holders)[0])


def _content(cell: object, file: Path) -> Path | bytes:
    content = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(content, str) and (file.parent / content).is_file():
        return file.parent / content
    if not isinstance(content, bytes):
        raise RobustcheckError(f"{file} has a row with neither an image's bytes nor its path: {cell!r:.80}.")
    return content
