"""A fine-tuned ResNet-18 on CIFAR-10, which downloads unless --robust-data cifar10=PATH names a copy.

Each cell's bound is 0.85 × its index on the first 1,000 test images, less 0.03.
"""

import pytest

from benchmarks.bounds import by_severity

pytestmark = [
    pytest.mark.cifar10,
    pytest.mark.robustcheck(models=["zoo:cifar10-resnet18-quick"], data="cifar10", suite="distortions"),
]

BOUNDS = {
    "gaussian_noise": by_severity(0.82, 0.77, 0.59, 0.26, 0.16),
    "kernel_blur": by_severity(0.69, 0.51, 0.41, 0.34, 0.3),
    "rotation": by_severity(0.76, 0.71, 0.6, 0.37, 0.3),
    "dimming": by_severity(0.82, 0.8, 0.71, 0.36, 0.15),
    "jpeg_compression": by_severity(0.8, 0.8, 0.74, 0.73, 0.61),
}


def test_cell(robustness):
    robustness.check(min_index=BOUNDS, min_clean_accuracy=0.8)


def test_overall(robustness_summary):
    robustness_summary.check(min_index=0.65)
