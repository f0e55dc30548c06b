"""The metrics that tasks share, and a user's own. A mean is over the classes that have images."""

from collections.abc import Callable
from math import isinf, nan
from numbers import Real
from typing import Any

import numpy as np

from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.tasks.outcomes import Metric, Metrics, Outcomes, proportion
from robustcheck.usercode import code_digest

SHARED = Metrics()


@SHARED.add("Accuracy", proportion)
def accuracy(outcomes: Outcomes) -> Any:
    return outcomes.hits / outcomes.images


@SHARED.add("Loss", is_score=False)
def loss(outcomes: Outcomes) -> Any:
    return outcomes.columns["loss"].mean(dtype=np.float64)


def _mean(values: Any) -> Any:
    usable = values[~np.isnan(values)]
    return usable.mean() if len(usable) else nan


@SHARED.add("Precision")
def precision(outcomes: Outcomes) -> Any:
    """A class that is never predicted counts as 0."""
    return _mean(outcomes.class_hits / np.maximum(outcomes.class_guesses, 1))


@SHARED.add("Recall")
def recall(outcomes: Outcomes) -> Any:
    return _mean(outcomes.class_hits / outcomes.class_sizes)


@SHARED.add("F1")
def f1(outcomes: Outcomes) -> Any:
    return _mean(2 * outcomes.class_hits / (outcomes.class_sizes + outcomes.class_guesses))


@SHARED.add("AUROC", needs_outputs=True)
def auroc(outcomes: Outcomes) -> Any:
    return _mean(outcomes.ranking().aurocs()) if len(outcomes.present) else nan


def _map(outcomes: Outcomes) -> Any:
    """A class that has all the images would score 1 whatever the model does."""
    classes = outcomes.present[outcomes.class_sizes < outcomes.images]
    return _mean(outcomes.ranking(classes).average_precisions()) if len(classes) else nan


SHARED["map"] = Metric("map", "mAP", _map, needs_outputs=True)


def recall_at_precision(precision: float, of: str) -> Metric:
    """For `metric=`: the most of the class `of` that any threshold finds with at least that precision."""
    if isinstance(precision, bool) or not (isinstance(precision, Real) and 0 < precision <= 1):
        raise RobustcheckError(f"The precision must be a fraction over 0, such as 0.9, got {precision!r}.")

    def function(outcomes: Outcomes) -> Any:
        return outcomes.ranking(np.array([outcomes.output_of(of)])).recalls_at(precision)[0]

    name = f"recall of {of} at precision {precision:g}"
    return Metric(name, name.replace("r", "R", 1), function, needs_outputs=True)


def find_metric(metric: object, outcomes: type[Outcomes]) -> Metric:
    known = {name: each for name, each in outcomes.metrics.items() if each.is_score}
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return _users_own(metric, outcomes.metrics)
    name = outcomes.default if metric is None else str(metric).lower()
    if name not in known:
        raise unknown("metric", metric, known, "Or give a function of the targets and the outputs.")
    return known[name]


def _users_own(function: Callable[[Any, Any], Any], taken: Metrics) -> Metric:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")
    name = f"own {name}" if name in taken else name

    def checked(outcomes: Outcomes) -> float:
        targets, outputs = outcomes.targets.astype(np.int64), outcomes.outputs.copy()
        try:
            value = float(function(targets, outputs))
        except (ValueError, TypeError, ZeroDivisionError) as error:
            raise RobustcheckError(
                f"The metric {name} must give one number for targets of shape {targets.shape} and the "
                f"model's outputs of shape {outputs.shape}, whose answers are outputs.argmax(1). It raised: "
                f"{error}"
            ) from error
        if isinf(value) or abs(value) > 1 + 1e-9:
            raise RobustcheckError(
                f"The metric {name} must give a fraction, higher being better, got {value:g}."
            )
        return value

    given = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).items()]
    plain = [text for text in map(repr, given) if " at 0x" not in text]
    return Metric(name, name, checked, needs_outputs=True, code=digest(code_digest(function, True), plain))
