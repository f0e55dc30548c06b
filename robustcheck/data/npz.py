"""An `.npz` file of images and labels, which may hold several splits."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.arrays import from_arrays
from robustcheck.data.columns import LABEL_HEADERS, column_named, label_columns
from robustcheck.data.imageset import ImageSet
from robustcheck.data.labelling import Wanted
from robustcheck.data.spec import Data
from robustcheck.data.splits import Split, choose_split, split_in, words_of
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError, listing
from robustcheck.wording import data_fields


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]


def read_npz(path: Path, name: str, data: Data, split: Split, wanted: Wanted) -> ImageSet:
    data.allow_only("an .npz file", "image_column", "label_column", "split")
    with _opened(path) as file:
        headers = {}
        for member in filter(lambda member: member.endswith(".npy"), file.zip.namelist()):
            with file.zip.open(member) as content:
                headers[member.removesuffix(".npy")] = _header(content)
        named = next((key for key in headers if key.lower() == "classes"), None)
        classes = file[named].astype(str).tolist() if named else None
        chosen = _images_key(headers, data, split, path)
        images = _mapped(file.zip, f"{chosen}.npy")
        beside = [key for key in headers if key != named and split_in(key) in ("", split_in(chosen))]
        rows = [
            key
            for key in beside
            if headers[key].shape[:1] == images.shape[:1]
            and len(headers[key].shape) < 3
            and not headers[key].dtype.hasobject
        ]
        labels, keys = None, None
        if wanted != "none":
            keys = _titled_labels(beside, chosen, data) or label_columns(
                {key: _texts(file[key]) for key in rows}, data.label_column, wanted, path
            )
            labels = file[keys] if isinstance(keys, str) else np.column_stack([file[key] for key in keys])
        columns = {key: _texts(file[key]) for key in rows if len(headers[key].shape) == 1 and key != keys}
    return from_arrays(images, labels, name, keys if isinstance(keys, list) else classes, wanted, columns)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            yield file
    except RobustcheckError:
        raise
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
        raise RobustcheckError(
            f"Cannot read {path}: {error}. Write it with numpy.savez(path, images=..., labels=...)."
        ) from error


def _role(key: str) -> str:
    """Its name apart from its split."""
    return "".join(word for word in words_of(key) if word != split_in(key))


def _images_key(headers: dict[str, _Header], data: Data, split: Split, path: Path) -> str:
    keys = [key for key in headers if key.lower() == "images" and not data.split] or [
        key for key, header in headers.items() if len(header.shape) > 2
    ]
    if data.image_column:
        keys = [column_named(data.image_column, headers, path)]
    if not keys:
        shapes = listing(f"{key} {header.shape}" for key, header in headers.items())
        raise RobustcheckError(f"{path} must hold an array of images, such as N×H×W×3, got {shapes}.")
    if data.split or not data.image_column:
        chosen = choose_split(sorted(set(map(split_in, keys))), data.split, split, path)
        keys = [key for key in keys if split_in(key) == chosen]
    keys = [key for key in keys if _role(key) in ("images", "x")] or keys
    if len(keys) > 1:
        raise RobustcheckError(
            t"{path} has several arrays that could be the images: {listing(keys)}. Name the right one with "
            t"{data_fields(image_column=...)}."
        )
    return keys[0]


def _titled_labels(keys: list[str], images: str, data: Data) -> str | None:
    keys = [key for key in keys if split_in(key) == split_in(images)]
    titled = [key for key in keys if key.lower() == "labels"] or [
        key for key in keys if _role(key) in ("y", *LABEL_HEADERS)
    ]
    return titled[0] if len(titled) == 1 and not data.label_column else None


def _texts(values: NDArray[np.generic]) -> list[str]:
    return [
        (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
        for value in values.tolist()
    ]


def _header(member: IO[bytes]) -> _Header:
    narrow = np.lib.format.read_magic(member) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if narrow else np.lib.format.read_array_header_2_0
    return _Header(*read(member))


def _mapped(archive: Any, name: str) -> NDArray[np.generic]:
    """An array that need not fit in memory."""
    with archive.open(name) as member, spool() as file:
        shape, fortran, kind = _header(member)
        if kind.hasobject:
            raise ValueError("its images are pickled objects")
        shutil.copyfileobj(member, file)
        file.flush()
        return (
            np.memmap(file, kind, "r", shape=shape, order="F" if fortran else "C")
            if all(shape)
            else np.empty(shape, kind)
        )
