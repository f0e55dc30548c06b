"""Time what Ray adds to each task, beside the same work in this process.

    python benchmarks/speed/cluster.py ADDRESS

Tasks ask for all of one node's cores, and the cluster should have one node that runs tasks. This process
takes as many threads. Each side is timed at two sizes after a warm-up, so the figures are per added task.
"""

import argparse
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

import robustcheck
from robustcheck.gates.evaluator import Evaluator
from robustcheck.settings import Settings
from robustcheck.studies.design import find_design
from robustcheck.studies.running import StudyRun

# The pollution study's network and its 45 MB checkpoint, with next to no training.
RECIPE = 'architecture = "cifar-resnet18"\ndata = "train.npz"\nepochs = 1\n'
STUDY = 'recipes = ["full"]\ndata = "test.npz"\nsuite = {{dimming = [0.5]}}\nseeds = {}\n'


def images(seed: int) -> dict[str, np.ndarray]:
    pixels = np.random.default_rng(seed).integers(0, 256, (8, 32, 32, 3), np.uint8)
    return {"images": pixels, "labels": np.arange(8) % 2}


def study(count: int, **ray: object) -> None:
    Path("study.toml").write_text(STUDY.format(count))
    with closing(Settings(Path.cwd(), device="cpu", cache=False, **ray)) as settings:
        StudyRun(Evaluator(settings), find_design("study.toml", Path.cwd())).finish()


def cells(count: int, **ray: object) -> None:
    model = robustcheck.Model(predict=lambda batch: batch.mean((2, 3)), mean=0, std=1)
    suite = {"dimming": np.linspace(0.1, 0.9, count).tolist()}
    robustcheck.evaluate([model], "test.npz", suite, device="cpu", cache=False, **ray)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--cores", type=int, default=1)
    options, rows = parser.parse_args(), []
    torch.set_num_threads(options.cores)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("model_zoo").mkdir()
        Path("model_zoo/full.toml").write_text(RECIPE)
        for seed, name in enumerate(("train", "test")):
            np.savez(name, **images(seed))
        for work, few, many in ((cells, 20, 320), (study, 2, 10)):
            each, first = [], 0.0
            for ray in ({}, {"ray": options.address, "ray_cpus": options.cores}):
                times = []
                for count in (few, few, many):
                    started = time.perf_counter()
                    work(count, **ray)
                    times.append(time.perf_counter() - started)
                each.append((times[2] - times[1]) / (many - few))
                first = times[0] - times[1]
            rows.append([work.__name__, *each, each[1] - each[0], first])
    print(tabulate(rows, ["Seconds", "Here", "On Ray", "Added to a task", "Added once"], floatfmt=".3f"))


if __name__ == "__main__":
    main()
