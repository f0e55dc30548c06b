"""Gate an image classifier's robustness in pytest.

pytest imports this package in every run, so the public names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from robustcheck.api import evaluate
    from robustcheck.corruptions.api import corrupt
    from robustcheck.corruptions.custom import register_corruption
    from robustcheck.data.spec import Data
    from robustcheck.errors import RobustcheckError
    from robustcheck.models.spec import Model
    from robustcheck.tasks.metrics import recall_at_precision

__version__ = "0.4.0"
__all__ = [
    "Data",
    "Model",
    "RobustcheckError",
    "corrupt",
    "evaluate",
    "recall_at_precision",
    "register_corruption",
]

_HOMES = {
    "Data": "data.spec",
    "Model": "models.spec",
    "RobustcheckError": "errors",
    "corrupt": "corruptions.api",
    "evaluate": "api",
    "recall_at_precision": "tasks.metrics",
    "register_corruption": "corruptions.custom",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'robustcheck' has no attribute {name!r}")
    return getattr(import_module(f"robustcheck.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
