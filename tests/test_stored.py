"""Files of every stored format so far. They are never rewritten: each later release must still open them."""

import json
from pathlib import Path

import robustcheck
from robustcheck.evaluation.run import Run
from robustcheck.reporting.markdown import markdown_report
from robustcheck.settings import Settings
from robustcheck.studies.design import find_design
from robustcheck.training.recipe import read_recipe
from robustcheck.training.store import load_trained
from tests.toys import NOISE, tint, tinted, write_folders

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
