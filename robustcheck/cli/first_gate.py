"""The gate that `robustcheck init` writes for a user's own model, and its baseline."""

import keyword
import math
import re
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from robustcheck.api import Evaluation, evaluate
from robustcheck.cli.common import (
    data_details,
    given_options,
    is_users_code,
    model_details,
    typed_data,
    typed_method,
    typed_models,
)
from robustcheck.cli.parser import METHOD_KEYS
from robustcheck.configuration import Configuration
from robustcheck.errors import RobustcheckError
from robustcheck.files import write_atomically
from robustcheck.gates.balance import balanced_index, is_clearly_under
from robustcheck.gates.cell import Cell
from robustcheck.tasks.classification import classified

BASELINE = "robustness-baseline.json"

_SEVERITIES = [1, 3]
_MARGIN = 0.05
# What the gate takes from [tool.robustcheck], so its bounds must be measured with it.
_INHERITED = ("suite", "corruptions", "mask_absent_classes", "archive", "frost_photographs", *METHOD_KEYS)
_SETTINGS = ("seed", "limit", "device", "precision", "data_paths", "cache_dir")
_GATE = '''\
"""A robustness gate. Each bound is {margin} under what the model reached when this was written."""

import pytest
import robustcheck
{imports}
MODEL = robustcheck.Model({model})

pytestmark = pytest.mark.robustcheck(models=[MODEL], {marker})

# By corruption and severity. The index is the corrupted {metric} over the clean one.
MIN_INDEX = {{
{bounds}
}}


def test_cell(robustness):
    robustness.check(min_index=MIN_INDEX, min_clean_score={clean})
    # To accept a change: pytest --robust-save-baseline {baseline}
    robustness.check_baseline(max_drop={margin})
'''


def measure(options: Namespace, project: Configuration) -> Evaluation:
    if project.root != project.here:
        raise RobustcheckError(f"A gate's paths start at the project's root. Run this in {project.root}.")
    given = {name: project.defaults[name] for name in _INHERITED if name in project.defaults}
    given |= typed_method(options) | {name: getattr(project.settings, name) for name in _SETTINGS}
    models, data = typed_models(options, project), typed_data(options, project)
    evaluation = evaluate(models, data, severities=_SEVERITIES, **given)
    evaluation.cells[0].require_index()
    return evaluation


def _bound(figure: float) -> float:
    return max(0, math.floor(100 * (figure - _MARGIN)) / 100)


def _least_index(cell: Cell) -> float:
    """min_index holds for balanced accuracy too, unless noise explains that."""
    if cell.is_share_right and is_clearly_under(_bound(cell.index), classified(cell.clean), cell.correct):
        return _bound(balanced_index(classified(cell.clean), cell.correct))
    return _bound(cell.index)


def gate_text(options: Namespace, project: Configuration, cells: list[Cell]) -> str:
    imports: dict[str, None] = {}

    def code(source: str) -> str:
        """What the gate calls MODULE:NAME."""
        module, _, name = source.partition(":")
        is_plain = all(part.isidentifier() and not keyword.iskeyword(part) for part in module.split("."))
        # The gate has names of its own, and pytest would collect one that starts with test.
        is_taken = name.lower().startswith(("test", "pytest", "robustcheck", "min_index")) or name == "MODEL"
        if is_plain and not is_taken and not any(line.endswith(f" {name}\n") for line in imports):
            imports[f"from {module} import {name}\n"] = None
            return name
        imports["from importlib import import_module\n"] = None
        return f"import_module({module!r}).{name}"

    def path(text: str) -> str:
        """The gate must run in other checkouts too."""
        is_inside = Path(text).is_relative_to(project.root)
        return repr(Path(text).relative_to(project.root).as_posix() if is_inside else text)

    def arguments(given: dict[str, Any]) -> list[str]:
        spell = {"checkpoint": path, "image_folder": path, "transform": code}
        spell |= {"metric": code} if ":" in given.get("metric", "") else {}
        return [f"{key}={spell.get(key, repr)(value)}" for key, value in given.items()]

    (source,) = options.models
    model = [code(source) if is_users_code(source) else path(source), *arguments(model_details(options))]
    data = ", ".join([path(options.data), *arguments(details := data_details(options))])
    method = given_options(options, METHOD_KEYS)
    marker = [
        f"data={f'robustcheck.Data({data})' if details else data}",
        *arguments({"severities": _SEVERITIES, **method}),
    ]
    table: dict[str, dict[int, float]] = {}
    for cell in cells:
        table.setdefault(cell.corruption, {})[cell.severity] = _least_index(cell)
    return _GATE.format(
        margin=_MARGIN,
        imports="".join(imports),
        model=", ".join(model),
        marker=", ".join(marker),
        metric=" ".join(cells[0].metric.split()),
        bounds="\n".join(f'    "{corruption}": {row},' for corruption, row in table.items()),
        clean=_bound(cells[0].clean_score),
        baseline=" ".join(project.defaults.get("baseline", BASELINE).split()),
    )


def save_baseline(evaluation: Evaluation, project: Configuration) -> list[str]:
    """And name it in pyproject.toml. One that exists may hold a team's accepted figures."""
    path = project.location("baseline") or project.root / BASELINE
    lines = (
        [f"{path.name} exists, and is left as it is."] if path.exists() else evaluation.save_baseline(path)
    )
    if "baseline" in project.defaults:
        return lines
    file, entry = (project.root / "pyproject.toml").resolve(), f'baseline = "{BASELINE}"'
    old = file.read_bytes().decode() if file.exists() else ""
    end = "\r\n" if "\r\n" in old else "\n"
    new, count = re.subn(r"(?m)^\[tool\.robustcheck\][^\r\n]*", rf"\g<0>{end}{entry}", old, count=1)
    new = new if count else f"{old}{end if old else ''}[tool.robustcheck]{end}{entry}{end}"
    try:
        tomllib.loads(new.removeprefix("\ufeff"))["tool"]["robustcheck"]["baseline"]
    except ValueError, KeyError:  # The table is written in another of TOML's ways.
        return [*lines, f"Add {entry} to [tool.robustcheck] in pyproject.toml."]
    write_atomically(file, new.encode())
    return [*lines, f"Added {entry} to [tool.robustcheck] in pyproject.toml."]
