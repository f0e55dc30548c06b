import numpy as np

import robustcheck
from robustcheck.corruptions.treatment import Treatment
from robustcheck.gates.evaluator import Evaluator
from robustcheck.settings import Settings
from tests.toys import NOISE, Tint, first_cell, tint, tinted


def test_a_pass_can_be_extended_without_repeating_an_image(project):
    module = Tint()
    subject = Evaluator(Settings(project)).subject(tint(module), tinted())
    assert subject.clean.images == module.seen == 60
    noise = Treatment.of("gaussian_noise", 0.5)
    assert [subject.measure(noise, np.arange(count)).images for count in (20, 10, 60)] == [20, 10, 60]
    assert module.seen == 120
    whole = first_cell(suite={"gaussian_noise": [0.5]})
    assert np.array_equal(subject.measure(noise).correct, whole.corrupted.correct)


def test_the_seed_decides_the_noise():
    losses = [first_cell(suite={"gaussian_noise": [0.5]}, seed=seed).loss for seed in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2]


def test_evaluate_takes_lone_values_and_prints_the_table():
    evaluation = robustcheck.evaluate(
        models=tint(), data=tinted(), suite=NOISE, corruptions="gaussian_noise", severities=1
    )
    assert [(cell.corruption, cell.severity, cell.index) for cell in evaluation.cells] == [
        ("gaussian_noise", 1, 1)
    ]
    assert "gaussian_noise  100.0 1.00" in str(evaluation)
