"""Published ImageNet models on class folders named by synset: --robust-data imagenet=PATH.

Each cell's bound is 0.85 × its index on 500 ImageNet photographs, less 0.03, which leaves room for another
sample. For imagenet-c that index is the original generator's. It is 0 where the model is all but lost.
"""

import pytest

from benchmarks.bounds import by_severity

RESNET = "timm:resnet18.tv_in1k"
EFFICIENTNET = "timm:efficientnet_b0.ra_in1k"

pytestmark = [pytest.mark.imagenet, pytest.mark.robustcheck(data="imagenet")]

DISTORTIONS = {
    RESNET: {
        "gaussian_noise": by_severity(0.81, 0.71, 0.49, 0.14, 0.01),
        "kernel_blur": by_severity(0.79, 0.75, 0.67, 0.6, 0.57),
        "rotation": by_severity(0.76, 0.73, 0.67, 0.52, 0.43),
        "dimming": by_severity(0.81, 0.79, 0.75, 0.6, 0.38),
        "jpeg_compression": by_severity(0.78, 0.75, 0.71, 0.66, 0.5),
    },
    EFFICIENTNET: {
        "gaussian_noise": by_severity(0.8, 0.76, 0.66, 0.27, 0.05),
        "kernel_blur": by_severity(0.77, 0.73, 0.68, 0.61, 0.55),
        "rotation": by_severity(0.77, 0.74, 0.74, 0.68, 0.54),
        "dimming": by_severity(0.81, 0.8, 0.79, 0.68, 0.48),
        "jpeg_compression": by_severity(0.78, 0.77, 0.74, 0.7, 0.57),
    },
}
IMAGENET_C = {
    "gaussian_noise": by_severity(0.55, 0.4, 0.21, 0.04, 0),
    "shot_noise": by_severity(0.53, 0.38, 0.17, 0.03, 0),
    "impulse_noise": by_severity(0.38, 0.24, 0.15, 0.04, 0),
    "defocus_blur": by_severity(0.59, 0.5, 0.34, 0.19, 0.1),
    "glass_blur": by_severity(0.56, 0.42, 0.14, 0.11, 0.07),
    "motion_blur": by_severity(0.66, 0.5, 0.32, 0.19, 0.13),
    "zoom_blur": by_severity(0.51, 0.39, 0.29, 0.22, 0.17),
    "snow": by_severity(0.55, 0.24, 0.3, 0.16, 0.1),
    "frost": by_severity(0.62, 0.38, 0.23, 0.24, 0.14),
    "fog": by_severity(0.61, 0.54, 0.39, 0.31, 0.13),
    "brightness": by_severity(0.78, 0.76, 0.74, 0.66, 0.55),
    "contrast": by_severity(0.66, 0.58, 0.41, 0.12, 0.01),
    "elastic_transform": by_severity(0.7, 0.41, 0.6, 0.45, 0.16),
    "pixelate": by_severity(0.71, 0.71, 0.49, 0.3, 0.27),
    "jpeg_compression": by_severity(0.69, 0.63, 0.61, 0.51, 0.36),
}
EXTRAS = {
    "speckle_noise": by_severity(0.58, 0.48, 0.22, 0.14, 0.07),
    "gaussian_blur": by_severity(0.73, 0.55, 0.41, 0.28, 0.09),
    "spatter": by_severity(0.76, 0.62, 0.47, 0.28, 0.17),
    "saturate": by_severity(0.69, 0.64, 0.76, 0.59, 0.37),
}


@pytest.mark.robustcheck(models=[RESNET, EFFICIENTNET], suite="distortions")
class TestDistortions:
    def test_cell(self, robustness):
        robustness.check(min_index=DISTORTIONS[robustness.model], min_clean_accuracy=0.65)

    def test_overall(self, robustness_summary):
        robustness_summary.check(min_index=0.7)


@pytest.mark.robustcheck(models=[RESNET], suite="imagenet-c")
class TestImageNetC:
    def test_cell(self, robustness):
        robustness.check(min_index=IMAGENET_C, min_clean_accuracy=0.65)

    def test_overall(self, robustness_summary):
        groups = {"noise": 0.25, "blur": 0.35, "weather": 0.45, "digital": 0.5}
        robustness_summary.check(min_index=groups, max_mce=88)


@pytest.mark.robustcheck(models=[RESNET], suite="imagenet-c", corruptions=list(EXTRAS))
def test_extras(robustness):
    robustness.check(min_index=EXTRAS)
