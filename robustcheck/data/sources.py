"""From what a user calls their data to an `ImageSet`."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from robustcheck.data import named
from robustcheck.data.arrays import from_arrays
from robustcheck.data.datasets import read_dataset
from robustcheck.data.folders import TABLE_SUFFIXES, entries, read_folder
from robustcheck.data.hub import parquet_files, parquet_splits
from robustcheck.data.imageset import ImageSet
from robustcheck.data.labelling import Wanted, labelled
from robustcheck.data.listings import read_listing
from robustcheck.data.npz import read_npz
from robustcheck.data.parquet import read_parquet
from robustcheck.data.spec import Data
from robustcheck.data.splits import Split, choose_split, kind_of, rows_of_split, split_in
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.files import require_target
from robustcheck.settings import Settings, StrPath
from robustcheck.wording import data_fields, keywords, option

_SPLIT_FOLDERS = {"train": ("train",), "test": ("test", "val", "valid", "validation")}
# Longer lists of columns go into a name as a digest.
_LONGEST_PART = 40


def open_data(source: object, settings: Settings, split: Split = "test", labels: Wanted = "auto") -> ImageSet:
    """A source that holds splits gives the one for `split`. `labels` is how many an image is to have."""
    if isinstance(source, str | PathLike) and source != "":
        images = _open_stored(source if isinstance(source, Data) else Data(source), settings, split, labels)
    else:
        images = _open_in_memory(source, labels)
    if split == "train" and images.is_multilabel:
        raise RobustcheckError(f"Training needs one label an image, but {images.name} is multi-label data.")
    return images


def _open_in_memory(source: object, wanted: Wanted) -> ImageSet:
    if isinstance(source, tuple) and len(source) == 2:
        images, labels = source
        if isinstance(images, list | tuple) and (labels is None or len(images) == len(labels)):
            # They may differ in size.
            items = images if labels is None else list(zip(images, labels, strict=True))
            return replace(read_dataset(items, wanted), name="arrays")
        return from_arrays(images, labels, "arrays", wanted=wanted)
    if isinstance(source, Tensor) or (isinstance(source, np.ndarray) and source.dtype != object):
        return from_arrays(source, None, "arrays", wanted=wanted)
    if isinstance(source, Dataset) or (
        hasattr(source, "__getitem__") and not isinstance(source, str | bytes | Mapping)
    ):
        return read_dataset(source, wanted)
    raise RobustcheckError(
        f"data must be a name, a path, a torch Dataset or a pair (images, labels), got {source!r:.80}."
    )


def _open_stored(data: Data, settings: Settings, split: Split, wanted: Wanted) -> ImageSet:
    source, name = data.path, name_of(data, settings)
    if wanted == "none" and data.label_column:
        raise RobustcheckError(
            t"{keywords(task='consistency')} reads no labels. Leave out {data_fields(label_column=...)}."
        )
    if isinstance(source, str) and source in settings.data_paths:
        return _open_located(settings.path(settings.data_paths[source]), name, data, split, wanted, settings)
    if isinstance(source, str) and source in named.NAMES:
        split = _published_split(data, split)
        if source == "digits":
            return _published(named.read_digits(split), name, wanted)
        with settings.console():
            return _published(
                named.download_cifar(source, split, settings.cache_folder("data")), name, wanted
            )
    path = settings.path(source)
    if not _exists(path):
        advice = (
            t"Nor does {path} exist. For a name, say where it lives with {option('data_path', 'NAME=PATH')}."
        )
        raise unknown("data", str(source), [*named.NAMES, *settings.data_paths], advice)
    return _open_path(path, name, data, split, wanted, settings)


def _published_split(data: Data, split: Split) -> Split:
    data.allow_only("a published data set", "split")
    return "train" if choose_split(("train", "test"), data.split, split, data.path) == "train" else "test"


def _published(images: ImageSet, name: str, wanted: Wanted) -> ImageSet:
    return labelled(name, images.ids, images.sources, images.labels, images.classes, wanted)


def name_of(source: StrPath, settings: Settings) -> str:
    """Reports are shared, so they name the data without the machine's own folders."""
    if isinstance(source, Data):
        parts = [name_of(source.path, settings)]
        for field, value in source.stated.items():
            text = "+".join(value) if isinstance(value, tuple) else value
            text = settings.portable(text) if field == "image_folder" else text
            parts.append(f"{field}-{text if len(text) <= _LONGEST_PART else digest(text)[:8]}")
        return ":".join(parts)
    if isinstance(source, str) and source in (*settings.data_paths, *named.NAMES):
        return source
    return settings.portable(source)


def is_on_disk(source: StrPath, settings: Settings) -> bool:
    """Whether opening it needs no download."""
    source = source.path if isinstance(source, Data) else source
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


def _open_located(
    path: Path, name: str, data: Data, split: Split, wanted: Wanted, settings: Settings
) -> ImageSet:
    if not _exists(path):
        raise RobustcheckError(f"The data {data.path!r} is said to be in {path}, which does not exist.")
    if archive := named.CIFAR_FOLDERS.get(title := str(data.path)):
        for folder in (path, path.parent):
            if folder / archive in (path, path / archive) and (folder / archive).is_dir():
                return _published(
                    named.read_cifar(title, _published_split(data, split), folder), name, wanted
                )
    for title in () if data.split else _SPLIT_FOLDERS[split]:
        require_target(path / title)
        if (path / title).is_dir():
            return _open_path(path / title, name, data, split, wanted, settings)
    if split == "train" and "train" not in map(kind_of, parquet_splits(path, data.configuration)):
        raise RobustcheckError(
            f"Training on {name!r} needs a train/ folder in {path}, beside test/. "
            "Without one, all the images there are held out for the gate."
        )
    return _open_path(path, name, data, split, wanted, settings)


def _exists(path: Path) -> bool:
    require_target(path)
    return path.exists() or (path.suffix == ".parquet" and any(path.parent.glob(path.name)))


def _open_path(
    path: Path, name: str, data: Data, split: Split, wanted: Wanted, settings: Settings
) -> ImageSet:
    if path.is_dir():
        return _open_folder(path, name, data, split, wanted, settings)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_listing(path, name, data, split, wanted, settings.root)
    if path.suffix.lower() == ".npz":
        return _in_split(read_npz(path, name, data, split, wanted), None, split)
    if path.suffix.lower() == ".parquet":
        data.allow_only("a parquet file", "image_column", "label_column", "split")
        files = [path] if path.exists() else sorted(path.parent.glob(path.name))
        return _in_split(read_parquet(files, name, data, wanted), data.split, split)
    raise RobustcheckError(f"{path} is not a folder of class folders, nor a .csv, .npz or .parquet file.")


def _in_split(images: ImageSet, stated: str | None, split: Split) -> ImageSet:
    kept = rows_of_split(images.columns, stated, split, images.name)
    return images if kept is None else images.picked(np.array(kept), parent=None)


def _open_folder(
    folder: Path, name: str, data: Data, split: Split, wanted: Wanted, settings: Settings
) -> ImageSet:
    if files := parquet_files(folder, data, split):
        data.allow_only("a folder of parquet files", "image_column", "label_column", "split", "configuration")
        return _in_split(read_parquet(files, name, data, wanted), None, split)
    inner = [entry.name for entry in entries(folder) if entry.is_dir()]
    if data.split and (splits := [title for title in inner if split_in(title)]):
        folder /= choose_split(splits, data.split, split, folder)
        return _open_folder(folder, name, replace(data, split=None), split, wanted, settings)
    # Hugging Face's table of a folder's images. Class folders go before it, unless a column is asked for.
    table = folder / "metadata.csv"
    if table.is_file() and (data.stated or set(inner) <= {"images", "data"}):
        return read_listing(table, name, data, split, wanted, settings.root)
    data.allow_only("a folder of images")
    return read_folder(folder, name, wanted)
