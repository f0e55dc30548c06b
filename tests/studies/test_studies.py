import json
from statistics import mean, stdev

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import robustcheck
from robustcheck.cli import main
from robustcheck.gates.evaluator import Evaluator
from robustcheck.reporting.markdown import markdown_report
from robustcheck.reporting.plots import plots
from robustcheck.results.file import read_results
from robustcheck.results.schema import Document
from robustcheck.settings import Settings
from robustcheck.studies.design import find_design, study_files
from robustcheck.studies.sweeps import Dose, Sweep
from robustcheck.training import trainer
from tests.toys import refused
from tests.training.test_zoo import POLLUTION, RECIPE, set_up, stored

STUDY = """
recipes = ["tiny"]
data = "val"
suite = {gaussian_noise = [0.5], dimming = [0.9]}
pollution = [0, 0.5]
seeds = 2
paper = "A paper."
differences = ["Toy images."]
published = [
    {accuracy = 0.99, images = "clean"},
    {accuracy = 0.01, corruption = "dimming", severity = 1, pollution = 0.5},
]
"""
NO_GRID = {"models": None, "data": None, "suite": None, "study": "'toy'"}


def write(folder, study=STUDY, recipe=RECIPE):
    set_up(folder, recipe)
    (folder / "model_zoo/studies").mkdir(exist_ok=True)
    (folder / "model_zoo/studies/toy.toml").write_text(study)


def test_a_study_through_pytest(gate):
    write(gate.path, recipe=RECIPE.replace("epochs = 6", "epochs = 20"))
    body = """
    def test_gain(robustness_study):
        import json
        clean, polluted = (robustness_study.at("gaussian_noise", pollution=share) for share in (0, 0.5))
        assert polluted.gain == polluted.accuracy.mean - clean.accuracy.mean > 0
        json.dump(robustness_study.at("gaussian_noise", 1), open("dose.json", "w"))
    def test_too_much(robustness_study): assert robustness_study.at("dimming").accuracy.mean > 0.9
    def test_no_such_share(robustness_study): robustness_study.at("dimming", pollution=50)
    def test_no_such_cell(robustness_study): robustness_study.sweep("dimming", 2)
    """
    result = gate.write(body, **NO_GRID).run()
    result.assert_outcomes(passed=1, failed=3)
    result.stderr.fnmatch_lines(
        ["*Study toy has 6 trainings, 6 still to do: about [0-9]*.", "*training tiny clean seed 0*"]
    )
    result.stdout.fnmatch_lines(
        ["*shares, 0, 0.5, got 50*", "*must match one of*", "50% is the least pollution*"]
    )
    assert max(len(line) for line in result.stdout.str().partition("Study toy\n")[2].splitlines()[:18]) <= 80
    document = gate.results
    names = ["tiny clean", "tiny gaussian_noise-1 50%", "tiny dimming-1 50%"]
    assert [each["model"] for each in document["subjects"]] == [
        f"{n} seed {s}" for s in (0, 1) for n in names
    ]
    assert (len(document["cells"]), len(stored(gate.path)), document["partial"]) == (8, 6, False)
    losses = [
        cell["loss"] for cell in document["cells"] if "clean" in cell["model"] and cell["group"] == "noise"
    ]
    assert json.loads((gate.path / "dose.json").read_text())[4] == [mean(losses), stdev(losses)]
    (plot,) = (each for each in plots(read_results(gate.path / "out")) if each.file.startswith("pollution"))
    assert plot.panels[2].lines[0].band[0] == (mean(losses) - stdev(losses), mean(losses) + stdev(losses))
    assert "1 of its 2 figures here did not reproduce" in gate.report
    assert "Toy images." in gate.report
    assert "6 trainings, all in the cache" in gate.run().stderr.str()
    assert sum(each["images_run"] for each in gate.results["subjects"]) == 0
    assert main(["compare", "out", "out", "--max-drop=0"]) == main(["report", "out"]) == 0


def test_the_command_resumes_and_shares_the_zoos_model(project, monkeypatch, capsys):
    write(project)
    robustcheck.evaluate(["zoo:tiny"], "val", "sensor")
    assert main(["study", "toy", "--plan"]) == 0
    assert "6 trainings, 5 still to do" in capsys.readouterr().out
    names, train = [], trainer.train

    def stopping(name, *arguments):
        names.append(name)
        if len(names) == 3:
            raise KeyboardInterrupt
        return train(name, *arguments)

    monkeypatch.setattr(trainer, "train", stopping)
    verdicts = []
    for code in (130, 0):
        assert main(["study", "model_zoo/studies/toy.toml", "--report=out"]) == code
        document = json.loads((project / "out/results.json").read_text())
        verdicts.append((document["verdict"], len(document["subjects"])))
    assert (verdicts, len(names)) == ([("partial", 3), ("measured", 6)], 6)
    assert [bool(each["image_ids"]) for each in document["subjects"]] == [True] + [False] * 5


def test_a_study_whose_model_learns_nothing_fails(gate):
    write(gate.path, STUDY.split("pollution")[0] + "seeds = 1", RECIPE.replace("0.01", "1e-12"))
    result = gate.write("def test_it(robustness_study): pass", **NO_GRID).run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*tiny has learnt nothing*"])


@pytest.mark.parametrize(
    ("fixtures", "marker", "message"),
    [
        ("robustness_study", {"study": None}, "Nothing gives study"),
        ("robustness_study", {"study": "'toi'"}, "Did you mean 'toy'"),
        ("robustness_study", {"severities": "[1]"}, "Take severities off the marker"),
        ("robustness", {"models": "[tint()]", "data": "'val'"}, "only the robustness_study fixture"),
        ("robustness_study, robustness", {}, "a test of its own"),
    ],
)
def test_markers_that_make_no_sense(gate, fixtures, marker, message):
    write(gate.path)
    result = gate.write(f"def test_it({fixtures}): pass", **NO_GRID | marker).run()
    assert (result.ret, message in result.stdout.str()) == (2, True)


@pytest.mark.parametrize(
    ("study", "recipe", "message"),
    [
        (STUDY.replace("0, 0.5]", "0, 50]"), RECIPE, "less than or equal to 1"),
        (STUDY.replace("0, 0.5]", "0, 0.1]"), RECIPE, "matches nothing that it runs"),
        (STUDY.replace("seeds", "seed"), RECIPE, "Did you mean 'seeds'"),
        (STUDY + "format = 2", RECIPE, "newer than 1"),
        (STUDY, RECIPE + POLLUTION, "of its own"),
    ],
)
def test_studies_that_make_no_sense(project, study, recipe, message):
    write(project, study, recipe)
    with refused(message):
        find_design("toy", project)


def test_a_study_on_its_training_images_is_refused_before_it_trains(project, capsys):
    write(project, STUDY.replace('"val"', '"train"'))
    assert (main(["study", "toy"]), stored(project)) == (2, [])
    assert "60 of the images of train are among" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("gains", "least"), [([0, 0.4, 0.46, 0.5], 0.1), ([0, 0.5, 0.3, 0.1], 0.05), ([0, -0.1, 0, -0.2], 0)]
)
def test_the_least_pollution_that_gets_most_of_the_gain(gains, least):
    doses = [
        Dose(share, 1, *[None] * 4, gain, 0) for share, gain in zip((0, 0.05, 0.1, 1), gains, strict=True)
    ]
    assert Sweep("", "", 1, {}, doses).enough.share == least


def test_the_shipped_designs(project):
    counts = {name: len(find_design(name, project).trainings) for name in study_files(project)}
    assert (counts["pollution"], counts["pollution-200-epochs"], counts["pollution-reduced"]) == (730, 10, 39)
    assert len(find_design("architecture", project).grid.points) == 25


def test_an_interrupted_test_still_reports_its_finished_trainings(gate, monkeypatch):
    def stopping(name, *arguments):
        if name.endswith("seed 1"):
            raise KeyboardInterrupt
        return train(name, *arguments)

    write(gate.path)
    train = trainer.train
    monkeypatch.setattr(trainer, "train", stopping)
    gate.write("def test_it(robustness_study): pass", **NO_GRID)
    gate.pytester.runpytest_inprocess("--robust-report=out", no_reraise_ctrlc=True)
    assert (gate.results["verdict"], len(gate.results["subjects"])) == ("partial", 3)
    assert "3 of 6 trainings" in gate.report


def test_other_readings_and_classes_stand_beside_the_papers_figures(project):
    figures = """published = [
        {accuracy = 0.5, images = "clean", label = "red"},
        {accuracy = 1.0, corruption = "gaussian_noise", severity = 1, readings = [
            {title = "none", parameters = {sigma = 0.0}},
            {title = "enlarged", enlarged = true},
        ]},
    ]"""
    start = (
        'recipes = ["tiny"]\ndata = "val"\nsuite = {gaussian_noise = [2.0]}\nseeds = 1\npaper_images = 1000\n'
    )
    write(project, start + figures, RECIPE + "input_size = 24\n")
    assert main(["study", "toy", "--report", "out"]) == 0
    document = json.loads((project / "out/results.json").read_text())
    (subject,) = document["subjects"]
    images = [
        Image.open(project / "val" / name).resize((24, 24), Image.BILINEAR) for name in subject["image_ids"]
    ]
    data = np.array(images), [name.partition("/")[0] for name in subject["image_ids"]]
    (enlarged,) = robustcheck.evaluate(["zoo:tiny"], data, {"gaussian_noise": [2.0]}).cells
    assert [*subject["readings"].values()] == [subject["clean"]["accuracy"], enlarged.accuracy]
    by_class, by_cell = document["studies"][0]["published"]
    by_class["accuracy"], by_cell["accuracy"] = -1, subject["clean"]["accuracy"]
    report = markdown_report(Document.model_validate(document))
    assert "2 of its 2 figures here did not reproduce to within 3 points. Another reading" in report
    assert "brings 1 of those" in report
    assert "clean, class red" in report
    assert "The paper tests on 1,000 images. This run has 60." in report


def test_a_training_that_another_process_has_is_left_for_last(project, monkeypatch):
    write(project, STUDY.replace("seeds = 2", "seeds = 1"))
    first = find_design("toy", project).trainings[0]
    path = Evaluator(Settings(project)).zoo.checkpoint(first.title, first.recipe)
    order, train = [], trainer.train
    (lock := FileLock(path.with_suffix(".lock"))).acquire()

    def noting(name, *arguments):
        order.append(name)
        if len(order) == 2:
            lock.release()
        return train(name, *arguments)

    monkeypatch.setattr(trainer, "train", noting)
    assert main(["study", "toy", "--report", "out"]) == 0
    models = [each["model"] for each in json.loads((project / "out/results.json").read_text())["subjects"]]
    assert order == [*models[1:], "tiny clean"]


def test_progress_counts_the_passes_of_the_whole_study(project, monkeypatch, capsys):
    write(project, STUDY.replace("seeds = 2", "seeds = 1"))
    monkeypatch.setattr("robustcheck.progress.FIRST_LINE_SECONDS", 0)
    assert main(["study", "toy"]) == 0
    assert f" of {(3 + 2 + 2) * 60} images" in capsys.readouterr().err
