"""Finding the image files that a table's cells name, with or without a folder or an ending."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from robustcheck.data.folders import has_ending, is_hidden
from robustcheck.data.splits import kind_of, split_in
from robustcheck.errors import RobustcheckError, listing
from robustcheck.wording import data_fields

# Enough for images/val/CLASS/. A table may lie at the top of a large project.
_DEPTH = 3


class Finder:
    """Letter case and the kind of slash do not matter: the table may come from Windows or macOS."""

    def __init__(self, folder: Path, root: Path) -> None:
        self.folder, self._root = folder, root
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._spellings: dict[Path, Path] = {}

    def at(self, cell: str) -> list[Path]:
        """The files that it names as a path from the folder."""
        return self._from(self.folder, cell)

    def near(self, cell: str) -> list[Path]:
        """Those in a folder further down, or else as a path from the project's root."""
        parts = PurePosixPath(cell.replace("\\", "/").casefold()).parts
        found = [Path(file) for file in self._below.get(parts[-1], ())] if parts else []
        inside = [
            file for file in found if tuple(map(str.casefold, file.parts[-len(parts) : -1])) == parts[:-1]
        ]
        return inside or (self._from(self._root, cell) if len(parts) > 1 else [])

    def images(self, cell: str) -> list[Path]:
        return [file for file in self.at(cell) or self.near(cell) if has_ending(file.name)]

    def files(self, cells: Sequence[str], table: Path, split: str | None) -> list[Path]:
        """A file that is not there keeps its place. Decoding reports it, together with any others."""
        found = [*map(self.at, cells)]
        if not any(found):
            found = [*map(self.near, cells)]
        if any(len({file.parent for file in each}) > 1 for each in found):
            # Of train/ and test/, test.csv lists the second.
            kind = kind_of(split or split_in(table.stem))
            narrowed = [[file for file in each if kind and self._kind(file) == kind] for each in found]
            found = narrowed if all(map(any, narrowed)) else found
        for cell, each in zip(cells, found, strict=True):
            if len(each) > 1:
                places = listing(sorted(os.path.relpath(file, self.folder) for file in each), 5)
                advice = t"Name the right folder with {data_fields(image_folder=...)}."
                raise RobustcheckError(
                    t"{cell!r} in {table} could be any of {places}. "
                    t"{advice if len({file.parent for file in each}) > 1 else 'List it with its ending.'}"
                )
        return [
            each[0] if each else _joined(self.folder, cell) for cell, each in zip(cells, found, strict=True)
        ]

    def _kind(self, file: Path) -> str | None:
        return kind_of(split_in(os.path.relpath(file.parent, self.folder)))

    def _from(self, folder: Path, cell: str) -> list[Path]:
        path = _joined(folder, cell)
        if path.is_file():
            return [path]
        parent = self._spelt(path.parent)
        return [parent / name for name in self._listing(parent).get(path.name.casefold(), ())]

    def _spelt(self, folder: Path) -> Path:
        if folder not in self._spellings:
            found = Path()
            for part in folder.parts:
                is_right = (found / part).is_dir()
                found /= part if is_right else self._listing(found).get(f"{part.casefold()}/", [part])[0]
                if not found.is_dir():
                    break
            self._spellings[folder] = found if found.is_dir() else folder
        return self._spellings[folder]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            names = self._listings[folder] = defaultdict(list)
            _, folders, files = next(os.walk(folder) if folder.is_dir() else iter(()), ("", [], []))
            for name in folders:
                names[f"{name.casefold()}/"].append(name)
            for name in files:
                for key in _keys(name):
                    names[key].append(name)
        return self._listings[folder]

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for place, folders, names in os.walk(self.folder, followlinks=True):
            is_deep = len(Path(place).parts) - len(self.folder.parts) >= _DEPTH
            folders[:] = [] if is_deep else [name for name in folders if not is_hidden(name)]
            for name in filter(has_ending, names):
                for key in _keys(name):
                    files[key].append(f"{place}/{name}")
        return files


def _joined(folder: Path, cell: str) -> Path:
    return Path(os.path.normpath(folder / cell.replace("\\", "/")))


def _keys(name: str) -> list[str]:
    key = name.casefold()
    return [key, key.rpartition(".")[0]] if has_ending(name) else [key]
