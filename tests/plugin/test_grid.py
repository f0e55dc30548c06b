"""Markers, defaults and fixtures, as a user writes them."""

import xml.etree.ElementTree as ET

import pytest

from tests.toys import tinted, write_folders


def collected(gate, *arguments):
    result = gate.run("--collect-only", "-q", *arguments)
    return [line.partition("::")[2] for line in result.outlines if "::" in line]


def test_one_test_for_each_model_corruption_and_severity(gate):
    gate.write(
        "def test_cell(robustness): pass\ndef test_all(robustness_summary): pass",
        models="[tint(), tint(name='b, v=2')]",
        corruptions="['dimming']",
    )
    assert collected(gate) == [
        "test_cell[tint-dimming-1]",
        "test_cell[tint-dimming-2]",
        "test_all[tint]",
        "test_cell[b__v_2-dimming-1]",
        "test_cell[b__v_2-dimming-2]",
        "test_all[b__v_2]",
    ]
    assert not (gate.path / "out").exists()


def test_the_closest_mark_wins_key_by_key_over_pyproject(gate):
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\nsuite = "sensor"\nseverities = [3]\ndata = "val"')
    gate.write(
        """
        def test_module(robustness): pass

        @pytest.mark.robustcheck(severities=[1], corruptions=["salt_and_pepper"])
        class TestClass:
            def test_class(self, robustness): pass

            @pytest.mark.robustcheck(severities=[2])
            def test_function(self, robustness):
                assert robustness.parameters == {"density": 0.1}
        """,
        suite=None,
        data=None,
        corruptions="['gaussian_blur']",
    )
    assert collected(gate) == [
        "test_module[tint-gaussian_blur-3]",
        "TestClass::test_class[tint-salt_and_pepper-1]",
        "TestClass::test_function[tint-salt_and_pepper-2]",
    ]
    gate.run().assert_outcomes(passed=3)


def test_a_model_is_built_once_and_sees_each_image_once_a_pass(gate):
    gate.write(
        """
        BUILT = []
        def build():
            BUILT.append(MODULE)
            return MODULE
        pytestmark = [pytest.mark.robustcheck(models=[tint(build)]), pytestmark]

        def test_cell(robustness): robustness.check(min_index=0.1)
        def test_again(robustness): assert robustness.accuracy > 0
        def test_all(robustness_summary): assert robustness_summary.mean_index > 0
        def test_count(robust_model, robust_data):
            assert robust_model.module is MODULE
            assert (len(BUILT), len(robust_data), MODULE.seen) == (1, 60, 60 * 5)
        """
    )
    gate.run().assert_outcomes(passed=10)


def test_cells_are_lazy(gate):
    gate.write(
        """
        def test_cell(robustness):
            assert (robustness.model, robustness.corruption, robustness.severity) == ("tint", "dimming", 1)
            assert robustness.parameters == {"amount": 0.1}
            assert MODULE.seen == 0
            assert robustness.clean_accuracy == 1
            assert MODULE.seen == 60
        """,
        suite="{'dimming': [0.1]}",
    )
    gate.run().assert_outcomes(passed=1)


def test_several_grids_keep_their_own_cells(gate):
    gate.write(
        """
        @pytest.mark.robustcheck(suite="sensor")
        def test_sensor(robustness): pass
        @pytest.mark.robustcheck(suite="distortions")
        def test_distortions(robustness): pass
        @pytest.mark.robustcheck(suite="sensor", data="other")
        def test_other_data(robustness): pass
        """,
        corruptions="['gaussian_noise']",
        severities="[1]",
    )
    write_folders(gate.path / "other", *tinted(30))
    gate.run().assert_outcomes(passed=3)
    assert [(c["suite"], c["parameters"]["sigma"], c["images"]) for c in gate.results["cells"]] == [
        ("sensor", 0.1, 60),
        ("distortions", 0.02, 60),
        ("sensor", 0.1, 30),
    ]


@pytest.mark.parametrize("scope", ["session", "function"])
def test_own_fixtures_replace_models_and_data(gate, scope):
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\nmodels = ["zoo:unused"]')
    gate.write(
        f"""
        @pytest.fixture(scope="{scope}")
        def robust_model(): return tint()
        @pytest.fixture(scope="{scope}")
        def robust_data(): return tinted(30)
        def test_cell(robustness): assert (robustness.clean_accuracy, robustness.images) == (1, 30)
        """,
        models=None,
        data=None,
    )
    gate.run().assert_outcomes(passed=4)
    assert gate.results["verdict"] == "passed"
    assert [grid["complete"] for grid in gate.results["grids"]] == [True]


def test_a_fixture_can_wrap_ours(gate):
    gate.write(
        """
        @pytest.fixture(scope="session")
        def robust_model(robust_model): return tint(robust_model.module, name="wrapped")
        def test_cell(robustness): assert robustness.model == "wrapped"
        """
    )
    gate.run().assert_outcomes(passed=4)


def test_a_parametrized_fixture_gives_several_models(gate):
    gate.write(
        """
        @pytest.fixture(scope="session", params=["plain", "flipped"])
        def robust_model(request):
            return tint(Then(lambda s: s if request.param == "plain" else -s), name=request.param)
        def test_cell(robustness): robustness.check(min_clean_accuracy=0.9)
        """,
        models=None,
    )
    gate.run().assert_outcomes(passed=4, failed=4)
    assert {(c["model"], c["clean_accuracy"]) for c in gate.results["cells"]} == {
        ("plain", 1),
        ("flipped", 0),
    }


def test_paths_start_at_the_rootdir_and_typed_ones_where_they_are_typed(gate, monkeypatch):
    gate.pytester.makepyprojecttoml("[tool.robustcheck]\nlimit = 30")
    gate.write()
    monkeypatch.chdir(gate.pytester.mkdir("deeper"))
    gate.run("..").assert_outcomes(passed=4)
    assert "on 30 of 60 images" in (gate.path / "deeper/out/report.md").read_text("utf-8")


def test_a_report_folder_elsewhere_does_not_move_the_project(gate, tmp_path):
    gate.pytester.makepyprojecttoml("[tool.robustcheck]\nlimit = 30")
    gate.write().pytester.runpytest("--robust-report", str(tmp_path)).assert_outcomes(passed=4)
    assert "on 30 of 60 images" in (tmp_path / "report.md").read_text("utf-8")


def test_options_win_over_pyproject(gate):
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\nseed = 1\nlimit = 30\ndata-paths = {mine = "gone"}')
    gate.write(data="'mine'")
    gate.run("--robust-seed=2", "--robust-limit=45", "--robust-data=mine=val").assert_outcomes(passed=4)
    assert gate.results["run"]["seed"] == 2
    assert {(cell["data"], cell["images"]) for cell in gate.results["cells"]} == {("mine", 45)}


def test_filters_are_exact_and_deselect_the_summary(gate):
    gate.write(
        "def test_cell(robustness): pass\ndef test_all(robustness_summary): pass\ndef test_other(): pass",
        models="[tint(name='a'), tint(name='ab')]",
    )
    assert collected(
        gate, "--robust-models=a", "--robust-corruptions=dimming", "--robust-severities=2, 1"
    ) == [
        "test_cell[a-dimming-1]",
        "test_cell[a-dimming-2]",
        "test_other",
    ]
    assert "test_all[ab]" in collected(gate, "--robust-models=ab")
    gate.run("--robust-severities=1").stdout.fnmatch_lines(
        ["--robust-severities deselected 2 robustness_summary*"]
    )


def test_a_failure_leads_with_model_cell_figure_and_bound(gate):
    result = gate.write("def test_cell(robustness): robustness.check(min_index=0.9)").run(
        "--junitxml=junit.xml"
    )
    result.assert_outcomes(passed=3, failed=1)
    failed = next(cell for cell in gate.results["cells"] if cell["verdict"] == "failed")
    verdict = f"tint gaussian_noise-2: index {failed['index']:.3f} < min_index 0.9"
    result.stdout.fnmatch_lines(
        [f"gaussian_noise * 100.0 1.00 *!{failed['accuracy'] * 100:.1f} *", f"FAILED *] - {verdict}"]
    )
    assert verdict in gate.report
    case = ET.parse(gate.path / "junit.xml").find(".//failure/..")
    properties = {item.get("name"): item.get("value") for item in case.iter("property")}
    assert properties["corruption"] == "gaussian_noise"
    assert float(properties["index"]) == failed["index"]


def test_a_plain_assert_reaches_the_report(gate):
    gate.write("def test_cell(robustness): assert robustness.index > 0.9").run().assert_outcomes(
        passed=3, failed=1
    )
    assert [cell["verdict"] for cell in gate.results["cells"]] == ["passed", "failed", "passed", "passed"]


def test_workers_give_one_report_with_the_same_cells(gate):
    gate.write().run("-W", "error", "-p", "no:cacheprovider").assert_outcomes(passed=4)
    serial = gate.results
    gate.pytester.runpytest_subprocess("-n2", "--robust-report=out").assert_outcomes(passed=4)
    assert sorted(gate.results["cells"], key=str) == sorted(serial["cells"], key=str)
    assert gate.results["verdict"] == "passed"


def test_a_run_without_gates_imports_nothing_heavy(pytester):
    pytester.makepyprojecttoml('[tool.robustcheck]\nreport = "out"\nnonsense = 1')
    pytester.makeconftest(
        """
        import sys
        HEAVY = {"torch", "numpy", "PIL", "timm", "scipy", "pydantic", "tabulate"}
        def pytest_unconfigure():
            print("heavy:", HEAVY & set(sys.modules))
        """
    )
    pytester.makepyfile(
        """
        import pytest, robustcheck
        robustcheck.Model("timm:resnet18")
        @pytest.fixture
        def robustness(): return "someone else's"
        def test_it(robustness, pytestconfig): assert pytestconfig.pluginmanager.has_plugin("robustcheck")
        """
    )
    result = pytester.runpytest_subprocess()
    assert result.ret == 0
    assert "heavy: set()" in result.outlines
    assert not (pytester.path / "out").exists()


@pytest.mark.parametrize(("size", "suite", "sigma"), [(64, "cifar-c", 0.04), (65, "imagenet-c", 0.08)])
def test_the_default_suite_follows_the_working_size_and_is_printed(gate, size, suite, sigma):
    gate.write(
        f"def test_cell(robustness): assert robustness.parameters == dict(sigma={sigma})",
        models="[tint(input_size=100)]",
        data=f"tinted(size=({size}, {size}))",
        suite=None,
    )
    assert len(collected(gate)) == 75
    result = gate.run("-k", "gaussian_noise-1")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"No suite was named: {suite} is the default at that size."])
