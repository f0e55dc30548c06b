"""A gate must not pass by accident."""

import pytest

BOTH = """
def test_cell(robustness): robustness.check(min_index=0.1)
def test_all(robustness_summary): robustness_summary.check(min_index=0.1)
"""
NOISY = "def test_cell(robustness): robustness.check(min_index=0.9)"


def assert_stopped(result, pattern):
    assert result.ret not in (pytest.ExitCode.OK, pytest.ExitCode.INTERNAL_ERROR)
    pytest.LineMatcher(result.outlines + result.errlines).re_match_lines([f".*{pattern}"])
    assert not any("skipped" in line for line in result.outlines)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ({"models": "[]"}, "models is empty"),
        ({"corruptions": "[]"}, "corruptions is empty"),
        ({"severities": "[]"}, "severities is empty"),
        ({"suite": "{}"}, "The suite is empty"),
        ({"suite": "{'dimming': []}"}, "dimming has no values"),
        ({"suite": "{'dimming': 0.5}"}, "must be a list"),
        ({"suite": "'sensr'"}, "Did you mean 'sensor'"),
        ({"suite": "{'roation': [5]}"}, "Did you mean 'rotation'"),
        ({"corruptions": "['diming']"}, "Did you mean 'dimming'"),
        ({"severities": "[0]"}, "at least 1, got 0"),
        ({"severities": "[1, 3]"}, "severities 1 to 2 in suite custom, got 3"),
        ({"severity": "[1]"}, "Did you mean 'severities'"),
        ({"models": None}, "Nothing gives models"),
        ({"data": None}, "Nothing gives data"),
        ({"data": "'vall'"}, "Unknown data 'vall'"),
        ({"models": "['resnet18']"}, "must be timm:NAME"),
        ({"models": "['timm:resnet188']"}, "Did you mean 'resnet18'"),
        ({"models": "['torchvision:resnet188']"}, "Did you mean 'resnet18'"),
        ({"models": "['zoo:digits-resnet']"}, "Did you mean 'digits-resnet18'"),
        ({"models": "[Tint()]"}, "needs the normalisation"),
        ({"models": "[tint(), tint()]"}, "Two models are named 'tint'"),
        ({"mask_absent_classes": "'no'"}, "must be True or False"),
    ],
)
def test_a_bad_marker_is_an_error(gate, marker, message):
    assert_stopped(gate.write(**marker).run(), message)
    assert gate.results["verdict"] == "failed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--robust-models=tin", "Did you mean 'tint'"),
        ("--robust-corruptions=dimming,gaussian", "Unknown value for --robust-corruptions: 'gaussian'"),
        ("--robust-corruptions=,", "names nothing"),
        ("--robust-severities=3", "Known: 1, 2"),
        ("--robust-corruptions=dimming -k gaussian", "No cells are selected"),
        ("-k nothing", "No cells are selected"),
        ("--robust-limit=0", "limit must be a whole number of at least 1"),
        ("--robust-device=cuda:99", "Cannot use the device 'cuda:99'"),
        ("--robust-data=val", "must be NAME=PATH"),
        ("--robust-data=vall=val", "Did you mean 'val'"),
        ("--robust-data=val=gone", "does not exist"),
    ],
)
def test_a_bad_option_is_an_error(gate, options, message):
    assert_stopped(gate.write().run(*options.split()), message)


@pytest.mark.parametrize(
    ("line", "message"),
    [("sutie = 'sensor'", "Did you mean 'suite'"), ("seed = '1'", "must be a whole number")],
)
def test_a_bad_default_is_an_error(gate, line, message):
    gate.pytester.makepyprojecttoml(f"[tool.robustcheck]\n{line}")
    assert_stopped(gate.write().run(), message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def test_cell(): pass", "marker on test_gate.py tests nothing"),
        (
            f"{NOISY}\n@pytest.mark.robustcheck(severities=[1])\ndef test_bare(): pass",
            "test_bare tests nothing",
        ),
        (f"{NOISY}\n@pytest.fixture\ndef robust_model(): pass", "your robust_model fixture would be tested"),
        (f"{NOISY}\n@pytest.fixture\ndef robust_data(): pass", "your robust_data fixture would be tested"),
        (f"{NOISY}\ndef test_late(request): request.getfixturevalue('robustness')", "comes too late"),
        ("def test_cell(robustness): robustness.check()", "would check nothing"),
    ],
)
def test_a_gate_that_would_test_something_else_is_an_error(gate, body, message):
    assert_stopped(gate.write(body).run(), message)


def test_a_test_that_reads_no_figure_still_meets_unreadable_images(gate):
    (gate.path / "val/red/bad.png").write_text("not an image")
    assert_stopped(gate.write("def test_cell(robustness): pass").run(), "red/bad.png")


def test_a_table_is_held_against_the_declared_grid_not_the_selection(gate):
    gate.write("def test_cell(robustness): robustness.check(min_index={'dimming': 0.5})")
    assert_stopped(gate.run("--robust-corruptions=dimming"), "leaves out gaussian_noise-1, gaussian_noise-2")
    gate.write("def test_cell(robustness): robustness.check(min_index={1: 0.9, 2: 0.1})")
    gate.run("--robust-severities=1").assert_outcomes(passed=2)


def test_a_constant_model_gets_no_index(gate):
    result = gate.write(BOTH, models="[tint(Then(lambda scores: scores * 0))]").run()
    result.assert_outcomes(failed=5)
    assert_stopped(result, "answers 'red' for every image")
    gate.write("def test_cell(robustness): pass", models="[tint(Then(lambda scores: scores * 0))]").run()
    assert [cell["index"] for cell in gate.results["cells"]] == [None] * 4
    assert gate.results["grids"][0]["mean_index"] is None


def test_changed_weights_are_never_judged_by_old_outcomes(gate):
    gate.write(
        """
        def test_before(robustness): robustness.check(min_accuracy=0.9)
        def test_change(robust_model, robust_data): robust_model.module.gain.data.neg_()
        def test_after(robustness): robustness.check(min_accuracy=0.9)
        """,
        suite="{'dimming': [0.1]}",
    )
    result = gate.run()
    result.assert_outcomes(passed=2, failed=1)
    assert_stopped(result, "or it changed between tests")


def test_a_module_changed_without_its_weights_runs_again(gate):
    gate.write(
        """
        SHARED = Then(None)
        @pytest.fixture(params=[1, -1])
        def robust_model(request):
            SHARED.function = lambda scores: scores * request.param
            return tint(SHARED)
        def test_cell(robustness): robustness.check(min_accuracy=0.9)
        """,
        models=None,
        suite="{'dimming': [0.1]}",
    )
    result = gate.run()
    result.assert_outcomes(passed=1, failed=1)
    assert_stopped(result, "Two different models are named 'tint'")


@pytest.mark.parametrize(
    "options",
    ["-k dimming-1", "--robust-severities=1", "test_gate.py::test_cell[tint-dimming-1]", "-x", "--lf"],
)
def test_a_partial_run_says_so_and_gives_no_mean(gate, options):
    gate.write(NOISY).run().assert_outcomes(passed=3, failed=1)
    assert not gate.results["partial"]
    result = gate.run(*options.split())
    result.stdout.fnmatch_lines(["Partial: * of 4 cells, so no mean is given.", "Partial run: *"])
    assert gate.results["partial"]
    assert gate.results["verdict"] != "passed"
    assert gate.results["grids"][0]["mean_index"] is None
    assert "Partial run" in gate.report
    assert "mean index" not in gate.report + result.stdout.str()


def test_a_model_left_out_makes_the_run_partial(gate):
    gate.write(BOTH, models="[tint(), tint(name='other')]").run("--robust-models=other").assert_outcomes(
        passed=5
    )
    assert gate.results["partial_reasons"] == ["5 of 10 gate tests did not run"]


def test_a_gate_left_out_by_its_marker_does_not(gate):
    gate.pytester.makeini("[pytest]\nmarkers = big")
    gate.write(
        f"{BOTH}\n@pytest.mark.big\n@pytest.mark.robustcheck(data='big')\ndef test_big(robustness): pass"
    )
    gate.run("-m", "not big").assert_outcomes(passed=5)
    assert gate.results["verdict"] == "passed"


def test_a_summary_run_alone_computes_every_cell(gate):
    gate.write(BOTH).run()
    whole = gate.results["grids"][0]["mean_index"]
    gate.run("-k", "test_all or dimming-1").assert_outcomes(passed=2)
    assert gate.results["grids"][0]["mean_index"] == whole
    assert gate.results["verdict"] == "partial"


def test_skipped_cells_make_the_run_partial(gate):
    gate.write("def test_cell(robustness): pytest.skip()").run().assert_outcomes(skipped=4)
    assert (gate.results["verdict"], gate.results["cells"]) == ("partial", [])


def test_an_interrupted_run_reports_what_it_has(gate):
    gate.write("def test_cell(robustness):\n    if robustness.severity == 2: raise KeyboardInterrupt")
    gate.pytester.runpytest("--robust-report=out", no_reraise_ctrlc=True)
    assert gate.results["verdict"] == "partial"
    assert "pytest was interrupted" in gate.results["partial_reasons"]
    assert len(gate.results["cells"]) == 1


def test_a_broken_gate_file_replaces_the_last_green_report(gate):
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\nreport = "out"')
    gate.write().pytester.runpytest()
    assert gate.results["verdict"] == "passed"
    gate.write("import missing_module").pytester.runpytest()
    assert gate.results["verdict"] == "failed"


def test_someone_elses_report_is_kept_and_stops_the_run(gate):
    (gate.pytester.mkdir("out") / "report.md").write_text("My notes")
    assert_stopped(gate.write().run(), "was not written by robustcheck")
    assert gate.report == "My notes"


def test_a_report_that_cannot_be_written_fails_the_run(gate):
    result = gate.write("def test_cell(robustness): open('out', 'w').close()").run()
    result.assert_outcomes(passed=4)
    assert_stopped(result, "Cannot write the report")


@pytest.mark.parametrize(
    "change",
    [
        "MODULE.gain.data[0] = 0",
        "monkeypatch.setattr(MODULE, 'forward', lambda images: -images[:, :, 6, 6])",
        "MODULE.register_forward_hook(lambda *call: -call[2])",
    ],
)
def test_a_model_changed_inside_a_test_runs_again(gate, change):
    gate.write(
        f"""
        def test_before(robustness): robustness.check(min_accuracy=0.9)
        def test_after(robustness, monkeypatch):
            {change}
            robustness.check(min_accuracy=0.9)
        """,
        suite="{'dimming': [0.1]}",
    )
    gate.run().assert_outcomes(passed=1, failed=1)


@pytest.mark.parametrize(
    "write",
    [
        "np.savez(path := 'd.npz', images=images, labels=labels)",
        "write_folders(path := ROOT / 'd', images, labels)",
    ],
)
def test_data_written_anew_is_read_anew(gate, write):
    gate.write(
        f"""
        ROOT = __import__("pathlib").Path()
        @pytest.fixture(params=[0, 1])
        def robust_data(request):
            images, labels = tinted()
            images = np.roll(images, request.param, axis=3)
            {write}
            return path
        def test_cell(robustness): robustness.check(min_accuracy=0.9)
        """,
        data=None,
        suite="{'dimming': [0.1]}",
    )
    gate.run().assert_outcomes(passed=1, failed=1)


def test_workers_cannot_hide_two_models_under_one_name(gate):
    gate.write(
        """
        def test_one(robustness): pass
        @pytest.mark.robustcheck(models=[tint(Then(lambda scores: scores * 2))])
        def test_other(robustness): pass
        """,
        suite="{'dimming': [0.1]}",
    )
    assert_stopped(gate.pytester.runpytest_subprocess("-n2"), "Two different models are named 'tint'")


def test_xfail_does_not_cover_missing_data(gate):
    assert_stopped(gate.write(f"@pytest.mark.xfail\n{NOISY}", data="'gone'").run(), "Unknown data 'gone'")
    gate.write(f"@pytest.mark.xfail\n{NOISY}").run().assert_outcomes(xfailed=1, xpassed=3)


def test_a_marker_on_a_unittest_class_is_an_error(gate):
    body = "import unittest\nclass TestIt(unittest.TestCase):\n    def test_it(self): pass"
    assert_stopped(gate.write(body).run(), "tests nothing")
