"""Progress bars that suit both a terminal and a CI log."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int, unit: str) -> "tqdm[Any]":
    # A log keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() else 15
    print(file=sys.stderr)  # The bar would overwrite pytest's unfinished line.
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        mininterval=interval,
        maxinterval=interval * 4,
        bar_format="{l_bar}{bar:10}| {elapsed}<{remaining}{postfix}",
    )
