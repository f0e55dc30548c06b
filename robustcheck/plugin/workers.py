"""What pytest-xdist's workers need to act as one run."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.scratch import scratch_folder

if TYPE_CHECKING:
    from robustcheck.crew import Crew

_FOLDER = "robustcheck_folder"
_GATES = "gates"


class Foreman:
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
    if folder := getattr(config, "workerinput", {}).get(_FOLDER):
        with suppress(OSError):  # As on another machine.
            Path(folder, _GATES).touch()


def crew_of(config: pytest.Config) -> Crew | None:
    given = getattr(config, "workerinput", {})
    # A worker on another machine cannot see the folder, and works alone.
    if _FOLDER not in given or not Path(given[_FOLDER]).is_dir():
        return None
    from robustcheck.crew import Crew

    number = int("".join(filter(str.isdecimal, given["workerid"])) or 0)
    return Crew(number, given["workercount"], Path(given[_FOLDER]))
