"""Time a whole gate beside a stock PyTorch loop over the same grid.

    python benchmarks/speed/gate.py FOLDER [--model NAME] [--severities 1,3] [--rounds 2]

FOLDER holds ImageNet class folders. Each contender is a fresh process, timed from start to exit.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tabulate import tabulate

GATE = """
import pytest
pytestmark = pytest.mark.robustcheck({arguments})
def test_cell(robustness):
    robustness.check(min_clean_accuracy=0.5)
"""


def commands(options: argparse.Namespace, scratch: Path) -> dict[str, list[str]]:
    severities = [int(severity) for severity in options.severities.split(",")]
    grid = {"models": [f"timm:{options.model}"], "data": str(options.folder.resolve())}
    arguments = f"**{grid!r}, suite='distortions', severities={severities}"
    (scratch / "test_gate.py").write_text(GATE.format(arguments=arguments))
    stock = [
        str(Path(__file__).with_name("stock_loop.py").resolve()),
        options.model,
        grid["data"],
        options.severities,
    ]
    return {
        "robustcheck, pytest": ["-m", "pytest", "-q", "--robust-report=out", "--robust-no-cache"],
        "robustcheck, evaluate": [
            "-c",
            f"import robustcheck; robustcheck.evaluate({arguments}, cache=False)",
        ],
        "stock loop": stock,
        "stock loop, model alone": [*stock, "--model-alone"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--severities", default="1,2,3,4,5")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    seconds: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(options.rounds):
            for name, command in commands(options, Path(scratch)).items():
                started = time.perf_counter()
                subprocess.run([sys.executable, *command], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
                seconds.setdefault(name, []).append(time.perf_counter() - started)
    ours = median(seconds["robustcheck, pytest"])
    rows = [[name, median(times), median(times) / ours] for name, times in seconds.items()]
    print(tabulate(rows, [options.model, "Seconds", "Times the pytest gate's"], floatfmt=("", ".1f", ".2f")))


if __name__ == "__main__":
    main()
