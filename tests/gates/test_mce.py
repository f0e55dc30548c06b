from collections import namedtuple
from statistics import mean

import pytest
import torch

import robustcheck
from robustcheck.gates.mce import ALEXNET_ERRORS, Reference, alexnet, mean_corruption_error
from tests.toys import Then, refused, tint, tinted, write_folders

# RobustBench's errors on 5,000 ImageNet-C images, summed over the five severities.
RESNET50 = {
    "gaussian_noise": 3.4268,
    "shot_noise": 3.5452,
    "impulse_noise": 3.7006,
    "defocus_blur": 3.0548,
    "glass_blur": 3.6616,
    "motion_blur": 3.0934,
    "zoom_blur": 3.1842,
    "snow": 3.3924,
    "frost": 3.1342,
    "fog": 2.725,
    "brightness": 1.6078,
    "contrast": 3.0448,
    "elastic_transform": 2.7522,
    "pixelate": 2.757,
    "jpeg_compression": 2.3078,
}
ALEXNET = {
    "gaussian_noise": 4.408,
    "shot_noise": 4.4416,
    "impulse_noise": 4.5862,
    "defocus_blur": 4.1102,
    "glass_blur": 4.154,
    "motion_blur": 3.9362,
    "zoom_blur": 3.9786,
    "snow": 4.34,
    "frost": 4.1574,
    "fog": 4.1182,
    "brightness": 2.7924,
    "contrast": 4.2716,
    "elastic_transform": 3.2402,
    "pixelate": 3.5928,
    "jpeg_compression": 3.034,
}
SUITE = {"gaussian_noise": [0.2, 0.4], "salt_and_pepper": [0.5]}


Comparison = namedtuple("Comparison", "corruption accuracy clean_score reference")


def test_robustbenchs_resnet50():
    cells = [
        Comparison(name, 1 - RESNET50[name] / 5, 0, Reference("alexnet", 1 - ALEXNET[name] / 5, 0))
        for name in RESNET50
    ]
    assert round(100 * mean(cell.accuracy for cell in cells), 2) == 39.48
    assert round(mean_corruption_error(cells, [cell.accuracy for cell in cells]), 2) == 76.38


def test_alexnets_table_is_near_robustbenchs_run_of_it():
    assert {name: sum(ALEXNET_ERRORS[name]) for name in ALEXNET} == pytest.approx(ALEXNET, abs=0.04)


def test_relative_mce_takes_off_each_clean_error():
    cells = [
        Comparison("fog", 0.6, 0.8, Reference("r", 0.1, 0.5)),
        Comparison("fog", 0.4, 0.8, Reference("r", 0.1, 0.5)),
    ]
    assert mean_corruption_error(cells, [cell.accuracy for cell in cells]) == pytest.approx(100 * 1.0 / 1.8)
    assert mean_corruption_error(cells, [cell.accuracy for cell in cells], relative=True) == pytest.approx(
        100 * 0.6 / 0.8
    )


def weak():
    return tint(Then(lambda scores: scores + scores.new_tensor([1.0, 0, 0])), name="weak")


def test_against_a_named_reference():
    evaluation = robustcheck.evaluate([tint(), weak()], tinted(), SUITE, reference="weak")
    ours, theirs = ([1 - cell.accuracy for cell in each.cells] for each in evaluation.summaries.values())
    expected = 50 * (sum(ours[:2]) / sum(theirs[:2]) + ours[2] / theirs[2])
    summary = evaluation.summaries["tint"]
    assert (summary.mce, evaluation.summaries["weak"].mce) == pytest.approx((expected, 100))
    assert evaluation.to_dict()["grids"][0]["mce"] == summary.mce
    summary.check(max_mce=expected + 0.01)
    with pytest.raises(AssertionError, match=f"mCE {expected:.3f} > max_mce"):
        summary.check(max_mce=expected - 0.01)
    with refused("must be one number"):
        summary.check(max_mce={"noise": 100})


def test_imagenet_is_held_against_alexnet(project):
    write_folders(project, *tinted(12), names=["n01440764", "n01443537", "n01484850"])
    model = tint(Then(lambda scores: torch.nn.functional.pad(scores, (0, 997))), classes=None)
    evaluation = robustcheck.evaluate([model], project, "imagenet-c")
    errors = dict.fromkeys(RESNET50, 0)
    for cell in evaluation.cells:
        errors[cell.corruption] += 1 - cell.accuracy
    expected = 100 * mean(error / sum(ALEXNET_ERRORS[name]) for name, error in errors.items())
    assert evaluation.summaries["tint"].mce == pytest.approx(expected)
    assert f"mCE {expected:.1f}" in str(evaluation)
    assert alexnet("fog", 1).clean_accuracy == pytest.approx(0.565)
    with refused("needs a reference model"):
        robustcheck.evaluate([model], project, "imagenet-c", mask_absent_classes=True).summaries[
            "tint"
        ].check(max_mce=99)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": SUITE}, "needs a reference model"),
        ({"suite": SUITE, "reference": weak(), "severities": [1]}, "this grid is a part"),
        ({"suite": {"dimming": [0.1]}, "reference": "tint"}, "makes no error under dimming"),
    ],
)
def test_no_other_figure_is_called_mce(options, message):
    evaluation = robustcheck.evaluate([tint()], tinted(), **options)
    with refused(message):
        evaluation.summaries["tint"].check(max_mce=1000)
    assert "mCE" not in str(evaluation)
