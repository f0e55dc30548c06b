"""The TOML files of a model zoo: where they are, and reading them strictly."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from robustcheck.errors import RobustcheckError, invalid, newer_format, unknown
from robustcheck.files import require_target

FORMAT = 1

# The wheel carries the project's zoo inside the package; a checkout has it beside it.
_PACKAGE = Path(__file__).parent.parent
_SHIPPED = _PACKAGE / "model_zoo" if (_PACKAGE / "model_zoo").is_dir() else _PACKAGE.parent / "model_zoo"

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def shipped_or_own(root: Path, part: str) -> dict[str, Path]:
    """A file in the user's model_zoo/ takes the place of its namesake that ships with the package."""
    for folder in (root / "model_zoo", root / "model_zoo" / part):
        require_target(folder)
    return {path.stem: path for zoo in (_SHIPPED, root / "model_zoo") for path in (zoo / part).glob("*.toml")}


def read_table[Kind: Table](path: Path, kind: type[Kind], check: Callable[[Kind], object]) -> Kind:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RobustcheckError(f"Cannot read the {kind.__name__.lower()} {path}: {error}.") from None
    try:
        if isinstance(table.get("format"), int) and table["format"] > FORMAT:
            raise newer_format("It", table["format"], FORMAT)
        for key in table:
            if key not in kind.model_fields:
                raise unknown("key", key, kind.model_fields)
        check(found := kind.model_validate(table))
    except ValidationError as error:
        message = str(invalid(f"{kind.__name__} {path}", error))
        is_lone = isinstance(table.get("pollution"), dict)
        raise RobustcheckError(
            message.replace("pollution.0.", "pollution.") if is_lone else message
        ) from None
    except RobustcheckError as error:
        raise RobustcheckError(f"{kind.__name__} {path}: {error}") from None
    return found
