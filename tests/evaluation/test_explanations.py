import numpy as np
import pytest
import torch

import robustcheck
from robustcheck.gates.breaking import LADDERS
from tests.toys import Then, Tint, first_cell, refused, tint, tinted, write_folders


class Picky(Tint):
    """Right only when its input is scaled as it was trained."""

    def __init__(self, mean, std):
        super().__init__()
        self.level = (113 / 255 - mean) / std

    def forward(self, images):
        scores = super().forward(images)
        return scores * ((scores.mean(1, keepdim=True) / 10 - self.level).abs() < 0.08) + scores.new_tensor(
            [0.01, 0, 0]
        )


def failure(model, data=None):
    with pytest.raises((AssertionError, robustcheck.RobustcheckError)) as caught:
        first_cell(model, data).check(min_index=0.5, min_clean_accuracy=0.9)
    return str(caught.value)


def test_a_relabelling_is_found(project):
    message = failure(tint(classes=["green", "blue", "red"]), write_folders(project))
    assert (
        "100% with the classes in another order: output 0 is 'red', output 1 is 'green', output 2 is 'blue'"
        in message
    )


def test_a_partial_relabelling_is_found_far_under_the_bound():
    images, labels = tinted(120)
    images[60:] //= 4  # three more classes, which are dark
    module = Then(
        lambda s: torch.cat([s * (s.sum(1, True) > 8), s * (s.sum(1, True) < 8)], 1)[:, [0, 1, 2, 3, 5, 4]]
    )
    message = failure(tint(module, classes=range(6)), (images, labels + 3 * (np.arange(120) >= 60)))
    assert "clean accuracy 0.667 < min_clean_accuracy 0.9" in message
    assert "output 4 is '5', output 5 is '4'" in message


def test_missing_and_doubled_normalisation_are_found():
    assert "100% on 60 clean images with mean=0.5, std=0.5 (normalisation may be missing" in failure(
        tint(Picky(0.5, 0.5))
    )
    assert "with mean=0, std=1 (the model may normalise by itself" in failure(
        tint(Picky(0, 1), mean=0.5, std=0.5)
    )


def test_swapped_channels_are_found_and_can_be_fixed():
    module = Then(lambda scores: scores.flip(1))
    assert 'with channels="bgr"' in failure(tint(module))
    assert first_cell(tint(module, channels="bgr")).clean_accuracy == 1


def test_no_cause_is_made_up_for_a_model_that_guesses():
    module = Then(lambda scores: (scores.sum(1, keepdim=True) * scores.new_tensor(range(1, 61)) * 977).sin())
    message = failure(tint(module, classes=None), (tinted()[0], np.arange(60)))
    assert "Likely causes" in message
    assert "Accuracy is" not in message


def test_a_failed_bound_names_classes_and_files(project):
    shy = Then(
        lambda s: s + s.new_tensor([0, 0, 1.2]) * (s.sum(1, keepdim=True) < 8) * s.new_tensor(range(3))
    )
    with pytest.raises(
        AssertionError, match=r"(?s)red: 20 -> 0 of 20 right, taken for blue \(20\).*green/001.png"
    ):
        first_cell(tint(shy), write_folders(project), {"dimming": [0.5]}).check(min_index=0.9)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("gaussian_noise", "sigma"), ("salt_and_pepper", "density"), ("contrast", "factor")],
)
def test_a_breaking_point_lies_between_a_strength_that_holds_and_one_that_does_not(name, parameter):
    module = Then(lambda s: s * (s.std(1, keepdim=True) > 0.3))
    images, labels = tinted()
    images[:, :6] = images[:, 7:] = 100  # Contrast keeps each channel's mean, so only the centre is tinted.
    summary = robustcheck.evaluate([tint(module)], (images, labels), {"dimming": [0]}).summaries["tint"]
    before = module.seen
    point = summary.breaking_point(name, min_index=0.8)
    assert module.seen - before <= 13 * 60
    cells = robustcheck.evaluate(
        [tint(module)], summary.subject.data, {name: [point.holds, point.breaks]}
    ).cells
    assert cells[0].index >= 0.8 > cells[1].index
    assert LADDERS[name].index(point.breaks) == LADDERS[name].index(point.holds) + 1
    assert f"to {parameter} {point.holds} and breaks at {parameter} {point.breaks}" in str(point)
    point.check(holds_to=point.holds)
    with pytest.raises(AssertionError, match="short of"):
        point.check(holds_to=point.breaks)


def test_breaking_points_at_the_ends_and_refusals():
    summary = robustcheck.evaluate([tint()], tinted(), {"dimming": [0]}).summaries["tint"]
    never, always = (
        summary.breaking_point("rotation", min_index=0.9),
        summary.breaking_point("rotation", min_index=1.1),
    )
    assert (never.holds, never.breaks, always.holds, always.breaks) == (90, None, None, 0)
    assert summary.breaking_point("dimming", min_index=0.9, values=[0.1, 0.5, 1]).holds == 0.5
    with refused("fog has no one scale of strength"):
        summary.breaking_point("fog", min_index=0.5)
    assert summary.breaking_point("rotation", min_index=0.9, values=np.arange(0, 50, 10)).holds == 40
    for values in ([0.1, 0.5, 0.2], [1, 0.5, 0.2], [0.5], []):
        with refused("numbers in order"):
            summary.breaking_point("dimming", min_index=0.5, values=values)
