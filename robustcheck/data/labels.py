"""Which of a model's outputs each of the data's classes means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError, listing, unknown

# For each output, the names that it goes by. The first is the one to show.
Classes = Sequence[Sequence[str]]


@dataclass(frozen=True, eq=False)
class Labels:
    targets: NDArray[np.int64]  # each image's right output
    names: list[str]  # one for each output
    present: NDArray[np.int64]  # the outputs that have images, --robust-limit aside


def is_synset(name: str) -> bool:
    return bool(re.fullmatch(r"[nN]\d{8}", name))


def imagenet_classes(subset: str = "imagenet-1k") -> Classes:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return [
        (synset, *info.label_name_to_description(synset).split(", "), info.label_name_to_description(synset))
        for synset in info.label_names()
    ]


def map_labels(data: ImageSet, model: str, classes: Classes | None, width: int) -> Labels:
    if classes is not None and len(classes) != width:
        raise RobustcheckError(f"{model} gives {width} scores an image, but has {len(classes)} classes.")
    used = np.unique(data.whole.labels)
    names = [aliases[0] for aliases in classes] if classes else [str(output) for output in range(width)]
    titles = None if data.classes is None else [data.classes[label] for label in used.tolist()]
    present = used if titles is None else np.array(_outputs(titles, data, model, classes, width))
    if present.max() >= width:
        raise RobustcheckError(
            f"{data.name} has class {present.max()}, but {model} gives {width} scores an image, for classes "
            f"0 to {width - 1}. If the numbers are names, list them in order in Model(classes=[...])."
        )
    for output, title in zip(present, titles or [], strict=False):
        if not (classes and (title.isdecimal() or np.count_nonzero(present == output) > 1)):
            names[output] = title
    return Labels(present[np.searchsorted(used, data.labels)], names, np.unique(present))


def _outputs(titles: list[str], data: ImageSet, model: str, classes: Classes | None, width: int) -> list[int]:
    if classes is None and width == 1000 and all(map(is_synset, titles)):
        classes = imagenet_classes()
    if classes is not None:
        return _by_name(titles, model, classes)
    if all(title.isdecimal() for title in titles):
        return [int(title) for title in titles]
    # With no names to go by, position is all there is, and it holds only if no class is missing.
    order = {title: position for position, title in enumerate(data.classes or [])}
    if len(order) > width:  # Typed by hand, one class can be spelt in several ways.
        merged = sorted(set(map(_loosely, order)))
        order = {title: merged.index(_loosely(title)) for title in order} if len(merged) == width else order
    if len(set(order.values())) != width:
        raise RobustcheckError(
            f"{data.name} has {len(order)} classes ({listing(order, 5)}), but {model} gives {width} scores "
            "an image. Name them with Model(classes=[...]), in the order of its outputs."
        )
    return [order[title] for title in titles]


def _by_name(titles: list[str], model: str, classes: Classes) -> list[int]:
    exact, loose = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for output, aliases in enumerate(classes):
        for alias in aliases:
            exact[alias].add(output)
            loose[_loosely(alias)].add(output)
    # Where a model's classes are themselves numbers, a number is a name and never a position.
    numbered = any(alias.isdecimal() for alias in exact)
    outputs = []
    for title in titles:
        matches = exact.get(title) or loose.get(_loosely(title))
        if not matches and title.isdecimal() and not numbered:
            matches = {int(title)}
        if not matches:
            advice = "Rename it, or list the model's classes in Model(classes=[...])."
            raise unknown(f"class for {model}:", title, exact, advice)
        if len(matches) > 1:
            options = listing(classes[output][0] for output in sorted(matches))
            raise RobustcheckError(f"{model} has several classes called {title!r}. Use one of {options}.")
        outputs.append(min(matches))
    return outputs


def _loosely(name: str) -> str:
    """A name apart from letter case, separators, leading zeros and macOS's way of storing accents."""
    if name.isdecimal():
        return str(int(name))
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", unicodedata.normalize("NFC", name).casefold()).strip()
