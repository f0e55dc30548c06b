"""A task turns targets and a model's outputs into per-image columns, and has metrics of those."""

from robustcheck.tasks.classification import Classification
from robustcheck.tasks.outcomes import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification,)}
