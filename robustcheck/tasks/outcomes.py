"""What a task gives to everything above it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labels import Labels
from robustcheck.errors import RobustcheckError
from robustcheck.models.loaded import LoadedModel
from robustcheck.stats.intervals import Interval, proportion_interval

type Columns = Mapping[str, NDArray[Any]]
type IntervalMethod = Callable[[Outcomes, str], Interval]


def proportion(outcomes: Outcomes, metric: str) -> Interval:
    """For a share of the images."""
    images = outcomes.images / float(outcomes.copies.mean())
    return proportion_interval(outcomes.value(metric) * images, images)


def bootstrap(outcomes: Outcomes, metric: str) -> Interval:
    """For any metric. A draw has as many images as the distinct ones are worth."""
    random, size = np.random.default_rng(0), round(outcomes.images / outcomes.copies.mean())
    values = [outcomes.at(random.integers(outcomes.images, size=size)).value(metric) for _ in range(1000)]
    return float(np.quantile(values, 0.025)), float(np.quantile(values, 0.975))


class Metric(NamedTuple):
    title: str  # of its column in a report, which one without a title does not get
    function: Callable[[Any], Any]  # of the task's outcomes
    interval: IntervalMethod


class Metrics(dict[str, Metric]):
    def add[Function: Callable[[Any], Any]](
        self, title: str, interval: IntervalMethod = bootstrap
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self[function.__name__] = Metric(title, function, interval)
            return function

        return register


class Outcomes:
    """One pass's columns. Each metric is an attribute, also with _interval. Gates bound `score`."""

    metrics: ClassVar[Metrics]
    metric: ClassVar[str]  # the mean of the column `correct`
    confusions: NDArray[np.int64]  # above zero, as rows of (true class, predicted class, count)

    def __init__(
        self, columns: Columns, class_names: list[str], copies: NDArray[np.int64] | None = None
    ) -> None:
        self.columns, self.class_names = columns, class_names
        self.correct, self.targets = columns["correct"], columns["target"]
        self.images = len(self.correct)
        self.copies = np.ones(self.images, np.int64) if copies is None else copies[: self.images]
        self.values: dict[str, float] = {}
        self.known_metrics = list(self.metrics)  # Saved results lack those that were added since.

    @classmethod
    def saved(
        cls,
        columns: Columns,
        names: list[str],
        copies: NDArray[np.int64],
        values: dict[str, float],
        confusions: Any,
    ) -> Self:
        """From a results file, which keeps few columns, and counts in place of the answers."""
        outcomes = cls(columns, names, copies)
        outcomes.values, outcomes.known_metrics, outcomes.confusions = (
            values,
            list(values),
            np.array(confusions),
        )
        return outcomes

    def at(self, places: NDArray[np.intp]) -> Self:
        return type(self)({name: column[places] for name, column in self.columns.items()}, self.class_names)

    def value(self, metric: str) -> float:
        if metric not in self.values:
            if metric not in self.known_metrics:
                raise RobustcheckError(f"The results lack {metric}. Run the jobs again.")
            self.values[metric] = float(self.metrics[metric].function(self))
        return self.values[metric]

    def interval(self, metric: str) -> Interval:
        try:
            return self.metrics[metric].interval(self, metric)
        except KeyError as column:
            raise RobustcheckError(f"Saved results lack {column}, for the interval of {metric}.") from None

    def __getattr__(self, name: str) -> Any:
        if (metric := name.removesuffix("_interval")) not in self.metrics:
            raise AttributeError(f"There is no metric {name!r}.")
        return self.value(name) if name == metric else self.interval(metric)

    @property
    def score(self) -> float:
        return self.value(self.metric)

    @property
    def hits(self) -> int:
        return int(self.correct.sum())


class Trial(Protocol):
    """What a task may ask of a model, to find what its outputs are."""

    def first_scores(self) -> Tensor: ...

    def unusual_scores(self) -> Iterator[Tensor]: ...

    def all_scores(self) -> Iterator[Tensor]: ...

    def noted(self, name: object, find: Callable[[], Any]) -> Any: ...


class Task(Protocol):
    """Made for one model on one set of images."""

    name: ClassVar[str]
    row: ClassVar[list[tuple[str, str]]]  # the names and types of the columns that are cached
    outcomes: ClassVar[type[Outcomes]]
    labels: Labels
    allowed: NDArray[np.int64] | None  # the outputs that may answer, if not all
    key: object  # all else that a row depends on, besides the model, the image and its target

    def __init__(self, model: LoadedModel, data: ImageSet, masked: bool, trial: Trial) -> None: ...

    def rows(self, scores: Tensor, places: NDArray[np.intp], title: str) -> Columns:
        """Of the images at `places`. `title` names the pass."""

    def completed(self, rows: Columns) -> Columns:
        """Of the first images, with `target` and `correct`."""


class Table:
    """One pass's rows as they are filled in."""

    def __init__(self, task: Task, count: int) -> None:
        # `image` stands for an image's content together with its target.
        self.rows = np.zeros(count, [("image", "<u8"), *task.row])
        self.known = np.zeros(count, bool)
        self._names = [name for name, _ in task.row]

    def columns(self, images: int | None = None) -> Columns:
        return {name: self.rows[name][:images] for name in self._names}

    def missing(self, images: int | None = None) -> NDArray[np.intp]:
        return np.flatnonzero(~self.known[:images])

    def enter(self, places: NDArray[np.intp], columns: Columns | NDArray[Any]) -> None:
        for name in self._names:
            self.rows[name][places] = columns[name]
        self.known[places] = True
