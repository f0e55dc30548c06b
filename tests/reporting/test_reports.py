import base64
import json
import os
import re

import numpy as np
import pytest

import robustcheck
from robustcheck.reporting.markdown import markdown_report
from robustcheck.results.file import read_results
from tests.toys import NOISE, refused, tint, tinted, write_folders


def test_results_hold_every_figure_and_redraw_the_report(project):
    evaluation = robustcheck.evaluate([tint()], write_folders(project / "val"), NOISE, report="out")
    text = (project / "out/results.json").read_text("utf-8")
    results = json.loads(text)
    assert (results["format"], results["verdict"], results["run"]["precision"]) == (2, "measured", "fp32")
    names = [
        "model",
        "corruption",
        "severity",
        "images",
        "accuracy",
        "clean_accuracy",
        "index",
        "degradation",
        "loss",
    ]
    for record, cell in zip(results["cells"], evaluation.cells, strict=True):
        assert [record[name] for name in names] == [getattr(cell, name) for name in names]
        assert record["correct"].count("1") / 60 == cell.accuracy
        assert record["confusions"] == [[*at, n] for at, n in np.ndenumerate(cell.confusion_matrix) if n]
    subject = results["subjects"][0]
    assert [name.split("/")[0] for name in subject["image_ids"]] == [
        subject["classes"][n] for n in subject["labels"]
    ]
    assert re.sub(
        r"## Plots\n\n(!.*\n\n)+", "", (project / "out/report.md").read_text("utf-8")
    ) == markdown_report(read_results(project / "out"))
    assert str(project) not in text


def test_reports_hold_no_pixels(project):
    robustcheck.evaluate([tint()], tinted(), NOISE, report="out")
    plots = {path.stem: path.read_bytes() for path in project.glob("out/plots/*")}
    assert sorted(plots) == ["accuracy-1", "confusions-1", "corruptions-1", "index-1"]
    texts = "".join(path.read_text("utf-8") for path in project.glob("out/*.*"))
    assert {base64.b64decode(each) for each in re.findall(r"base64,([^\"]*)", texts)} == set(plots.values())


def test_a_users_words_stay_text(project):
    name = "a|b <img src=x> [c](http://d) *e* _f_ g_h\n# i"
    robustcheck.evaluate([tint(name=name)], tinted(), NOISE, report="out")
    escaped = r"## a\|b \<img src=x\> \[c\](http\://d) \*e\* \_f\_ g_h \# i on arrays"
    assert escaped in (project / "out/report.md").read_text("utf-8")


def test_the_table_fits_eighty_columns():
    suite = {"jpeg_compression": [99] * 12}
    lines = str(robustcheck.evaluate([tint(name="long " * 30)], tinted(), suite)).splitlines()
    assert max(map(len, lines)) <= 80
    assert "".join(lines).count("100.0 1.00") == 12


def test_a_full_disk_leaves_no_older_verdict_and_no_damaged_file(project, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    robustcheck.evaluate([tint()], tinted(), NOISE, report="out")
    before = {path: path.read_bytes() for path in project.glob("out/plots/*")}
    monkeypatch.setattr(os, "fsync", full)
    with refused("No space left on device"):
        robustcheck.evaluate([tint(name="new")], tinted(), NOISE, report="out")
    assert {path: path.read_bytes() for path in project.glob("out/**/*.*")} == before


@pytest.mark.parametrize("name", ["results.json", "report.md"])
def test_only_our_own_files_are_replaced(project, name):
    (project / name).write_text("{}")
    with refused("was not written by robustcheck"):
        robustcheck.evaluate([tint()], tinted(), NOISE, report=".")
    assert (project / name).read_text() == "{}"
