"""One of the processes that share a run and a machine, as pytest-xdist's workers do."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from filelock import FileLock


@dataclass(frozen=True)
class Worker:
    number: int  # A worker that replaces a crashed one has a number past `size`.
    size: int
    folder: Path  # They all see it, and it ends with the run.
    threads: int = field(default_factory=torch.get_num_threads)

    def share_of_cores(self) -> AbstractContextManager[None]:
        is_chosen = "OMP_NUM_THREADS" in os.environ  # Then it is each worker's.
        return _threads(self.threads if is_chosen else max(1, self.threads // self.size))

    def claims(self, name: str) -> bool:
        """True for the one worker that asks first."""
        try:
            (self.folder / f"{name}.claim").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @contextmanager
    def alone_on(self, device: torch.device) -> Iterator[None]:
        """For a training. Its weights depend on the number of threads, so it gets a serial run's."""
        with FileLock(self.folder / f"{device.type}-{device.index}.lock"), _threads(self.threads):
            yield


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
