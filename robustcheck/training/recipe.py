"""A recipe: everything that decides a trained model's weights, read from TOML."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import unknown
from robustcheck.files import portable
from robustcheck.training.tables import Count, Seed, Table, read_table, shipped_or_own

CIFAR_RESNET = "cifar-resnet18"

Share = Annotated[float, Field(ge=0, le=1)]


class Pollution(Table):
    corruption: str
    parameters: dict[str, Any]
    share: Share
    redraw: bool = False
    validation: bool = True

    @property
    def treatment(self) -> Treatment:
        return Treatment.of(self.corruption, self.parameters)


class PatchGaussian(Table):
    size: Count
    sigma: Annotated[float, Field(gt=0, le=10)]


def _whole_or_share(value: float) -> float:
    if value >= 1 and value != int(value):
        raise ValueError("must be a share under 1, or a whole number of images")
    return value


Channels = Annotated[list[Share], Field(min_length=3, max_length=3)]
# One [pollution] table, or several [[pollution]] tables.
Mix = Annotated[list[Pollution], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class Recipe(Table):
    format: Literal[1] = 1
    architecture: str
    data: str
    epochs: Count
    width: Annotated[float, Field(ge=1 / 64, le=16)] = 1.0
    pretrained: bool = False
    input_size: Count | None = None
    mean: Channels | None = None
    std: Channels | None = None
    seed: Seed = 0
    validation: Annotated[float, Field(ge=0), AfterValidator(_whole_or_share)] = 0.0
    validation_seed: Seed = 0
    keep: Literal["last", "best"] = "last"
    batch_size: Annotated[int, Field(ge=2)] = 64
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] = 0.001
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    schedule: Literal["constant", "one-cycle", "cosine", "step"] = "constant"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    flip: bool = False
    crop: Annotated[int, Field(ge=0, le=1024)] = 0
    cutout: Annotated[int, Field(ge=0)] = 0
    patch_gaussian: PatchGaussian | None = None
    augmix: bool = False
    pollution: Mix = Field(default=[])

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        is_own = self.architecture == CIFAR_RESNET
        problems = {
            f"width is only for architecture {CIFAR_RESNET}": self.width != 1 and not is_own,
            f"{CIFAR_RESNET} has no pretrained weights": self.pretrained and is_own,
            'keep = "best" needs a validation split, such as validation = 0.1': self.keep == "best"
            and not self.validation,
            "mean and std go together": (self.mean is None) != (self.std is None),
            "std must be above 0": 0 in (self.std or []),
            "the shares of pollution add up to more than 1": sum(each.share for each in self.pollution)
            > 1 + 1e-9,
        }
        for problem, is_present in problems.items():
            if is_present:
                raise ValueError(problem)
        return self

    def record(self, exclude_defaults: bool = False) -> dict[str, Any]:
        """As it is written: a lone pollution is a table, not a list."""
        table = self.model_dump(exclude_defaults=exclude_defaults)
        if "pollution" in table and len(self.pollution) < 2:
            table["pollution"] = next(iter(table["pollution"]), None)
        return table

    def is_recorded_as(self, record: dict[str, Any]) -> bool:
        """An older release's record lacks the keys that were added since."""
        known = {key: value for key, value in self.record().items() if key in record}
        return (
            portable(known) == portable(record) and record.keys() >= self.record(exclude_defaults=True).keys()
        )


def recipe_files(root: Path) -> dict[str, Path]:
    return shipped_or_own(root, "")


def find_recipe(name: str, root: Path) -> Recipe:
    paths = recipe_files(root)
    if name not in paths:
        raise unknown("recipe", name, sorted(paths), f"Your own go in {root / 'model_zoo'}, as NAME.toml.")
    return read_recipe(paths[name])


def read_recipe(path: Path) -> Recipe:
    # Making each treatment checks its parameters before any training.
    return read_table(path, Recipe, lambda recipe: [each.treatment for each in recipe.pollution])
