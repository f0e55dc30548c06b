"""Stored results rely on a corruption's pixels staying the same for as long as its version does.

If this fails on purpose, raise the corruption's version and run `python -m tests.corruptions.test_pinned`.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.tables import TABLES

PINS = Path(__file__).with_name("pins.json")
ROWS = [f"{suite}/{name}" for suite, table in TABLES.items() for name in table]


def fingerprint(row):
    """For each severity, the result's mean and two fixed random projections, in grey levels."""
    suite, name = row.split("/")
    y, x = np.mgrid[:40, :56]
    scene = np.stack([x * 4, y * 6, (x // 7 + y // 5) % 2 * 160 + (x * y) % 61])
    signs = np.random.RandomState(0).choice([-1, 1], (2, scene.size)) / scene.size**0.5
    figures = []
    for treatment in find_suite(suite).row(name):
        result = replace(treatment, saved_at=None).apply(torch.tensor(scene, dtype=torch.uint8)[None], 0)
        values = result.double().numpy().reshape(-1)
        figures += [values.mean(), *signs @ values]
    return [treatment.corruption.version, *np.round(figures, 2).tolist()]


@pytest.mark.parametrize("row", ROWS)
def test_pixels_are_as_pinned(row):
    # Another processor may round a few values the other way.
    assert fingerprint(row) == pytest.approx(json.loads(PINS.read_text())[row], abs=0.3)


if __name__ == "__main__":
    PINS.write_text("{\n" + ",\n".join(f' "{row}": {fingerprint(row)}' for row in ROWS) + "\n}\n")
