"""No labels: an image's target is the model's own answer to it when it is clean."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labels import Labels
from robustcheck.models.loaded import LoadedModel
from robustcheck.tasks.classification import Classification, ClassOutcomes, require_width
from robustcheck.tasks.metrics import SHARED
from robustcheck.tasks.outcomes import Columns, Metrics
from robustcheck.tasks.scores import rows_of
from robustcheck.tasks.task import Part

METRICS = Metrics(
    agreement=SHARED["accuracy"]._replace(name="agreement", title="Agreement"),
    balanced_agreement=SHARED["recall"]._replace(name="balanced_agreement", title=""),
    loss=SHARED["loss"]._replace(title=""),  # It is of each pass's own answers, and only tells models apart.
    **{name: SHARED[name] for name in ("precision", "recall", "f1")},
)


class ConsistencyOutcomes(ClassOutcomes):
    metrics, default, mean = METRICS, "agreement", "agreement"


class Consistency(Classification):
    name, outcomes = "consistency", ConsistencyOutcomes

    def _labels(self, model: LoadedModel, data: ImageSet, width: int) -> Labels:
        names = model.classes or [*map(str, range(width))]
        require_width(model.name, width, len(names))
        return Labels(np.zeros(len(data), np.int64), names, np.arange(width))

    def rows(self, scores: Tensor, places: NDArray[np.intp]) -> Columns:
        return rows_of(scores.numpy(), None, self.reading)

    def completed(self, rows: Columns, part: Part, clean: Callable[[], Columns]) -> Columns:
        targets = clean()["predicted"].astype(np.int64)
        return {**rows, "target": targets, "correct": rows["predicted"] == targets}
