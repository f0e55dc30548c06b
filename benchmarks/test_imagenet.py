"""Published ImageNet models on a folder of synset folders: --robust-data imagenet=PATH."""

import pytest

RESNET = "timm:resnet18.tv_in1k"
EFFICIENTNET = "timm:efficientnet_b0.ra_in1k"

pytestmark = [pytest.mark.imagenet, pytest.mark.robustcheck(data="imagenet")]


@pytest.mark.robustcheck(models=[RESNET, EFFICIENTNET], suite="distortions")
class TestDistortions:
    def test_cell(self, robustness):
        robustness.check(min_clean_accuracy=0.65)
