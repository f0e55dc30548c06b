"""Time a gate, and watch its memory, on 5,000 and on 50,000 photographs. Linux only.

    python benchmarks/speed/scale.py FOLDER

FOLDER holds ImageNet class folders. Its files are copied, each with other bytes at its end, so that no two
count as the same image.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

GATE = """
import pytest
pytestmark = pytest.mark.robustcheck(models=["timm:{model}"], data="val", corruptions=["fog"], severities=[3])
def test_cell(robustness):
    robustness.check(min_clean_accuracy=0.5)
"""


def watch(scratch: Path) -> tuple[float, float]:
    """Seconds, and the most megabytes that the process held itself. The system can drop mapped files."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "pytest", "-q", "--robust-report=out"], cwd=scratch) as gate:
        while gate.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{gate.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.1)
    if gate.returncode:
        sys.exit("The gate failed.")
    return time.perf_counter() - started, peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="mobilenetv3_small_100.lamb_in1k")
    parser.add_argument("--images", type=int, nargs="+", default=[5_000, 50_000])
    options = parser.parse_args()
    files, rows = sorted(options.folder.glob("*/*")), []
    for count in options.images:
        with tempfile.TemporaryDirectory() as name:
            for number in range(count):
                file = files[number % len(files)]
                copy = Path(name, "val", file.parent.name, f"{number}{file.suffix}")
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.read_bytes() + str(number).encode())
            Path(name, "test_gate.py").write_text(GATE.format(model=options.model))
            rows.append([count, *watch(Path(name)), *watch(Path(name))])
    print(tabulate(rows, ["Images", "Seconds", "MB", "Seconds, cached", "MB, cached"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
