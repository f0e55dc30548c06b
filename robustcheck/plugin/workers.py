"""What pytest-xdist's workers need to act as one run."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.scratch import scratch_folder

if TYPE_CHECKING:
    from robustcheck.parallel.worker import Worker

_FOLDER = "robustcheck_folder"
_GATES = "gates"


class Controller:
    """In the controller: gives the workers a folder in common."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: str | None = None

    @property
    def has_gates(self) -> bool:
        """A controller collects nothing, and workers that stop early send it no test's report."""
        return self._folder is not None and Path(self._folder, _GATES).exists()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._folder is None:
            self._config.add_cleanup((held := ExitStack()).close)
            self._folder = str(held.enter_context(scratch_folder()))
        node.workerinput[_FOLDER] = self._folder


def tell_of_gates(config: pytest.Config) -> None:
    if folder := shared_folder(config):
        (folder / _GATES).touch()


def shared_folder(config: pytest.Config) -> Path | None:
    """A worker on another machine cannot see it, and works alone."""
    folder = getattr(config, "workerinput", {}).get(_FOLDER)
    return Path(folder) if folder and Path(folder).is_dir() else None


def worker_of(config: pytest.Config) -> Worker | None:
    if not (folder := shared_folder(config)):
        return None
    from robustcheck.parallel.worker import Worker

    given = config.workerinput  # type: ignore[attr-defined]
    number = int("".join(filter(str.isdecimal, given["workerid"])) or 0)
    return Worker(number, given["workercount"], folder)
