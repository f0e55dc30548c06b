"""What was declared is judged, and "passed" means that a bound was tested and held."""

import json
import shutil

import pytest

import robustcheck
from robustcheck.cli import main
from tests.plugin.test_accidents import assert_stopped
from tests.plugin.test_baselines import BODY, DIM_SHY, SAVE, STEADY, USE
from tests.toys import NOISE, Then, refused, tint, tinted, write_folders

LOOSE = "def test_cell(robustness): robustness.check(min_index=0.1)\n"
HARSH = "pytest.mark.robustcheck(severities=[2])"
ONE = "{'dimming': [0.1]}"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("pass", "measured"),
        ("print(robustness.index)", "measured"),
        ("assert robustness.severity == 1", "measured"),
        ("assert robustness.index > 0.5", "passed"),
        ("found = robustness.index; helper(found)", "passed"),
        ("torch.testing.assert_close(robustness.index, 1.0)", "passed"),
        ("robustness.check(min_index=0.5)", "passed"),
    ],
)
def test_only_a_test_that_judges_a_figure_has_passed(gate, body, verdict):
    helper = "def helper(index):\n    if index < 0.5: raise ValueError\n"
    result = gate.write(f"{helper}def test_cell(robustness): {body}", suite=ONE).run()
    result.assert_outcomes(passed=1)
    assert gate.results["verdict"] == gate.results["cells"][0]["verdict"] == verdict
    assert f"Gate tests: 1 {verdict}." in result.stdout.str()


HELPED = """
def require(figure): assert figure >= 0
@pytest.fixture
def given(): return require
def test_given(robustness, given): given(robustness.accuracy)
def test_imported(robustness):
    from limits import hold
    hold(robustness.accuracy)
class TestMethods:
    def hold(self, figure): require(figure)
    def test_own(self, robustness): self.hold(robustness.accuracy)
    def test_printed(self, robustness): print(robustness.accuracy)
"""


def test_a_helper_counts_wherever_it_comes_from_and_a_model_at_chance_gets_by_none(gate):
    gate.pytester.makepyfile(limits="def hold(figure): assert figure >= 0")
    gate.write(HELPED, suite=ONE).run().assert_outcomes(passed=4)
    assert [test["outcome"] for test in gate.results["tests"]] == ["passed"] * 3 + ["measured"]
    constant = "[robustcheck.Model(predict=lambda x: x[:, :, 0, 0] * 0 - 2, classes=CLASSES, mean=0, std=1)]"
    gate.write(HELPED, suite=ONE, models=constant).run().assert_outcomes(failed=4)


def test_a_run_that_saves_says_so_through_every_door(gate):
    gate.write(BODY, suite=STEADY).run(SAVE).assert_outcomes(passed=4)
    assert "Robustness report: saved" in gate.report
    assert "Gate tests: 4 saved. The figures were saved as the baseline" in gate.report
    model = ["--model=tests.toys:Pure", "--classes=red,green,blue", "--mean=0", "--std=1", "--data=val"]
    assert (
        main(["run", *model, "--severities=1", "--max-drop=0", "--save-baseline=b.json", "--report=out"]) == 0
    )
    assert gate.results["verdict"] == "saved"
    (result := robustcheck.evaluate([tint()], "val", NOISE)).save_baseline("c.json")
    assert result.to_dict()["verdict"] == "saved"


def test_a_save_that_is_refused_fails_the_report(gate):
    gate.write(LOOSE, suite=ONE).run(SAVE)
    assert_stopped(gate.run(SAVE, "--robust-limit=40"), "saving would drop images")
    assert gate.results["verdict"] == "failed"


def test_a_save_denies_no_drop_that_it_could_not_look_for(gate):
    assert "No accuracy dropped" not in gate.write(BODY, suite=STEADY).run(SAVE).stdout.str()
    result = gate.write(BODY, suite=STEADY, models="[tint(name='new')]").run(SAVE)
    result.stdout.fnmatch_lines(["*had nothing to set them against: new on val, clean*"])
    (gate.path / "val").rename(gate.path / "moved")
    result = gate.write(BODY, suite=STEADY, models=DIM_SHY, data="'moved'").run(SAVE)
    result.stdout.fnmatch_lines(["*tint on moved, dimming-2 of custom: 100.0% -> 33.3%*"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            f"@pytest.mark.parametrize('case', [pytest.param(1, marks={HARSH})])\n"
            "def test_more(robustness, case): pass",
            "came after its grid was made",
        ),
        (f"@{HARSH}\ndef check_more(robustness): pass", "check_more has a robustcheck marker"),
        (
            f"@{HARSH}\nclass Night:\n    def test_more(self, robustness): pass",
            "Night has a robustcheck marker",
        ),
        (
            f"@{HARSH}\nclass TestNight:\n    def check_more(self, robustness): pass",
            "TestNight tests nothing",
        ),
    ],
)
def test_a_marker_that_reaches_no_gate_is_refused(gate, body, message):
    assert_stopped(gate.write(LOOSE + body).run(), message)


def test_so_is_one_on_a_module_with_no_test_from_a_hook_or_mistyped(gate):
    gate.write("def check_cell(robustness): pass", file="test_night").write()
    assert_stopped(gate.run(), "marker on test_night.py tests nothing")
    gate.run("test_gate.py").assert_outcomes(passed=4)
    gate.write("@pytest.mark.robustchek(severities=[2])\n" + LOOSE, file="test_night")
    assert_stopped(gate.pytester.runpytest(), "Did you mean robustcheck")
    gate.pytester.makeconftest(f"import pytest\ndef pytest_itemcollected(item): item.add_marker({HARSH})")
    assert_stopped(gate.run("test_gate.py"), "came after its grid was made")


def test_a_marked_base_class_serves_its_tests(gate):
    body = f"@{HARSH}\nclass Base:\n    def test_cell(self, robustness): pass\nclass TestNight(Base): pass"
    gate.write(body).run().assert_outcomes(passed=2)


def test_a_baseline_that_nothing_is_compared_with_is_an_error(gate):
    gate.write(LOOSE).run(SAVE)
    assert_stopped(gate.run(USE), "Nothing was compared with the baseline base.json")
    assert gate.results["verdict"] == "failed"
    shard = gate.run(USE, "--robust-severities=1")
    assert (shard.ret, "No test of this run compared with the baseline" in shard.stdout.str()) == (0, True)
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\nbaseline = "base.json"')
    assert (gate.run().ret, gate.run(".").ret, gate.run("test_gate.py").ret) == (1, 1, 0)
    result = robustcheck.evaluate([tint()], "val", NOISE, baseline="base.json")
    result.cells[0].check(min_index=0.1)
    assert result.to_dict()["verdict"] == "failed"
    result.cells[0].check_baseline(max_drop=0)
    assert result.to_dict()["verdict"] == "passed"


def test_the_baselines_cells_that_no_test_compared_are_named_also_after_a_merge(gate):
    gate.write(BODY, suite=STEADY).run(SAVE)
    gate.run(USE).assert_outcomes(passed=4)
    assert "No test compared" not in gate.report
    gate.write(BODY, suite=STEADY, corruptions="['dimming']")
    for severity in "12":
        gate.run(USE, f"--robust-severities={severity}", f"--robust-report={severity}")
    main(["merge", "1", "2", "--output=out"])
    assert (
        "No test compared 1 of the baseline's cells: tint on val, gaussian_noise-1 of custom." in gate.report
    )


@pytest.mark.parametrize("options", [[], ["--robust-quick"], ["--robust-limit=75"]])
def test_a_drop_cannot_leave_with_its_images(gate, options):
    write_folders(gate.path / "val", *tinted(120))
    gate.write(BODY, suite=STEADY).run(SAVE, "--robust-report=old")
    for path in sorted(gate.path.glob("val/red/*"))[:12]:
        path.unlink()
    result = gate.run(USE, *options)
    result.assert_outcomes(failed=4)
    assert_stopped(result, "12 of the baseline's 120 images were removed.*could hide a drop of 10.0 points")
    gate.run(SAVE).stdout.fnmatch_lines(["*on 108 images; the baseline's 12 others are gone"])
    assert [main(["compare", "old", "out", f"--max-drop={drop}"]) for drop in (0.05, 0.1)] == [1, 0]


def test_nor_can_a_class_however_small(gate):
    for path in sorted(gate.path.glob("val/blue/*"))[1:]:
        path.unlink()
    gate.write(BODY, suite=STEADY).run(SAVE)
    assert json.loads((gate.path / "base.json").read_text())["image_sets"][0]["classes"] == [
        "blue",
        "green",
        "red",
    ]
    shutil.rmtree(gate.path / "val/blue")
    assert_stopped(gate.run(USE), "1 of the baseline's 41 images .* leaves none of the class blue")


@pytest.mark.parametrize(
    "test",
    [
        "def test_it(robustness): robustness.check(min_accuracy=0.3)",
        "def test_it(robustness): robustness.check(min_clean_accuracy=0.3)",
        "def test_it(robustness): assert robustness.accuracy > 0.3",
        "def test_it(robustness_summary): robustness_summary.check(min_accuracy=0.3)",
        "def test_it(robustness_summary): robustness_summary.check(max_mce=1e6)",
        "@pytest.mark.xfail\ndef test_it(robustness): robustness.check(min_accuracy=0.9)",
    ],
)
def test_a_model_at_chance_passes_no_bound_of_any_kind(gate, test):
    constant, noisy = "[tint(Then(lambda s: s * 0))]", "{'gaussian_noise': [0.5]}"
    result = gate.write(test, models=constant, suite=noisy, reference="tint(name='other')").run()
    result.assert_outcomes(failed=1)
    assert "not clearly above chance" in result.stdout.str()


def test_nor_does_one_that_answers_only_the_commonest_class():
    images, labels = tinted(300)
    kept = (labels == 0) | (labels * 5 > range(300))
    cell = robustcheck.evaluate([tint(Then(lambda s: s * 0))], (images[kept], labels[kept]), NOISE).cells[0]
    assert cell.accuracy > 0.9
    with refused("answers 'red' for every image"):
        cell.check(min_accuracy=0.9)
