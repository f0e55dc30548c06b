"""The command's arguments."""

import tomllib
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from robustcheck import __version__
from robustcheck.options import DATA_PATHS, OPTIONS, names

CELL_BOUNDS = {
    "min_index": "Of each cell: corrupted / clean accuracy.",
    "min_accuracy": "Of each cell, as a fraction.",
    "max_degradation": "Of each cell, in percent.",
    "min_clean_accuracy": "As a fraction.",
    "min_score": "Of each cell's metric.",
    "min_clean_score": "Of the metric on clean images.",
    "min_recall": "Of each class in each cell, or a table by class.",
    "min_class_index": "Of each class in each cell, or a table by class.",
}
GRID_BOUNDS = {"min_mean_index": "Of each model, over the grid.", "max_mce": "Of each model, in percent."}
DROPS = {
    "max_drop": "Of each cell's metric, from the baseline's: 0.02 is two points.",
    "max_class_drop": "Of each class's recall, from the baseline's.",
}
MODEL_DETAILS = (
    "name",
    "checkpoint",
    "checkpoint_key",
    "num_classes",
    "classes",
    "channels",
    "input_size",
    "resize",
    "mean",
    "std",
    "bit_depth",
    "scores",
    "transform_input",
    "transform",
    "threshold",
    "prompt",
)
DATA_DETAILS = ("image_column", "label_column", "split", "image_folder", "configuration")
METHOD_KEYS = ("corrupt_at", "task", "metric", "slices")

_EXIT_CODES = (
    "Exit codes: 0 done, and no bound failed; 1 a bound or a check failed; 2 the input cannot be used; "
    "3 an unexpected error; 130 interrupted."
)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "robustcheck", description="Gate an image classifier's robustness.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"robustcheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, module: str = "") -> ArgumentParser:
        made = commands.add_parser(
            name, help=purpose, description=purpose, epilog=_EXIT_CODES, allow_abbrev=False
        )
        made.set_defaults(module=module or name)
        return made

    run = command("run", "Run a gate with no test file. [tool.robustcheck] gives defaults.")
    _add_subject(run)
    _add_grid(run)
    run.add_argument("--reference", metavar="MODEL", help="What mCE is set against. On ImageNet: AlexNet.")
    bounds = run.add_argument_group("bounds", "Each is a number, or a table such as '{1 = 0.7, 3 = 0.3}'.")
    for name, meaning in (CELL_BOUNDS | GRID_BOUNDS | DROPS).items():
        bounds.add_argument(f"--{name.replace('_', '-')}", type=_bound, metavar="X", help=meaning)
    for name, details in OPTIONS.items():
        run.add_argument(f"--{name}", **details)

    train = command("train", "Train a recipe into the cache, or go on with its training.")
    train.add_argument("recipe", help="A name in model_zoo/, or a .toml file.")
    _add_training(train, "device", "cache-dir")

    study = command("study", "Run a study, or go on with it.")
    study.add_argument("study", help="A name in model_zoo/studies/, or a .toml file.")
    study.add_argument(
        "--plan", action="store_true", help="Only say how many trainings it needs, and how long."
    )
    _add_training(study, "report", "device", "precision", "seed", "limit", "cache-dir", "no-cache")

    report = command("report", "Draw the reports again from results.json.")
    report.add_argument("results", type=Path, help="A results.json, or its folder.")
    report.add_argument("--output", type=Path, metavar="DIR", help="Default: the file's own folder.")

    merge = command("merge", "Join the results of jobs that each ran a part of a grid.")
    merge.add_argument(
        "results", type=Path, nargs="+", metavar="DIR", help="A job's report folder, or a folder of them."
    )
    merge.add_argument("--output", type=Path, required=True, metavar="DIR", help="For the joined report.")

    compare = command("compare", "Show how each cell moved between two runs.")
    compare.add_argument("old", type=Path, help="A results.json, or its folder.")
    compare.add_argument("new", type=Path)
    compare.add_argument(
        "--max-drop", type=float, metavar="X", help="Fail if a cell fell by more, or cannot be compared."
    )

    preview = command("preview", "Draw a contact sheet of an image under a suite.")
    preview.add_argument("image", type=Path)
    _add_grid(preview)
    preview.add_argument(
        "--size", type=int, default=224, metavar="N", help="A larger image's crop. Default: 224."
    )
    preview.add_argument("--seed", type=int, default=0, metavar="N")
    preview.add_argument(
        "--output", type=Path, default="preview.png", metavar="FILE", help="Default: preview.png."
    )

    listing = command(
        "list", "List the suites, corruptions, recipes, studies and data, or one suite's values.", "listing"
    )
    listing.add_argument(
        "what", nargs="?", help="suites, corruptions, recipes, studies, data, or a suite's name."
    )
    _add_imports(listing)

    cache = command("cache", "Show or clear the cache.")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    cache.add_argument(
        "--checkpoints", action="store_true", help="Clear trained models too, not only outcomes."
    )
    cache.add_argument("--cache-dir", **OPTIONS["cache-dir"])

    doctor = command("doctor", "Check this machine's device against the CPU, and print its speeds.")
    doctor.add_argument("--device", **OPTIONS["device"])

    init = command("init", "Write a gate and a GitHub Actions workflow. Nothing is overwritten.")
    _add_subject(init)
    init.add_argument(
        "--requirement", metavar="TEXT", help="What the workflow gives pip to install robustcheck."
    )
    return parser


def _add_training(parser: ArgumentParser, *options: str) -> None:
    parser.add_argument("--data-path", **DATA_PATHS)
    for name in (*options, "ray", "ray-cpus", "ray-gpus"):
        parser.add_argument(f"--{name}", **OPTIONS[name])
    _add_imports(parser)


def _add_subject(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("models and data").add_argument
    kinds = "timm:NAME, torchvision:NAME, hf:NAME, zoo:RECIPE, FILE.onnx, or MODULE:CLASS of your own."
    add("--models", "--model", type=names, action="extend", metavar="A,B", help=kinds)
    add("--checkpoint", metavar="FILE", help="Weights to load.")
    add("--checkpoint-key", metavar="KEY", help="Which weights, where the file holds several.")
    add("--name", help="What reports and baselines call the model.")
    add("--channels", metavar="ORDER", help="rgb, bgr or grey.")
    add("--num-classes", type=int, metavar="N")
    add("--classes", type=names, metavar="A,B", help="In the order of the model's outputs.")
    add("--input-size", "--crop", type=int, metavar="N", help="The centre crop that the model gets.")
    add("--resize", type=int, metavar="N", help="The shorter side, before the crop.")
    for name in ("mean", "std"):
        add(f"--{name}", type=_numbers, metavar="R,G,B", help="Needed for a model of your own.")
    add("--bit-depth", type=int, metavar="N", help="How many bits 16-bit images use, such as 12.")
    add("--scores", metavar="KIND", help="logits or probabilities. Default: as they show themselves to be.")
    add(
        "--transform-input",
        type=_truth,
        metavar="True|False",
        help="For a GoogLeNet or Inception checkpoint.",
    )
    add(
        "--transform",
        metavar="MODULE:NAME",
        help="Your evaluation transform, in place of the sizes, mean and std.",
    )
    add("--threshold", type=_bound, metavar="X", help="The probability from which a class is the answer.")
    add("--prompt", metavar="TEXT", help="For a zero-shot hf: model, such as 'a photo of a {}'.")
    add("--data", help="A name, class folders, a CSV, an .npz or parquet files.")
    add("--data-path", **DATA_PATHS)
    for name in DATA_DETAILS:
        kind = names if name == "label_column" else str
        add(f"--{name.replace('_', '-')}", type=kind, metavar="NAME", help="Where the data leaves that open.")
    add = parser.add_argument_group("what is measured").add_argument
    add("--task", help="classification, multilabel or consistency. Default: by the data.")
    add("--metric", help="accuracy, balanced_accuracy, f1, auroc, map, or MODULE:FUNCTION of your own.")
    add("--slices", type=names, metavar="A,B", help="Columns of the data's table to give figures by.")
    add("--corrupt-at", type=_size, metavar="SIZE", help="input, native, or a shorter side in pixels.")


def _size(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _add_grid(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("corruptions").add_argument
    add("--suite", type=_suite, help="A name, or a table such as '{rotation = [15, 30]}'. Default: by size.")
    add("--corruptions", type=names, action="extend", metavar="A,B")
    add("--severities", type=_whole_numbers, action="extend", metavar="1,3")
    _add_imports(parser)


def _add_imports(parser: ArgumentParser) -> None:
    meaning = "Import a module first, such as one that registers corruptions."
    parser.add_argument(
        "--import", dest="imports", action="append", default=[], metavar="MODULE", help=meaning
    )


def _table(text: str) -> Any:
    try:
        return tomllib.loads(f"table = {text}")["table"]
    except ValueError:
        raise ArgumentTypeError(f"must be a TOML table, with = after each key, got {text!r}") from None


def _suite(text: str) -> Any:
    return _table(text) if text.lstrip().startswith("{") else text


def _bound(text: str) -> Any:
    return _table(text) if text.lstrip().startswith("{") else _parsed([text], float, "a number or a table")[0]


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"must be True or False, got {text!r}")
    return text.lower() == "true"


def _numbers(text: str) -> list[float]:
    return _parsed(names(text), float, "numbers with commas between them")


def _whole_numbers(text: str) -> list[int]:
    return _parsed(names(text), int, "whole numbers with commas between them")


def _parsed(parts: list[str], kind: type, rule: str) -> list[Any]:
    try:
        return [*map(kind, parts)]
    except ValueError:
        raise ArgumentTypeError(f"must be {rule}, got {','.join(parts)!r}") from None
