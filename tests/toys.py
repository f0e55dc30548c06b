"""A classifier and images small enough to reason about: each image is tinted red, green or blue."""

import numpy as np
import pytest
import torch
from PIL import Image

import robustcheck
from robustcheck.tasks.classification import ClassOutcomes

CLASSES = ["red", "green", "blue"]  # not in sorted order, so a loader that sorts gets them wrong
NOISE = {"gaussian_noise": [0.01, 0.5]}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Tint(torch.nn.Module):
    """Answers with the strongest channel of the centre pixel, and keeps the batches that it saw."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((3,), 10.0))
        self.batches = []

    def forward(self, images):
        self.batches.append(images)
        return images[:, :, images.shape[2] // 2, images.shape[3] // 2] * self.gain

    @property
    def seen(self):
        return sum(map(len, self.batches))


class Then(Tint):
    """Tint, with its scores passed through a function."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(super().forward(images))


def tint(module=None, **details):
    module = Tint() if module is None else module
    return robustcheck.Model(module, **{"name": "tint", "mean": 0, "std": 1, "classes": CLASSES, **details})


def tinted(count=60, size=(12, 12), seed=0):
    """N×H×W×3 images that Tint gets all right, and their labels."""
    images = np.random.default_rng(seed).integers(90, 110, (count, *size, 3), dtype=np.uint8)
    labels = np.arange(count) % 3
    images[np.arange(count), :, :, labels] += 40
    return images, labels


def write_folders(folder, images=None, labels=None, names=CLASSES):
    if images is None:
        images, labels = tinted()
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / names[label] / f"{number:03}.png")
    return folder


def first_cell(model=None, data=None, suite=NOISE, **options):
    data = tinted() if data is None else data
    return robustcheck.evaluate([model or tint()], data, suite, **{"device": "cpu", **options}).cells[0]


def refused(pattern):
    return pytest.raises(robustcheck.RobustcheckError, match=pattern)


def noise_images(count=2, height=16, width=20, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (count, 3, height, width), dtype=np.uint8)
    return torch.from_numpy(pixels)


SHIFT = [0.0, 0.0, 0.0]


class Pure(torch.nn.Module):
    """Tint without its memory, so that it can be traced. It also reads a global."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((3,), 10.0))
        self.place = 5

    def forward(self, images):
        return images[:, :, self.place, self.place] * self.gain + images.new_tensor(SHIFT)


def images_run(document):
    return sum(subject["images_run"] for subject in document["subjects"])


def answered(targets, answers, names):
    targets, answers = np.asarray(targets)[: len(answers)], np.asarray(answers)
    return ClassOutcomes({"target": targets, "predicted": answers, "correct": targets == answers}, names)
