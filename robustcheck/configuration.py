"""The user's configuration: command-line options over [tool.robustcheck]."""

import tomllib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robustcheck.data.spec import Data, as_data
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.files import require_target
from robustcheck.settings import Settings
from robustcheck.wording import option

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
    "corrupt_at",
    "task",
    "metric",
    "slices",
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
    shared_folder: Path | None = None  # among the workers of one run
    table: dict[str, Any] | None = None  # in place of [tool.robustcheck]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        if self.table is not None:
            return self.table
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
        return table | ({"data": as_data(table["data"])} if "data" in table else {})

    @cached_property
    def settings(self) -> Settings:
        if self.option("report_images") and not self.location("report") and self.table is None:
            raise RobustcheckError(
                t"{option('report_images')} needs a report to put them in. Give {option('report', 'DIR')}."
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
            shared_folder=self.shared_folder,
            console=self.console,
        )

    def check_data_names(self, used: Iterable[object]) -> None:
        """A mistyped name would leave a gate on other images than were meant."""
        for name, _ in self.option("data_path"):
            from robustcheck.data.named import NAMES

            paths = (each.path if isinstance(each, Data) else each for each in used)
            used = dict.fromkeys([*(each for each in paths if isinstance(each, str)), *NAMES])
            if name not in used:
                raise unknown(t"name in {option('data_path')}:", name, used)

    def _value(self, key: str, default: Any) -> Any:
        option = self.option(key)
        return self.defaults.get(key, default) if option is None else option

    def location(self, key: str) -> Path | None:
        if option := self.option(key):
            return self.typed_path(option)
        return self.root / Path(self.defaults[key]).expanduser() if key in self.defaults else None

    def typed_path(self, path: str) -> Path:
        return self.here / Path(path).expanduser()
