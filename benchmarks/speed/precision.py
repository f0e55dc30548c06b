"""Time a clean and a corrupted pass at each precision, and count the answers that it changes.

python benchmarks/speed/precision.py FOLDER [--model NAME] [--precisions bf16,fp16]
"""

import argparse
import time

from tabulate import tabulate

from robustcheck import evaluate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--model", default="timm:resnet18.tv_in1k")
    parser.add_argument("--precisions", default="bf16,fp16")
    parser.add_argument("--images", type=int)
    options = parser.parse_args()
    rows, exact = [], None
    for precision in ["fp32", *options.precisions.split(",")]:
        started = time.perf_counter()
        grid = ([options.model], options.folder, "imagenet-c", ["fog"], [3])
        (cell,) = evaluate(*grid, limit=options.images, precision=precision, cache=False).cells
        answers = [each.columns["predicted"] for each in (cell.clean, cell.corrupted)]
        exact = exact or answers
        changed = [int((ours != theirs).sum()) for ours, theirs in zip(answers, exact, strict=True)]
        rows.append([precision, time.perf_counter() - started, cell.clean_accuracy, cell.accuracy, *changed])
    print(tabulate(rows, ["", "Seconds", "Clean", "Fog", "Changed, clean", "Changed, fog"], floatfmt=".3f"))


if __name__ == "__main__":
    main()
