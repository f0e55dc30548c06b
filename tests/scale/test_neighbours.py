"""Beside other plugins and pytest's strict options."""

import pytest

from tests.scale.grids import BODY, MODELS, SUITE, assert_same
from tests.training.test_zoo import set_up


def test_beside_cov_randomly_and_benchmark_with_warnings_as_errors(gate, monkeypatch):
    for name in ("pytest_cov", "pytest_randomly", "pytest_benchmark"):
        pytest.importorskip(name)
    set_up(gate.path)
    timed = (
        "def test_timed(robustness, benchmark): assert benchmark.pedantic(lambda: robustness.images) == 60"
    )
    gate.write(BODY.replace("0.5", "0.1") + timed, models=f"[*{MODELS}, 'zoo:tiny']", suite=SUITE)
    monkeypatch.delenv("PYTEST_ADDOPTS")
    strict = [
        "--strict-markers",
        "--strict-config",
        "-W",
        "error",
        "--robust-report=out",
        "--robust-no-cache",
    ]
    documents = []
    for options in (
        ["-p", "no:randomly", "-p", "no:cacheprovider"],
        ["--cov=.", "-p", "randomly", "-p", "no:xdist"],
    ):
        result = gate.pytester.runpytest_subprocess(*strict, *options)
        result.assert_outcomes(passed=39, warnings=0)
        assert "Warning" not in result.stderr.str()
        documents.append(gate.results)
    result.stdout.fnmatch_lines_random(["Using --randomly-seed=*", "*coverage*", "*benchmark: 18 tests*"])
    assert_same(*documents)


def test_last_failed_is_partial_until_a_whole_run(gate):
    body = """
    import os
    def test_cell(robustness):
        assert robustness.accuracy > 0 and (robustness.severity == 1 or os.path.exists('fixed'))
    """
    gate.write(body).run().assert_outcomes(passed=2, failed=2)
    (gate.path / "fixed").touch()
    gate.run("--lf").assert_outcomes(passed=2)
    assert (gate.results["verdict"], gate.results["grids"][0]["mean_index"]) == ("partial", None)
    gate.run().assert_outcomes(passed=4)
    assert gate.results["verdict"] == "passed"
