"""Whether two results are of one model, as far as rounding lets that show."""

from typing import Any


def is_same_loss(first: Any, second: Any) -> Any:
    """Of numbers, or of arrays by element."""
    return abs(first - second) <= 1e-4 + 1e-3 * abs(second)
