"""How often a quick run's range would miss the full run's figure, if it looked after every image.

    python benchmarks/quick_misses.py OLD NEW [--shuffles N]

OLD and NEW are the results of two full runs on the same images, as speed/regression.py keeps them. Only a
range that misses can give a wrong verdict, whatever the bound is.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from tabulate import tabulate

from robustcheck.stats.sequential import ERROR, Strata, guesses_at, log_gains


def bits(figures: dict) -> np.ndarray:
    return np.array([bit == "1" for bit in figures["correct"]])


def peak(right: np.ndarray, among: np.ndarray, strata: Strata, places: np.ndarray) -> float:
    """The most that betting against the true total wins at any time, at either end."""
    seen, hits, (guesses, usual) = (
        right[places],
        int(right.sum()),
        guesses_at(right[places], among[places], strata),
    )
    ends = (
        (seen, guesses, usual, len(right), hits),
        (~seen, 1 - guesses, 1 - usual, len(right), len(right) - hits),
    )
    return max(np.exp(log_gains(*each).cumsum(1)).mean(0).max() for each in ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs=2, type=lambda path: json.loads(Path(path).read_text()))
    parser.add_argument("--shuffles", type=int, default=10_000)
    options, random = parser.parse_args(), np.random.default_rng(0)
    before, after = (np.array([*map(bits, each["cells"])]) for each in options.results)
    among = 2 * before + bits(options.results[1]["subjects"][0]["clean"])
    groups = {
        "A cell, to 2,000 images": ([*zip(after, among, strict=True)], 2000),
        "The grid, to 15,000": ([(after.ravel(), among.ravel())], 15_000),
    }
    errors, rows = [0.1, 0.01, ERROR], []
    for title, (counts, size) in groups.items():
        strata, peaks = [Strata(np.bincount(each, minlength=4), np.arange(4) > 1) for _, each in counts], []
        for turn in range(options.shuffles):
            right, each = counts[at := turn % len(counts)]
            places = random.choice(len(right), min(size, len(right)), replace=False)
            peaks.append(peak(right, each, strata[at], places))
        rows.append([title, *(int((np.array(peaks) >= 2 / error).sum()) for error in errors)])
    print(tabulate(rows, ["Misses", *(f"{error * options.shuffles:g} allowed" for error in errors)]))


if __name__ == "__main__":
    main()
