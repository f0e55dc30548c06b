"""Which of a model's outputs each of the data's classes means."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError, listing, unknown
from robustcheck.wording import details, keywords

# For each output, the names that it goes by. The first is the one to show.
Classes = Sequence[Sequence[str]]


@dataclass(frozen=True, eq=False)
class Labels:
    targets: NDArray[np.int64]  # each image's right output
    names: list[str]  # one for each output
    present: NDArray[np.int64]  # the outputs that have images, --robust-limit aside
    titles: Sequence[str] = ()  # what the data calls each of those
    is_inferred: bool = False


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
    titles = [data.classes[label] if data.classes else str(label) for label in used.tolist()]
    outputs, is_inferred = _outputs(used.tolist(), titles, data, model, classes, width)
    if max(outputs) >= width:
        raise RobustcheckError(
            t"{data.name} has class {max(outputs)}, but {model} gives {width} scores an image, for classes "
            t"0 to {width - 1}. If the numbers are names, list them in order in {details(classes=[...])}."
        )
    names = [aliases[0] for aliases in classes] if classes else [str(output) for output in range(width)]
    shared = Counter(outputs)
    for output, title in zip(outputs, titles, strict=True):
        if not (classes and (title.isdecimal() or shared[output] > 1)):
            names[output] = title
    by_output = dict(sorted(zip(outputs, titles, strict=True)))
    targets = np.array(outputs)[np.searchsorted(used, data.labels)]
    return Labels(targets, names, np.array([*by_output]), [*by_output.values()], is_inferred)


def _outputs(
    labels: list[int], titles: list[str], data: ImageSet, model: str, classes: Classes | None, width: int
) -> tuple[list[int], bool]:
    """Each class's output, and whether that is an inference, which no name of the model's own bears out."""
    is_numbered = all(title.isdecimal() for title in titles)
    numbers = {_loosely(alias) for aliases in classes or () for alias in aliases if alias.isdecimal()}
    if data.classes is None:
        if not numbers.issuperset(titles):
            return labels, True
        assert classes is not None
        # Labels such as these can be positions in the model's classes too.
        return (outputs := _by_name(titles, model, classes)), outputs != labels
    if classes is not None and (numbers or not is_numbered):
        if data.has_own_order and _is_same_list(data.classes, classes):
            return labels, False
        known = {_loosely(alias) for aliases in classes for alias in aliases}
        is_partial = any("," in title and _loosely(title) not in known for title in titles)
        is_position = not numbers and any(title.isdecimal() for title in titles)
        return _by_name(titles, model, classes), is_partial or is_position
    if data.has_own_order and len(data.classes) == width:
        return labels, True
    if width in (1000, 1001) and all(map(is_synset, titles)) and len(data.classes) != 1001:
        # Models from TensorFlow have a background class first.
        return [output + width - 1000 for output in _by_name(titles, model, imagenet_classes())], True
    if is_numbered:
        return [*map(int, titles)], True
    # With no names to go by, position is all there is, and it holds only if no class is missing.
    order = {title: position for position, title in enumerate(data.classes)}
    if len(order) > width:  # Typed by hand, one class can be spelt in several ways.
        merged = {title: position for position, title in enumerate(sorted(set(map(_loosely, order))))}
        order = {title: merged[_loosely(title)] for title in order} if len(merged) == width else order
    if len(set(order.values())) != width:
        raise RobustcheckError(
            t"{data.name} has {len(order)} classes ({listing(order, 5)}), but {model} gives {width} scores "
            t"an image. Name them with {details(classes=[...])}, in the order of its outputs."
        )
    return [order[title] for title in titles], True


def _is_same_list(titles: Sequence[str], classes: Classes) -> bool:
    """Long lists differ where names clash, as ImageNet's two cranes do. The rest then places those."""
    if len(titles) != len(classes):
        return False
    names = [set(map(_loosely, aliases)) for aliases in classes]
    given = [{_loosely(title), _loosely(title.partition(",")[0])} for title in titles]
    odd = [ours for ours, theirs in zip(given, names, strict=True) if not ours & theirs]
    return len(odd) <= len(titles) / 100 and not set().union(*odd) & set().union(*names)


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
        if not matches and "," in title:
            matches = _by_part(title, titles, loose)
        if not matches:
            advice = t"Rename it, or list the model's classes in {details(classes=[...])}."
            if re.search("[,;|]", title):
                advice += t" If it lists several classes, give {keywords(task='multilabel')}."
            raise unknown(f"class for {model}:", title, exact, advice)
        if len(matches) > 1:
            options = listing(classes[output][0] for output in sorted(matches))
            raise RobustcheckError(f"{model} has several classes called {title!r}. Use one of {options}.")
        outputs.append(min(matches))
    return outputs


def _by_part(title: str, titles: list[str], outputs: Mapping[str, set[int]]) -> set[int]:
    """The output for "tench, Tinca tinca", if just one has such a name and no other class claims it."""
    parts = [part for part in map(_loosely, title.split(",")) if part in outputs]
    found = set().union(*(outputs[part] for part in parts))
    claims = sum(part in map(_loosely, each.split(",")) for part in parts[:1] for each in titles)
    return found if len(found) == claims == 1 else set()


@lru_cache(maxsize=2**16)
def _loosely(name: str) -> str:
    """A name apart from letter case, separators, leading zeros and macOS's way of storing accents."""
    if name.isdecimal():
        return str(int(name))
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", unicodedata.normalize("NFC", name).casefold()).strip()
