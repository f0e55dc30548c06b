"""Parquet files as Hugging Face's datasets library writes them."""

import json
import re
from pathlib import Path
from typing import Any

from robustcheck.data.arrays import content_ids, encode_labels
from robustcheck.data.imageset import ImageSet, Source
from robustcheck.errors import RobustcheckError, listing, require


def parquet_files(folder: Path) -> list[Path]:
    """A folder's files, or where it holds several splits, those of the held-out one."""
    splits: dict[str, list[Path]] = {}
    for file in sorted([*folder.glob("*.parquet"), *folder.glob("data/*.parquet")]):
        split = re.match(r"train|test|val|", file.name.lower())
        splits.setdefault(split[0] if split else "", []).append(file)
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
    sources: list[Source] = []
    labels: list[Any] = []
    classes = []
    for file in files:
        try:
            schema = parquet.read_schema(file)
            image = _column(schema, ("image", "img"), file)
            label = _column(schema, ("label", "labels", "fine_label", "class"), file)
            table = parquet.read_table(file, columns=[image, label])
        except RobustcheckError:
            raise
        except (OSError, ValueError) as error:
            raise RobustcheckError(f"Cannot read {file}: {error}") from None
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        )
        classes.append(features.get(label, {}).get("names"))
        sources += [_source(cell, file) for cell in table[image].to_pylist()]
        labels += table[label].to_pylist()
    if not sources or any(names != classes[0] for names in classes):
        raise RobustcheckError(f"The parquet files of {name} must hold images, and name the same classes.")
    return ImageSet(
        name, content_ids(sources), sources, *encode_labels(labels, len(sources), name, classes[0])
    )


def _column(schema: Any, wanted: tuple[str, ...], file: Path) -> str:
    names: dict[str, str] = {title.lower(): title for title in schema.names}
    for title in wanted:
        if title in names:
            return names[title]
    raise RobustcheckError(
        f"{file} needs a column named {' or '.join(wanted)}, and has {listing(schema.names)}."
    )


def _source(cell: object, file: Path) -> Source:
    content = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(content, str) and (file.parent / content).is_file():
        return file.parent / content
    if not isinstance(content, bytes):
        raise RobustcheckError(f"{file} has a row with neither an image's bytes nor its path: {cell!r:.80}.")
    return content
