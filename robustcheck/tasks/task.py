"""What a task is given, and what it gives to everything above it."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labels import Labels
from robustcheck.models.loaded import LoadedModel
from robustcheck.tasks.outcomes import Columns, Outcomes
from robustcheck.tasks.scores import Reading

type Part = slice | NDArray[np.intp]  # of the images


class Trial(Protocol):
    """What a task may ask of a model, to find what its outputs are."""

    def first_scores(self) -> Tensor: ...

    def unusual_scores(self) -> Iterator[Tensor]: ...

    def all_scores(self) -> Iterator[Tensor]: ...

    def noted(self, name: object, find: Callable[[], Any]) -> Any: ...


class Options(NamedTuple):
    masked: bool = False
    needs_outputs: bool = False


class Task(Protocol):
    """Made for one model on one set of images."""

    name: ClassVar[str]
    outcomes: ClassVar[type[Outcomes]]
    row: list[Any]  # the names, types and shapes of the columns that are cached
    width: int  # of the model's outputs
    labels: Labels
    reading: Reading

    def __init__(self, model: LoadedModel, data: ImageSet, options: Options, trial: Trial) -> None: ...

    def rows(self, scores: Tensor, places: NDArray[np.intp]) -> Columns:
        """Of the images at `places`. They depend only on `reading`, and on each image's scores and target."""

    def completed(self, rows: Columns, part: Part, clean: Callable[[], Columns]) -> Columns:
        """With `target`, `correct` and `loss`. `clean` gives the clean pass's rows of the same images."""


class Table:
    """One pass's rows as they are filled in."""

    def __init__(self, task: Task, count: int) -> None:
        # `image` stands for an image's content together with its target.
        self.rows = np.zeros(count, [("image", "<u8"), *task.row])
        self.known = np.zeros(count, bool)
        self._names = [name for name, *_ in task.row]

    def columns(self, part: Part = slice(None)) -> Columns:
        return {name: self.rows[name][part] for name in self._names}

    def missing(self, part: Part = slice(None)) -> NDArray[np.intp]:
        return np.arange(len(self.known))[part][~self.known[part]]

    def enter(self, places: NDArray[np.intp], columns: Columns | NDArray[Any]) -> None:
        for name in self._names:
            self.rows[name][places] = columns[name]
        self.known[places] = True
