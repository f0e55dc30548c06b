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

    def completed(self, rows: Columns, clean: Callable[[], Columns]) -> Columns:
        """Of the first images, with `target`, `correct` and `loss`. `clean` gives the clean pass's rows."""


class Table:
    """One pass's rows as they are filled in."""

    def __init__(self, task: Task, count: int) -> None:
        # `image` stands for an image's content together with its target.
        self.rows = np.zeros(count, [("image", "<u8"), *task.row])
        self.known = np.zeros(count, bool)
        self._names = [name for name, *_ in task.row]

    def columns(self, images: int | None = None) -> Columns:
        return {name: self.rows[name][:images] for name in self._names}

    def missing(self, images: int | None = None) -> NDArray[np.intp]:
        return np.flatnonzero(~self.known[:images])

    def enter(self, places: NDArray[np.intp], columns: Columns | NDArray[Any]) -> None:
        for name in self._names:
            self.rows[name][places] = columns[name]
        self.known[places] = True
