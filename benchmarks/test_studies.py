"""The two papers' studies in their reduced forms, and the full ones that need a GPU.

The bounds are the papers' findings, with room for a smaller network and a shorter schedule.
"""

import pytest


def check_clean_accuracy(study):
    for sweep in study.sweeps:
        assert sweep.doses[0].clean_accuracy.mean >= 0.9, sweep.recipe


def check_pollution(study, corruption):
    tenth = study.at(corruption, 3, pollution=0.1)
    assert tenth.gain >= 0.2
    assert tenth.clean_cost <= 0.05


each_corruption = pytest.mark.parametrize(
    "corruption", ["gaussian_noise", "salt_and_pepper", "gaussian_blur"]
)


@pytest.mark.architecture
@pytest.mark.robustcheck(study="architecture-64")
@pytest.mark.parametrize("recipe", ["cifar10-resnet18-64", "cifar10-efficientnet-b0-64"])
def test_the_papers_recipe_reaches_ninety_percent(robustness_study, recipe):
    assert robustness_study.at("dimming", 1, recipe=recipe).clean_accuracy.mean >= 0.9


@pytest.mark.pollution
@pytest.mark.robustcheck(study="pollution-tiny")
@each_corruption
def test_a_tenth_lifts_corrupted_accuracy_at_little_cost(robustness_study, corruption):
    check_pollution(robustness_study, corruption)


@pytest.mark.full_studies
class TestInFull:
    @pytest.mark.robustcheck(study="architecture")
    def test_architecture(self, robustness_study):
        check_clean_accuracy(robustness_study)

    @pytest.mark.robustcheck(study="pollution")
    @each_corruption
    def test_pollution(self, robustness_study, corruption):
        check_pollution(robustness_study, corruption)

    @pytest.mark.robustcheck(study="pollution-200-epochs")
    def test_longer_training(self, robustness_study):
        check_clean_accuracy(robustness_study)
