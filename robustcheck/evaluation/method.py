"""How a gate measures a model on its images, whatever the corruption."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from robustcheck.data.archives import Archive
from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError, listing, unknown, whole_number
from robustcheck.tasks import TASKS
from robustcheck.tasks.metrics import find_metric
from robustcheck.tasks.outcomes import Metric
from robustcheck.wording import keywords

MOST_SLICES = 100

type Slicer = Callable[[str], object] | str  # a function of an image's id, or a column


@dataclass(frozen=True)
class Method:
    """None is the default that suits the model or the data."""

    masked: bool = False
    archive: Archive | None = None
    corrupt_at: str | int | None = None
    task: str | None = None
    metric: object = None
    slices: tuple[tuple[str, Slicer], ...] = ()

    def corrupts_at(self, has_transform: bool) -> str | int:
        return self.corrupt_at or ("native" if has_transform and not self.archive else "input")

    def slices_of(self, data: ImageSet) -> dict[str, list[str]]:
        """By name, each image's value."""
        return {name: slice_values(name, slicer, data) for name, slicer in self.slices}


def declare_method(given: Mapping[str, Any], archive: Archive | None) -> Method:
    masked, size, task, metric = (
        given.get(key) for key in ("mask_absent_classes", "corrupt_at", "task", "metric")
    )
    if not isinstance(masked, bool | None):
        raise RobustcheckError(f"mask_absent_classes must be True or False, got {masked!r}.")
    if isinstance(size, str) and size not in ("input", "native"):
        raise unknown("value for corrupt_at:", size, ["input", "native"], "Or give a shorter side in pixels.")
    if not isinstance(size, str | None):
        size = whole_number("corrupt_at", size, least=8)
    if archive and size is not None:
        raise RobustcheckError(
            t"An archive's images are corrupted already. Leave out {keywords(corrupt_at='')}."
        )
    if task is not None and task not in TASKS:
        raise unknown("task", task, TASKS)
    if masked and task == "consistency":
        raise RobustcheckError("With no labels, no class is absent. Leave out mask_absent_classes.")
    if not (callable(metric) or isinstance(metric, Metric)):  # Find a mistyped one before any model loads.
        kinds = [each.outcomes for name, each in TASKS.items() if task in (None, name)]
        find_metric(metric, next((each for each in kinds if str(metric).lower() in each.metrics), kinds[0]))
    return Method(bool(masked), archive, size, task, metric, _slicers(given.get("slices")))


def _slicers(slices: Any) -> tuple[tuple[str, Slicer], ...]:
    names = [] if slices is None else [slices] if isinstance(slices, str) else slices
    pairs = [*names.items()] if isinstance(names, Mapping) else None
    if isinstance(names, list | tuple):
        pairs = [(name, name) for name in names]
    if pairs is None or not all(isinstance(n, str) and (isinstance(s, str) or callable(s)) for n, s in pairs):
        raise RobustcheckError(
            "slices must list columns of the data's table, or be a dict from a name to a function of an "
            f"image's id, got {slices!r:.80}."
        )
    return tuple(dict(pairs).items())


def slice_values(name: str, slicer: Slicer, data: ImageSet) -> list[str]:
    if isinstance(slicer, str):
        columns = {header.casefold(): header for header in data.columns}
        if (header := slicer if slicer in data.columns else columns.get(slicer.casefold())) is None:
            advice = "Without a table, give a function of an image's id: slices={name: function}."
            raise unknown(f"column of {data.name} in slices:", slicer, data.columns, advice)
        # Typed by hand, one value can be spelt in several ways. The commonest stands for them all.
        spellings = Counter(data.whole.columns[header]).most_common()
        usual = {each.casefold(): each for each, _ in sorted(spellings, key=lambda pair: pair[::-1])}
        values = [usual[each.casefold()] or "(blank)" for each in data.columns[header]]
    else:
        values = [str(slicer(image)) for image in data.ids]
    if len(distinct := sorted(set(values))) > MOST_SLICES:
        raise RobustcheckError(
            f"The slice {name} has {len(distinct):,} values ({listing(distinct, 3)}), over the limit of "
            f"{MOST_SLICES}. Group them with a function."
        )
    return values
