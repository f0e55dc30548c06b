"""A set of labelled images, whatever it was read from."""

import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.decoding import Decoded, Size, decode, size_of
from robustcheck.digests import digest

Source = Path | memoryview | NDArray[np.uint8]  # a file, a file's content, or H×W×3 or H×W pixels
NO_DIGEST = "unreadable"
NO_LABEL = -1


def content_digest(source: Source) -> str:
    content = source.read_bytes() if isinstance(source, Path) else source
    return digest(content if isinstance(content, np.ndarray) else np.frombuffer(content, np.uint8))


def numbered(names: Iterable[str]) -> list[str]:
    """Tell repeats apart."""
    seen = Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return distinct


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`labels` are positions in `classes`. With no `classes` they are the model's output positions.

    Where an image can have several, they are a 0 or 1 for each image and class. With none, each is NO_LABEL.
    """

    name: str
    ids: Sequence[str] = field(repr=False)
    sources: Sequence[Source] = field(repr=False)
    labels: NDArray[np.int64] = field(repr=False)
    classes: Sequence[str] | None = field(repr=False)
    # The set that this one was drawn from.
    parent: ImageSet | None = field(default=None, repr=False)
    # Whether its source numbered the classes. Otherwise their order is only that of their names.
    has_own_order: bool = False
    # Whether its files are decoded as torchvision's ImageFolder decodes them.
    as_stored: bool = False
    # The columns of its table, as text, by their headers.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def whole(self) -> ImageSet:
        return self.parent or self

    @property
    def is_multilabel(self) -> bool:
        return self.labels.ndim == 2

    def image(self, position: int) -> Image.Image:
        return self.decoded(position).image

    def decoded(self, position: int, bit_depth: int = 16) -> Decoded:
        source = self.sources[position]
        if isinstance(source, np.ndarray):
            return Decoded(Image.fromarray(source).convert("RGB"))
        return decode(source if isinstance(source, Path) else io.BytesIO(source), bit_depth, self.as_stored)

    def size(self, position: int) -> Size:
        """It decodes nothing."""
        source = self.sources[position]
        if isinstance(source, np.ndarray):
            return source.shape[0], source.shape[1]
        return size_of(source if isinstance(source, Path) else io.BytesIO(source), self.as_stored)

    @cached_property
    def digests(self) -> list[str]:
        """Of each image's content, as it was when this was first asked."""

        def read(source: Source) -> str:
            try:
                return content_digest(source)
            except OSError:  # Decoding reports it, together with any others.
                return NO_DIGEST

        return [*map(read, self.sources)]

    @cached_property
    def content_keys(self) -> list[str]:
        """An image keeps its key when renamed or moved, and gets another when edited or relabelled."""

        def title(label: int) -> str:
            return self.classes[label].casefold() if self.classes else str(label)

        titles = (
            [" ".join(sorted(map(title, np.flatnonzero(row).tolist()))) for row in self.labels]
            if self.is_multilabel
            else [*map(title, self.labels.tolist())]
        )
        return numbered(digest(*pair)[:12] for pair in zip(self.digests, titles, strict=True))

    def stamp(self) -> str:
        """Tells quickly whether two sets within one run are the same. Files count by their place and time."""

        def mark(source: Source) -> object:
            if not isinstance(source, Path):
                return content_digest(source)
            return str(source), source.exists() and (source.stat().st_ctime_ns, source.stat().st_size)

        ways = self.has_own_order, self.as_stored, {name: list(each) for name, each in self.columns.items()}
        return digest(self.name, self.ids, self.labels, self.classes, ways, [*map(mark, self.sources)])

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any image, label or class does. Reads files without decoding them."""
        return digest(self.digests, self.labels, self.classes)

    def sample(self, seed: int, limit: int | None) -> ImageSet:
        """A seeded shuffle, cut to `limit` images with each class keeping its share.

        An image's rank comes from its id, so adding or removing others leaves the order of the rest.
        """

        def shuffled(positions: NDArray[np.intp], salt: object) -> NDArray[np.intp]:
            draws = [xxhash.xxh3_64_intdigest(f"{salt} {self.ids[at]!a}".encode()) for at in positions]
            return positions[np.argsort(np.array(draws, np.uint64), kind="stable")]

        order = shuffled(np.arange(len(self)), seed)
        if limit is not None and limit < len(self):
            labels = (self._rarest_labels() if self.is_multilabel else self.labels)[order].tolist()
            sizes, seen = Counter(labels), Counter[int]()
            # How far through its class each image is: the lowest take every class in proportion.
            progress = []
            for label in labels:
                progress.append((seen[label] + 0.5) / sizes[label])
                seen[label] += 1
            # The ranks that chose them favour large classes. Early verdicts need an even shuffle.
            order = shuffled(order[np.argsort(progress, kind="stable")[:limit]], f"subset {seed}")
        return self.picked(order, parent=self)

    def _rarest_labels(self) -> NDArray[np.intp]:
        rarest: NDArray[np.intp] = (self.labels / self.labels.sum(0).clip(1)).argmax(1)
        return np.where(self.labels.any(1), rarest, NO_LABEL)

    def without(self, digests: Set[str]) -> ImageSet:
        kept = np.flatnonzero([each not in digests or each == NO_DIGEST for each in self.digests])
        return self if len(kept) == len(self) else self.picked(kept, parent=None)

    def picked(self, order: NDArray[np.intp], parent: ImageSet | None) -> ImageSet:
        return replace(
            self,
            ids=[self.ids[position] for position in order],
            sources=[self.sources[position] for position in order],
            labels=self.labels[order],
            columns={name: [values[at] for at in order] for name, values in self.columns.items()},
            parent=parent,
        )
