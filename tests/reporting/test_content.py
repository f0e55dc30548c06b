import csv
import re
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import robustcheck
from robustcheck.reporting import drawing, folder
from robustcheck.reporting.comparison import comparisons
from robustcheck.reporting.markdown import markdown_report, markdown_within
from robustcheck.reporting.plots import plots
from robustcheck.reporting.views import grid_views
from robustcheck.stats.intervals import index_gap_p_value
from tests.reporting.documents import measure
from tests.toys import NOISE, Then, tint, tinted

HOSTILE = ["=HYPERLINK(1);x", "<script>alert(1)</script> $\\frac$ @me", "_猫\x1b[31m"]


def rows_after(text, heading):
    table = re.search(r"(^\|.*\n)+", text[text.index(heading) :], re.M)[0]
    return [line[2:-2].split(" | ") for line in table.splitlines()[2:]]


def test_the_verdict_and_each_miss_come_first(gate):
    gate.write("def test_cell(robustness): robustness.check(min_index=0.9)").run()
    (failed,) = (cell for cell in gate.results["cells"] if cell["verdict"] == "failed")
    assert re.findall("^#+ .*", gate.report, re.M)[:2] == ["# Robustness report: failed", "## Failures"]
    index, miss = f"{failed['index']:.3f}", f"**{0.9 - failed['index']:.3f}**"
    assert rows_after(gate.report, "Failures") == [
        ["tint", "gaussian_noise-2", "index", index, "min_index 0.9", miss]
    ]
    brief = f"**{failed['accuracy']:.1%} / {failed['index']:.2f} / {failed['degradation']:.0f}% failed**"
    assert rows_after(gate.report, "By severity")[0] == ["gaussian_noise", "100.0% / 1.00 / 0%", brief]


def test_one_cause_is_listed_once(gate):
    (gate.path / "val/red/broken.png").write_text("no image")
    gate.write().run().assert_outcomes(failed=4)
    ((test, reason),) = rows_after(gate.report, "Failures")
    assert test.endswith("and 3 more")
    assert reason.startswith("Cannot read 1 of the images")


def test_the_change_from_the_baseline_stands_in_each_cell(gate):
    body = "def test_cell(robustness): robustness.check_baseline(max_drop=0.5)"
    gate.write(body).run("--robust-save-baseline=b.json")
    gate.write(body, models="[tint(Then(lambda s: s * s.new_tensor([0, 1, 1])))]").run(
        "--robust-baseline=b.json"
    )
    assert rows_after(gate.report, "points from the baseline")[1][1] == "66.7% / 1.00 / 0% / -33.3"
    weakest = rows_after(gate.report, "The weakest classes")[0]
    hits = sum(
        count for cell in gate.results["cells"] for *pair, count in cell["confusions"] if pair == [0, 0]
    )
    assert (weakest[0], *weakest[2:]) == ("red", "20", "0.0%", f"{hits / 80:.1%}")


def test_who_is_more_robust_where():
    def dark_blind(scores):
        return scores * (scores.sum(1, keepdim=True) > 5)

    suite = {"dimming": [0.8], "gaussian_noise": [0.01]}
    document = robustcheck.evaluate(
        [tint(Then(dark_blind), name="a"), tint(name="b")], tinted(), suite
    ).document
    assert rows_after(markdown_report(document), "side by side") == [
        ["dimming", "b", "yes", "0.333", "**1.000**"],
        ["gaussian_noise", "tie", "no", "1.000", "1.000"],
        ["all corruptions", "b", "yes", "0.667", "**1.000**"],
    ]


def test_models_on_other_images_or_strengths_are_no_rivals():
    def views(name, data, suite):
        return grid_views(robustcheck.evaluate([tint(name=name)], data, suite).document)

    first = views("a", tinted(), NOISE) + views("b", tinted(), NOISE)
    others = views("c", tinted(seed=1), NOISE) + views("d", tinted(), {"gaussian_noise": [0.01, 0.4]})
    assert [len(each.views) for each in comparisons(first + others)] == [2, 1, 1]


@pytest.mark.parametrize("images", [40, 500])
def test_equally_robust_models_seldom_differ_beyond_noise(images):
    generator = np.random.default_rng(0)

    def model(accuracy, index):
        clean = generator.random(images) < accuracy
        return clean, clean & (generator.random(images) < index)

    assert np.mean([index_gap_p_value(model(0.9, 0.7), model(0.6, 0.7)) < 0.05 for _ in range(2000)]) <= 0.055
    assert np.mean([index_gap_p_value(model(0.9, 0.9), model(0.6, 0.3)) < 0.05 for _ in range(200)]) > 0.95


def test_names_stay_text_in_every_format(project):
    evaluation = measure(names=HOSTILE, titles=HOSTILE, corruptions=1, report="out")
    with (project / "out/results.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["accuracy"]) for row in rows] == [cell.accuracy for cell in evaluation.cells]
    assert rows[0]["model"] == "'=HYPERLINK(1);x"
    for name in ("report.md", "report.html", "results.csv"):
        text = (project / "out" / name).read_text("utf-8")
        assert "\x1b" not in text + str(evaluation)
        assert name.endswith("csv") or "<script>alert" not in text


@pytest.mark.parametrize(
    ("name", "is_guarded"),
    [
        ("007", True),
        ("1e5", True),
        ("MAR-1", True),
        ("3/4", True),
        ("-x", True),
        ("3dnet", False),
        ("marble", False),
    ],
)
def test_a_spreadsheet_keeps_a_name_as_it_is(project, name, is_guarded):
    document = robustcheck.evaluate([tint(name=name)], tinted(), NOISE).document
    assert (
        folder.spreadsheet.csv_report(document)
        .splitlines()[1]
        .startswith('"' + "'" * is_guarded + name + '",')
    )


@pytest.fixture(scope="module")
def _large():
    return {}


@pytest.fixture
def large(_large):
    if not _large:
        evaluation = measure(models=10, corruptions=19, classes=1000, images=1000, cache=False)
        for cell in evaluation.summaries["model-9"].cells:
            with suppress(AssertionError):
                cell.check(min_index=0.5)
        _large["document"] = evaluation.document
    return _large["document"]


def test_a_large_report_stays_short_until_it_is_unfolded(large):
    text, folded = markdown_report(large), "<details>(?:(?!<details>).)*?</details>"
    assert len(text.encode()) < folder.SUMMARY_LIMIT / 2
    assert text.count("| speckle_18-5 | strength") == 10
    for _ in range(2):
        text = re.sub(folded, "", text, flags=re.S)
    assert len([line for line in text.splitlines() if line]) < 160
    for limit in (150_000, 20_000, 1_000, 50):
        short = markdown_within(large, limit)
        assert len(short.encode()) <= limit
        assert ("Robustness report: failed" in short and "Shortened" in short) == (limit > 50)
        assert short.count("<details>") == short.count("</details>")


def test_the_job_summary_is_added_to_and_kept_within_its_limit(gate, monkeypatch):
    (summary := gate.path / "summary.md").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    gate.write().pytester.runpytest().assert_outcomes(passed=4)
    text = summary.read_text("utf-8")
    assert text.startswith("earlier\n")
    assert ("# Robustness report: passed" in text, "![" in text) == (True, False)
    summary.write_text("x" * (folder.SUMMARY_LIMIT - 1500))
    gate.run()
    assert folder.SUMMARY_LIMIT - 1500 < summary.stat().st_size <= folder.SUMMARY_LIMIT


def test_plots_hold_the_results_figures():
    evaluation = measure(classes=20, images=200)
    found = {plot.file: plot for plot in plots(evaluation.document)}
    cells = evaluation.summaries["model-1"].cells
    line = found["accuracy-1"].panels[1].lines[1]
    assert line.y == [100 * cells[0].clean_accuracy, *(100 * cell.accuracy for cell in cells[5:])]
    assert line.band[1] == pytest.approx(100 * np.array(cells[5].accuracy_interval))
    assert found["index-1"].panels[1].values == [[c.index for c in row] for row in (cells[:5], cells[5:])]
    assert found["corruptions-1"].panels[0].lines[1].y[0] == pytest.approx(
        np.mean([c.index for c in cells[:5]])
    )
    matrix, worst = found["confusions-1"].panels[3], evaluation.summaries["model-1"].worst
    shown = ([worst.classes.index(name) for name in names] for names in (matrix.rows, matrix.columns[:-1]))
    assert np.allclose(np.array(matrix.values)[:, :-1], worst.confusion_matrix[np.ix_(*shown)] / 10)
    assert np.allclose(np.sum(matrix.values, 1), 1)


def test_plots_are_drawn_only_when_they_change_and_old_ones_go(project, monkeypatch):
    drawn, draw = [], drawing.draw
    monkeypatch.setattr(drawing, "draw", lambda plot: drawn.append(plot.file) or draw(plot))
    evaluation = measure(models=1, corruptions=1, report="out")
    assert np.asarray(Image.open(project / "out/plots/index-1.png")).std() > 20
    (project / "out/plots/index-7.png").write_bytes((project / "out/plots/index-1.png").read_bytes())
    Image.new("RGB", (1, 1)).save(project / "out/plots/mine-1.png")
    evaluation.write("out")
    assert drawn == ["accuracy-1", "index-1", "corruptions-1", "confusions-1"]
    assert sorted(path.stem for path in project.glob("out/plots/*")) == sorted([*drawn, "mine-1"])


@pytest.mark.parametrize("name", ["report.html", "results.csv", "plots/index-1.png"])
def test_another_file_in_the_way_is_left_and_named(gate, name):
    (gate.path / "out/plots").mkdir(parents=True)
    (gate.path / "out" / name).write_text("model,mine")
    result = gate.write().run()
    assert (result.ret, (gate.path / "out" / name).read_text()) == (0, "model,mine")
    result.stdout.fnmatch_lines([f"*{name} was not written by robustcheck*"])


def test_a_stop_while_drawing_leaves_no_older_verdict(project, monkeypatch):
    def stop(plot):
        raise KeyboardInterrupt

    robustcheck.evaluate([tint(name="earlier")], tinted(), NOISE, report="out")
    monkeypatch.setattr(drawing, "draw", stop)
    with pytest.raises(KeyboardInterrupt):
        robustcheck.evaluate([tint(name="later")], tinted(), NOISE, report="out")
    texts = [path.read_text("utf-8") for path in project.glob("out/*.*")]
    assert [("later" in text, "earlier" in text) for text in texts] == [(True, False)] * 3


def test_the_terminal_has_pytests_colours(gate):
    output = (
        gate.write("def test_cell(robustness): robustness.check(min_index=0.9)")
        .run("--color=yes")
        .stdout.str()
    )
    assert "\x1b[32m100.0 1.00" in output
    assert "\x1b[31m!" in output


@given(st.integers(1, 60), st.integers(1, 9))
def test_the_terminal_fits_eighty_columns(length, severities):
    robustcheck.register_corruption(lambda images, by: images, name="x" * length)
    evaluation = robustcheck.evaluate([tint()], tinted(9), {"x" * length: range(severities)}, cache=False)
    for cell in evaluation.cells:
        with suppress(AssertionError):
            cell.check(min_index=2)
    assert max(map(len, str(evaluation).splitlines())) <= 80
    assert str(evaluation).count("!100.0 1.00") == severities


def test_an_evaluation_that_breaks_replaces_the_last_report(project):
    robustcheck.evaluate([tint(name="earlier")], tinted(), NOISE, report="out")
    broken = tint(Then(lambda scores: scores / 0), name="broken")
    with pytest.raises(robustcheck.RobustcheckError):
        robustcheck.evaluate([tint(name="@first #1"), broken], tinted(), NOISE, report="out")
    text = (project / "out/report.md").read_text("utf-8")
    assert ("report: failed" in text, "broken gave NaN" in text, "earlier" in text) == (True, True, False)
    assert r"## \@<!---->first \#<!---->1 on arrays" in text


def test_a_fresh_checkout_with_a_restored_cache_draws_nothing(gate, monkeypatch):
    gate.write().run()
    before = (gate.path / "out/plots/index-1.png").read_bytes()
    shutil.rmtree(gate.path / "out")
    monkeypatch.setattr(drawing, "draw", None)
    gate.run().assert_outcomes(passed=4)
    assert (gate.path / "out/plots/index-1.png").read_bytes() == before
