"""A team's metric, thresholds, bounds on classes and slices, against scikit-learn and plain loops."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as reference

import robustcheck
from robustcheck.cli import main
from robustcheck.stats.ranking import Ranking, levels_of
from robustcheck.tasks.classification import ClassOutcomes
from tests.toys import CLASSES, Pure, Then, Tint, first_cell, images_run, refused, tint, tinted, write_folders

NOISY = {"gaussian_noise": [0.2]}
FAINT = {"gaussian_noise": [0.01]}


def centred():
    """Reads the pixel that Tint does, and can be cached."""
    (module := Pure()).place = 6
    return tint(module)


def outputs_of(images, sigma=0.2):
    noisy = robustcheck.corrupt(torch.tensor(images).permute(0, 3, 1, 2), "gaussian_noise", sigma=sigma)
    return Tint()(noisy / 255).detach().numpy()


def uneven(count=300):
    images, labels = tinted(count)
    kept = (labels != 2) | (np.arange(count) < count // 3)
    return images[kept], labels[kept]


def shares(outputs):
    return softmax(outputs.astype(float), 1)


def kappa(targets, outputs):
    return reference.cohen_kappa_score(targets, outputs.argmax(1))


EXPECTED = {
    "balanced_accuracy": lambda y, out: reference.balanced_accuracy_score(y, out.argmax(1)),
    "f1": lambda y, out: reference.f1_score(y, out.argmax(1), average="macro"),
    "auroc": lambda y, out: reference.roc_auc_score(y, shares(out), multi_class="ovr"),
    "map": lambda y, out: reference.average_precision_score(np.eye(3)[y], shares(out)),
    kappa: kappa,
}


@pytest.mark.parametrize("metric", EXPECTED)
def test_a_metric_equals_scikit_learns_and_serves_bounds_baselines_and_saved_results(project, metric):
    data = images, labels = uneven()
    expected = EXPECTED[metric](labels, outputs_of(images))
    result = robustcheck.evaluate([centred()], data, NOISY, metric=metric, report="old")
    result.save_baseline("base.json")
    for options in ({}, {"results": "old"}):
        cell = first_cell(centred(), data, NOISY, metric=metric, baseline="base.json", **options)
        assert (cell.score, cell.clean_score, cell.index) == pytest.approx((expected, 1, expected))
        low, high = cell.index_interval
        assert expected - 0.15 < low < expected - 0.01 < expected + 0.01 < high < expected + 0.15
        cell.check(min_score=expected - 1e-6, min_clean_score=0.99)
        cell.check_baseline(max_drop=0)
        with pytest.raises(AssertionError, match="but its 95% interval"):
            cell.check(min_index=expected - 0.005, confidence=0.95)
    (record,) = json.loads((project / "old/results.json").read_text())["cells"]
    assert (record["metric"], record["score"], record["clean_accuracy"]) == (cell.metric, cell.score, 1)
    worse = Then(lambda scores: scores + 30 * (scores * 1000).sin() * (scores.std(1, keepdim=True) > 1.5))
    cell = first_cell(tint(worse), data, NOISY, metric=metric, baseline="base.json", report="new")
    with pytest.raises(AssertionError, match=r"(?s)drop 0\.\d+ > max_drop 0.02.*Sampling noise is unlikely"):
        cell.check_baseline(max_drop=0.02)
    assert [main(["compare", "old", each, "--max-drop=0.02"]) for each in ("old", "new")] == [0, 1]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=2, max_size=40), st.floats(0.05, 1))
def test_rankings_with_ties_equal_scikit_learns(pairs, least):
    truths, scores = np.array([(True, 2), (False, 3), *pairs]).T
    ranking = Ranking.of(truths[:, None] > 0, levels_of(scores[:, None]))
    assert ranking.aurocs()[0] == pytest.approx(reference.roc_auc_score(truths, scores))
    assert ranking.average_precisions()[0] == pytest.approx(reference.average_precision_score(truths, scores))
    precisions, recalls, _ = reference.precision_recall_curve(truths, scores)
    assert ranking.recalls_at(least)[0] == pytest.approx(recalls[precisions >= least].max())


def test_bootstrap_intervals_cover_what_they_say_and_copies_narrow_none():
    random, targets = np.random.default_rng(0), np.repeat([0, 1], [150, 50])

    def interval(repeats=1):
        answers = np.where(random.random(200) < np.where(targets, 0.6, 0.9), targets, 1 - targets)
        columns = {"target": targets, "predicted": answers, "correct": answers == targets}
        columns["seed"] = random.integers(2**63, size=200).astype(np.uint64)
        outcomes = ClassOutcomes({name: np.tile(each, repeats) for name, each in columns.items()}, ["a", "b"])
        outcomes._draw_count = 32  # the fewest that it takes
        return outcomes.balanced_accuracy_interval

    found = np.array([interval() for _ in range(300)])
    assert np.mean((found[:, 0] < 0.75) & (found[:, 1] > 0.75)) > 0.92
    assert np.diff([interval(4) for _ in range(30)]).mean() == pytest.approx(np.diff(found).mean(), rel=0.15)


def test_a_perfect_score_on_few_images_is_no_certainty():
    with pytest.raises(AssertionError, match="but its 95% interval"):
        first_cell(data=tinted(15), metric="auroc").check(min_score=0.9, confidence=0.95)


def test_outputs_are_kept_only_where_a_metric_needs_them():
    images, labels = uneven()
    for metric, more in ((None, len(labels)), ("auroc", 0)):
        cell = first_cell(centred(), (images, labels), NOISY, metric=metric, cache=False)
        before = cell.subject.passes.scorer.images_run
        ours = sorted(zip(cell.targets.tolist(), cell.outputs.tolist(), strict=True))
        assert ours == sorted(zip(labels.tolist(), outputs_of(images).tolist(), strict=True))
        assert cell.subject.passes.scorer.images_run - before == more
    runs = [robustcheck.evaluate([centred()], (images, labels), NOISY, metric=m) for m in ("auroc", kappa)]
    assert [images_run(each.to_dict()) for each in runs] == [2 * len(labels), 0]


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("auc_roc", "Did you mean 'auroc'"),
        ("loss", "Unknown metric 'loss'"),
        (reference.accuracy_score, r"outputs of shape \(60, 3\), whose answers are outputs.argmax"),
        (lambda targets, outputs: 97.0, "must give a fraction"),
        (lambda targets, outputs: float("nan"), "has no value"),
    ],
)
def test_a_metric_that_cannot_serve_is_refused(metric, message):
    with refused(message):
        first_cell(metric=metric)


def test_an_edited_metric_is_not_held_to_its_old_baseline():
    def top(targets, outputs, k):
        return np.mean((np.argsort(-outputs)[:, :k] == targets[:, None]).any(1))

    robustcheck.evaluate([tint()], tinted(), NOISY, metric=partial(top, k=1)).save_baseline("base.json")
    with refused("the code of the metric top has changed"):
        first_cell(suite=NOISY, metric=partial(top, k=2), baseline="base.json").check_baseline(max_drop=0)


def test_another_metric_is_compared_on_all_the_baselines_images_and_no_others():
    images, labels = tinted(120)
    robustcheck.evaluate([tint()], (images[:90], labels[:90]), NOISY, metric="f1").save_baseline("b.json")
    first_cell(data=(images, labels), suite=NOISY, metric="f1", baseline="b.json").check_baseline(max_drop=0)
    with refused("only on all the baseline's images, and this run lacks 1"):
        first_cell(None, (images[1:], labels[1:]), NOISY, metric="f1", baseline="b.json").check_baseline(
            max_drop=0.5
        )


@pytest.mark.parametrize("metric", ["auroc", "map", "f1", kappa, lambda targets, outputs: 0.9])
@pytest.mark.parametrize(
    "scores", [lambda s: s * 0 - 1, lambda s: (s * 1e4).sin() * 9], ids=["constant", "random"]
)
def test_a_model_at_chance_passes_by_no_metric(metric, scores):
    with refused("has no index"):
        first_cell(tint(Then(scores)), metric=metric).check(min_index=0)


def binary(shift=0.0, **details):
    """Scores how blue an image is."""
    lone = Then(lambda scores: scores[:, 2:] - scores[:, :2].mean(1, keepdim=True) + shift)
    images, labels = tinted(300)
    return tint(lone, classes=["ok", "defect"], **details), (images, (labels == 2) * 1)


def test_a_threshold_decides_and_recall_at_a_precision_needs_none():
    model, (images, labels) = binary(threshold=0.8)
    outputs = outputs_of(images)
    chances = expit((outputs[:, 2] - outputs[:, :2].mean(1)).astype(float))
    cell = first_cell(model, (images, labels), NOISY, metric=robustcheck.recall_at_precision(0.6, "defect"))
    assert np.array_equal(cell.confusion_matrix, reference.confusion_matrix(labels, chances >= 0.8))
    precisions, recalls, _ = reference.precision_recall_curve(labels, chances)
    assert (
        cell.score
        == cell.recall_at_precision(0.6, "defect")
        == pytest.approx(recalls[precisions >= 0.6].max())
    )
    assert cell.auroc == pytest.approx(reference.roc_auc_score(labels, chances))
    named = first_cell(tint(threshold={"blue": 0.1}), tinted(300), NOISY)
    assert named.confusion_matrix[:, 2].sum() == (shares(outputs)[:, 2] >= 0.1).sum()
    with refused("must name the one class"):
        first_cell(tint(threshold=0.3))


def test_scores_that_rank_well_pass_by_auroc_but_not_by_the_commonest_answer():
    cell = first_cell(*binary(shift=-20), FAINT, metric="auroc")
    cell.check(min_score=0.99)
    with refused("passes no bound on accuracy"):
        cell.check(min_accuracy=0.6)
    with pytest.raises(AssertionError, match=r"recall of defect 0.000 < min_recall 0.5"):
        cell.check(min_recall={"defect": 0.5})


def test_bounds_on_classes():
    images, labels = uneven()
    recalls = reference.recall_score(labels, outputs_of(images).argmax(1), average=None)
    result = robustcheck.evaluate([tint()], (images, labels), NOISY)
    for judged in (result.cells[0], result.summaries["tint"]):
        judged.check(min_recall=recalls.min(), min_class_index=dict(zip(CLASSES, recalls, strict=True)))
        with pytest.raises(
            AssertionError, match=f"recall of {CLASSES[recalls.argmin()]} {recalls.min():.3f} <"
        ):
            judged.check(min_recall=recalls.min() + 0.001)
        with pytest.raises(AssertionError, match="class index of green"):
            judged.check(min_class_index={"green": {"noise": recalls[1] + 0.001}})
        with refused("Did you mean 'green'"):
            judged.check(min_recall={"grene": 0.1})


def test_a_small_class_is_named_unless_it_is_clearly_under():
    images, labels = tinted()
    data = images[(kept := (labels != 2) | (np.arange(60) < 15))], labels[kept]
    result = robustcheck.evaluate([tint()], data, FAINT)
    result.cells[0].check(min_recall=0.9)
    assert "Too small to judge by min_recall, with under 10 images: blue (5)." in str(result)
    with refused(r"blue \(5\). So that bound would check nothing"):
        result.cells[0].check(min_recall={"blue": 0.9})
    blind = tint(Then(lambda scores: scores * scores.new_tensor([1, 1, 0])))
    with pytest.raises(AssertionError, match=r"recall of blue 0.000"):
        first_cell(blind, data, FAINT).check(min_recall=0.9)


def test_a_class_that_falls_while_the_mean_holds_fails_max_class_drop():
    robustcheck.evaluate([tint()], uneven(), NOISY).save_baseline("base.json")
    shy = tint(Then(lambda scores: scores - scores.new_tensor([0, 0, 0.8])))
    first_cell(None, uneven(), NOISY, baseline="base.json").check_baseline(max_class_drop=0)
    cell = first_cell(shy, uneven(), NOISY, baseline="base.json")
    cell.check_baseline(max_drop=0.01)
    before = first_cell(None, uneven(), NOISY).accuracy_by_class["blue"]
    drop = before - cell.accuracy_by_class["blue"]
    with pytest.raises(AssertionError, match=f"drop in recall of blue {drop:.3f} > max_class_drop 0.05"):
        cell.check_baseline(max_class_drop=0.05)


def half(image):
    return "early" if int(image[-7:-4]) < 60 else "late"


@pytest.mark.parametrize("metric", ["accuracy", "auroc"])
def test_slices_have_figures_bounds_baselines_and_a_place_in_the_report(project, metric):
    images, labels = tinted(120)
    options = {"suite": NOISY, "metric": metric, "slices": {"time": half}}
    robustcheck.evaluate([tint()], write_folders(project / "val", images, labels), **options).save_baseline(
        "b.json"
    )
    late = outputs_of(images)[60:]
    expected = EXPECTED.get(metric, lambda y, out: np.mean(out.argmax(1) == y))(labels[60:], late)
    for more in ({"report": "out"}, {"results": "out"}):
        result = robustcheck.evaluate([tint()], "val", baseline="b.json", **options, **more)
        for part in (result.cells[0].slices["time"]["late"], result.summaries["tint"].slices["time"]["late"]):
            part.check(min_score=expected - 1e-6, min_index=expected - 0.1)
            part.check_baseline(max_drop=0, max_class_drop=0)
            with pytest.raises(
                AssertionError, match=f"time late (mean )?{metric} {expected:.3f}\\d* < min_score"
            ):
                part.check(min_score=expected + 0.01)
        assert [test["outcome"] for test in result.to_dict()["tests"]] == ["failed"] * 2
    scores = {value: part.score for value, part in result.cells[0].slices["time"].items()}
    assert f"The worst slice is time {min(scores, key=scores.get)}" in (project / "out/report.md").read_text(
        "utf-8"
    )
    with refused("Did you mean 'late'"):
        result.cells[0].slices["time"]["lates"]
    with refused("another recipe, checkpoint, details, images, metric or slices"):
        robustcheck.evaluate(
            [tint()], "val", results="out", **options | {"slices": {"time": lambda image: "late"}}
        )


def test_a_slice_at_chance_has_no_index_and_one_of_a_single_class_no_auroc(project):
    images, labels = tinted(120)
    images[60:] = 100 + np.random.default_rng(0).integers(0, 30, images[60:].shape)
    slices = {"time": half, "folder": lambda image: image.partition("/")[0]}
    cell = first_cell(
        data=write_folders(project / "val", images, labels), slices=slices, metric="auroc", report="out"
    )
    with refused("has no index on time late"):
        cell.slices["time"]["late"].check(min_index=0.5)
    with refused("folder red has no value"):
        cell.slices["folder"]["red"].check(min_score=0.5)


GATE = """
def test_cell(robustness):
    robustness.check(min_score=0.3)
    robustness.check_baseline(max_drop=0.1)
"""


def test_shards_and_junit_carry_the_metric(gate):
    gate.write(GATE, metric="'auroc'", slices="{'all': lambda image: 1}")
    gate.run("--robust-save-baseline=base.json").assert_outcomes(passed=4)
    whole = gate.results["grids"][0]
    for severity in (1, 2):
        options = (
            f"--robust-severities={severity}",
            f"--robust-report=shards/{severity}",
            "--junitxml=junit.xml",
        )
        gate.pytester.runpytest(*options, "--robust-baseline=base.json").assert_outcomes(
            passed=2, deselected=2
        )
    assert '<property name="metric" value="auroc"' in (gate.path / "junit.xml").read_text()
    assert main(["merge", "shards", "--output=out"]) == 0
    assert all(gate.results["grids"][0][key] == whole[key] for key in ("mean_auroc", "mean_index_interval"))


@pytest.mark.parametrize("first", ["", "@pytest.mark.xfail(strict=False)"])
def test_a_drop_on_the_clean_images_fails_once_and_the_cells_point_to_it(gate, first):
    body = f"{first}\ndef test_cell(robustness): robustness.check_baseline(max_drop=0.1)"
    gate.write(body).run("--robust-save-baseline=base.json")
    # Wrong on one class, but only where the image is untouched.
    spoilt = "lambda x: x[:, :, 6, 6] * 10 - 9 * torch.eye(3)[2] * (x.amax((1, 2, 3)) > 0.57)[:, None]"
    model = f"[robustcheck.Model(predict={spoilt}, name='tint', mean=0, std=1, classes=CLASSES)]"
    result = gate.write(body, models=model, suite="{'dimming': [0.1, 0.2]}").run(
        "--robust-baseline=base.json", "--robust-device=cpu"
    )
    assert (result.ret, result.parseoutcomes()["failed"]) == (1, 1)
    result.stdout.fnmatch_lines(
        ["*The clean images of tint fell too, which fails once: clean accuracy drop*"]
    )
