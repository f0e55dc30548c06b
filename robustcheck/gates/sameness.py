"""Whether two results are of one model and one corruption, as far as rounding lets that show."""

import math
from typing import Any, TypedDict


class Signature(TypedDict):
    """Of a user's corruption."""

    code: str
    # The mean and the root mean square of its change to each of some images, in grey levels.
    effect: list[float]


# Of a model, for each of some images: the length of its scores, and a weighted sum of them.
type Response = list[list[float]]


def is_same_corruption(first: Signature | None, second: Signature | None) -> bool:
    """Files from before signatures have none, and only their version to go by."""
    if not (first and second):
        return True
    effects = zip(first["effect"], second["effect"], strict=False)
    return first["code"] == second["code"] and all(abs(a - b) <= 0.5 + 0.01 * abs(b) for a, b in effects)


def is_same_response(first: Response, second: Response) -> bool:
    return all(
        math.dist(ours, theirs) <= 1e-3 * (ours[0] + 0.1) for ours, theirs in zip(first, second, strict=True)
    )


def is_same_loss(first: Any, second: Any) -> Any:
    """Of numbers, or of arrays by element."""
    return abs(first - second) <= 1e-4 + 1e-3 * abs(second)
