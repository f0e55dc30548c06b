"""From what a user calls their data to an `ImageSet`."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from torch.utils.data import Dataset

from robustcheck.data import named
from robustcheck.data.arrays import from_arrays, read_npz
from robustcheck.data.datasets import read_dataset
from robustcheck.data.folders import read_folder
from robustcheck.data.imageset import ImageSet
from robustcheck.data.listings import read_listing
from robustcheck.data.named import Split
from robustcheck.data.parquet import parquet_files, parquet_splits, read_parquet
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.files import require_target
from robustcheck.settings import Settings, StrPath
from robustcheck.wording import option

_SPLIT_FOLDERS = {"train": ("train",), "test": ("test", "val", "valid", "validation")}


def open_data(
    source: object, settings: Settings, split: Split = "test", with_labels: bool = True
) -> ImageSet:
    """A name gives its `split`. A path or a pair of arrays is taken whole."""
    if isinstance(source, tuple) and len(source) == 2:
        images, labels = source
        if isinstance(images, list | tuple) and len(images) == len(labels):  # They may differ in size.
            return replace(read_dataset(list(zip(images, labels, strict=True))), name="arrays")
        return from_arrays(images, labels, "arrays")
    if isinstance(source, Dataset) or (
        hasattr(source, "__getitem__") and not isinstance(source, str | bytes | Mapping)
    ):
        return read_dataset(source)
    if not isinstance(source, str | PathLike) or source == "":
        raise RobustcheckError(
            f"data must be a name, a path, a torch Dataset or a pair (images, labels), got {source!r:.80}."
        )
    if isinstance(source, str) and source in settings.data_paths:
        return _open_located(source, settings.path(settings.data_paths[source]), split)
    if source == "digits":
        return named.read_digits(split)
    if isinstance(source, str) and source in named.CIFAR_FOLDERS:
        with settings.console():
            return named.download_cifar(source, split, settings.cache_folder("data"))
    path = settings.path(source)
    if not _exists(path):
        advice = (
            t"Nor does {path} exist. For a name, say where it lives with {option('data_path', 'NAME=PATH')}."
        )
        raise unknown("data", str(source), [*named.NAMES, *settings.data_paths], advice)
    return _open_path(path, name_of(source, settings), split)


def name_of(source: StrPath, settings: Settings) -> str:
    """Reports are shared, so they name the data without the machine's own folders."""
    if isinstance(source, str) and source in (*settings.data_paths, *named.NAMES):
        return source
    return settings.portable(source)


def is_on_disk(source: StrPath, settings: Settings) -> bool:
    """Whether opening it needs no download."""
    if isinstance(source, str) and source in settings.data_paths:
        source = settings.data_paths[source]
    elif isinstance(source, str) and source in named.NAMES:
        return source not in named.CIFAR_FOLDERS
    return settings.path(source).exists()


def has_test_split(source: str, settings: Settings) -> bool:
    if source not in settings.data_paths:
        return source in named.NAMES
    path = settings.path(settings.data_paths[source])
    if (path / "train").is_dir():
        return any((path / title).is_dir() for title in _SPLIT_FOLDERS["test"])
    return len(parquet_splits(path)) in (0, 2)  # A publisher's archive has both.


def _open_located(name: str, path: Path, split: Split) -> ImageSet:
    if not _exists(path):
        raise RobustcheckError(f"The data {name!r} is said to be in {path}, which does not exist.")
    if archive := named.CIFAR_FOLDERS.get(name):
        for folder in (path, path.parent):
            if folder / archive in (path, path / archive) and (folder / archive).is_dir():
                return named.read_cifar(name, split, folder)
    for title in _SPLIT_FOLDERS[split]:
        require_target(path / title)
        if (path / title).is_dir():
            return read_folder(path / title, name)
    if split == "train" and "train" not in parquet_splits(path):
        raise RobustcheckError(
            f"Training on {name!r} needs a train/ folder in {path}, beside test/. "
            "Without one, all the images there are held out for the gate."
        )
    return _open_path(path, name, split)


def _exists(path: Path) -> bool:
    require_target(path)
    return path.exists() or (path.suffix == ".parquet" and any(path.parent.glob(path.name)))


def _open_path(path: Path, name: str, split: Split) -> ImageSet:
    if path.is_dir():
        require_target(path / "data")
        # A table of notes may lie among class folders.
        classes = any(
            entry.is_dir() and entry.name != "data" and entry.name[0] != "." for entry in path.iterdir()
        )
        files = [] if classes else parquet_files(path, split)
        return read_parquet(files, name) if files else read_folder(path, name)
    match path.suffix.lower():
        case ".npz":
            return read_npz(path, name)
        case ".csv" | ".tsv" | ".txt":
            return read_listing(path, name)
        case ".parquet":
            return read_parquet([path] if path.exists() else sorted(path.parent.glob(path.name)), name)
    raise RobustcheckError(f"{path} is not a folder of class folders, nor a .csv, .npz or .parquet file.")
