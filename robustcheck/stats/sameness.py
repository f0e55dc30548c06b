"""Whether two results are of one model and one corruption, as far as rounding lets that show."""

from typing import Any, TypedDict


class Signature(TypedDict):
    """Of a user's corruption."""

    code: str
    effect: list[
        float
    ]  # the mean and the root mean square of its change to each of some images, in grey levels


def is_same_corruption(first: Signature | None, second: Signature | None) -> bool:
    """Files from before signatures have none, and only their version to go by."""
    if not (first and second):
        return True
    effects = zip(first["effect"], second["effect"], strict=False)
    return first["code"] == second["code"] and all(abs(a - b) <= 0.5 + 0.01 * abs(b) for a, b in effects)


def is_same_loss(first: Any, second: Any) -> Any:
    """Of numbers, or of arrays by element."""
    return abs(first - second) <= 1e-4 + 1e-3 * abs(second)
