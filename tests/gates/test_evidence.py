"""Rare classes, copies of an image, and how seldom the checks on them refuse a sound model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robustcheck
from robustcheck.data.labels import Labels
from robustcheck.gates import balance
from robustcheck.gates.order import better_order, class_list
from tests.toys import NOISE, Then, answered, first_cell, images_run, refused, tint, tinted

# It takes blue for red on dark images.
BLUE_BLIND = Then(lambda scores: scores - scores.new_tensor([0, 0, 9]) * (scores.sum(1, keepdim=True) < 9))
DIMMING = {"dimming": [0.1, 0.5]}


def uneven(count=600, blue=20):
    images, labels = tinted(count)
    kept = (labels < 2) | (np.arange(count) < 3 * blue)
    return images[kept], labels[kept]


def measured(targets, answers, width):
    present = np.unique(targets)
    labels = Labels(targets, [*map(str, range(width))], present, [*map(str, present)], True)
    return answered(targets, answers, labels.names), labels


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(
    ("bound", "figure"),
    [({"min_index": 0.9}, "balanced index 0.667"), ({"max_degradation": 10}, "balanced degradation 33.333")],
)
def test_a_rare_class_that_collapses_fails_the_index(bound, figure, quick):
    mild, strong = robustcheck.evaluate([tint(BLUE_BLIND)], uneven(), DIMMING, quick=quick).cells
    mild.check(**bound)
    with pytest.raises(AssertionError, match=f"(?s){figure}.*recall of blue falls from 100% to 0%"):
        strong.check(**bound)
    assert strong.index == pytest.approx(400 / 420)


def test_it_fails_a_summary_and_ends_a_breaking_point_too():
    summary = robustcheck.evaluate([tint(BLUE_BLIND)], uneven(), DIMMING).summaries["tint"]
    for bound, figure in (
        ("min_index", "mean balanced index 0.833"),
        ("min_worst_index", "worst balanced index"),
    ):
        with pytest.raises(AssertionError, match=figure):
            summary.check(**{bound: 0.94})
    summary.check(min_index=0.8, min_worst_index=0.6)
    assert 0.25 < summary.breaking_point("dimming", min_index=0.9).breaks < 0.4


def test_a_class_too_small_to_tell_fails_nothing():
    first_cell(tint(BLUE_BLIND), uneven(blue=2), {"dimming": [0.5]}).check(min_index=0.9)


def test_a_quick_run_on_uneven_classes_still_stops_early():
    result = robustcheck.evaluate([tint()], uneven(6000, 400), {"dimming": [0.1]}, quick=True)
    result.cells[0].check(min_index=0.7)
    assert images_run(result.to_dict()) < 4400 + 600


@given(st.integers(0, 10_000), st.floats(0.3, 1))
def test_what_a_sample_is_sure_of_holds_on_all_images(seed, bound):
    random = np.random.default_rng(seed)
    targets = random.permutation(np.repeat(np.arange(5), random.integers(2, 80, 5)))
    before, after = (
        np.where(random.random(len(targets)) < share, targets, 5) for share in (0.9, random.random())
    )
    clean, whole = (measured(targets, answers, 6)[0] for answers in (before, after))
    sample = measured(targets, after[: random.integers(1, len(targets))], 6)[0]
    truths = [int(whole.correct[np.isin(targets, group)].sum()) for group in balance.tiers(clean)]
    least = balance.least_recall(clean, 1, sample.targets, sample.correct, truths)
    assert least <= whole.recall + 1e-9
    if balance.is_sure_to_hold(bound, clean, least):
        assert not balance.is_clearly_under(bound, clean, whole.correct)


def test_noise_seldom_fails_a_balanced_index_that_is_at_its_bound():
    random, targets = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 30, 8])
    failures = 0
    for _ in range(3000):
        right = random.random(len(targets)) < 0.85
        clean = measured(targets, np.where(right, targets, 3), 4)[0]
        failures += balance.is_clearly_under(0.8, clean, right & (random.random(len(targets)) < 0.8))
    assert failures <= 3


@given(st.permutations(range(8)), st.integers(0, 10_000))
def test_any_order_of_a_good_model_is_found_and_its_own_is_kept(order, seed):
    random, targets, order = np.random.default_rng(seed), np.repeat(np.arange(8), 30), np.array(order)
    answers = np.where(random.random(len(targets)) < 0.8, targets, random.integers(0, 8, len(targets)))
    clean, labels = measured(targets, order[answers], 8)
    found = better_order(clean, labels)
    assert class_list(found.outputs if found else labels.present, labels) == [*map(str, np.argsort(order))]


def test_a_model_that_favours_a_rare_class_is_in_no_other_order():
    targets = np.repeat([0, 1], [5000, 100])
    answers = np.repeat([0, 1, 0, 1], [2000, 3000, 5, 95])  # Swapping the two would raise accuracy.
    assert better_order(*measured(targets, answers, 2)) is None


def test_copies_count_in_the_figures_and_narrow_nothing(project):
    images, labels = tinted()
    results = [
        robustcheck.evaluate([tint()], (images.repeat(times, 0), labels.repeat(times)), NOISE)
        for times in (1, 10)
    ]
    once, tenfold = (result.cells[1] for result in results)
    assert (tenfold.images, tenfold.accuracy) == (600, pytest.approx(once.accuracy))
    for name in ("accuracy_interval", "clean_accuracy_interval", "index_interval"):
        assert getattr(tenfold, name) == pytest.approx(getattr(once, name))
    means = [result.to_dict()["grids"][0]["mean_index_interval"] for result in results]
    assert means[1] == pytest.approx(means[0])
    assert "540 of them are copies of others" in str(results[1])
    with pytest.raises(AssertionError, match="would settle it"):
        tenfold.check(min_clean_accuracy=0.97, confidence=0.95)


def test_copies_of_a_lucky_guess_are_not_above_chance():
    images, labels = tinted(3)
    with refused("on 300 images, 3 of them distinct, is not clearly above chance"):
        first_cell(data=(images.repeat(100, 0), labels.repeat(100))).check(min_accuracy=0.5)
