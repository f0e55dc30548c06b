"""Time `robustcheck merge` and the last job, on the 75 cells of five shards with 1,000 classes.

    python benchmarks/speed/merge.py [--images N]

Each is a fresh process, beside one that only parses the shards and writes them out again. The images are
8×8 noise in 1,000 colours, since only the size of the results matters.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

GATE = """
import numpy as np, pytest, robustcheck, torch
colours = torch.from_numpy(np.load("colours.npy")).float() / 255
def nearest(images):
    return -100 * torch.cdist(images.mean((2, 3)), colours)
model = robustcheck.Model(predict=nearest, mean=0, std=1)
pytestmark = pytest.mark.robustcheck(models=[model], data="val.npz")
def test_cell(robustness):
    robustness.check(min_clean_accuracy=0.5)
def test_overall(robustness_summary):
    robustness_summary.check(min_index=0.1)
"""
PARSING = "import glob, json; json.dumps([json.load(open(f)) for f in glob.glob('shards/*/results.json')])"
COMMANDS = {
    "parsing alone": ["-c", PARSING],
    "merge": ["-m", "robustcheck", "merge", "shards", "--output=merged"],
    "last job": ["-m", "pytest", "--robust-results=merged", "--robust-report=final", "--robust-no-cache"],
}


def run(command: list[str], folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def make_shards(folder: Path, count: int) -> None:
    colours = 35 + 20 * np.indices((10, 10, 10)).reshape(3, -1).T
    labels = np.arange(count) % len(colours)
    noise = np.random.default_rng(0).integers(-30, 31, (count, 8, 8, 3))
    np.save(folder / "colours.npy", colours)
    np.savez(folder / "val.npz", images=(colours[labels, None, None] + noise).astype(np.uint8), labels=labels)
    (folder / "test_gate.py").write_text(GATE)
    for severity in range(1, 6):
        run(["-m", "pytest", f"--robust-severities={severity}", f"--robust-report=shards/{severity}"], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        make_shards(folder := Path(name), options.images)
        size = sum(path.stat().st_size for path in folder.glob("shards/*/results.json"))
        rows = [(title, run(command, folder)) for title, command in COMMANDS.items()]
    print(tabulate(rows, [f"{size / 1e6:.0f} MB of results", "Seconds"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
