"""The command-line options."""

from argparse import ArgumentTypeError

import pytest

from robustcheck.settings import PRECISIONS

FILTERS = ("models", "corruptions", "severities")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("robustcheck", "robustness gates").addoption
    add("--robust-report", metavar="DIR", help="Write report.md and results.json to DIR.")
    add(
        "--robust-data",
        metavar="NAME=PATH",
        type=_located,
        action="append",
        default=[],
        help="Where a named data set lives. May be repeated.",
    )
    add("--robust-device", metavar="DEVICE", help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")
    add("--robust-precision", choices=PRECISIONS, help="What the model computes in. Default: fp32.")
    add("--robust-quick", action="store_true", help="Stop each cell once its verdict is settled.")
    add("--robust-seed", metavar="N", type=int, help="Seed of the corruptions and the subset. Default: 0.")
    add("--robust-limit", metavar="N", type=int, help="Use a seeded, stratified subset of N images.")
    for name in FILTERS:
        add(f"--robust-{name}", metavar="A,B", type=_names, action="extend", help=f"Run only these {name}.")
    add(
        "--robust-cache-dir",
        metavar="DIR",
        help="For outcomes, trained models and downloads. Default: .robustcheck_cache.",
    )
    add("--robust-baseline", metavar="FILE", help="What check_baseline compares with.")
    add("--robust-save-baseline", metavar="FILE", help="Save this run's cells to FILE, and keep its others.")
    add("--robust-no-cache", action="store_true", help="Neither read nor write the cache.")


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise ArgumentTypeError("names nothing, so no cells would be selected")
    return names


def _located(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise ArgumentTypeError(f"must be NAME=PATH, such as cifar10=data/cifar10, got {text!r}")
    return name, path
