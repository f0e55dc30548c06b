"""Several labels for an image, and none."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import metrics as reference

import robustcheck
from tests.toys import CLASSES, Pure, Then, first_cell, refused, tint, tinted

NOISY = {"gaussian_noise": [0.15]}


def lit(count=200):
    """Each channel of an image is bright or not."""
    random = np.random.default_rng(0)
    labels = (random.random((count, 3)) < [0.5, 0.3, 0.2]).astype(np.int64)
    return (random.integers(90, 110, (count, 12, 12, 3)) + 50 * labels[:, None, None]).astype(
        np.uint8
    ), labels


def tagger(then=lambda scores: scores, **details):
    return tint(Then(lambda scores: then(3 * (scores - 4.9))), **details)


def noisy(images):
    return robustcheck.corrupt(torch.tensor(images).permute(0, 3, 1, 2), "gaussian_noise", sigma=0.15) / 255


@pytest.mark.parametrize("then", [lambda scores: scores, torch.sigmoid], ids=["logits", "sigmoid"])
def test_multilabel_figures_equal_scikit_learns(project, then):
    images, labels = lit()
    chances = expit(3 * (noisy(images)[:, :, 6, 6].double().numpy() * 10 - 4.9))
    answers = chances >= [0.5, 0.5, 0.9]
    for options in ({"report": "out"}, {"results": "out"}):
        cell = first_cell(tagger(then, threshold={"blue": 0.9}), (images, labels), NOISY, **options)
        assert (cell.metric, cell.clean_score) == ("map", 1)
        assert cell.score == pytest.approx(reference.average_precision_score(labels, chances), abs=1e-3)
        assert cell.f1 == pytest.approx(reference.f1_score(labels, answers, average="macro"))
        assert cell.accuracy == pytest.approx(reference.accuracy_score(labels, answers))
        recall = reference.recall_score(labels[:, 2], answers[:, 2])
        with pytest.raises(AssertionError, match=f"(?s)recall of blue {recall:.3f} <.*Labels that fell most"):
            cell.check(min_recall={"blue": 0.99})
    assert "| blue | (missed) |" in (project / "out/report.md").read_text("utf-8")


def test_multilabel_baselines():
    robustcheck.evaluate([tagger()], lit(), NOISY).save_baseline("base.json")
    first_cell(tagger(), lit(), NOISY, baseline="base.json").check_baseline(max_drop=0, max_class_drop=0)
    shy = first_cell(
        tagger(lambda scores: scores - scores.new_tensor([0, 2, 0])), lit(), NOISY, baseline="base.json"
    )
    shy.check_baseline(max_drop=0.001)
    with pytest.raises(AssertionError, match="drop in recall of green"):
        shy.check_baseline(max_class_drop=0.05)


@pytest.mark.parametrize(
    "then", [lambda scores: scores * 0 + 3, lambda scores: (scores * 1e4).sin() * 5, torch.neg]
)
def test_a_multilabel_model_at_chance_passes_nothing(then):
    with refused("has no index|another order"):
        first_cell(tagger(then), lit(), NOISY).check(min_score=0)


def test_labels_in_another_order_are_found():
    with refused(r"another order.*\n.*classes=\['0', '2', '1'\]"):
        first_cell(tagger(lambda scores: scores[:, [0, 2, 1]], classes=None), lit(), NOISY)


def test_consistency_is_agreement_with_the_clean_answer_whatever_the_labels_are(project):
    images, labels = tinted(90)
    model, data = Pure(), (images, labels * 0)
    agreement = (model(noisy(images)).argmax(1).numpy() == labels).mean()
    result = robustcheck.evaluate([tint(model)], data, NOISY, task="consistency", report="out")
    result.save_baseline("base.json")
    for options in ({}, {"results": "out"}, {"quick": True}):
        cell = first_cell(tint(model), data, NOISY, task="consistency", baseline="base.json", **options)
        cell.check(min_score=agreement, min_class_index=0.3)
        cell.check_baseline(max_drop=0)
        assert (cell.metric, cell.score, cell.index, cell.classes) == (
            "agreement",
            agreement,
            agreement,
            CLASSES,
        )
        with refused("no labels there is no accuracy"):
            cell.check(min_accuracy=0.1)


@pytest.mark.parametrize("strays", [0, 1])
def test_a_constant_model_is_not_consistent(strays):
    images, labels = tinted()
    images[:strays] = 255
    constant = tint(Then(lambda scores: torch.cat([scores[:, :1] * 0 + 9, scores[:, 1:]], 1)))
    with refused(f"answers 'red' for {60 - strays} of 60 clean images"):
        first_cell(constant, (images, labels), task="consistency").check(min_index=0.5)


def test_a_rare_answer_that_is_lost_fails_consistency():
    images, labels = tinted(900)
    kept = (labels == 0) | (np.arange(900) < 60) & (labels == 2)
    blind = tint(
        Then(lambda scores: scores - scores.new_tensor([0, 0, 9]) * (scores.sum(1, keepdim=True) < 11))
    )
    cell = first_cell(blind, (images[kept], labels[kept]), {"dimming": [0.3]}, task="consistency")
    with pytest.raises(AssertionError, match=r"balanced index 0.500"):
        cell.check(min_index=0.9)
