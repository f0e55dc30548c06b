"""What each metric adds to a gate of 75 cells.

    python benchmarks/speed/metrics.py MODEL DATA [--data-path NAME=PATH] [--cache-dir DIR]

The model runs once, and that is the gate's time. Each metric is then timed on the cached outcomes, with its
intervals, a bound on each cell and the results, beside accuracy on those.
"""

import argparse
import time
from contextlib import suppress

from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

import robustcheck


def scikit_learns_auroc(targets, outputs):
    return roc_auc_score(targets, softmax(outputs.astype(float), 1), multi_class="ovr")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--data-path", action="append", default=[], type=lambda text: text.split("="))
    parser.add_argument("--cache-dir")
    options = parser.parse_args()
    given = {"data_paths": dict(options.data_path), "cache_dir": options.cache_dir}

    def seconds(metric: object, **more: object) -> float:
        started = time.perf_counter()
        result = robustcheck.evaluate([options.model], options.data, metric=metric, **given, **more)
        for cell in result.cells:
            with suppress(AssertionError):
                cell.check(min_index=0.1)
        result.to_dict()
        return time.perf_counter() - started

    seconds("accuracy", corruptions=["contrast"], severities=[1], seed=1)  # It may have to train.
    gate, cached = seconds("accuracy"), seconds("accuracy")
    seconds("auroc")  # It fills the cache with outputs.
    rows = []
    for metric in ("balanced_accuracy", "f1", "auroc", "map", scikit_learns_auroc):
        added = seconds(metric) - cached
        rows.append([getattr(metric, "__name__", metric), added, added / gate])
    print(f"The gate takes {gate:.0f} s, and {cached:.1f} s from the cache.")
    print(tabulate(rows, ["Metric", "Seconds added", "Of the gate"], floatfmt=("", ".1f", ".1%")))


if __name__ == "__main__":
    main()
