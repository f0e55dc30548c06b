"""Hold suites imagenet-c and cifar-c against figures from the original generator.

    python benchmarks/fidelity.py REFERENCE DATA [--results results.json ...]

REFERENCE holds imagenet-c.csv, cifar-c.csv and golden-SUITE.npz. DATA holds the images that they were
made from: imagenet-sample/ and cifar10-test.npz. Accuracies are read from the results of gates that ran
resnet18.tv_in1k on imagenet-sample. Exits with 1 if any figure is outside its tolerance.
"""

import argparse
import csv
import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from tabulate import tabulate

from robustcheck.corruptions.suites import find_suite
from robustcheck.data.decoding import Framing
from robustcheck.data.sources import open_data
from robustcheck.data.store import ImageStore
from robustcheck.settings import Settings

SOURCES = {
    "imagenet-c": ("imagenet-sample", Framing((256, 256), True, (224, 224), "bilinear")),
    "cifar-c": ("cifar10-test.npz", None),
}


def statistics(images: torch.Tensor, clean: torch.Tensor) -> dict[str, float]:
    """Each figure per image, in grey levels, averaged over the images."""
    rows = []
    for part, original in zip(images.split(4), clean.split(4), strict=True):
        part = part.float()
        figures = (part, (part - original).square(), part.diff(dim=2).abs(), part.diff(dim=3).abs())
        rows.append(torch.stack([figure.mean((1, 2, 3)) for figure in figures]))
    table = torch.cat(rows, 1)
    table[1].sqrt_()
    return dict(
        zip(("mean", "rms_change", "row_gradient", "column_gradient"), table.mean(1).tolist(), strict=True)
    )


def tolerance(name: str, figure: str, expected: float) -> float:
    if figure == "mean":
        return 5 if name in ("fog", "frost") else 1.5
    return 0.1 * expected if name == "frost" else max(0.04 * expected, 0.5)


def pixel_figures(suite: str, options: argparse.Namespace) -> dict[str, tuple[float, float | None]]:
    """By corruption: the largest share of a tolerance used, and the worst golden image's agreement."""
    source, framing = SOURCES[suite]
    clean = torch.tensor(ImageStore(open_data(source, Settings(options.data))).at_working_size(framing))
    golden = {
        key: torch.tensor(images).permute(0, 3, 1, 2)
        for key, images in np.load(options.reference / f"golden-{suite}.npz").items()
    }
    used, agreement = {}, {}
    for row in reference_rows(suite, options):
        name, key = row["corruption"], f"{row['corruption']}_{row['severity']}"
        treatment = replace(find_suite(suite).treatment(name, int(row["severity"])), saved_at=None)
        for figure, value in statistics(treatment.apply(clean, options.seed), clean).items():
            expected = float(row[figure])
            used.setdefault(name, []).append(abs(value - expected) / tolerance(name, figure, expected))
            if used[name][-1] > 1:
                print(f"{suite} {key}: {figure} is {value:.2f}, not {expected}", file=sys.stderr)
        if key in golden:
            gap = (treatment.apply(golden["clean"], 0).short() - golden[key]).abs()
            agreement.setdefault(name, []).append((gap <= 1).double().mean().item())
    return {name: (max(used[name]), min(agreement[name]) if name in agreement else None) for name in used}


def reference_rows(suite: str, options: argparse.Namespace) -> list[dict[str, str]]:
    with (options.reference / f"{suite}.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["corruption"] != "clean"]
    return [row for row in rows if not options.only or row["corruption"] in options.only]


def accuracies(options: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """By corruption, in percent over its five severities: ours, and the original's."""
    ours = {
        (cell["corruption"], str(cell["severity"])): cell["accuracy"]
        for path in options.results
        for cell in json.loads(path.read_text())["cells"]
        if (cell["model"], cell["suite"], cell["images"]) == ("timm:resnet18.tv_in1k", "imagenet-c", 500)
    }
    pairs = {}
    for row in reference_rows("imagenet-c", options) if options.results else []:
        pair = ours[row["corruption"], row["severity"]], float(row["accuracy"])
        pairs.setdefault(row["corruption"], []).append(pair)
    return {name: tuple(100 * mean(side) for side in zip(*five, strict=True)) for name, five in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("reference", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, nargs="+", default=[])
    parser.add_argument("--only", nargs="+", help="just these corruptions")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    scores = accuracies(options)
    large, small = (pixel_figures(suite, options) for suite in SOURCES)
    rows, passed = [], True
    for name in large:
        golden = None if large[name][1] is None else min(large[name][1], small[name][1])
        ours, theirs = scores.get(name, (None, None))
        good = max(large[name][0], small[name][0]) <= 1 and (golden is None or golden >= 0.999)
        good &= ours is None or abs(ours - theirs) <= (4 if name == "frost" else 2.5)
        rows.append([name, large[name][0], small[name][0], golden, ours, theirs, "yes" if good else "NO"])
        passed &= good
    if set(members := find_suite("imagenet-c").members) <= scores.keys():
        ours, theirs = (mean(scores[name][side] for name in members) for side in (0, 1))
        good = abs(ours - theirs) <= 0.6
        rows.append(["the 75 cells", None, None, None, ours, theirs, "yes" if good else "NO"])
        passed &= good
    headers = [
        "Corruption",
        "Statistics, 224",
        "Statistics, 32",
        "Golden",
        "Accuracy",
        "Original's",
        "Within",
    ]
    print(tabulate(rows, headers, "github", floatfmt=("", ".2f", ".2f", ".2%", ".1f", ".1f")))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
