"""A recipe: everything that decides a trained model's weights, read from TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import RobustcheckError, invalid, unknown

FORMAT = 1

# The wheel carries the project's recipes inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parent.parent
_SHIPPED = _PACKAGE / "model_zoo" if (_PACKAGE / "model_zoo").is_dir() else _PACKAGE.parent / "model_zoo"

Count = Annotated[int, Field(ge=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Pollution(_Table):
    corruption: str
    parameters: dict[str, Any]
    share: Annotated[float, Field(ge=0, le=1)]
    redraw: bool = False

    @property
    def treatment(self) -> Treatment:
        return Treatment.of(self.corruption, self.parameters)


class Recipe(_Table):
    format: Literal[1] = 1
    architecture: str
    data: str
    epochs: Count
    pretrained: bool = False
    input_size: Count | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    batch_size: Annotated[int, Field(ge=2)] = 64
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] = 0.001
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    schedule: Literal["constant", "one-cycle"] = "constant"
    flip: bool = False
    pollution: Pollution | None = None


def recipe_files(root: Path) -> dict[str, Path]:
    """One in the user's model_zoo/ takes the place of its namesake that ships with the package."""
    return {path.stem: path for folder in (_SHIPPED, root / "model_zoo") for path in folder.glob("*.toml")}


def find_recipe(name: str, root: Path) -> Recipe:
    paths = recipe_files(root)
    if name not in paths:
        raise unknown("recipe", name, sorted(paths), f"Your own go in {root / 'model_zoo'}, as NAME.toml.")
    return read_recipe(paths[name])


def read_recipe(path: Path) -> Recipe:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RobustcheckError(f"Cannot read the recipe {path}: {error}.") from None
    try:
        if isinstance(table.get("format"), int) and table["format"] > FORMAT:
            raise RobustcheckError(
                f"Its format, {table['format']}, is newer than {FORMAT}. Upgrade robustcheck."
            )
        for key in table:
            if key not in Recipe.model_fields:
                raise unknown("key", key, Recipe.model_fields)
        recipe = Recipe.model_validate(table)
        if recipe.pollution:
            recipe.pollution.treatment  # noqa: B018 - checks the parameters before any training
    except ValidationError as error:
        raise invalid(f"Recipe {path}", error) from None
    except RobustcheckError as error:
        raise RobustcheckError(f"Recipe {path}: {error}") from None
    return recipe
