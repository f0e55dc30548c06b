"""What holds for a whole run, whether pytest or the API starts it."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

from robustcheck.errors import RobustcheckError, unknown, whole_number
from robustcheck.files import write_atomically
from robustcheck.scratch import scratch_folder
from robustcheck.wording import Message, Text, option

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
    results: StrPath | None = None  # to judge, in place of running models
    ray: str | None = None  # a cluster's address
    ray_cpus: int | None = None
    ray_gpus: float | None = None
    shared_folder: Path | None = None  # among the workers of one run
    # Entered around anything that draws progress: pytest must let that output through.
    console: Callable[[], AbstractContextManager[object]] = nullcontext
    cleanups: ExitStack = field(default_factory=ExitStack, init=False)

    def __post_init__(self) -> None:
        self.seed = whole_number("seed", self.seed, least=0)
        if self.limit is not None:
            self.limit = whole_number("limit", self.limit, least=1)
        self.cache_limit = whole_number("cache_limit", self.cache_limit, least=1)
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        self._check_ray()
        for what, is_asked in (("ray", self.ray), ("report_images", self.report_images)):
            if self.results and is_asked:
                raise RobustcheckError(t"{option('results')} runs no model. Leave out {option(what)}.")

    def _check_ray(self) -> None:
        if self.ray_cpus is not None:
            self.ray_cpus = whole_number(option("ray_cpus"), self.ray_cpus, least=1)
        gpus = self.ray_gpus
        if gpus is not None and not (isinstance(gpus, int | float) and (gpus == 0 or 0.01 <= gpus <= 1)):
            raise RobustcheckError(t"{option('ray_gpus')} must be 0, or from 0.01 to 1, got {gpus!r}.")
        if self.ray is None:
            if self.ray_cpus or gpus is not None:
                raise RobustcheckError(
                    t"{option('ray_cpus')} and {option('ray_gpus')} need {option('ray', 'ADDRESS')}."
                )
            return
        problems = {
            f"must be a running cluster's address, or auto, got {self.ray!r}": not isinstance(self.ray, str)
            or self.ray in ("", "local"),
            t"sends whole cells ahead. Leave out {option('quick')}": self.quick,
            "does the work of pytest's -n. Give one of them": self.shared_folder,
            t"picks each task's GPU. Give {option('device')} as auto, cpu or cuda": self.device
            not in ("auto", "cpu", "cuda"),
            t"needs a GPU for {option('device', 'cuda')}. Leave out {option('ray_gpus', '0')}": self.device
            == "cuda"
            and gpus == 0,
        }
        for problem, is_present in problems.items():
            if is_present:
                raise RobustcheckError(t"{option('ray')} {problem}.")

    def say(self, line: Text) -> None:
        with self.console():
            print(f"robustcheck: {Message(line)}", file=sys.stderr, flush=True)

    def path(self, path: StrPath) -> Path:
        return self.root / Path(path).expanduser()

    def portable(self, path: StrPath) -> str:
        """A file's name without the machine's own folders."""
        path = self.path(path)
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else path.name

    @property
    def cache_root(self) -> Path:
        if self.cache:
            return self.path(self.cache_dir or ".robustcheck_cache")
        return self.shared_folder or self._scratch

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
    def _scratch(self) -> Path:
        return self.cleanups.enter_context(scratch_folder())

    def close(self) -> None:
        self.cleanups.close()


def cache_error(folder: Path, error: OSError) -> RobustcheckError:
    return RobustcheckError(
        t"Cannot write to the cache in {folder}: {error.strerror}. Name another folder with "
        t"{option('cache_dir')}, or pass {option('no_cache')}."
    )
