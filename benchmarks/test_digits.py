"""The default gate: three models trained on handwritten digits, with no network and no GPU.

Another processor trains to other weights, much as another seed does. So each bound lies under the
lowest figure of six seeds (model_zoo/README.md), by a margin that grows with their spread.
"""

import pytest

RESNET = "zoo:digits-resnet18"
EFFICIENTNET = "zoo:digits-efficientnet-b0"
POLLUTED = "zoo:digits-resnet18-polluted"

pytestmark = pytest.mark.robustcheck(data="digits")


# Past severity 3 these models near chance in most rows, where a bound would say nothing.
@pytest.mark.robustcheck(models=[RESNET], suite="distortions", severities=[1, 2, 3])
class TestResNet:
    def test_cell(self, robustness):
        robustness.check(
            min_clean_accuracy=0.95,
            min_index={
                "gaussian_noise": {1: 0.96, 2: 0.93, 3: 0.65},
                "kernel_blur": 0.95,
                "rotation": {1: 0.95, 2: 0.9, 3: 0.83},
                "dimming": {1: 0.9, 2: 0.75, 3: 0.15},
                "jpeg_compression": 0.96,
            },
        )

    def test_overall(self, robustness_summary):
        robustness_summary.check(min_index=0.88)


@pytest.mark.robustcheck(models=[EFFICIENTNET], suite="distortions", severities=[1, 2, 3])
class TestEfficientNet:
    def test_cell(self, robustness):
        robustness.check(
            min_clean_accuracy=0.88,
            min_index={
                "gaussian_noise": {1: 0.94, 2: 0.82, 3: 0.3},
                "kernel_blur": {1: 0.94, 2: 0.9, 3: 0.82},
                "rotation": {1: 0.88, 2: 0.74, 3: 0.55},
                "dimming": {1: 0.76, 2: 0.35, 3: 0.13},
                "jpeg_compression": 0.94,
            },
        )

    def test_overall(self, robustness_summary):
        robustness_summary.check(min_index=0.78)


@pytest.mark.robustcheck(suite="sensor")
class TestPollution:
    """Noise on a tenth of the training images buys robustness that clean training lacks."""

    @pytest.mark.robustcheck(models=[POLLUTED])
    def test_polluted(self, robustness):
        robustness.check(min_clean_accuracy=0.95, min_index={1: 0.93, 2: 0.88, 3: 0.7})

    @pytest.mark.robustcheck(
        models=[RESNET], corruptions=["gaussian_noise", "salt_and_pepper"], severities=[3]
    )
    def test_clean_training_falls_far_short(self, robustness):
        assert robustness.index < 0.5
