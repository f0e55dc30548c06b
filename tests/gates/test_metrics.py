import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as reference

import robustcheck
from robustcheck.gates.chance import chance_p_value
from robustcheck.gates.measurement import figure_from_hits
from robustcheck.tasks.classification import METRICS
from tests.toys import CLASSES, Then, Tint, answered, first_cell, refused, tint, tinted, write_folders


def measured(targets, predicted):
    return answered(targets, predicted, list("abcdefghij"))


def test_a_cells_figures_match_a_plain_computation():
    images, labels = tinted(90)
    labels[:9] = 0
    cell = first_cell(data=(images, labels), suite={"gaussian_noise": [0.15]})
    noisy = robustcheck.corrupt(torch.tensor(images).permute(0, 3, 1, 2), "gaussian_noise", sigma=0.15)
    scores = Tint()(noisy / 255).detach()
    predicted = scores.argmax(1).numpy()
    accuracy = np.mean(predicted == labels)
    figures = [cell.clean_accuracy, cell.accuracy, cell.index, cell.degradation, cell.loss]
    loss = reference.log_loss(labels, scores.double().softmax(1).numpy())
    assert figures == pytest.approx([84 / 90, accuracy, accuracy * 90 / 84, 100 - accuracy * 9000 / 84, loss])
    assert {type(figure) for figure in [*figures, cell.precision, cell.recall, cell.f1]} == {float}
    assert np.array_equal(cell.confusion_matrix, reference.confusion_matrix(labels, predicted))
    recalls = reference.recall_score(labels, predicted, average=None)
    assert cell.accuracy_by_class == pytest.approx(dict(zip(CLASSES, recalls, strict=True)))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), min_size=1, max_size=60))
def test_precision_recall_and_f1_match_scikit_learn(pairs):
    targets, predicted = zip(*pairs, strict=True)
    ours = measured(targets, predicted)
    expected = reference.precision_recall_fscore_support(
        targets, predicted, labels=sorted(set(targets)), average="macro", zero_division=0
    )
    assert (ours.precision, ours.recall, ours.f1) == pytest.approx(expected[:3])


def test_the_architecture_studys_degradation_rates():
    # Palse and Kumbhar's accuracies, in tenths of a percent.
    rates = [
        figure_from_hits("degradation", hits, measured([0] * 914, [0] * 914)) for hits in (702, 785, 759)
    ]
    rates += [
        figure_from_hits("degradation", hits, measured([0] * 921, [0] * 921)) for hits in (748, 823, 796)
    ]
    assert [round(rate, 1) for rate in rates] == [23.2, 14.1, 17.0, 18.8, 10.6, 13.6]


@pytest.mark.parametrize("hits", [1, 20, 28, 29, 60])
def test_with_equal_classes_the_chance_test_is_the_binomial_one(hits):
    targets = np.arange(60) % 3
    predicted = np.where(np.arange(60) < hits, targets, (targets + 1) % 3)
    expected = binomtest(hits, 60, 1 / 3, alternative="greater").pvalue
    assert chance_p_value(measured(targets, predicted)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sizes", "habits"),
    [([30] * 3, [1 / 3] * 3), ([190, 10], [0.9, 0.1]), ([5, 5, *[60] * 8], [0.5, 0.5, *[0] * 8])],
)
def test_a_guesser_gets_an_index_at_most_once_in_a_hundred(sizes, habits):
    targets, random = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0)
    guesses = random.choice(len(sizes), (3000, len(targets)), p=habits)
    assert np.mean([chance_p_value(measured(targets, guess)) < 0.01 for guess in guesses]) <= 0.01


def test_a_mislabelled_model_gets_no_index(tmp_path):
    cell = first_cell(tint(classes=sorted(CLASSES)), write_folders(tmp_path))
    assert cell.clean_accuracy == 1 / 3
    for figure in ("index", "degradation"):
        with refused(r"(?s)not clearly above chance \(0.333\).*another order"):
            getattr(cell, figure)


def test_answering_the_commonest_class_gets_no_index():
    images, labels = tinted(100)
    cell = first_cell(tint(Then(lambda scores: scores * 0)), (images, labels * (np.arange(100) < 6)))
    assert cell.clean_accuracy == 0.96
    with refused("balanced accuracy 0.333"):
        cell.check(min_index=0.5)


def test_one_class_gets_no_index():
    images, labels = tinted()
    with refused("The data has one class"):
        first_cell(data=(images[::3], labels[::3])).check(max_degradation=50)


def test_a_new_metric_is_one_function(project, monkeypatch):
    """It gets an interval, and reaches the results, both tables and a run that judges those results."""

    def mean_rank(outcomes):
        return outcomes.columns["rank"].mean()

    monkeypatch.setitem(METRICS, "mean_rank", None)
    METRICS.add("Mean rank", is_score=False)(mean_rank)
    cell = first_cell(None, tinted(600), {"gaussian_noise": [0.5]}, report="out").corrupted
    low, high = cell.interval("mean_rank")
    assert 0 < low < (expected := cell.columns["rank"].mean()) < high < 2
    assert high - low == pytest.approx(3.92 * cell.columns["rank"].std() / 600**0.5, rel=0.15)
    assert json.loads((project / "out/results.json").read_text())["cells"][0]["mean_rank"] == expected
    assert "| Calibration | Mean rank |" in (project / "out/report.md").read_text("utf-8")
    header, row = (project / "out/results.csv").read_text("utf-8").splitlines()
    assert (header.rpartition(",")[2], float(row.rpartition(",")[2])) == ("mean_rank", expected)
    assert (
        first_cell(None, tinted(600), {"gaussian_noise": [0.5]}, results="out").corrupted.mean_rank
        == expected
    )
