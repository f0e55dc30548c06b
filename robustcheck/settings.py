"""What holds for a whole run, whether pytest or the API starts it."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from robustcheck.errors import RobustcheckError, unknown, whole_number
from robustcheck.files import write_atomically

StrPath = str | PathLike[str]

PRECISIONS = ("fp32", "bf16", "fp16")


@dataclass
class Settings:
    root: Path
    seed: int = 0
    limit: int | None = None
    device: str = "auto"
    data_paths: Mapping[str, StrPath] = field(default_factory=dict)
    cache_dir: StrPath | None = None
    cache: bool = True
    baseline: StrPath | None = None
    save_baseline: StrPath | None = None
    precision: str = "fp32"
    quick: bool = False
    cache_limit: int = 1024  # megabytes of outcomes
    report_images: bool = False
    # Entered around anything that draws progress: pytest must let that output through.
    console: Callable[[], AbstractContextManager[object]] = nullcontext

    def __post_init__(self) -> None:
        self.seed = whole_number("seed", self.seed, least=0)
        if self.limit is not None:
            self.limit = whole_number("limit", self.limit, least=1)
        self.cache_limit = whole_number("cache_limit", self.cache_limit, least=1)
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)

    def say(self, line: str) -> None:
        with self.console():
            print(f"robustcheck: {line}", file=sys.stderr, flush=True)

    def path(self, path: StrPath) -> Path:
        return self.root / Path(path).expanduser()

    @property
    def cache_root(self) -> Path:
        return self.path(self.cache_dir or ".robustcheck_cache") if self.cache else Path(self._scratch.name)

    def cache_folder(self, name: str) -> Path:
        """A folder for one kind of cached file. With the cache off it is empty and ends with the run."""
        folder = self.cache_root / name
        try:
            if not folder.is_dir():
                write_atomically(folder / ".gitignore", b"*\n")
        except OSError as error:
            raise cache_error(folder, error) from error
        return folder

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="robustcheck-")

    def close(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.cleanup()


def cache_error(folder: Path, error: OSError) -> RobustcheckError:
    return RobustcheckError(
        f"Cannot write to the cache in {folder}: {error.strerror}. "
        "Name another folder with --robust-cache-dir, or pass --robust-no-cache."
    )
