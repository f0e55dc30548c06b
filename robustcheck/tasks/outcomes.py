"""A pass's columns, with a row for each image, and the metrics of those."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from math import nan
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from robustcheck.errors import RobustcheckError, unknown
from robustcheck.stats.bootstrap import Draws, bootstrap_interval, draw_count, drawn_places
from robustcheck.stats.intervals import Interval, proportion_interval
from robustcheck.stats.ranking import Ranking, levels_of
from robustcheck.tasks.scores import Reading

type Columns = Mapping[str, NDArray[Any]]
type IntervalMethod = Callable[[Outcomes, Metric], Interval]


def proportion(outcomes: Outcomes, metric: Metric) -> Interval:
    """For a share of the images."""
    images = outcomes.images / float(outcomes.copies.mean())
    return proportion_interval(outcomes.value(metric) * images, images)


def bootstrap(outcomes: Outcomes, metric: Metric) -> Interval:
    """For any metric."""
    low, high = bootstrap_interval(value := outcomes.value(metric), outcomes.draws_of(metric), outcomes.step)
    return max(low, 0) if value >= 0 else low, min(high, 1) if metric.is_score else high


class Metric(NamedTuple):
    name: str
    title: str  # of its column in a report, which one without a title does not get
    function: Callable[[Any], Any]  # of the task's outcomes. NaN where it has no value.
    interval: IntervalMethod = bootstrap
    is_score: bool = True  # a fraction, of which more is better
    needs_outputs: bool = False
    code: str | None = None  # a digest, if the user wrote it


class Metrics(dict[str, Metric]):
    def add[Function: Callable[[Any], Any]](
        self, title: str, interval: IntervalMethod = bootstrap, **traits: Any
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self[function.__name__] = Metric(function.__name__, title, function, interval, **traits)
            return function

        return register


class Outcomes:
    """Each metric is an attribute, also with _interval. Gates bound the chosen one, as `score`."""

    metrics: ClassVar[Metrics]
    default: ClassVar[str]
    mean: ClassVar[str]  # the metric that is the mean of the column `correct`

    def __init__(
        self,
        columns: Columns,
        class_names: list[str],
        copies: NDArray[np.int64] | None = None,
        chosen: Metric | None = None,
    ) -> None:
        self.columns, self.class_names = columns, class_names
        self.chosen = chosen or self.metrics[self.default]
        self.correct, self.targets = columns["correct"], columns["target"]
        self.images = len(self.correct)
        self.copies = np.ones(self.images, np.int64) if copies is None else copies[: self.images]
        self.reading = Reading()
        self.run_again: Callable[[], NDArray[np.float32]] | None = None  # for outputs that were not kept
        self.is_saved = False
        self.values: dict[str, float] = {}
        self.known_draws: dict[str, Draws] = {}
        self._draw_count = draw_count(max(1, self.images))

    def at(self, places: NDArray[np.intp]) -> Self:
        if self.is_saved:
            raise RobustcheckError("Saved results have that figure only for all their images. Run the model.")
        columns = {name: column[places] for name, column in self.columns.items()}
        part = type(self)(columns, self.class_names, self.copies[places], self.chosen)
        part.reading, part._draw_count = self.reading, self._draw_count
        part.run_again = lambda: self.outputs[places]
        return part

    @cached_property
    def outputs(self) -> NDArray[np.float32]:
        """As the model gave them."""
        if "outputs" in self.columns:
            return self.columns["outputs"]
        if self.run_again is None:
            raise RobustcheckError("Saved results hold no outputs. Run this test in one of the jobs.")
        return self.run_again()

    def _metric(self, metric: str | Metric) -> Metric:
        return self.metrics[metric] if isinstance(metric, str) else metric

    def value(self, metric: str | Metric) -> float:
        if (metric := self._metric(metric)).name not in self.values:
            if self.is_saved:
                raise RobustcheckError(
                    f"The results lack {metric.name}. Run the jobs again, with that metric."
                )
            self.values[metric.name] = float(metric.function(self))
        return self.values[metric.name]

    def interval(self, metric: str | Metric) -> Interval:
        return (metric := self._metric(metric)).interval(self, metric)

    def draws_of(self, metric: Metric) -> Draws:
        if metric.name not in self.known_draws:
            whole, values = self.at(np.arange(self.images)), []
            if metric.needs_outputs:  # One sort serves all the draws.
                kept = {"outputs": self.outputs} if metric.code else {"levels": self.levels}
                whole.columns = {
                    name: each for name, each in whole.columns.items() if name != "outputs"
                } | kept
            seeds = self.columns.get("seed", np.arange(self.images, dtype=np.uint64) << 32)
            for places in drawn_places(seeds, self._draw_count):
                values.append(nan)
                with suppress(RobustcheckError):  # A draw can lack a class.
                    values[-1] = whole.at(places).value(metric) if len(places) else nan
            self.known_draws[metric.name] = np.array(values)
        return self.known_draws[metric.name]

    def __getattr__(self, name: str) -> Any:
        if (metric := name.removesuffix("_interval")) not in self.metrics:
            return object.__getattribute__(self, name)
        return self.value(name) if name == metric else self.interval(metric)

    @property
    def score(self) -> float:
        return self.value(self.chosen)

    @property
    def is_mean(self) -> bool:
        """Whether the score is the share of right images, for which intervals have closed forms."""
        return self.chosen.name == self.mean

    @property
    def draws(self) -> Draws | None:
        return None if self.is_mean else self.draws_of(self.chosen)

    @property
    def hits(self) -> int:
        return int(self.correct.sum())

    @cached_property
    def confusions(self) -> NDArray[np.int64]:
        """Above zero, as rows of (true class, predicted class, count)."""
        raise NotImplementedError

    def is_of(self, classes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For each image and each of those classes."""
        raise NotImplementedError

    def _by_class(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.bincount(self.confusions[:, 0], counts, len(self.class_names)).astype(np.int64)

    @cached_property
    def present(self) -> NDArray[np.int64]:
        """The classes that have images."""
        return np.unique(self.confusions[:, 0])

    @cached_property
    def class_sizes(self) -> NDArray[np.int64]:
        return self._by_class(self.confusions[:, 2])[self.present]

    @cached_property
    def class_hits(self) -> NDArray[np.int64]:
        truths, answers, counts = self.confusions.T
        return self._by_class(counts * (truths == answers))[self.present]

    @property
    def accuracy_by_class(self) -> dict[str, float]:
        shares = (self.class_hits / self.class_sizes).tolist()
        return {self.class_names[output]: share for output, share in zip(self.present, shares, strict=True)}

    @property
    def step(self) -> float:
        """What one image of the smallest class moves a mean over classes by."""
        return float(self.copies.mean() / (len(self.present) * self.class_sizes.min()))

    @property
    def levels(self) -> NDArray[np.int32]:
        if "levels" in self.columns:
            return self.columns["levels"]
        return levels_of(self.reading.probabilities(self.outputs))

    def ranking(self, classes: NDArray[np.int64] | None = None) -> Ranking:
        classes = self.present if classes is None else classes
        return Ranking.of(self.is_of(classes), self.levels[:, classes])

    def output_of(self, name: str) -> int:
        known = {self.class_names[output]: output for output in self.present.tolist()}
        if str(name) not in known:
            raise unknown("class with images:", name, known)
        return int(known[str(name)])
