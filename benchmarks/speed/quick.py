"""Count the forward passes that --robust-quick saves, and simulate how often it errs.

    python benchmarks/speed/quick.py MODEL DATA [pytest options]

A full run gives each cell's index. The quick run's bounds lie 0.1 from those, over and under in turn. Neither
run reuses the other's outcomes. The simulation shuffles the full run's answers anew.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from robustcheck.stats.sequential import ErrorBudget, looks

GATE = """
import pytest
pytestmark = pytest.mark.robustcheck(models=[{model!r}], data={data!r})
def test_cell(robustness):
    robustness.check(min_index={bounds!r})
"""


def run(scratch: Path, gate: str, options: list[str]) -> tuple[dict, float]:
    (scratch / "test_gate.py").write_text(gate)
    shutil.rmtree(scratch / "cache/outcomes", ignore_errors=True)
    started = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "--robust-report=out", "--robust-cache-dir=cache", *options]
    subprocess.run(command, cwd=scratch, stdout=subprocess.DEVNULL)
    return json.loads((scratch / "out/results.json").read_text()), time.perf_counter() - started


def runs_with_a_miss(cells: list[dict], runs: int) -> int:
    """Runs in which any range, at any sample size, misses. Only those can err, whatever the bounds are."""
    images, generator = cells[0]["images"], np.random.default_rng(0)
    error_budget, missed = ErrorBudget(len(cells)), np.zeros(runs, bool)
    for cell in cells:
        hits, found, seen = cell["correct"].count("1"), np.zeros(runs, int), 0
        for size in looks(images):
            found += generator.hypergeometric(hits - found, images - hits - (seen - found), size - seen)
            seen = size
            for count in np.unique(found).tolist():
                low, high = error_budget.range(cell["id"], count, size, images, images)
                if not low <= hits <= high:
                    missed |= found == count
    return int(missed.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--checkpoints", type=Path, help="A cache's folder of trained models, to copy.")
    parser.add_argument("--runs", type=int, default=100_000)
    options, rest = parser.parse_known_args()
    grid = {"model": options.model, "data": str(options.data.resolve())}
    with tempfile.TemporaryDirectory() as name:
        if options.checkpoints:
            shutil.copytree(options.checkpoints, Path(name, "cache/checkpoints"))
        full, full_seconds = run(Path(name), GATE.format(**grid, bounds=0), rest)
        bounds: dict[str, dict[int, float]] = {}
        expected = []
        for turn, cell in enumerate(full["cells"]):
            expected.append("passed" if turn % 2 and cell["index"] > 0.1 else "failed")
            offset = -0.1 if expected[-1] == "passed" else 0.1
            bounds.setdefault(cell["corruption"], {})[cell["severity"]] = cell["index"] + offset
        quick, quick_seconds = run(Path(name), GATE.format(**grid, bounds=bounds), [*rest, "--robust-quick"])
    counts = [document["subjects"][0]["images_run"] for document in (full, quick)]
    rows = [["Images run", *counts], ["Seconds", full_seconds, quick_seconds]]
    print(tabulate([[*row, row[1] / row[2]] for row in rows], ["", "Full", "Quick", "Ratio"], floatfmt=".1f"))
    same = sum(cell["verdict"] == verdict for cell, verdict in zip(quick["cells"], expected, strict=True))
    print(f"{same} of {len(expected)} verdicts are the full run's.")
    print(f"A range missed in {runs_with_a_miss(full['cells'], options.runs)} of {options.runs:,} runs.")


if __name__ == "__main__":
    main()
