"""`robustcheck.Data`. Markers build these at import, so nothing heavy is imported here."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from robustcheck.errors import RobustcheckError, unknown
from robustcheck.settings import StrPath
from robustcheck.wording import data_fields


@dataclass(frozen=True)
class Data:
    """A file, folder or name, with what its content leaves open.

    `label_column` is one column, or a list of columns of 0 and 1, one for each class. `image_folder` starts
    at the table's own folder. `configuration` is one of a Hugging Face data set's.
    """

    path: StrPath
    _: KW_ONLY
    image_column: str | None = None
    label_column: str | Sequence[str] | None = None
    split: str | None = None
    image_folder: StrPath | None = None
    configuration: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.path, Data) or not isinstance(self.path, str | os.PathLike) or self.path == "":
            raise RobustcheckError(f"Data needs a path or a name, got {self.path!r:.80}.")
        for field, value in self.stated.items():
            is_list = field == "label_column" and isinstance(value, list | tuple)
            kind = str | os.PathLike if field == "image_folder" else str
            names = value if is_list else [value]
            if not names or not all(isinstance(name, kind) and name for name in names):
                raise RobustcheckError(t"{data_fields(**{field: ...})} must be a name, got {value!r:.80}.")
            if len(set(names)) < len(names):
                raise RobustcheckError(t"{data_fields(label_column=...)} names a column twice: {value}.")
            if is_list:
                object.__setattr__(self, field, tuple(value))

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def stated(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.kw_only}
        return {name: value for name, value in values.items() if value is not None}

    def allow_only(self, kind: str, *allowed: str) -> None:
        """A field that changes nothing would let the user believe that it had."""
        for field in self.stated:
            if field not in allowed:
                raise RobustcheckError(
                    t"{data_fields(**{field: ...})} does not apply to {self.path}, which is {kind}. "
                    t"Leave it out."
                )


def as_data(value: object) -> Any:
    """A table of `Data`'s arguments from pyproject.toml becomes one. All else stays as it is."""
    if not isinstance(value, dict):
        return value
    known = [field.name for field in fields(Data)]
    for key in value:
        if key not in known:
            raise unknown("data key", key, known)
    if "path" not in value:
        raise RobustcheckError(f"A table for data needs a path, got {value!r:.80}.")
    return Data(**value)
