from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

import robustcheck
from robustcheck.data.imageset import ImageSet
from robustcheck.stats import sequential
from tests.toys import NOISE, Tint, images_run, tint, tinted

GRID = {"models": "[tint(Pure())]", "data": "'many.npz'", "suite": "{'gaussian_noise': [0.01, 0.2, 0.5]}"}
IMAGES = 4000


@given(st.integers(2, 3000), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0.0512345, 1.2345e-7]))
def test_a_range_is_the_exact_hypergeometric_one(among, seen_share, found_share, tail):
    seen = max(1, round(among * seen_share))
    found = round(seen * found_share)
    totals = np.arange(among + 1)
    chances = np.minimum(
        hypergeom.sf(found - 1, among, totals, seen), hypergeom.cdf(found, among, totals, seen)
    )
    kept = totals[chances >= tail]
    assert sequential.count_range(found, seen, among, tail) == (kept[0], kept[-1])


@pytest.mark.parametrize("hits", [30, 500, 990])
def test_the_exact_chance_that_any_range_misses_is_within_its_share(hits):
    error_budget, missed = sequential.ErrorBudget(cells=1), 0
    for size in sequential.looks(1000):
        for found in range(max(0, size - 1000 + hits), min(size, hits) + 1):
            low, high = error_budget.range("cell", found, size, 1000, 1000)
            missed += (not low <= hits <= high) * hypergeom.pmf(found, 1000, hits, size)
    assert 0 < missed <= sequential.ERROR / 3


def test_counts_beyond_the_plan_get_only_what_is_certain():
    error_budget = sequential.ErrorBudget(cells=1)
    ranges = [error_budget.range(name, 50, 100, 1000, 1000) for name in "abcda"]
    assert ranges[3] == (50, 950) != ranges[4] == ranges[0]


def test_a_limited_subset_is_in_an_even_order():
    labels = np.array([0] * 950 + [1] * 50)
    images = ImageSet("x", [*map(str, range(1000))], [SimpleNamespace()] * 1000, labels, None)
    places = [images.sample(seed, 20).labels.argmax() for seed in range(400)]
    assert np.bincount(np.array(places) // 5).tolist() == pytest.approx([100] * 4, abs=30)


@pytest.fixture
def many(gate):
    images, labels = tinted(IMAGES)
    np.savez(gate.path / "many.npz", images=images, labels=labels)
    return gate


def outcomes(gate, *options):
    result = gate.run("--robust-no-cache", *options)
    return [test["outcome"] for test in gate.results["tests"]], gate.results, result


CHECKS = """
def test_index(robustness): robustness.check(min_index=0.75, min_clean_accuracy=0.9)
def test_accuracy(robustness): robustness.check(min_accuracy=0.3, max_degradation=20)
@pytest.mark.parametrize("bounds", [{"min_index": 0.5}, {"min_index": 0.85}, {"min_worst_index": 0.7}])
def test_mean(robustness_summary, bounds): robustness_summary.check(**bounds)
"""


def test_quick_gives_the_full_verdicts_and_marks_its_estimates(many):
    full, exact, _ = outcomes(many.write(CHECKS, **GRID))
    quick, estimated, result = outcomes(many, "--robust-quick")
    assert quick == full
    assert {"passed", "failed"} == set(full)
    assert images_run(estimated) < images_run(exact) / 2
    assert estimated["grids"][0]["estimate"]
    low, high = estimated["grids"][0]["mean_index_interval"]
    assert low <= exact["grids"][0]["mean_index"] <= high
    for guess, truth in zip(estimated["cells"], exact["cells"], strict=True):
        assert (guess["estimate"], truth["estimate"]) == (True, False)
        assert guess["correct"] == truth["correct"][: guess["images"]]
        for figure in ("accuracy", "index"):
            assert guess[f"{figure}_interval"][0] <= truth[figure] <= guess[f"{figure}_interval"][1]
    result.stdout.fnmatch_lines(["*< min_index 0.75 (estimated from * images)", "Quick: 3 of 3 cells are*"])
    assert "~100.0" in result.stdout.str()


def test_a_bound_at_the_very_figure_takes_every_image(many):
    _, exact, _ = outcomes(many.write(**GRID, severities="[2]"))
    index = exact["cells"][0]["index"]
    body = f"""
    @pytest.mark.parametrize("bound", [{index}, {index + 1e-9}])
    def test_cell(robustness, bound): robustness.check(min_index=bound)"""
    verdicts, document, _ = outcomes(many.write(body, **GRID, severities="[2]"), "--robust-quick")
    assert (verdicts, document["cells"][0]["images"]) == (["passed", "failed"], IMAGES)


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ("assert robustness.loss > 0", []),
        ("robustness.check(min_index=0.1, confidence=0.95)", []),
        ("pass", ["--robust-save-baseline=b.json"]),
    ],
)
def test_what_needs_every_image_completes_the_cell(many, more, options):
    body = f"def test_a(robustness): robustness.check(min_index=0.1)\ndef test_b(robustness): {more}"
    _, document, _ = outcomes(many.write(body, **GRID), "--robust-quick", *options)
    assert [(cell["images"], cell["estimate"]) for cell in document["cells"]] == [(IMAGES, False)] * 3
    assert images_run(document) == 4 * IMAGES


def test_a_full_run_builds_on_a_quick_one_and_a_quick_one_on_that(many):
    many.write(**GRID).run("--robust-quick")
    spent = images_run(many.results)
    many.run()
    assert spent + images_run(many.results) == 4 * IMAGES
    many.run("--robust-quick")
    assert (images_run(many.results), many.results["grids"][0]["estimate"]) == (0, False)


def test_baseline_tolerances_settle_early_either_way(many):
    body = """
    def test_cell(robustness): robustness.check_baseline(max_drop=0.05)
    def test_mean(robustness_summary): robustness_summary.check_baseline(max_drop=0.05)"""
    many.write(body, **GRID).run("--robust-save-baseline=b.json")
    verdicts, document, _ = outcomes(many, "--robust-quick", "--robust-baseline=b.json")
    assert verdicts == ["passed"] * 4
    assert max(cell["images"] for cell in document["cells"]) < IMAGES / 8
    worse = "MODULE = Pure(); MODULE.gain.data[0] = 0\npytestmark.kwargs['models'] = [tint(MODULE)]\n"
    images, labels = tinted(IMAGES + 500)  # The baseline lacks some of these.
    np.savez(many.path / "many.npz", images=images, labels=labels)
    many.write(worse + body.replace("\n    ", "\n"), **GRID)
    full, exact, _ = outcomes(many, "--robust-baseline=b.json")
    quick, estimated, result = outcomes(many, "--robust-quick", "--robust-baseline=b.json")
    # The third has no drop of its own, and the first has failed for that on the clean images.
    assert quick == full == ["failed", "failed", "passed", "failed"]
    assert estimated["cells"][0]["estimate"]
    for guess, truth in zip(estimated["cells"], exact["cells"], strict=True):
        low, high = guess["baseline"]["drop_interval"]
        assert low <= truth["baseline"]["drop"] <= high
    result.stdout.fnmatch_lines(["*Accuracy was * on * of the 4000 images in both."])


def test_mce_settles_early(many):
    body = """
    @pytest.mark.parametrize("bound", [50, 200])
    def test_mce(robustness_summary, bound): robustness_summary.check(max_mce=bound)"""
    many.write(body, **GRID, reference="tint(Pure(), name='other')")
    verdicts, document, _ = outcomes(many, "--robust-quick")
    assert (verdicts, document["grids"][0]["estimate"]) == (["failed", "passed"], True)


def test_evaluate_runs_a_quick_cell_only_when_it_is_checked():
    evaluation = robustcheck.evaluate([tint(module := Tint())], tinted(IMAGES), NOISE, quick=True)
    assert module.seen == 0
    evaluation.cells[0].check(min_index=0.5)
    document = evaluation.to_dict()
    assert [(cell["images"], cell["verdict"]) for cell in document["cells"]] == [
        (96, "passed"),
        (IMAGES, "measured"),
    ]
    assert module.seen == 2 * IMAGES + 96
