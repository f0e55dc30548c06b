"""Ice textures, drawn in code.

The original frost blends in five photographs that are not ours to ship. These stand in for them: each
has the mean colour, fine contrast and slow variation measured on one of them, and its kind of crystal.
"""

import math
from collections.abc import Callable
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from robustcheck.corruptions.filters import gaussian
from robustcheck.corruptions.pixels import rounded

_WIDTH, _HEIGHT = 600, 400
# Fine grain beside the crystals. Clean strokes alone cost a model more accuracy than photographs do.
_GRAIN = 0.55


class _Pen:
    """Draws on a mid-grey sheet. Points are complex numbers, so a turn is a product."""

    def __init__(self, seed: int) -> None:
        self.sheet = Image.new("L", (_WIDTH, _HEIGHT), 128)
        self._draw = ImageDraw.Draw(self.sheet)
        self._random = Random(seed).random  # the one method whose stream Python keeps stable

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self._random()

    def place(self) -> complex:
        return complex(self.between(-20, _WIDTH + 20), self.between(-20, _HEIGHT + 20))

    def turn(self, most: float = math.pi) -> complex:
        angle = self.between(-most, most)
        return complex(math.cos(angle), math.sin(angle))

    def stroke(self, start: complex, reach: complex, shade: float, width: int = 1) -> None:
        points = [(round(point.real), round(point.imag)) for point in (start, start + reach)]
        self._draw.line(points, round(128 + 127 * shade), width)


def _wrinkle(pen: _Pen) -> None:
    """A ridge on a frozen sheet, lit from above."""
    point, way, depth = pen.place(), pen.turn(1.2), pen.between(0.35, 1) ** 3
    for _ in range(5):
        way *= pen.turn(0.6)
        pen.stroke(point + 1.4j, way * 4, -depth)
        pen.stroke(point, way * 4, depth)
        point += way * 4


def _needles(pen: _Pen) -> None:
    """A bundle of long, nearly parallel crystals."""
    point, way, length = pen.place(), pen.turn(), 8 + 60 * pen.between(0, 1) ** 3
    for _ in range(4):
        start, reach = point + pen.turn() * pen.between(0, 7), way * pen.turn(0.15) * length
        pen.stroke(start + way * 2j, reach, -(pen.between(0, 1) ** 2), 2)
        pen.stroke(start, reach, pen.between(0, 0.6), 2)


def _star(pen: _Pen) -> None:
    """A small faceted crystal."""
    point, size, glint = pen.place(), 2 + 10 * pen.between(0, 1) ** 6, pen.between(0.3, 1) ** 2
    for _ in range(3):
        pen.stroke(point, pen.turn() * size, glint * pen.between(-1, 1), 1 + (size > 4))


def _feather(pen: _Pen) -> None:
    """A curved stem with barbs on both sides, over its own shadow."""
    point, way, bend, joints = pen.place(), pen.turn(), pen.turn(0.08), int(pen.between(4, 13))
    shade = pen.between(0.3, 1) ** 2
    pen.stroke(point, way * 3 * joints, -pen.between(0.1, 0.5), joints)
    for left in range(joints, 0, -1):
        pen.stroke(point, way * 4, shade, 1 + (shade > 0.5))
        for side in (0.6 + 0.8j, 0.6 - 0.8j):
            pen.stroke(point, way * side * (1 + left * pen.between(0.6, 1.4)), shade * pen.between(0.5, 1))
        point, way = point + way * 3.5, way * bend


class _Ice(NamedTuple):
    crystal: Callable[[_Pen], None]
    crystals: int
    colour: tuple[int, int, int]
    roughness: float  # the mean difference between neighbouring pixels
    clouds: tuple[int, int, int]  # the deviation of each channel's slow variation


_KINDS = (
    _Ice(_wrinkle, 3000, (79, 149, 165), 8.1, (24, 9, 6)),
    _Ice(_needles, 1500, (197, 202, 211), 8.8, (10, 10, 11)),
    _Ice(_star, 14000, (146, 161, 174), 15.2, (9, 9, 9)),
    _Ice(_feather, 900, (101, 112, 124), 19.0, (19, 19, 18)),
)


@cache
def ice_textures() -> list[Tensor]:
    """Five uint8 3×H×W textures. One is there twice, as it is among the original's photographs."""
    textures = [_paint(kind, _Pen(seed)) for seed, kind in enumerate(_KINDS)]
    return [*textures, textures[1]]


def _to_unit_roughness(plane: NDArray[np.float64]) -> NDArray[np.float64]:
    roughness = sum(np.abs(np.diff(plane, axis=axis)).mean() for axis in (0, 1)) / 2
    return (plane - float(plane.mean())) / float(roughness)


def _paint(kind: _Ice, pen: _Pen) -> Tensor:
    for _ in range(kind.crystals):
        kind.crystal(pen)
    lines = gaussian(torch.tensor(np.asarray(pen.sheet), dtype=torch.float32), 0.5).double().numpy()
    grain = np.random.RandomState(kind.crystals).standard_normal(
        lines.shape
    )  # a stream that NumPy has frozen
    detail = kind.roughness * _to_unit_roughness(
        _to_unit_roughness(lines) + _GRAIN * _to_unit_roughness(grain)
    )
    knots = np.array([pen.between(-1, 1) for _ in range(6 * 9)], np.float32).reshape(6, 9)
    clouds = np.asarray(
        Image.fromarray(knots).resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC), np.float64
    )
    # Crops fall on the middle most often, so it is the middle that must have the right colour.
    clouds = (clouds - clouds[80:-80, 80:-80].mean()) / clouds.std()
    planes = [
        level + detail + clouds * spread for level, spread in zip(kind.colour, kind.clouds, strict=True)
    ]
    return rounded(torch.tensor(np.stack(planes)))
