"""`robustcheck init`."""

import json
import shlex
from argparse import Namespace
from importlib.metadata import distribution
from pathlib import Path

from robustcheck.cli.common import (
    configuration,
    data_details,
    model_details,
    typed_method,
)
from robustcheck.errors import RobustcheckError
from robustcheck.files import write_atomically

GATE, WORKFLOW = Path("test_robustness.py"), Path(".github/workflows/robustness.yml")

_EXAMPLE = '''\
"""A robustness gate. It trains a small model on handwritten digits, until you put in your own."""

import pytest

# Yours: models=[robustcheck.Model(Net, checkpoint="model.pt", input_size=224, mean=0.5, std=0.5)]
# and data="data/val", with one folder of held-out images for each class.
pytestmark = pytest.mark.robustcheck(
    models=["zoo:digits-resnet18"], data="digits", suite="distortions", severities=[1, 2]
)


def test_cell(robustness):  # The index is corrupted accuracy / clean accuracy.
    robustness.check(min_index={1: 0.85, 2: 0.7}, min_clean_accuracy=0.9)
'''


def main(options: Namespace) -> bool:
    if len(options.models or []) > 1 or bool(options.models) != bool(options.data):
        raise RobustcheckError("Give one --model with its --data, or neither for an example on digits.")
    if not options.models and (model_details(options) or data_details(options) or typed_method(options)):
        raise RobustcheckError("Those options describe a gate of your own. Give --model and --data too.")
    if options.data_path:
        raise RobustcheckError("A gate in CI needs its data's own path. Give that as --data.")
    requirement = options.requirement or _own_source()
    workflow = _workflow(requirement)
    for path in (GATE, WORKFLOW):
        if path.exists() or path.is_symlink():
            print(f"{path} exists, and is left as it is.")
            continue
        try:
            if path == GATE:
                print(*_write_gate(options), "", sep="\n", end="")
            else:
                write_atomically(path, workflow.encode())
        except OSError as error:
            raise RobustcheckError(f"Cannot write {path}: {error.strerror}.") from error
        print(f"Wrote {path}.")
        if path == WORKFLOW and not requirement:
            print("Set the repository variable ROBUSTCHECK_REQUIREMENT to where pip finds")
            print("robustcheck, such as: pytest-robustcheck[all] @ git+URL")
    print(f"Run the gate: python -m pytest {GATE} --robust-report=reports/robustness")
    return True


def _write_gate(options: Namespace) -> list[str]:
    """Gives the lines that say what else it wrote."""
    if not options.models:
        write_atomically(GATE, _EXAMPLE.encode())
        return []
    from robustcheck.cli.first_gate import gate_text, measure, save_baseline

    evaluation = measure(options, project := configuration(options))
    lines = save_baseline(evaluation, project)
    write_atomically(GATE, gate_text(options, project, evaluation.cells).encode())
    return lines


def _own_source() -> str | None:
    """The repository and commit that this copy was installed from, if a CI machine could reach them."""
    origin = json.loads(distribution("pytest-robustcheck").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or origin["url"].startswith("file:"):
        return None
    return f"pytest-robustcheck[all] @ git+{origin['url']}@{origin['vcs_info']['commit_id']}"


def _workflow(requirement: str | None) -> str:
    if requirement and "${{" in requirement:
        raise RobustcheckError(f"--requirement must be plain text for pip, got {shlex.quote(requirement)}.")
    value = json.dumps(requirement) if requirement else "${{ vars.ROBUSTCHECK_REQUIREMENT }}"
    return Path(__file__).with_name("workflow.yml").read_text("utf-8").replace("<requirement>", value)
