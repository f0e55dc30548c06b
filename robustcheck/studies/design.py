"""A study's file, and the trainings that it asks for."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from robustcheck.corruptions.suites import Suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.evaluation.grid import Grid, declare_grid
from robustcheck.studies.sweeps import reading_name
from robustcheck.training.recipe import Pollution, Recipe, Share, find_recipe
from robustcheck.training.tables import Count, Table, read_table, shipped_or_own


class Reading(Table):
    """Another thing that the paper may have meant by a cell."""

    title: str
    parameters: dict[str, Any] = Field(default={})  # in place of the cell's
    enlarged: bool = False  # Images are corrupted at the model's input size.


class Published(Table):
    """A figure of the paper's. With `images = "clean"`, the corruption is only the one that polluted."""

    accuracy: Share
    recipe: str | None = None
    corruption: str | None = None
    severity: Count | None = None
    pollution: Share = 0.0
    images: Literal["corrupted", "clean"] = "corrupted"
    label: str | None = None  # The figure is of this class's clean images.
    readings: list[Reading] = Field(default=[])


class Study(Table):
    format: Literal[1] = 1
    recipes: Annotated[list[str], Field(min_length=1)]
    data: str
    suite: str | dict[str, list[Any]]
    corruptions: list[str] | None = None
    severities: list[Count] | None = None
    pollution: list[Share] = Field(default=[])
    seeds: Annotated[int, Field(ge=1, le=1000)] = 3
    redraw: bool = False
    pollute_validation: bool = True
    paper: str | None = None
    paper_images: Count | None = None
    differences: list[str] = Field(default=[])
    published: list[Published] = Field(default=[])


class Training(NamedTuple):
    name: str
    title: str  # its recipe's
    recipe: Recipe
    grid: Grid  # the cells that it is tested on
    readings: tuple[tuple[str, Treatment, bool], ...] = ()  # each one's name, and whether it is enlarged


@dataclass(frozen=True, eq=False)
class Design:
    name: str
    study: Study
    grid: Grid
    trainings: list[Training]


def study_files(root: Path) -> dict[str, Path]:
    return shipped_or_own(root, "studies")


def find_design(study: object, root: Path) -> Design:
    """`study` is a name in model_zoo/studies/, or a file."""
    paths = study_files(root)
    if isinstance(study, PathLike) or (isinstance(study, str) and study.endswith(".toml")):
        path = root / study
    elif isinstance(study, str) and study in paths:
        path = paths[study]
    else:
        raise unknown(
            "study", study, sorted(paths), f"Your own go in {root / 'model_zoo/studies'}, as NAME.toml."
        )
    found: list[Design] = []
    read_table(path, Study, lambda table: found.append(_design(path.stem, table, root)))
    return found[0]


def _design(name: str, study: Study, root: Path) -> Design:
    grid = declare_grid(
        {key: getattr(study, key) for key in ("suite", "corruptions", "severities")}, root, []
    )
    (suite,) = grid.suites.values()
    shares = sorted(set(study.pollution) - {0})
    for figure in study.published:
        _check_published(figure, study, grid)
    trainings = []
    # Seed by seed, so that a study that is stopped early has whole curves.
    for seed in range(study.seeds):
        for title in dict.fromkeys(study.recipes):
            base = find_recipe(title, root)
            if base.pollution:
                raise RobustcheckError(
                    f"The recipe {title} has a [pollution] of its own, and a study sets that."
                )
            clean = base.model_copy(update={"seed": base.seed + seed})
            ending = f" seed {clean.seed}" if study.seeds > 1 else ""
            trainings.append(
                Training(
                    f"{title}{' clean' if shares else ''}{ending}",
                    title,
                    clean,
                    grid,
                    _readings(study, title, suite),
                )
            )
            for point in grid.points:
                for share in shares:
                    pollution = Pollution(
                        corruption=point.corruption,
                        parameters=suite.treatment(point.corruption, point.severity).parameters,
                        share=share,
                        redraw=study.redraw,
                        validation=study.pollute_validation,
                    )
                    recipe = clean.model_copy(update={"pollution": [pollution]})
                    own = replace(grid, points=(point,))
                    trainings.append(
                        Training(f"{title} {point} {100 * share:g}%{ending}", title, recipe, own)
                    )
    return Design(name, study, grid, trainings)


def _readings(study: Study, title: str, suite: Suite) -> tuple[tuple[str, Treatment, bool], ...]:
    found = []
    for figure in (each for each in study.published if each.recipe in (None, title)):
        for reading in figure.readings:
            cell = suite.treatment(str(figure.corruption), figure.severity)
            treatment = replace(
                cell, parameters=cell.corruption.parameters(cell.parameters | reading.parameters)
            )
            found.append(
                (reading_name(figure.corruption, figure.severity, reading.title), treatment, reading.enlarged)
            )
    return tuple(found)


def _check_published(figure: Published, study: Study, grid: Grid) -> None:
    has_cell = any(
        (point.corruption, point.severity) == (figure.corruption, figure.severity) for point in grid.points
    )
    is_plain = figure.corruption is None and figure.images == "clean" and not figure.pollution
    if (figure.label and not is_plain) or (
        figure.readings and (figure.pollution or figure.images == "clean")
    ):
        raise RobustcheckError(
            "A published figure's label is for clean images, and its readings for corrupted ones. "
            "Both are for training without pollution."
        )
    has_recipe = figure.recipe in study.recipes or (figure.recipe is None and len(study.recipes) == 1)
    if not ((has_cell or is_plain) and has_recipe and figure.pollution in (0, *study.pollution)):
        raise RobustcheckError(
            f"A published figure matches nothing that it runs: {figure.model_dump(exclude_defaults=True)}."
        )
