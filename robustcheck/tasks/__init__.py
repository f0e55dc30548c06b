"""A task turns targets and a model's outputs into per-image columns, and has metrics of those."""

from robustcheck.tasks.classification import Classification
from robustcheck.tasks.consistency import Consistency
from robustcheck.tasks.multilabel import MultiLabel
from robustcheck.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, MultiLabel, Consistency)}
