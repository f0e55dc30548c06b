"""The baseline's images and classes that a comparison no longer has. A drop must not leave with them."""

from collections.abc import Collection, Sequence
from statistics import mean
from typing import NamedTuple

from robustcheck.errors import listing
from robustcheck.gates.baselines import Entry


class Removal(NamedTuple):
    gone: int
    stored: int
    right: float  # how many of those that are gone were right, as a mean over the cells
    classes: Sequence[str] = ()

    @classmethod
    def of(cls, entries: Sequence[Entry], images: Collection[str], classes: Collection[str]) -> Removal:
        """From the baseline's `entries`, where `images` and `classes` are left."""
        left, names = set(images), {name.casefold() for name in classes}
        masks = [[image not in left for image in old.images] for old in entries]
        if not (gone := max(map(sum, masks))):
            return cls(0, len(entries[0].images), 0)
        right = mean(int(old.correct[mask].sum()) for old, mask in zip(entries, masks, strict=True))
        lost = {name for old in entries for name in old.classes if name.casefold() not in names}
        return cls(gone, min(len(old.images) for old in entries), right, sorted(lost))

    def problem(self, drop: float, max_drop: float) -> str | None:
        """Why a `drop` on the other images does not show that the bound holds."""
        ceiling = (drop * (self.stored - self.gone) + self.right) / self.stored if self.gone else drop
        if not self.classes and (not self.gone or ceiling <= max_drop + 1e-12):
            return None
        start = f"{self.gone} of the baseline's {self.stored} images were removed, edited or relabelled"
        if self.classes:
            kind = "classes" if len(self.classes) > 1 else "class"
            return f"{start}, which leaves none of the {kind} {listing(self.classes, 10)}"
        return f"{start}, which could hide a drop of {100 * ceiling:.1f} points, over max_drop {max_drop:g}"
