"""Time robustcheck.corrupt beside imagecorruptions-imaug, on one thread each.

    python benchmarks/speed/corruptions.py FOLDER --size 224x224 --images 16

FOLDER holds class folders of photographs. It needs imagecorruptions-imaug.
Each figure is CPU time: the best of several rounds over the five severities, after one that warms both up.
The peer has no JPEG pass after a corruption, so the last column is the one that compares like with like.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

for library in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"

import cv2  # noqa: E402
import imagecorruptions  # noqa: E402
import torch  # noqa: E402
from tabulate import tabulate  # noqa: E402
from torchvision.transforms.functional import pil_to_tensor  # noqa: E402

import robustcheck  # noqa: E402
from robustcheck.corruptions.suites import default_suite, find_suite  # noqa: E402
from robustcheck.data.decoding import Framing  # noqa: E402
from robustcheck.data.folders import read_folder  # noqa: E402


def seconds(run: Callable[[int], object]) -> float:
    started = time.process_time()
    for severity in range(1, 6):
        run(severity)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", default="224x224", help="WIDTHxHEIGHT")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", help="just these corruptions, which may be the extras")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    width, height = map(int, options.size.split("x"))
    data = read_folder(options.folder, "images").sample(0, options.images)
    framing = Framing((height, width), True, (height, width), "bilinear")
    batch = torch.stack([pil_to_tensor(framing.apply(data.image(at))) for at in range(len(data))])
    arrays = [image.permute(1, 2, 0).contiguous().numpy() for image in batch]
    suite = find_suite(default_suite(height, width))

    def peer(name: str, count: int, severity: int) -> object:
        # It keeps its batch of results, as ours does.
        return [imagecorruptions.corrupt(array, severity, name) for array in arrays[:count]]

    def ours(name: str, count: int, severity: int) -> None:
        robustcheck.corrupt(batch[:count], name, severity, suite.name)

    def bare(name: str, count: int, severity: int) -> None:
        robustcheck.corrupt(batch[:count], name, **suite.treatment(name, severity).parameters)

    times = {}
    for name in options.only or suite.members:
        rounds = [
            [seconds(partial(run, name, count)) * 200 / count for run in (peer, ours, bare)]
            for count in [1] + [len(batch)] * options.rounds
        ]
        times[name] = [min(column) for column in zip(*rounds[1:], strict=True)]
    columns = list(zip(*times.values(), strict=True))
    times["mean"] = [sum(column) / len(column) for column in columns]
    times["geometric mean"] = [geometric_mean(column) for column in columns]
    rows = [
        [name, theirs, mine, theirs / mine, theirs / alone] for name, (theirs, mine, alone) in times.items()
    ]
    headers = [options.size, "Peer, ms", "Ours, ms", "Ratio", "Without the JPEG pass"]
    print(tabulate(rows, headers, "github", floatfmt=("", ".3f", ".3f", ".2f", ".2f")))


if __name__ == "__main__":
    main()
