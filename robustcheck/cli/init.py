"""`robustcheck init`."""

import json
import keyword
import math
import shlex
from argparse import Namespace
from importlib.metadata import distribution
from pathlib import Path

from robustcheck.cli.common import configuration, is_users_code, model_details, typed_data, typed_models
from robustcheck.errors import RobustcheckError
from robustcheck.files import write_atomically

GATE, WORKFLOW = Path("test_robustness.py"), Path(".github/workflows/robustness.yml")

_SEVERITIES = [1, 3]
_MARGIN = 0.05
# What the gate takes from [tool.robustcheck], so its bounds must be measured with it.
_INHERITED = ("mask_absent_classes", "archive", "frost_photographs")
_SETTINGS = ("seed", "limit", "device", "precision", "data_paths", "cache_dir")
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
_OWN = '''\
"""A robustness gate. Each bound is {margin} under what the model reached when this was written."""

import pytest
import robustcheck
{imports}
MODEL = robustcheck.Model({model})

pytestmark = pytest.mark.robustcheck(models=[MODEL], data={data!r}, severities={severities})

# By corruption and severity. The index is corrupted accuracy / clean accuracy.
MIN_INDEX = {{
{bounds}
}}


def test_cell(robustness):
    robustness.check(min_index=MIN_INDEX, min_clean_accuracy={clean})
'''


def main(options: Namespace) -> bool:
    if len(options.models or []) > 1 or bool(options.models) != bool(options.data):
        raise RobustcheckError("Give one --model with its --data, or neither for an example on digits.")
    model_details(options)
    if options.data_path:
        raise RobustcheckError("A gate in CI needs its data's own path. Give that as --data.")
    requirement = options.requirement or _own_source()
    workflow = _workflow(requirement)
    for path in (GATE, WORKFLOW):
        if path.exists() or path.is_symlink():
            print(f"{path} exists, and is left as it is.")
            continue
        try:
            write_atomically(path, (_gate(options) if path == GATE else workflow).encode())
        except OSError as error:
            raise RobustcheckError(f"Cannot write {path}: {error.strerror}.") from error
        print(f"Wrote {path}.")
        if path == WORKFLOW and not requirement:
            print("Set the repository variable ROBUSTCHECK_REQUIREMENT to where pip finds")
            print("robustcheck, such as: pytest-robustcheck[all] @ git+URL")
    print(f"Run the gate: python -m pytest {GATE} --robust-report=reports/robustness")
    return True


def _gate(options: Namespace) -> str:
    if not options.models:
        return _EXAMPLE
    from robustcheck.api import evaluate
    from robustcheck.gates.balance import is_clearly_under
    from robustcheck.tasks.classification import classified

    def bound(figure: float) -> float:
        return max(0, math.floor(100 * (figure - _MARGIN)) / 100)

    project = configuration(options)
    if project.root != project.here:
        raise RobustcheckError(f"A gate's paths start at the project's root. Run this in {project.root}.")
    settings, (source,) = project.settings, options.models
    cells = evaluate(
        typed_models(options, project),
        typed_data(options.data, project),
        project.defaults.get("suite"),
        project.defaults.get("corruptions"),
        _SEVERITIES,
        **{name: project.defaults[name] for name in _INHERITED if name in project.defaults},
        **{name: getattr(settings, name) for name in _SETTINGS},
    ).cells
    table: dict[str, dict[int, float]] = {}
    for cell in cells:
        # min_index holds for balanced accuracy too, unless noise explains that.
        is_lopsided = is_clearly_under(bound(cell.index), classified(cell.clean), cell.corrupted.correct)
        index = cell.balanced_accuracy / cell.clean.balanced_accuracy if is_lopsided else cell.index
        table.setdefault(cell.corruption, {})[cell.severity] = bound(index)
    given = model_details(options)
    if "checkpoint" in given:
        given["checkpoint"] = _from_root(given["checkpoint"], project.root)
    imports, model = (
        _imported(source) if is_users_code(source) else ("", repr(_from_root(source, project.root)))
    )
    return _OWN.format(
        margin=_MARGIN,
        imports=imports,
        model=", ".join([model, *(f"{key}={value!r}" for key, value in given.items())]),
        data=_from_root(options.data, project.root),
        severities=_SEVERITIES,
        bounds="\n".join(f'    "{corruption}": {row},' for corruption, row in table.items()),
        clean=bound(cells[0].clean_accuracy),
    )


def _imported(source: str) -> tuple[str, str]:
    """The gate's import of MODULE:NAME, and what it then calls that."""
    module, _, name = source.partition(":")
    is_plain = all(part.isidentifier() and not keyword.iskeyword(part) for part in module.split("."))
    # The gate has names of its own, and pytest would collect one that starts with test.
    if is_plain and not name.lower().startswith(("test", "pytest", "robustcheck", "min_index")):
        return f"from {module} import {name}\n", name
    return "from importlib import import_module\n", f"import_module({module!r}).{name}"


def _from_root(path: str, root: Path) -> str:
    """The gate must run in other checkouts too."""
    return Path(path).relative_to(root).as_posix() if Path(path).is_relative_to(root) else path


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
