"""The user's configuration: command-line options over [tool.robustcheck]."""

from __future__ import annotations

import os
import shlex
import tomllib
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.errors import RobustcheckError, unknown
from robustcheck.settings import Settings

if TYPE_CHECKING:
    from robustcheck.evaluation.run import Run

GRID_KEYS = (
    "models",
    "data",
    "suite",
    "corruptions",
    "severities",
    "mask_absent_classes",
    "archive",
    "reference",
    "frost_photographs",
)
_RUN_KEYS = {
    "report": str,
    "seed": int,
    "limit": int,
    "device": str,
    "precision": str,
    "cache_dir": str,
    "cache_limit": int,
    "baseline": str,
    "data_paths": dict,
}


class Project:
    """Reads nothing until a gate asks, so that other people's suites never meet its errors."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.has_gates = False

    @cached_property
    def root(self) -> Path:
        # pytest picks its rootdir before it knows our options, so it takes the DIR of
        # `--robust-report DIR` for a test path, and a DIR elsewhere drags the rootdir away.
        config, here = self.config, self.config.invocation_params.dir
        values = [
            config.getoption(name)
            for name in ("robust_report", "robust_cache_dir", "robust_baseline", "robust_save_baseline")
        ]
        misread = any(value in config.invocation_params.args and (here / value).exists() for value in values)
        if not misread or config.inipath or config.getoption("rootdir"):
            return config.rootpath
        return next(
            (folder for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()), here
        )

    @cached_property
    def defaults(self) -> dict[str, Any]:
        path = self.root / "pyproject.toml"
        try:
            tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}) if path.is_file() else {}
        except ValueError as error:
            raise RobustcheckError(f"Cannot read {path}: {error}.") from None
        table = {key.replace("-", "_"): value for key, value in tools.get("robustcheck", {}).items()}
        for key, value in table.items():
            if key not in (*GRID_KEYS, *_RUN_KEYS):
                raise unknown("key in [tool.robustcheck]:", key, [*GRID_KEYS, *_RUN_KEYS])
            if not isinstance(value, _RUN_KEYS.get(key, object)):
                kind = {str: "text", int: "a whole number", dict: "a table"}[_RUN_KEYS[key]]
                raise RobustcheckError(f"{key} in [tool.robustcheck] must be {kind}, got {value!r}.")
        return table

    @cached_property
    def settings(self) -> Settings:
        located = {name: self._typed_path(path) for name, path in self.config.getoption("robust_data")}
        settings = Settings(
            self.root,
            seed=self._value("seed", 0),
            limit=self._value("limit", None),
            device=self._value("device", "auto"),
            data_paths={**self.defaults.get("data_paths", {}), **located},
            cache_dir=self.location("cache_dir"),
            cache=not self.config.getoption("robust_no_cache"),
            baseline=self.location("baseline"),
            save_baseline=self.location("save_baseline"),
            precision=self._value("precision", "fp32"),
            quick=self.config.getoption("robust_quick"),
            cache_limit=self.defaults.get("cache_limit", Settings.cache_limit),
            console=self._console,
        )
        self.config.add_cleanup(settings.close)
        return settings

    @cached_property
    def run(self) -> Run:
        from robustcheck.evaluation.run import Run

        return Run(self.settings)

    @property
    def report_folder(self) -> Path | None:
        return self.location("report")

    def rerun_command(self, item: pytest.Item) -> str:
        """Runs one test as this run did."""
        options = [f"--robust-data={name}={path}" for name, path in self.config.getoption("robust_data")]
        for key in ("seed", "limit", "device", "precision", "baseline", "cache_dir"):
            if (value := self.config.getoption(f"robust_{key}")) is not None:
                options.append(f"--robust-{key.replace('_', '-')}={value}")
        path = os.path.relpath(item.path, self.config.invocation_params.dir)
        return shlex.join(["pytest", f"{path}::{item.nodeid.partition('::')[2]}", *options])

    def _value(self, key: str, default: Any) -> Any:
        option = self.config.getoption(f"robust_{key}")
        return self.defaults.get(key, default) if option is None else option

    def location(self, key: str) -> Path | None:
        if option := self.config.getoption(f"robust_{key}"):
            return self._typed_path(option)
        return self.root / Path(self.defaults[key]).expanduser() if key in self.defaults else None

    def _typed_path(self, path: str) -> Path:
        """A path on the command line starts where the command was typed."""
        return self.config.invocation_params.dir / Path(path).expanduser()

    def _console(self) -> AbstractContextManager[object]:
        capture = self.config.pluginmanager.getplugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()


PROJECT = pytest.StashKey[Project]()
