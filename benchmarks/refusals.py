"""How often the checks on a model's clean answers refuse a sound one, and how often they catch a fault.

    python benchmarks/refusals.py MODEL DATA [--data-path NAME=PATH] [--draws N]

The model's real outcomes are the population. Each draw is a test set taken from it with replacement, with
classes of one size or of sizes up to a hundredfold apart.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
from tabulate import tabulate

import robustcheck
from robustcheck.gates import preflight
from robustcheck.gates.balance import balanced_index, is_clearly_under
from robustcheck.gates.order import better_order
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.tasks.classification import ClassOutcomes


def drawn(whole: ClassOutcomes, places: np.ndarray, outputs: np.ndarray | None = None) -> ClassOutcomes:
    sample = whole.at(places)
    if outputs is None:
        return sample
    answers = outputs[sample.columns["predicted"]]
    return ClassOutcomes(
        {**sample.columns, "predicted": answers, "correct": answers == sample.targets}, whole.class_names
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--data-path", action="append", default=[], type=lambda text: text.split("="))
    parser.add_argument("--draws", type=int, default=2000)
    options = parser.parse_args()
    suite = {"gaussian_noise": [0.04]}
    (cell,) = robustcheck.evaluate(
        [options.model], options.data, suite, data_paths=dict(options.data_path)
    ).cells
    subject, clean, corrupted = cell.subject, cell.clean, cell.corrupted
    labels, steps = subject.passes.task.labels, subject.model.preprocessing
    others: dict[Preprocessing, ClassOutcomes] = {}
    members = [np.flatnonzero(clean.targets == output) for output in clean.present]
    # The hardest case: a model whose balanced index is exactly at the bound.
    bound = balanced_index(clean, corrupted.correct)
    random, rows = np.random.default_rng(0), []
    for each, spread in [(5, 1), (10, 1), (50, 1), (500, 1), (50, 10), (500, 100)]:
        counts = Counter[str]()
        for _ in range(options.draws):
            sizes = np.ceil(each / spread ** random.random(len(members))).astype(int)
            places = random.permutation(np.concatenate([*map(random.choice, members, sizes, strict=True)]))
            sample, swapped = drawn(clean, places), np.arange(len(labels.names))
            swapped[pair] = swapped[(pair := random.choice(clean.present, 2, replace=False))[::-1]]

            def attempt(other: Preprocessing, places: np.ndarray = places) -> ClassOutcomes:
                if other not in others:
                    model = replace(subject.model, preprocessing=other)
                    others[other] = subject.passes_of(model).measure(None)
                return drawn(others[other], places[: preflight.TRIAL_IMAGES])

            counts["order"] += better_order(sample, labels) is not None
            counts["normalisation"] += bool(preflight.better_normalisations(sample, steps, attempt))
            counts["balance"] += is_clearly_under(bound, sample, corrupted.correct[places])
            counts["swaps caught"] += better_order(drawn(clean, places, swapped), labels) is not None
        rows.append({"images a class": f"{-(-each // spread)} to {each}" if spread > 1 else each, **counts})
    print(
        f"{options.model}, {clean.accuracy:.1%} on {clean.images:,} images. Of {options.draws:,} draws each:"
    )
    print(tabulate(rows, "keys"))


if __name__ == "__main__":
    main()
