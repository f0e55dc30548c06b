"""The command-line options."""

import pytest

from robustcheck.options import DATA_PATHS, OPTIONS, names

FILTERS = ("models", "corruptions", "severities")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("robustcheck", "robustness gates").addoption
    for name, details in OPTIONS.items():
        add(f"--robust-{name}", **details)
    add("--robust-data", dest="robust_data_path", **DATA_PATHS)
    for name in FILTERS:
        add(f"--robust-{name}", metavar="A,B", type=names, action="extend", help=f"Run only these {name}.")
