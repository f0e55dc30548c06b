"""The user's configuration: command-line options over [tool.robustcheck]."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustcheck.errors import RobustcheckError, unknown
from robustcheck.files import require_target
from robustcheck.reporting.reading import is_in
from robustcheck.settings import Settings

if TYPE_CHECKING:
    from robustcheck.crew import Crew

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
    "study",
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


def nearest_project(here: Path) -> Path:
    return next((folder for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()), here)


@dataclass
class Configuration:
    """`here` is where the command was typed, and `option` gives an option's value by its bare name."""

    root: Path
    here: Path
    option: Callable[[str], Any]
    console: Callable[[], AbstractContextManager[object]] = nullcontext
    crew: Callable[[], Crew | None] = lambda: None

    @cached_property
    def defaults(self) -> dict[str, Any]:
        require_target(path := self.root / "pyproject.toml")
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
        if self.option("report_images") and not self.location("report"):
            raise RobustcheckError(
                "--robust-report-images needs a report to put them in. Give --robust-report DIR."
            )
        located = {name: self.typed_path(path) for name, path in self.option("data_path") or []}
        return Settings(
            self.root,
            seed=self._value("seed", 0),
            limit=self._value("limit", None),
            device=self._value("device", "auto"),
            data_paths={**self.defaults.get("data_paths", {}), **located},
            cache_dir=self.location("cache_dir"),
            cache=not self.option("no_cache"),
            baseline=self.location("baseline"),
            save_baseline=self.location("save_baseline"),
            precision=self._value("precision", "fp32"),
            quick=bool(self.option("quick")),
            cache_limit=self.defaults.get("cache_limit", Settings.cache_limit),
            report_images=bool(self.option("report_images")),
            results=self.location("results"),
            **{name: self.option(name) for name in ("ray", "ray_cpus", "ray_gpus")},
            crew=self.crew(),
            console=self.console,
        )

    def check_files(self) -> None:
        """Find what would spoil the run's end before any model loads."""
        from robustcheck.gates.baselines import Baseline
        from robustcheck.reporting.folder import check_report_folder

        if folder := self.location("report"):
            check_report_folder(folder)
            if self.is_judging(folder):
                raise RobustcheckError(
                    f"The report would replace the results in {folder}. Give another --robust-report DIR."
                )
        if path := self.location("save_baseline"):
            Baseline(path)  # Only a baseline may be saved over.

    def check_data_names(self, used: Iterable[object]) -> None:
        """A mistyped name would leave a gate on other images than were meant."""
        for name, _ in self.option("data_path"):
            from robustcheck.data.named import NAMES

            used = dict.fromkeys([*(each for each in used if isinstance(each, str)), *NAMES])
            if name not in used:
                raise unknown("name in --robust-data:", name, used)

    def is_judging(self, folder: Path) -> bool:
        return is_in(self.location("results"), folder)

    def withdraw_report(self) -> None:
        from robustcheck.reporting.folder import withdraw_report

        if (folder := self.location("report")) and not self.is_judging(folder):
            withdraw_report(folder)

    def publish(self, document: dict[str, Any], flipped: Mapping[str, list[dict[str, Any]]]) -> list[str]:
        from robustcheck.reporting.folder import publish

        folder = self.location("report")
        settings = self.settings if document["cells"] else None  # They may be what stopped the run.
        return publish(
            document, None if folder and self.is_judging(folder) else folder, flipped, self.here, settings
        )

    def _value(self, key: str, default: Any) -> Any:
        option = self.option(key)
        return self.defaults.get(key, default) if option is None else option

    def location(self, key: str) -> Path | None:
        if option := self.option(key):
            return self.typed_path(option)
        return self.root / Path(self.defaults[key]).expanduser() if key in self.defaults else None

    def typed_path(self, path: str) -> Path:
        return self.here / Path(path).expanduser()
