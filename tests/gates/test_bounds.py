from statistics import mean

import pytest

import robustcheck
from robustcheck.gates.bounds import Check
from tests.toys import refused, tint, tinted

SUITE = {"gaussian_noise": [0.01, 0.5], "salt_and_pepper": [0.01, 0.9], "dimming": [0.1, 0.2]}


@pytest.fixture
def summary():
    return robustcheck.evaluate([tint()], tinted(), SUITE).summaries["tint"]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (0.1, [0.1] * 6),
        ({1: 0.2, "2": 0.1}, [0.2, 0.1] * 3),
        ({"noise": 0.1, "dimming": 0.2}, [0.1] * 4 + [0.2] * 2),
        ({"noise": 0.1, "salt_and_pepper": 0.15, 1: 0.2, 2: 0.3}, [0.1, 0.1, 0.15, 0.15, 0.2, 0.3]),
        ({"noise": {1: 0.3, 2: 0.1}, "weather": 0.2}, [0.3, 0.1, 0.3, 0.1, 0.2, 0.2]),
    ],
)
def test_each_cell_gets_the_most_specific_entry(summary, table, expected):
    for cell in summary.cells:
        cell.check(min_index=table)
    assert [cell.checks[0].limit for cell in summary.cells] == expected


@pytest.mark.parametrize(
    ("bound", "figure", "tighter"),
    [
        ("min_index", "index", 1e-9),
        ("min_accuracy", "accuracy", 1e-9),
        ("max_degradation", "degradation", -1e-9),
        ("min_clean_accuracy", "clean_accuracy", 1e-9),
    ],
)
def test_a_bound_holds_at_its_value_and_no_further(bound, figure, tighter):
    images, labels = tinted()
    labels[:3] = 0
    cell = robustcheck.evaluate([tint()], (images, labels), SUITE).cells[1]
    cell.check(**{bound: getattr(cell, figure)})
    with pytest.raises(AssertionError, match=f"^tint gaussian_noise-2: .* [<>] {bound} "):
        cell.check(**{bound: getattr(cell, figure) + tighter})


def test_a_near_miss_shows_enough_digits():
    assert str(Check("min_index", 0.7, "index", 0.69996)) == "index 0.69996 < min_index 0.7"


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"min_index": {}}, "leaves out gaussian_noise-1"),
        ({"min_index": {"noise": 0.1}}, "leaves out dimming-1, dimming-2"),
        ({"min_index": {"noise": {1: 0.1}, "dimming": 0}}, r"min_index\[noise\] leaves out gaussian_noise-2"),
        ({"min_index": {1: 0.1, 2: 0.1, 3: 0.1}}, "Unknown key in min_index: '3'"),
        ({"min_index": {"noise": 0.1, "diming": 0.1}}, "Did you mean 'dimming'"),
        ({"min_index": {"noise": 0.1, "dimming": 0.1, 1: 0.9}}, r"min_index\[1\] matches no cell"),
        ({"min_index": {1: 0.1, 2: None}}, r"min_index\[2\] must be a number"),
        ({"min_index": {1: 0.9, "1": 0.1, 2: 0.1}}, "gives a severity twice"),
        ({"min_index": float("nan")}, "must be a ratio"),
        ({"min_index": -0.5}, "must be a ratio"),
        ({"min_index": False}, "must be a number"),
        ({"min_accuracy": 70}, "must be a fraction from 0 to 1, got 70"),
        ({"max_degradation": float("inf")}, "must be a percentage"),
        ({"min_index": None}, "would check nothing"),
    ],
)
def test_bad_bounds(summary, bounds, message):
    for judged in (summary.cells[0], summary):
        with refused(message):
            judged.check(**bounds)


def test_a_summary_bounds_means(summary):
    indices = [cell.index for cell in summary.cells]
    assert (summary.mean_index, summary.worst.index) == (mean(indices), min(indices))
    summary.check(min_index=mean(indices), min_clean_accuracy=1)
    summary.check(min_index={"noise": mean(indices[:4]), "dimming": 1})
    with pytest.raises(
        AssertionError, match=f"^tint over 6 cells: noise mean index {mean(indices[:4]):.3f} < "
    ):
        summary.check(min_index={"noise": 0.99, "dimming": 1})


def test_a_summary_bounds_its_worst_cell_and_gives_group_means(summary):
    indices = [cell.index for cell in summary.cells]
    assert summary.mean_index_by_group == {"noise": mean(indices[:4]), "weather": 1}
    accuracies = [cell.accuracy for cell in summary.cells]
    assert summary.mean_accuracy_by_group == {"noise": mean(accuracies[:4]), "weather": mean(accuracies[4:])}
    summary.check(min_worst_index={"noise": min(indices), "weather": 1})
    with pytest.raises(AssertionError, match=rf"worst index \({summary.worst.point}\) {min(indices):.3f} < "):
        summary.check(min_worst_index=min(indices) + 0.01)
