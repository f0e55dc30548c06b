"""A set of labelled images, whatever it was read from."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.decoding import read_image
from robustcheck.digests import digest

Source = Path | bytes | NDArray[np.uint8]  # a file, a file's content, or H×W×3 or H×W pixels


def content_digest(source: Source) -> str:
    content = source.read_bytes() if isinstance(source, Path) else source
    return digest(np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content)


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
    """`labels` are positions in `classes`. With no `classes` they are the model's output positions."""

    name: str
    ids: Sequence[str] = field(repr=False)
    sources: Sequence[Source] = field(repr=False)
    labels: NDArray[np.int64] = field(repr=False)
    classes: Sequence[str] | None = field(repr=False)
    # The set that this one was drawn from.
    parent: "ImageSet | None" = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def whole(self) -> "ImageSet":
        return self.parent or self

    def image(self, position: int) -> Image.Image:
        source = self.sources[position]
        if isinstance(source, np.ndarray):
            return Image.fromarray(source).convert("RGB")
        return read_image(source if isinstance(source, Path) else io.BytesIO(source))

    def content_keys(self) -> list[str]:
        """An image keeps its key when renamed or moved, and gets another when edited or relabelled."""
        titles = [self.classes[label].casefold() if self.classes else str(label) for label in self.labels]
        return numbered(
            digest(content_digest(s), title)[:12] for s, title in zip(self.sources, titles, strict=True)
        )

    def stamp(self) -> str:
        """Tells quickly whether two sets within one run are the same. Files count by their place and time."""

        def mark(source: Source) -> object:
            if not isinstance(source, Path):
                return content_digest(source)
            return str(source), source.exists() and (source.stat().st_ctime_ns, source.stat().st_size)

        return digest(self.name, self.ids, self.labels, self.classes, [*map(mark, self.sources)])

    def fingerprint(self) -> str:
        """Changes when any image, label or class does. Reads files without decoding them."""
        return digest([content_digest(source) for source in self.sources], self.labels, self.classes)

    def sample(self, seed: int, limit: int | None) -> "ImageSet":
        """A seeded shuffle, cut to `limit` images with each class keeping its share.

        An image's rank comes from its id, so adding or removing others leaves the order of the rest.
        """
        draws = np.array(
            [xxhash.xxh3_64_intdigest(f"{seed} {name!a}".encode()) for name in self.ids], np.uint64
        )
        order = np.argsort(draws, kind="stable")
        if limit is not None and limit < len(self):
            labels = self.labels[order].tolist()
            sizes, seen = Counter(labels), Counter[int]()
            # How far through its class each image is: the lowest take every class in proportion.
            progress = []
            for label in labels:
                progress.append((seen[label] + 0.5) / sizes[label])
                seen[label] += 1
            order = order[np.sort(np.argsort(progress, kind="stable")[:limit])]
        return replace(
            self,
            ids=[self.ids[position] for position in order],
            sources=[self.sources[position] for position in order],
            labels=self.labels[order],
            parent=self,
        )
