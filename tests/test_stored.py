"""Files of every stored format so far. They are never rewritten: each later release must still open them."""

import json
import re
from pathlib import Path

import pytest
import torch

import robustcheck
from robustcheck.cli import main
from robustcheck.gates.evaluator import Evaluator
from robustcheck.reporting.markdown import markdown_report
from robustcheck.reporting.page import html_report
from robustcheck.results.file import as_json, read_results
from robustcheck.settings import Settings
from robustcheck.studies.design import find_design
from robustcheck.training.recipe import read_recipe
from robustcheck.training.store import load_trained
from tests.toys import NOISE, Then, refused, tint, tinted, write_folders

STORED = Path(__file__).with_name("stored")


def test_baseline_1():
    for cell in robustcheck.evaluate([tint()], tinted(), NOISE, baseline=STORED / "baseline-1.json").cells:
        cell.check_baseline(max_drop=0)
        assert cell.baseline_change.paired == (60, cell.accuracy * 60, 0, 0)


def test_baseline_2(project):
    def cells(model):
        slices = {"half": lambda image: "early" if int(image[-7:-4]) < 30 else "late"}
        options = {"metric": "f1", "slices": slices, "baseline": STORED / "baseline-2.json"}
        return robustcheck.evaluate([model], write_folders(project / "val"), NOISE, **options).cells

    for cell in cells(tint()):
        for each in (cell, *cell.slices["half"].values()):
            each.check_baseline(max_drop=0)
    worse = cells(tint(Then(lambda scores: scores + torch.tensor([1.4, 0, 0]))))[0]
    with pytest.raises(AssertionError, match="half late f1 drop"):
        worse.slices["half"]["late"].check_baseline(max_drop=0)


RESULTS = pytest.mark.parametrize("path", sorted(STORED.glob("results-*")), ids=lambda path: path.name)


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items() if key != "format")
    return all(map(holds, whole, part, strict=True)) if isinstance(part, list) else whole == part


@RESULTS
def test_results_open_whole(path):
    assert "Clean accuracy 100.0% (94.0% to 100.0%) on 60 images" in markdown_report(read_results(path))
    assert holds(as_json(read_results(path)), json.loads(path.read_text()))


@pytest.mark.parametrize(
    "path", sorted(STORED.parents[1].glob("reports/*/results.json")), ids=lambda path: path.parent.name
)
def test_the_committed_reports_redraw_as_they_are(path):
    text = re.sub(r"## Plots\n\n(!.*\n\n)+", "", path.with_name("report.md").read_text("utf-8"))
    assert markdown_report(read_results(path)) == text
    page = re.sub(r"<h2>Plots</h2>\n(<figure>.*\n)+", "", path.with_name("report.html").read_text("utf-8"))
    assert html_report(read_results(path), [], {}) == page
    assert holds(as_json(read_results(path)), json.loads(path.read_text()))


def test_recipe_1():
    recipe = read_recipe(STORED / "recipe-1.toml")
    assert (recipe.epochs, recipe.pollution[0].share, recipe.pollution[0].parameters) == (
        8,
        0.1,
        {"sigma": 0.1},
    )


def test_checkpoint_1(project):

    model = load_trained("tiny", STORED / "checkpoint-1.safetensors")
    assert Evaluator(Settings(project)).subject(model, write_folders(project)).clean.accuracy == 1


def test_study_1(project):
    trainings = find_design(STORED / "study-1.toml", project).trainings
    (pollution,) = trainings[-1].recipe.pollution
    assert (len(trainings), pollution.parameters, pollution.redraw) == (6, {"sigma": 0.5}, True)


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_newer_format_is_refused_and_left_as_it_is(path, project):
    newer, count = re.subn(rb'(format"? ?[:=] ?"?)\d', rb"\g<1>9", path.read_bytes(), count=1)
    (copy := project / path.name).write_bytes(newer)
    opening = {
        "baseline": lambda: robustcheck.evaluate([tint()], tinted(), NOISE).save_baseline(copy),
        "results": lambda: read_results(copy),
        "recipe": lambda: read_recipe(copy),
        "checkpoint": lambda: load_trained("tiny", copy),
        "study": lambda: find_design(copy, project),
    }
    with refused(r"has format 9, newer than \d. Upgrade pytest-robustcheck"):
        opening[path.name.partition("-")[0]]()
    assert (count, copy.read_bytes()) == (1, newer)


@RESULTS
def test_results_merge_and_are_judged(path, project):
    assert main(["merge", str(path), "--output", "merged"]) == 0
    old, new = (json.loads(each.read_text()) for each in (path, project / "merged/results.json"))
    assert [cell["correct"] for cell in new["cells"]] == [cell["correct"] for cell in old["cells"]]
    cells = robustcheck.evaluate([tint()], tinted(), NOISE, results="merged").cells
    assert [cell.accuracy for cell in cells] == [cell["accuracy"] for cell in old["cells"]]


@RESULTS
@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"correct":"1', '"correct":"', "do not match its images"),
        ('"f1":1', '"other":1', "f1"),
        ('"severity":1', '"severity":"high"', "severity: Input should be a valid integer"),
        ('"subject":"', '"subject":"x', "it lacks"),
        ("[0,0,20]", "[0,20]", "confusions"),
    ],
)
def test_damaged_results_are_refused_as_they_are_read(path, project, old, new, reason):
    (copy := project / "results.json").write_text(path.read_text().replace(old, new))
    with refused(f"Cannot use .* as results: .*{reason}"):
        read_results(copy)
