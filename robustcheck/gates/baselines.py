"""The baseline file: for each cell, which images were right."""

import base64
import glob
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing, newer_format
from robustcheck.files import json_by_lines, locked, portable, remove_drafts, write_atomically
from robustcheck.stats.sameness import is_same_corruption
from robustcheck.wording import keywords, option

FORMAT = 2
FEWEST_IMAGES = 30

_NAME = ("model", "data", "suite", "corruption", "severity")
# One name can have several of these side by side. A save replaces only the entry that agrees in them.
_VARIANT = ("parameters", "working_size", "absent_classes_masked", "archive", "metric")
_PROTOCOL = (*_VARIANT, "seed", "corruption_version", "jpeg_pass", "precision", "metric_code")


class Score(NamedTuple):
    """What the bits for right images cannot tell: another metric, or with several labels each one's hits."""

    value: float
    images: int
    draws: list[float | None] | None
    hits: dict[str, int] | None


@dataclass(frozen=True, eq=False)
class Entry:
    facts: dict[str, Any]
    images: Sequence[str]  # keys made from each image's content and label
    correct: NDArray[np.bool_]
    classes: Sequence[str] = ()  # those of its images; older files do not name them
    scores: dict[str, Score] = field(default_factory=dict)  # by slice, and under "" of all the images

    @classmethod
    def of(
        cls, images: Sequence[str], correct: NDArray[np.bool_], classes: Sequence[str] = (), /, **facts: Any
    ) -> Entry:
        """Clean images have no suite, corruption, severity or seed."""
        known = {key: facts.get(key) for key in (*_NAME, *_PROTOCOL, "signature")}
        known["metric"] = known["metric"] or "accuracy"
        if facts.get("sizes_vary"):  # Their median changes as images are added.
            known["working_size"] = facts["corrupt_at"]
        return cls(json.loads(json.dumps(known)), images, correct, classes)

    def __str__(self) -> str:
        model, data, suite, corruption, severity = (self.facts[key] for key in _NAME)
        return f"{model} on {data}, {f'{corruption}-{severity} of {suite}' if corruption else 'clean'}"

    @property
    def key(self) -> str:
        return json.dumps([self.facts[key] for key in (*_NAME, *_VARIANT)], sort_keys=True)

    @property
    def score(self) -> float:
        return self.scores[""].value if self.scores else float(self.correct.mean())

    def on(self, images: Iterable[str]) -> NDArray[np.bool_]:
        places = {image: at for at, image in enumerate(self.images)}
        return self.correct[[places[image] for image in images]]

    def differences(self, old: Entry) -> list[str]:
        changed = (key for key in _PROTOCOL if portable(old.facts[key]) != self.facts[key])
        found = [f"{key.replace('_', ' ')} was {old.facts[key]} and is {self.facts[key]}" for key in changed]
        if (
            old.facts["metric_code"] != self.facts["metric_code"]
            and old.facts["metric"] == self.facts["metric"]
        ):
            found[-1] = f"the code of the metric {self.facts['metric']} has changed"
        if not found and not is_same_corruption(old.facts["signature"], self.facts["signature"]):
            found.append(f"the code of {self.facts['corruption']}, or what it does to an image, has changed")
        return found


class Baseline:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = {entry.key: entry for entry in _read(path)} if path.exists() else {}

    def nearest(self, new: Entry) -> Entry | None:
        if new.key in self.entries:
            return self.entries[new.key]
        cell = ("suite", "corruption", "severity")
        alike = [
            old
            for old in self.entries.values()
            if all(old.facts[key] == new.facts[key] for key in cell)
            and new.facts["model"] in (old.facts["model"], portable(old.facts["model"]))
        ]
        found = [old for old in alike if old.facts["data"] == new.facts["data"]]
        if not found:
            # The name of data depends on where it lies from the checkout. Its images do not.
            images = set(new.images)
            found = [
                old
                for old in alike
                if 2 * len(images.intersection(old.images)) > min(len(images), len(old.images))
            ]
        if len({(old.facts["model"], old.facts["data"]) for old in found}) != 1:
            return None
        return min(found, key=lambda old: len(new.differences(old)))

    def counterpart(self, new: Entry) -> Entry:
        """The entry that `new` can fairly be set against."""
        advice = t"If that is intended, run with {option('save_baseline')} {self.path} and commit the file."
        if not self.path.exists():
            raise RobustcheckError(
                t"The baseline {self.path} does not exist. Make it with {option('save_baseline')}."
            )
        old = self.nearest(new)
        if old is None:
            held = dict.fromkeys(
                " on ".join(str(each.facts[key]) for key in ("model", "data")) + f" ({each.facts['suite']})"
                for each in self.entries.values()
                if each.facts["suite"]
            )
            raise RobustcheckError(
                t"{new} is not in the baseline, which has cells of {listing(held, 5)}. {advice}"
            )
        if differences := new.differences(old):
            if old.facts["working_size"] != new.facts["working_size"]:
                advice = (
                    t"To compare input sizes, corrupt both at one size: {keywords(corrupt_at='')}. {advice}"
                )
            raise RobustcheckError(
                t"{new} cannot be compared with the baseline: {'; '.join(differences)}. {advice}"
            )
        return old


def shared_images(pairs: Sequence[tuple[Entry, Entry]], limited: bool) -> list[str]:
    """The images that every old and new entry has, if those are enough to judge by."""
    new = pairs[0][1]
    common = set(new.images).intersection(*(old.images for old, _ in pairs))
    stored = max(len(old.images) for old, _ in pairs)
    needed = max(FEWEST_IMAGES, -(-(min(stored, len(new.images)) if limited else stored) // 2))
    if len(common) < needed and not len(common) == stored == len(new.images):
        raise RobustcheckError(
            f"{new} shares only {len(common)} images with the baseline, and {needed} are needed: "
            "the baseline has "
            f"{stored} and this run {len(new.images)}. Use more of its images, or save a new baseline."
        )
    return [image for image in new.images if image in common]


def save_baseline(path: Path, entries: Sequence[Entry], limited: bool) -> None:
    """Add `entries` to the file, or replace their namesakes. All others stay."""
    target = path.resolve()  # A link stays one.
    try:
        with locked(target.parent):
            remove_drafts(target.parent, glob.escape(target.name))
            kept = Baseline(path).entries
            for new in entries:
                if limited and new.key in kept and not set(kept[new.key].images) <= set(new.images):
                    raise RobustcheckError(
                        t"{path} is left as it is: saving would drop images from {new}. Save without "
                        t"{option('limit')}."
                    )
                kept[new.key] = new
            write_atomically(target, _text([kept[key] for key in sorted(kept)]).encode())
    except OSError as error:
        raise RobustcheckError(f"Cannot write the baseline {path}: {error.strerror}.") from error


def _text(entries: list[Entry]) -> str:
    """No dates and a fixed order, so that saving the same results again changes nothing."""
    image_sets, classes, cells = {}, dict[str, list[str]](), []
    for entry in entries:
        images = sorted(entry.images)
        image_sets[name := digest(images)] = " ".join(images)
        classes[name] = sorted(entry.classes) or classes.get(name, [])
        bits = base64.b64encode(np.packbits(entry.on(images)).tobytes()).decode()
        facts = {key: value for key, value in entry.facts.items() if value is not None}
        cells.append(
            {**facts, "accuracy": round(float(entry.correct.mean()), 6), "image_set": name, "correct": bits}
            | (
                {"scores": {key: each._asdict() for key, each in entry.scores.items()}}
                if entry.scores
                else {}
            )
        )
    sets = [
        {"id": name, "classes": classes[name], "images": images}
        for name, images in sorted(image_sets.items())
    ]
    return json_by_lines(
        {"format": FORMAT, "generator": "robustcheck baseline", "cells": cells, "image_sets": sets}
    )


def _read(path: Path) -> list[Entry]:
    try:
        document = json.loads(path.read_text("utf-8-sig"))
        if document["generator"] != "robustcheck baseline":
            raise ValueError("it is another kind of file")
        if document["format"] > FORMAT:
            raise newer_format(path, document["format"], FORMAT)
        image_sets = {each["id"]: each["images"].split() for each in document["image_sets"]}
        classes = {each["id"]: each.get("classes", ()) for each in document["image_sets"]}
        entries = []
        for cell in document["cells"]:
            images = image_sets[cell["image_set"]]
            bits = np.frombuffer(base64.b64decode(cell["correct"], validate=True), np.uint8)
            correct = np.unpackbits(bits, count=len(images)).astype(bool)
            if len(bits) != -(-len(images) // 8) or abs(correct.mean() - cell["accuracy"]) > 1e-6:
                raise ValueError("a cell's accuracy does not match its images")
            scores = {key: Score(**each) for key, each in cell.get("scores", {}).items()}
            entries.append(
                replace(Entry.of(images, correct, classes[cell["image_set"]], **cell), scores=scores)
            )
    except RobustcheckError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RobustcheckError(
            f"Cannot use {path} as a baseline: {reason}. Restore it from version control, "
            "or name another file."
        ) from None
    return entries
