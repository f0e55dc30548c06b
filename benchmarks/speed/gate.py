"""Time a whole gate beside the usual script: the clean images and 15 corruptions at severity 3.

    python benchmarks/speed/gate.py FOLDER [--model NAME] [--images N] [--only pytest,peer]

FOLDER holds class folders, named by synset unless there is a --checkpoint. Each contender is a fresh process,
timed from start to exit. The peer needs imagecorruptions-imaug.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

GATE = """
import pytest, robustcheck
pytestmark = pytest.mark.robustcheck(models=[{model}], data="val", severities=[3])
def test_cell(robustness):
    robustness.check(min_clean_accuracy=0.5)
"""
TRANSFORM_IMPORTS = "import timm\nfrom timm.data import create_transform, resolve_data_config\n"


def contenders(options: argparse.Namespace, scratch: Path) -> dict[str, list[str]]:
    model = f"'timm:{options.model}'"
    peer = [str(Path(__file__).with_name("peer_loop.py").resolve()), options.model, "val"]
    command = ["-m", "robustcheck", "run", f"--model=timm:{options.model}", "--data=val", "--severities=3"]
    command += ["--min-clean-accuracy=0.5", "--report=out"]
    if options.checkpoint:
        file, size, classes = options.checkpoint.resolve(), options.size, len(list(scratch.glob("val/*")))
        details = f"checkpoint='{file}', num_classes={classes}, crop={size}, resize={size}"
        model = f"robustcheck.Model({model}, {details})"
        peer += [f"--checkpoint={file}", f"--size={size}"]
        command += [f"--checkpoint={file}", f"--num-classes={classes}", f"--crop={size}", f"--resize={size}"]
    if options.transform:
        steps = (
            f"create_transform(**resolve_data_config(timm.get_pretrained_cfg('{options.model}').to_dict()))"
        )
        model, peer = f"robustcheck.Model({model}, transform={steps})", [*peer, "--native"]
    imports = TRANSFORM_IMPORTS if options.transform else ""
    (scratch / "test_gate.py").write_text(imports + GATE.format(model=model))
    pytest = ["-m", "pytest", "-q", "--robust-report=out"]
    tuned = [*peer, "--channels-last", f"--batch={options.batch}"]
    return {
        "pytest": pytest,
        "cached": pytest,
        "evaluate": [
            "-c",
            f"import robustcheck; robustcheck.evaluate([{model}], 'val', severities=[3], report='out')",
        ],
        "command": command,
        "workers": [*pytest, "-n2"],
        "ray": [*pytest, f"--robust-ray={options.ray}", "--robust-device=cpu"],
        "command-ray": [*command, f"--ray={options.ray}", "--device=cpu"],
        "bf16": [*pytest, "--robust-precision=bf16"],
        "fp16": [*pytest, "--robust-precision=fp16"],
        "peer": peer,
        "tuned": tuned,
        "premade": [*tuned, "--load=made"],
        "model-alone": [*tuned, "--model-alone"],
        "imports": ["-c", "import pytest, torch, timm"],
    }


def run(command: list[str], scratch: Path) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *command], cwd=scratch, check=True, stdout=subprocess.PIPE, text=True
    )
    return time.perf_counter() - started, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--size", type=int, default=32, help="The input size that goes with --checkpoint.")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--batch", type=int, default=8, help="The tuned peer's.")
    parser.add_argument(
        "--transform", action="store_true", help="For pytest and peer: timm's, after the corruption."
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="For the contenders ray and command-ray.")
    parser.add_argument("--only", default="pytest,cached,imports,peer,tuned,premade")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        scratch, files = Path(name), sorted(options.folder.glob("*/*"))
        for file in files[:: max(1, len(files) // options.images)][: options.images]:
            (scratch / "val" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, scratch / "val" / file.parent.name)
        commands = contenders(options, scratch)
        for contender in options.only.split(","):
            if contender != "cached":
                shutil.rmtree(scratch / ".robustcheck_cache", ignore_errors=True)
            if contender == "premade":
                (scratch / "made").mkdir()
                run([*commands["peer"], "--save=made"], scratch)
            seconds, printed = run(commands[contender], scratch)
            if (results := scratch / "out/results.json").exists():
                document = json.loads(results.read_text())
                subject = document["subjects"][0]
                found = [
                    document["grids"][0]["mean_accuracy"],
                    subject["images_run"],
                    ", ".join(subject["ran_as"]),
                ]
                shutil.rmtree(results.parent)
            else:
                found = [float(printed) if printed and contender != "model-alone" else None]
            rows.append([contender, seconds, seconds / (rows[0][1] if rows else seconds), *found])
    headers = [options.model, "Seconds", "Times the first", "Mean accuracy", "Images run", "Ran as"]
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".2f", ".4f")))


if __name__ == "__main__":
    main()
