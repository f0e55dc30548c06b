"""Files of every stored format so far. They are never rewritten: each later release must still open them."""

import json
import re
from pathlib import Path

import pytest

import robustcheck
from robustcheck.cli import main
from robustcheck.evaluation.run import Run
from robustcheck.reporting.markdown import markdown_report
from robustcheck.reporting.reading import read_results
from robustcheck.settings import Settings
from robustcheck.studies.design import find_design
from robustcheck.training.recipe import read_recipe
from robustcheck.training.store import load_trained
from tests.toys import NOISE, refused, tint, tinted, write_folders

STORED = Path(__file__).with_name("stored")


def test_baseline_1():
    for cell in robustcheck.evaluate([tint()], tinted(), NOISE, baseline=STORED / "baseline-1.json").cells:
        cell.check_baseline(max_drop=0)
        assert cell.baseline_change.paired == (60, cell.accuracy * 60, 0, 0)


def test_results_1():
    report = markdown_report(json.loads((STORED / "results-1.json").read_text()))
    assert "Clean accuracy 100.0% (94.0% to 100.0%) on 60 images" in report


def test_recipe_1():
    recipe = read_recipe(STORED / "recipe-1.toml")
    assert (recipe.epochs, recipe.pollution[0].share, recipe.pollution[0].parameters) == (
        8,
        0.1,
        {"sigma": 0.1},
    )


def test_checkpoint_1(project):

    model = load_trained("tiny", STORED / "checkpoint-1.safetensors")
    assert Run(Settings(project)).subject(model, write_folders(project)).clean.accuracy == 1


def test_study_1(project):
    trainings = find_design(STORED / "study-1.toml", project).trainings
    (pollution,) = trainings[-1].recipe.pollution
    assert (len(trainings), pollution.parameters, pollution.redraw) == (6, {"sigma": 0.5}, True)


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_newer_format_is_refused_and_left_as_it_is(path, project):
    newer, count = re.subn(rb'(format"? ?[:=] ?"?)1', rb"\g<1>2", path.read_bytes(), count=1)
    (copy := project / path.name).write_bytes(newer)
    opening = {
        "baseline": lambda: robustcheck.evaluate([tint()], tinted(), NOISE).save_baseline(copy),
        "results": lambda: read_results(copy),
        "recipe": lambda: read_recipe(copy),
        "checkpoint": lambda: load_trained("tiny", copy),
        "study": lambda: find_design(copy, project),
    }
    with refused("has format 2, newer than 1. Upgrade pytest-robustcheck"):
        opening[path.name.partition("-")[0]]()
    assert (count, copy.read_bytes()) == (1, newer)


def test_results_1_merge_and_are_judged(project):
    assert main(["merge", str(STORED / "results-1.json"), "--output", "merged"]) == 0
    old, new = (read_results(path) for path in (STORED / "results-1.json", project / "merged"))
    assert [cell["correct"] for cell in new["cells"]] == [cell["correct"] for cell in old["cells"]]
    cells = robustcheck.evaluate([tint()], tinted(), NOISE, results="merged").cells
    assert [cell.accuracy for cell in cells] == [cell["accuracy"] for cell in old["cells"]]
