"""From labels as a source holds them to an `ImageSet`'s: one an image, several, or none."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.imageset import NO_LABEL, ImageSet, Source
from robustcheck.errors import RobustcheckError
from robustcheck.wording import Text, keywords

type Wanted = Literal["auto", "one", "several", "none"]
type Encoded = tuple[NDArray[np.int64], Sequence[str] | None]  # the labels, and the classes


def labelled(
    name: str,
    ids: Sequence[str],
    sources: Sequence[Source],
    labels: Any,
    classes: Sequence[str] | None = None,
    wanted: Wanted = "auto",
    columns: Mapping[str, Sequence[str]] | None = None,
) -> ImageSet:
    """Each of `labels` is a number, a name, a row of 0 and 1, or a set of numbers or names.

    `classes` are the source's own, in its order.
    """
    if wanted == "none":
        return ImageSet(
            name, ids, sources, np.full(len(ids), NO_LABEL, np.int64), None, columns=columns or {}
        )
    if labels is None:
        raise unlabelled(name, "it holds only images")
    encoded, names = _encoded(labels, len(sources), name, classes)
    if encoded.ndim == 1 and wanted == "several":
        encoded = _matrix(np.arange(len(encoded)), encoded, len(encoded), names)
    elif encoded.ndim == 2 and wanted != "several":
        counts = encoded.sum(1)
        if (counts == 1).all():
            encoded = encoded.argmax(1)
        elif wanted == "one":
            at = int((counts != 1).argmax())
            raise RobustcheckError(
                t"{name} must have one label an image, but image {at + 1} ({ids[at]}) has {counts[at]}. "
                t"Correct that, or give {keywords(task='multilabel')}."
            )
    return ImageSet(name, ids, sources, encoded, names, has_own_order=bool(classes), columns=columns or {})


def unlabelled(name: object, cause: str, advice: Text = "Give data with labels.") -> RobustcheckError:
    return RobustcheckError(
        t"{name} is unlabelled: {cause}. {advice} To measure agreement with the model's clean answers, "
        t"which needs none, give {keywords(task='consistency')}."
    )


def as_sets(lists: Sequence[Sequence[Any]], name: str) -> list[set[Any]]:
    sets = [set(each) for each in lists]
    for at, each in enumerate(lists):
        if len(sets[at]) < len(each):  # More likely a row of 0 and 1 with a mistake in it.
            raise RobustcheckError(
                f"The labels of {name} must be different classes, or rows of 0 and 1 of one length, "
                f"got {each!r:.80} at {at}."
            )
    return sets


def _holds(items: object, kind: Any) -> bool:
    return isinstance(items, list | tuple) and bool(items) and all(isinstance(each, kind) for each in items)


def _encoded(labels: Any, count: int, name: str, classes: Sequence[str] | None) -> Encoded:
    if _holds(labels, list | tuple) and (len(set(map(len, labels))) > 1 or _holds(labels[0], str)):
        labels = as_sets(labels, name)
    if _holds(labels, set) and len(labels) == count:
        flat, classes = _positions(np.array([label for each in labels for label in each]), name, classes)
        return _matrix(np.repeat(range(count), [*map(len, labels)]), flat, count, classes), classes
    try:
        labels = np.asarray(labels)
    except ValueError:
        raise RobustcheckError(f"The labels of {name} must all be single ones, or all be lists.") from None
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise RobustcheckError(
            f"{name} has {count} images, so it needs as many labels, got shape {labels.shape}."
        )
    is_one_flag = (
        labels.ndim == 2 and len(classes or ()) == 1 and labels.dtype.kind in "biuf" and labels.any()
    )
    if labels.size == count and not is_one_flag:
        return _positions(labels.reshape(-1), name, classes)
    if len(wrong := np.argwhere(~np.isin(labels, (0, 1)))):
        raise RobustcheckError(
            f"The labels of {name} have a column for each class, so they must be 0 or 1, got "
            f"{labels[*wrong[0]]} at {wrong[0][0]}."
        )
    if classes and len(classes) != labels.shape[1]:
        raise RobustcheckError(f"{name} has {len(classes)} classes, but {labels.shape[1]} columns of labels.")
    if not labels.any():
        raise unlabelled(name, "no image has a label")
    return labels.astype(np.int64), classes


def _matrix(rows: Any, labels: Any, count: int, classes: Sequence[str] | None) -> NDArray[np.int64]:
    matrix = np.zeros((count, len(classes) if classes else labels.max() + 1), np.int64)
    matrix[rows, labels] = 1
    return matrix


def _positions(labels: NDArray[Any], name: str, classes: Sequence[str] | None) -> Encoded:
    """Numbers or names, as positions and the classes that those are positions in."""
    # Hugging Face's test splits hide their labels as -1.
    if all(label in (None, "", NO_LABEL, str(NO_LABEL)) for label in labels):
        raise unlabelled(name, "every label is empty or -1")
    if labels.dtype.kind == "O" and all(isinstance(label, str) for label in labels):
        labels = labels.astype(str)
    if labels.dtype.kind in "US":
        names = labels.astype(str).tolist()
        classes = list(dict.fromkeys([*(classes or []), *sorted(set(names))]))
        positions = {title: position for position, title in enumerate(classes)}
        labels = np.array([positions[title] for title in names])
    top = len(classes) if classes else 2**31
    if labels.dtype.kind not in "biuf":
        raise RobustcheckError(f"The labels of {name} must be whole numbers or text, got {labels.dtype}.")
    wrong = np.flatnonzero(~((labels >= 0) & (labels < top) & (labels == np.floor(labels))))
    if len(wrong):
        rule = f"0 to {top - 1}" if classes else "whole numbers from 0"
        raise RobustcheckError(f"The labels of {name} must be {rule}, got {labels[wrong[0]]} at {wrong[0]}.")
    return labels.astype(np.int64), classes
