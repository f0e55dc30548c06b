import json
import os
import sys
import textwrap
from pathlib import Path

import pytest

# Two processes share the cores, so idle threads must not spin. This is read as torch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from _pytest.pytester import SysModulesSnapshot
from hypothesis import settings

from robustcheck.corruptions.registry import CORRUPTIONS
from tests.toys import write_folders

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests load ONNX Runtime themselves.
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def _forget_users_modules(snapshot, restore=SysModulesSnapshot.restore):
    """pytester forgets all that an inner run imported, but torch's modules cannot be imported twice."""
    ours = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    files = {
        name: getattr(module, "__file__", None)
        for name, module in list(sys.modules.items())
        if "." not in name
    }
    roots = {name for name, file in files.items() if str(file).startswith(ours)}
    kept = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in roots}
    restore(snapshot)
    sys.modules.update(kept)


SysModulesSnapshot.restore = _forget_users_modules


class Gate:
    """A user's project: images in val/, and one gate file whose marker can be changed."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        write_folders(self.path / "val")

    def write(
        self, body="def test_cell(robustness): robustness.check(min_index=0.1)", file="test_gate", **marker
    ):
        marker = {
            "models": "[tint(MODULE)]",
            "data": "'val'",
            "suite": "{'gaussian_noise': [0.01, 0.5], 'dimming': [0.1, 0.2]}",
            **marker,
        }
        arguments = ", ".join(f"{key}={value}" for key, value in marker.items() if value)
        header = "import pytest, robustcheck, torch\nfrom tests.toys import *\nMODULE = Tint()\n"
        mark = f"pytestmark = pytest.mark.robustcheck({arguments})\n"
        (self.path / f"{file}.py").write_text(header + mark + textwrap.dedent(body), "utf-8")
        return self

    def run(self, *arguments):
        return self.pytester.runpytest("--strict-markers", "--robust-report=out", *arguments)

    @property
    def results(self):
        return json.loads((self.path / "out/results.json").read_text("utf-8"))

    @property
    def report(self):
        return (self.path / "out/report.md").read_text("utf-8")


@pytest.fixture
def gate(pytester, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.setenv("COLUMNS", "200")
    return Gate(pytester)


@pytest.fixture(autouse=True)
def _isolated(request, monkeypatch):
    """No test may meet another's cache or corruptions, or write to a real job summary."""
    for name in ("CI", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    if "pytester" in request.fixturenames:
        request.getfixturevalue("pytester")  # It clears this variable.
        monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:randomly -p no:benchmark -p no:pytest_cov")
    else:
        request.getfixturevalue("project")
    before = dict(CORRUPTIONS)
    yield
    CORRUPTIONS.clear()
    CORRUPTIONS.update(before)


@pytest.fixture(autouse=True)
def _no_plots(request, monkeypatch):
    """Hundreds of tests write a report. Only those about reports wait for its plots."""
    if "reporting" not in request.path.parts and request.path.stem not in ("test_command", "test_studies"):
        monkeypatch.setattr("robustcheck.reporting.folder.plots", lambda document: [])


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
