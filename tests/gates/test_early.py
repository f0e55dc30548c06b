from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import ToTensor

import robustcheck
from robustcheck.data.imageset import ImageSet
from robustcheck.models.loaded import LoadedModel
from robustcheck.stats import sequential
from tests.toys import CLASSES, NOISE, Pure, Then, Tint, first_cell, images_run, tint, tinted, write_folders

GRID = {"models": "[tint(Pure())]", "data": "'many.npz'", "suite": "{'gaussian_noise': [0.01, 0.2, 0.5]}"}
IMAGES = 4000


def ranges(right, among, guesses, tail, sizes):
    strata = sequential.Strata(np.bincount(among, minlength=len(guesses)), np.array(guesses))
    return [sequential.count_range(right[:size], among[:size], strata, tail) for size in sizes]


@settings(max_examples=10)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 1)), min_size=3, max_size=5), st.floats(0, 1))
def test_over_every_order_the_chance_that_a_range_ever_misses_is_within_its_tail(answers, guess):
    right, among = (np.array(each) for each in zip(*answers, strict=True))
    missed = np.zeros(2)
    for order in map(list, orders := list(permutations(range(len(right))))):
        lows, highs = np.transpose(
            ranges(right[order], among[order], [guess, 1], 0.8, range(1, len(right) + 1))
        )
        missed += lows.max() > right.sum(), highs.min() < right.sum()
        assert lows[-1] <= right.sum() <= highs[-1]
    assert missed.max() <= 0.8 * len(orders)


@pytest.mark.parametrize(
    ("shares", "guesses"), [([0.1, 0.9], [0, 1]), ([0.9, 0.02], [0, 1]), ([0.5, 0.5], [1, 1])]
)
def test_ranges_miss_no_more_often_than_they_may_however_bad_the_guesses(shares, guesses):
    random = np.random.default_rng(0)
    among = random.integers(0, 2, 600)
    right, missed = random.random(600) < np.take(shares, among), 0
    for _ in range(150):
        order = random.permutation(600)
        lows, highs = np.transpose(ranges(right[order], among[order], guesses, 0.25, [20, 60, 150, 400]))
        missed += np.array([lows.max() > right.sum(), highs.min() < right.sum()])
        assert highs[-1] - lows[-1] < 70
    assert missed.sum() > 0
    assert missed.max() <= 0.25 * 150


def test_good_guesses_narrow_a_range():
    random = np.random.default_rng(0)
    among = random.integers(0, 2, 20_000)
    right = random.random(20_000) < np.take([0.05, 0.95], among)
    ((low, high),), ((plain_low, plain_high),) = (
        ranges(right, each, [0, 1], 1e-5, [1000]) for each in (among, 0 * among)
    )
    assert low <= right.sum() <= high
    assert high - low < 0.6 * (plain_high - plain_low)


def test_a_runs_counts_share_its_error_and_those_beyond_the_plan_get_only_what_is_certain():
    budget = sequential.ErrorBudget(cells=3)
    tails = [budget.tail(name, cells) for name, cells in enumerate([3, 1, 2] * 5)]
    assert 2 * sum(tails) == pytest.approx(sequential.ERROR)
    assert (tails[-1], budget.tail(0, 3)) == (0, 3 * tails[1])
    assert ranges(np.arange(1000) % 2 == 0, np.zeros(1000, int), [1], 0, [100]) == [(50, 950)]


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
        assert guess["correct"] == "".join(truth["correct"][at] for at in guess["places"])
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
    (few, first), (every, second) = ((cell["images"], cell["verdict"]) for cell in document["cells"])
    assert (few, first, every, second) == (pytest.approx(96, abs=30), "passed", IMAGES, "measured")
    assert module.seen == 2 * IMAGES + few


def test_a_groups_mean_takes_a_few_different_images_from_each_cell_and_reads_the_weights_once(monkeypatch):
    suite, data = {"gaussian_noise": np.linspace(0.1, 0.2, 20).tolist()}, tinted(IMAGES)
    full = robustcheck.evaluate([tint()], data, suite)
    full.save_baseline("b.json")
    noisy = tint(
        Then(
            lambda scores: (
                scores
                + scores.roll(1, 1).mul(1000).sin() * (scores - 4.4).abs().amax(1, True).sub(1.5).relu() * 3
            )
        )
    )
    truth = robustcheck.evaluate([noisy], data, suite).summaries["tint"].mean_accuracy
    drop, read = full.summaries["tint"].mean_accuracy - truth, []
    digest = LoadedModel.weights_digest
    monkeypatch.setattr(LoadedModel, "weights_digest", lambda model: read.append(1) or digest(model))
    quick = robustcheck.evaluate([noisy], data, suite, baseline="b.json", quick=True)
    summary = quick.summaries["tint"]
    summary.check_baseline(max_drop=drop + 0.03)
    with pytest.raises(AssertionError, match=r"(?s)estimated from.*Among those, the largest drop is in"):
        summary.check_baseline(max_drop=drop - 0.02)
    assert len(read) < 10
    document = quick.to_dict()
    assert images_run(document) < 21 * IMAGES / 4
    assert len({at for cell in document["cells"] for at in cell["places"]}) > IMAGES / 2
    low, high = document["grids"][0]["mean_accuracy_interval"]
    assert high - 0.06 < low <= truth <= high


def test_another_metric_runs_in_full_and_says_so():
    evaluation = robustcheck.evaluate([tint()], tinted(600), NOISE, quick=True, metric="f1")
    evaluation.cells[0].check(min_index=0.5)
    cell = evaluation.to_dict()["cells"][0]
    assert (cell["images"], cell["notes"]) == (
        600,
        ["Not quick: f1 is no share of right answers, so every image ran."],
    )


@pytest.mark.parametrize("details", [{}, {"input_size": 8}, {"input_size": 16}, {"transform": ToTensor()}])
def test_where_the_cache_has_the_clean_images_only_the_sample_is_decoded(project, monkeypatch, details):
    steps = {} if "transform" in details else {"mean": 0, "std": 1}
    model = robustcheck.Model(Pure(), classes=CLASSES, **steps, **details)
    data, decoded, decode = write_folders(project / "val", *tinted(450)), [], ImageSet.decoded
    truth = first_cell(model, data, {"gaussian_noise": [0.1]}, cache=False).correct
    first_cell(model, data)
    monkeypatch.setattr(ImageSet, "decoded", lambda *given: decoded.append(1) or decode(*given))
    cell = first_cell(model, data, {"gaussian_noise": [0.1]}, quick=True)
    cell.check(min_index=0.1)
    assert len(decoded) == cell.so_far.images < 130
    assert cell.so_far.correct.tolist() == truth[cell.seen].tolist()
