import re

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

import robustcheck
from robustcheck.stats.intervals import Paired, proportion_interval
from tests.toys import Then, first_cell, refused, tint, tinted

NOISY = {"gaussian_noise": [0.1]}


@pytest.mark.parametrize(("hits", "images"), [(0, 20), (7, 20), (20, 20), (400, 500)])
def test_an_accuracys_interval_is_clopper_and_pearsons(hits, images):
    assert proportion_interval(hits, images) == pytest.approx(tuple(binomtest(hits, images).proportion_ci()))


@pytest.mark.parametrize("images", [50, 500, 5000])
@pytest.mark.parametrize(
    "shares", [(0.5, 0.25, 0.05), (0.93, 0.02, 0.01), (0.03, 0.75, 0.005), (0.2, 0.1, 0.1)]
)
def test_paired_intervals_cover_the_truth_95_times_in_100(images, shares):
    kept, lost, gained = shares
    samples = np.random.default_rng(0).multinomial(images, [*shares, 1 - sum(shares)], 2000)
    pairs = [Paired(images, *sample[:3]) for sample in samples]
    for truth, interval in (
        ((kept + gained) / (kept + lost), Paired.ratio_interval),
        (lost - gained, Paired.drop_interval),
    ):
        coverage = np.mean([low <= truth <= high for low, high in map(interval, pairs)])
        assert coverage >= 0.935
        assert coverage <= 0.965 or images < 5000  # and they are no wider than they need to be


def test_a_means_interval_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        hardness = random.random(200)
        cells = hardness < np.array([[0.7], [0.5], [0.3]]) + random.uniform(-0.1, 0.1, (3, 200))
        low, high = Paired.of(hardness < 0.8, cells.mean(0)).ratio_interval()
        covered += low <= 0.5 / 0.8 <= high
    assert covered >= 950


def test_the_flips_test_is_mcnemars():
    assert Paired(100, 50, 12, 4).p_value == pytest.approx(binomtest(12, 16).pvalue)


def test_confidence_asks_for_the_whole_interval_and_says_how_many_images_would_do():
    images, labels = tinted()
    cell = first_cell(data=(images, labels), suite=NOISY)
    low, high = cell.index_interval
    assert low < cell.index < high
    cell.check(min_index=low, min_accuracy=cell.accuracy_interval[0], confidence=0.95)
    bound = cell.index - 0.05
    cell.check(min_index=bound)
    with pytest.raises(
        AssertionError, match=r"but its 95% interval is .* \(about \d+ images would settle it\)"
    ) as caught:
        cell.check(min_index=bound, confidence=0.95)
    times = int(re.search(r"about (\d+)", str(caught.value))[1]) / 60

    def repeated(count):
        """As many distinct images with the same shares."""
        return Paired.of(
            *(np.tile(each.correct, count) for each in (cell.clean, cell.corrupted))
        ).ratio_interval()

    assert repeated(1) == cell.index_interval
    assert repeated(int(times * 0.8))[0] < bound <= repeated(int(times) + 1)[0]
    with pytest.raises(AssertionError, match="degradation"):
        cell.check(max_degradation=cell.degradation + 1, confidence=0.95)
    with refused("confidence must be from 0.5 to under 1"):
        cell.check(min_index=0.1, confidence=95)


def test_a_summary_takes_confidence():
    evaluation = robustcheck.evaluate([tint()], tinted(), {"gaussian_noise": [0.1, 0.2]})
    summary = evaluation.summaries["tint"]
    low = summary.mean_index_interval[0]
    assert evaluation.to_dict()["grids"][0]["mean_index_interval"] == summary.mean_index_interval
    summary.check(min_index=low, confidence=0.95)
    for bound in ({"min_index": low + 0.01}, {"min_worst_index": summary.worst.index - 0.01}):
        with pytest.raises(AssertionError, match="but its 95% interval"):
            summary.check(**bound, confidence=0.95)


def test_top5_balanced_accuracy_and_calibration():
    module = Then(lambda s: (s[:, :1] * 37 + s[:, 1:2] * s.new_tensor(range(1, 9))).sin() * 3)
    seen = []
    module.register_forward_hook(lambda *call: seen.append(call[2]))
    cell = first_cell(tint(module, classes=None), (tinted(200)[0], np.arange(200) ** 2 % 7), NOISY)
    shares, labels = seen[1].double().softmax(1).numpy(), cell.corrupted.targets
    assert cell.top5_accuracy == pytest.approx(top_k_accuracy_score(labels, shares, k=5, labels=range(8)))
    with pytest.warns(UserWarning, match="not in y_true"):
        assert cell.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, shares.argmax(1)))
    confidence, right = shares.max(1), shares.argmax(1) == labels
    ranges = [(low / 15 < confidence) & (confidence <= (low + 1) / 15) for low in range(15)]
    expected = sum(
        each.mean() * abs(confidence[each].mean() - right[each].mean()) for each in ranges if each.any()
    )
    assert cell.calibration_error == pytest.approx(expected, abs=1e-6)


def test_tolerances_from_seeds_pass_those_seeds_and_catch_a_real_drop(project):
    def seed(bias, name):
        return tint(Then(lambda scores: scores + scores.new_tensor([bias, 0, 0])), name=name)

    data, suite = tinted(300), {"gaussian_noise": [0.01, 0.1]}
    seeds = [seed(bias, str(bias)) for bias in (-0.2, 0, 0.2, 0.4)]
    evaluation = robustcheck.evaluate(seeds, data, suite)
    tolerances = evaluation.suggest_tolerances()
    spread = np.std([each.cells[1].accuracy for each in evaluation.summaries.values()], ddof=1)
    assert tolerances.cells["gaussian_noise"][2] == pytest.approx(3 * 2**0.5 * spread, abs=0.001)
    robustcheck.evaluate([seed(0, "net")], data, suite).save_baseline("base.json")
    summary = robustcheck.evaluate([seed(0.4, "net")], data, suite, baseline="base.json").summaries["net"]
    summary.check_baseline(max_drop=tolerances.mean)
    summary.cells[1].check_baseline(max_drop=tolerances.cells)
    worse = robustcheck.evaluate([seed(1.2, "net")], data, suite, baseline="base.json")
    with pytest.raises(AssertionError, match="accuracy drop"):
        worse.cells[1].check_baseline(max_drop=tolerances.cells)
    with refused("at least 3 training seeds"):
        robustcheck.evaluate(seeds[:2], data, suite).suggest_tolerances()
