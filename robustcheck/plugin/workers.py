"""What pytest-xdist's workers need to act as one run."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from robustcheck.crew import Crew

_FOLDER = "robustcheck_folder"


class Foreman:
    """In the controller: gives the workers a folder in common."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @cached_property
    def _folder(self) -> str:
        folder = TemporaryDirectory(prefix="robustcheck-")
        self._config.add_cleanup(folder.cleanup)
        return folder.name

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_FOLDER] = self._folder


def crew_of(config: pytest.Config) -> Crew | None:
    given = getattr(config, "workerinput", {})
    # A worker on another machine cannot see the folder, and works alone.
    if _FOLDER not in given or not Path(given[_FOLDER]).is_dir():
        return None
    from robustcheck.crew import Crew

    number = int("".join(filter(str.isdecimal, given["workerid"])) or 0)
    return Crew(number, given["workercount"], Path(given[_FOLDER]))
