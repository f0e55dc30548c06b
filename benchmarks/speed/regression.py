"""What --robust-quick saves on the gate of a retrained model, and how often its ranges miss.

    python benchmarks/speed/regression.py FOLDER WORK [--epochs 4,6] [--peer IMAGES]

FOLDER holds train/ and test/, as class folders of 32×32 images. Two seeds of a small network are trained in
WORK and run in full. Each is then gated against the other's baseline, in a fresh process with no outcomes.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

RECIPE = """format = 1
architecture = "{architecture}"
data = "images"
epochs = {epochs}
batch_size = 128
learning_rate = 0.004
schedule = "one-cycle"
flip = true
seed = {seed}
"""
GATE = """
import pytest, robustcheck
pytestmark = pytest.mark.robustcheck(models=[robustcheck.Model({model}, name="net")], data="images")
def test_gate({fixture}):
    {fixture}.{check}
"""
MEAN, CELL = "robustness_summary", "robustness"


def gate(options: argparse.Namespace, seed: int, fixture: str, check: str, *more: str) -> tuple[dict, float]:
    model = f"'zoo:seed{seed}'"
    if "--robust-quick" in more and (kept := options.work / f"full{seed}.json").exists():
        # As a team would give it. The zoo would first compare the training images with these.
        subject = json.loads(kept.read_text())["subjects"][0]
        (file,) = options.work.glob(f"cache/checkpoints/seed{seed}-*.safetensors")
        details = {key: subject["preprocessing"][key] for key in ("mean", "std", "input_size")}
        details["resize"] = details["input_size"]
        details |= {
            "checkpoint": str(file.resolve()),
            "classes": subject["classes"],
            "num_classes": len(subject["classes"]),
        }
        model = f"'timm:{options.architecture}', **{details}"
    (options.work / "test_gate.py").write_text(GATE.format(model=model, fixture=fixture, check=check))
    shutil.rmtree(options.work / "cache/outcomes", ignore_errors=True)
    command = [sys.executable, "-m", "pytest", "--robust-report=out", "--robust-cache-dir=cache"]
    started = time.perf_counter()
    command += ["--rootdir=.", f"--robust-data=images={options.folder.resolve()}", *more]
    subprocess.run(command, cwd=options.work, stdout=subprocess.DEVNULL)
    return json.loads((options.work / "out/results.json").read_text()), time.perf_counter() - started


def full_run(options: argparse.Namespace, seed: int) -> dict:
    if not (kept := options.work / f"full{seed}.json").exists():
        recipe = RECIPE.format(architecture=options.architecture, epochs=options.epochs[seed], seed=seed)
        (options.work / f"model_zoo/seed{seed}.toml").write_text(recipe)
        gate(
            options, seed, MEAN, "check(min_index=0.1)", "--robust-limit=100", "--robust-quick"
        )  # It trains.
        saving = f"--robust-save-baseline=baseline{seed}.json"
        document, seconds = gate(options, seed, MEAN, "check(min_index=0.1)", saving)
        kept.write_text(json.dumps(document | {"seconds": seconds}))
    return json.loads(kept.read_text())


def answers(document: dict) -> np.ndarray:
    return np.array([[bit == "1" for bit in cell["correct"]] for cell in document["cells"]])


def peer_seconds(options: argparse.Namespace, images: int) -> float:
    """For the clean images and 75 cells, from two smaller runs. Its weights do not matter to that."""
    import timm
    import torch

    classes = sorted((options.folder / "test").iterdir())
    torch.save(
        timm.create_model(options.architecture, num_classes=len(classes)).state_dict(),
        weights := options.work / "peer.pt",
    )
    command = [
        sys.executable,
        Path(__file__).with_name("peer_loop.py"),
        options.architecture,
        folder := options.work / "few",
    ]
    times = []
    for count in (options.peer // 5, options.peer):
        shutil.rmtree(folder, ignore_errors=True)
        for each in classes:
            (folder / each.name).mkdir(parents=True)
            for file in sorted(each.iterdir())[: count // len(classes)]:
                shutil.copy(file, folder / each.name)
        started = time.perf_counter()
        subprocess.run([*command, f"--checkpoint={weights}", "--size=32"], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    each_image = (times[1] - times[0]) / (16 * (options.peer - options.peer // 5))
    return times[1] + each_image * (76 * images - 16 * options.peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--architecture", default="test_resnet")
    parser.add_argument("--epochs", default=[4, 6], type=lambda text: [*map(int, text.split(","))])
    parser.add_argument("--peer", type=int, help="Time the peer on that many images, and scale that up.")
    options = parser.parse_args()
    (options.work / "model_zoo").mkdir(parents=True, exist_ok=True)
    full = {seed: full_run(options, seed) for seed in (0, 1)}
    worse, better = sorted(full, key=lambda seed: full[seed]["grids"][0]["mean_accuracy"])
    right = {seed: answers(document) for seed, document in full.items()}
    print(
        f"Mean accuracies {right[worse].mean():.1%} and {right[better].mean():.1%}. One is right and the "
        f"other wrong on {(right[worse] != right[better]).mean():.1%}. A full run takes "
        f"{full[better]['seconds']:.0f} s."
    )
    gains, index = right[better].mean(1) - right[worse].mean(1), full[better]["grids"][0]["mean_index"]
    groups = {
        name: round(each["mean_index"] - 0.03, 3) for name, each in full[better]["grids"][0]["groups"].items()
    }
    rows = []
    for new, old, fixture, check, expected in [
        (better, worse, MEAN, "check_baseline(max_drop=0.01)", [-gains.mean() <= 0.01]),
        (worse, better, MEAN, "check_baseline(max_drop=0.01)", [gains.mean() <= 0.01]),
        (better, worse, CELL, "check_baseline(max_drop=0.05)", list(-gains <= 0.05)),
        (better, worse, MEAN, f"check(min_index={index - 0.03:.3f})", [True]),
        (better, worse, MEAN, f"check(min_index={groups})", [True] * len(groups)),
    ]:
        quick, seconds = gate(
            options, new, fixture, check, "--robust-quick", f"--robust-baseline=baseline{old}.json"
        )
        assert quick["subjects"][0]["clean"]["correct"] == full[new]["subjects"][0]["clean"]["correct"]
        checks = [each for item in (*quick["grids"], *quick["cells"]) for each in item["checks"]]
        verdicts = [each["passed"] for each in checks if not each["figure"].startswith("clean")]
        images, whole = (each["subjects"][0]["images_run"] for each in (quick, full[new]))
        title = "better" if new == better else "worse"
        rows.append([f"{fixture}.{check}"[:60], title, images, whole / images, seconds, verdicts == expected])
    headers = ["Check", "New model", "Images run", "Times fewer", "Seconds", "The full run's verdicts"]
    print(tabulate(rows, headers, floatfmt=".1f"))
    if options.peer:
        print(f"The peer's full run: about {peer_seconds(options, right[better].shape[1]):.0f} s.")


if __name__ == "__main__":
    main()
