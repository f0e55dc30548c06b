"""The options that pytest, with --robust- before each, and the command share."""

from argparse import ArgumentTypeError
from typing import Any

from robustcheck.settings import PRECISIONS

OPTIONS: dict[str, dict[str, Any]] = {
    "report": {"metavar": "DIR", "help": "Write the reports, results.json among them, to DIR."},
    "report-images": {"action": "store_true", "help": "Put some of the images that flipped in report.html."},
    "device": {"metavar": "DEVICE", "help": "cpu, cuda, cuda:N or mps. Default: CUDA if there is any."},
    "precision": {"choices": PRECISIONS, "help": "What the model computes in. Default: fp32."},
    "quick": {"action": "store_true", "help": "Stop each cell once its verdict is settled."},
    "seed": {"metavar": "N", "type": int, "help": "Seed of the corruptions and the subset. Default: 0."},
    "limit": {"metavar": "N", "type": int, "help": "Use a seeded, stratified subset of N images."},
    "baseline": {"metavar": "FILE", "help": "The baseline to compare with."},
    "save-baseline": {"metavar": "FILE", "help": "Save this run's cells to FILE, and keep its others."},
    "cache-dir": {
        "metavar": "DIR",
        "help": "For outcomes, trained models and downloads. Default: .robustcheck_cache.",
    },
    "no-cache": {"action": "store_true", "help": "Neither read nor write the cache."},
    "results": {"metavar": "DIR", "help": "Judge the figures in DIR, such as merged ones, and run no model."},
    "ray": {"metavar": "ADDRESS", "help": "Send cells and trainings to that Ray cluster."},
    "ray-cpus": {"metavar": "N", "type": int, "help": "Cores for each task. Default: 1, or a GPU's share."},
    "ray-gpus": {"metavar": "X", "type": float, "help": "GPUs for each task. Default: 1 if there are any."},
}


def _located(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise ArgumentTypeError(f"must be NAME=PATH, such as cifar10=data/cifar10, got {text!r}")
    return name, path


DATA_PATHS: dict[str, Any] = {
    "metavar": "NAME=PATH",
    "type": _located,
    "action": "append",
    "default": [],
    "help": "Where a named data set lives. May be repeated.",
}


def names(text: str) -> list[str]:
    found = [name.strip() for name in text.split(",") if name.strip()]
    if not found:
        raise ArgumentTypeError("names nothing, so no cells would be selected")
    return found
