"""The configurations and splits of a folder of parquet files, as Hugging Face's hub lays them out."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from robustcheck.data.folders import entries, image_files
from robustcheck.data.spec import Data
from robustcheck.data.splits import Split, choose_split, split_in
from robustcheck.errors import RobustcheckError, listing, require, unknown
from robustcheck.wording import data_fields

type Splits = dict[str, list[Path]]

_DEFAULT = "default"
_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")


def parquet_files(folder: Path, data: Data, split: Split) -> list[Path]:
    """Empty for any other kind of folder."""
    splits = parquet_splits(folder, data.configuration)
    return splits[choose_split(splits, data.split, split, folder)] if splits else []


def parquet_splits(folder: Path, configuration: str | None = None) -> Splits:
    if not folder.is_dir():
        return {}
    found, defaults = _declared(folder)
    if not found:
        found, defaults = _laid_out(folder), [_DEFAULT]
    if not found:
        return {}
    if configuration is not None and configuration not in found:
        raise unknown(f"configuration of {folder}:", configuration, found)
    chosen = [configuration] if configuration else [name for name in defaults if name in found] or [*found]
    if len(chosen) > 1:
        raise RobustcheckError(
            t"{folder} holds several configurations ({listing(chosen)}). Name one with "
            t"{data_fields(configuration=chosen[0])}."
        )
    if not (splits := found[chosen[0]]):
        raise RobustcheckError(
            t"{folder} lacks the files of its configuration {chosen[0]}. Download them, or name another with "
            t"{data_fields(configuration=...)}: {listing(name for name in found if found[name])}."
        )
    return splits


def _declared(folder: Path) -> tuple[dict[str, Splits], list[str]]:
    """The configurations that the data set's card lists, and those that it makes the default."""
    card = folder / "README.md"
    text = card.read_text("utf-8-sig", errors="replace") if card.is_file() else ""
    front = re.match(r"\s*---\n(.*?)\n---", text, re.DOTALL)
    if not (front and "configs:" in front[1] and any(folder.rglob("*.parquet"))):
        return {}, []
    yaml = require("yaml", "parquet")
    try:
        configs = {str(each["config_name"]): each for each in yaml.safe_load(front[1]).get("configs", [])}
        found = {name: _declared_splits(folder, each) for name, each in configs.items()}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, NotImplementedError) as error:
        raise RobustcheckError(
            f"Cannot read the configs in {card}: {error!r}. Correct them, or name the files with a pattern, "
            "such as data/test-*.parquet."
        ) from None
    defaults = [name for name, each in configs.items() if name == _DEFAULT or each.get("default")]
    return (found, defaults) if any(found.values()) else ({}, [])


def _declared_splits(folder: Path, config: dict[str, Any]) -> Splits:
    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    def matching(patterns: Any) -> list[Path]:
        files = {file for pattern in listed(patterns) for file in start.glob(pattern)}
        return sorted(file for file in files if file.suffix == ".parquet")

    start, files = folder / config.get("data_dir", ""), config.get("data_files")
    if files is None:
        return _by_split(matching("**/*"), start)
    paths = files if isinstance(files, dict) else {"train": files}
    if isinstance(files, list) and isinstance(files[0], dict):
        paths = {str(each["split"]): each["path"] for each in files}
    return {split: found for split, patterns in paths.items() if (found := matching(patterns))}


def _laid_out(folder: Path) -> dict[str, Splits]:
    """As NAME/SPLIT-00000-of-00001.parquet or NAME/SPLIT/0000.parquet. The default is in data/."""
    files = {_DEFAULT: [entry for entry in entries(folder) if entry.suffix == ".parquet"]}
    for inner in filter(Path.is_dir, entries(folder)):
        # A table of notes may lie among class folders.
        if inner.name != "data" and any(image_files(inner)):
            return {}
        for file in sorted([*inner.glob("*.parquet"), *inner.glob("*/*.parquet")]):
            parts = [part for part in file.parent.relative_to(folder).parts if part != "data"]
            files.setdefault(parts[0] if parts and not split_in(parts[0]) else _DEFAULT, []).append(file)
    return {name: _by_split(sorted(each), folder) for name, each in files.items() if each}


def _by_split(files: Iterable[Path], folder: Path) -> Splits:
    splits: Splits = {}
    for file in files:
        inner = "" if file.parent == folder else file.parent.name
        if split_in(inner):
            split = inner
        elif shard := _SHARD.match(file.name):
            split = shard[1]
        else:
            starts = (word for word in ("train", "test", "val") if file.name.lower().startswith(word))
            split = split_in(file.stem) or next(starts, "")
        splits.setdefault(split, []).append(file)
    return splits
