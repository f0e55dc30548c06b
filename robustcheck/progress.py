"""Progress that suits both a terminal and a CI log."""

import sys
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

FIRST_LINE_SECONDS = 10.0
LINE_SECONDS = 30.0


def progress_bar(title: str, total: int, unit: str, done: int) -> tqdm[Any]:
    # A log keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() else 15
    print(file=sys.stderr)  # The bar would overwrite pytest's unfinished line.
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        mininterval=interval,
        maxinterval=interval * 4,
        bar_format="{l_bar}{bar:10}| {elapsed}<{remaining}{postfix}",
    )


class RunProgress:
    """A line now and then on the passes of a long run. A short run prints none."""

    def __init__(self, say: Callable[[str], None], at_most: bool) -> None:
        self.passes = 0  # that the run is expected to hold
        self._say = say
        self._at_most = at_most
        self._opened = 0
        self._done = 0
        self._due = FIRST_LINE_SECONDS
        self._last = 0.0
        self._seconds = 0.0
        self._window = (0.0, 0)  # seconds and images since the last line

    @property
    def passes_to_come(self) -> int | None:
        """None once the run has gone past its plan."""
        return self.passes - self._opened if self._opened <= self.passes else None

    def expect_more(self, passes: int) -> None:
        self.passes = max(self.passes, self._opened) + passes

    def add_pass(self, cached: int) -> None:
        self._opened += 1
        self._done += cached

    def resume(self) -> None:
        """Time between passes, such as a training's, says nothing of their speed."""
        self._last = time.monotonic()

    def advance(self, title: str, images: int, each: int) -> None:
        """`images` more have run, in a pass of `each`."""
        last, self._last = self._last, time.monotonic()
        self._done += images
        self._seconds += self._last - last
        seconds, count = self._window = self._window[0] + self._last - last, self._window[1] + images
        if self._seconds < self._due:
            return
        self._due, self._window = self._seconds + LINE_SECONDS, (0.0, 0)
        total = max(self._done, max(self.passes, self._opened) * each)
        left = duration((total - self._done) * seconds / count)
        self._say(
            f"{self._done:,} of {total:,} images, {count / max(seconds, 1e-9):,.0f}/s, "
            f"{'at most' if self._at_most else 'about'} {left} left: {title}"
        )


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
