"""A fine-tuned ResNet-18 on CIFAR-10, which downloads unless --robust-data cifar10=PATH names a copy."""

import pytest

pytestmark = [
    pytest.mark.cifar10,
    pytest.mark.robustcheck(models=["zoo:cifar10-resnet18-quick"], data="cifar10", suite="distortions"),
]


def test_cell(robustness):
    robustness.check(min_clean_accuracy=0.7)
