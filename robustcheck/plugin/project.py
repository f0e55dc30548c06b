"""What one pytest run knows of the user's project."""

import os
import shlex
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from robustcheck.configuration import Configuration, nearest_project
from robustcheck.errors import RobustcheckError
from robustcheck.plugin.workers import shared_folder, worker_of

if TYPE_CHECKING:
    from robustcheck.gates.evaluator import Evaluator
    from robustcheck.session import Session
    from robustcheck.studies.design import Design
    from robustcheck.studies.running import StudyRun


class Project:
    """Reads nothing until a gate asks, so that other people's suites never meet its errors."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.has_gates = False
        # By test function, the ids of the markers that its tests were made from.
        self.marks_read: dict[tuple[object, str], set[int]] = {}
        self._designs: dict[str, Design] = {}
        self.studies: dict[Design, StudyRun] = {}

    @cached_property
    def root(self) -> Path:
        # pytest picks its rootdir before it knows our options, so it takes the DIR of
        # `--robust-report DIR` for a test path, and a DIR elsewhere drags the rootdir away.
        config, here = self.config, self.config.invocation_params.dir
        values = [
            config.getoption(f"robust_{name}")
            for name in ("report", "cache_dir", "baseline", "save_baseline", "results")
        ]
        misread = any(value in config.invocation_params.args and (here / value).exists() for value in values)
        if not misread or config.inipath or config.getoption("rootdir"):
            return config.rootpath
        return nearest_project(here)

    @cached_property
    def configuration(self) -> Configuration:
        config = self.config
        return Configuration(
            self.root,
            config.invocation_params.dir,
            lambda name: config.getoption(f"robust_{name}"),
            self._console,
            shared_folder(config),
        )

    @cached_property
    def session(self) -> Session:
        from robustcheck.session import Session

        return Session(self.configuration, lambda: worker_of(self.config))

    @cached_property
    def run(self) -> Evaluator:
        self.config.add_cleanup(self.configuration.settings.close)
        return self.session.evaluator

    @property
    def is_dry(self) -> bool:
        return bool(self.config.getoption("collectonly") or self.config.getoption("setuponly", False))

    @property
    def is_whole_suite(self) -> bool:
        config = self.config
        is_narrowed = any(
            config.getoption(name, None)
            for name in ("markexpr", "keyword", "deselect", "ignore", "ignore_glob")
        )
        given = [(config.invocation_params.dir / each).resolve() for each in config.args]
        homes = [self.root / each for each in config.getini("testpaths")] or [self.root]
        is_covered = all(any(map(home.resolve().is_relative_to, given)) for home in homes)
        return (is_covered or config.args_source != pytest.Config.ArgsSource.ARGS) and not is_narrowed

    def withdraw_report(self) -> None:
        if not self.is_dry:
            with suppress(RobustcheckError):  # Checking or writing the report meets it again.
                if self.configuration.location("report"):
                    self.session.withdraw_report()

    def design(self, study: object) -> Design:
        from robustcheck.studies.design import find_design

        if repr(study) not in self._designs:
            self._designs[repr(study)] = find_design(study, self.root)
        return self._designs[repr(study)]

    def study(self, design: Design) -> StudyRun:
        from robustcheck.studies.running import StudyRun

        return self.studies.setdefault(design, StudyRun(self.run, design))

    def rerun_command(self, item: pytest.Item, is_comparing: bool) -> str:
        """Runs one test as this run did."""
        options = [f"--robust-data={name}={path}" for name, path in self.config.getoption("robust_data_path")]
        for key in ("seed", "limit", "device", "precision", "baseline", "cache_dir", "results"):
            if key == "baseline" and not is_comparing:  # Alone, that test would leave it unused.
                continue
            if (value := self.config.getoption(f"robust_{key}")) is not None:
                options.append(f"--robust-{key.replace('_', '-')}={value}")
        path = os.path.relpath(item.path, self.config.invocation_params.dir)
        return shlex.join(["pytest", f"{path}::{item.nodeid.partition('::')[2]}", *options])

    def _console(self) -> AbstractContextManager[object]:
        capture = self.config.pluginmanager.getplugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()


PROJECT = pytest.StashKey[Project]()
