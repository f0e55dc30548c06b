"""The CUDA code, on tensors with a device and a shape but no values."""

from dataclasses import replace

import pytest
import torch

from robustcheck.corruptions.registry import CORRUPTIONS
from robustcheck.corruptions.suites import find_suite
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.training.augmenting import augment
from robustcheck.training.recipe import Recipe
from tests.devices.simulated import CUDA, fake_cuda

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available() or not torch.backends.cuda.is_built(), reason="needs torch for CUDA, and no GPU"
)
STRONGEST = {
    name: row[-1]
    for suite in ("sensor", "distortions", "imagenet-c")
    for name, row in find_suite(suite).rows.items()
}
# At most so many kernels, and so many copies to the host, for the 64 images of 224×224 that go at a time.
BUDGETS = {
    "brightness": (20, 0),
    "contrast": (20, 0),
    "defocus_blur": (120, 0),
    "dimming": (10, 0),
    "elastic_transform": (120, 1),
    "fog": (270, 1),
    "frost": (60, 1),
    "gaussian_blur": (20, 0),
    "gaussian_noise": (30, 1),
    "glass_blur": (120, 3),
    "impulse_noise": (30, 1),
    "jpeg_compression": (10, 1),
    "kernel_blur": (20, 0),
    "motion_blur": (150, 1),
    "pixelate": (60, 0),
    "rotation": (40, 1),
    "salt_and_pepper": (30, 1),
    "saturate": (30, 0),
    "shot_noise": (30, 1),
    "snow": (170, 1),
    "spatter": (60, 1),
    "speckle_noise": (40, 1),
    "zoom_blur": (20, 0),
}


def batch(count=64, side=224):
    return torch.empty(count, 3, side, side, dtype=torch.uint8, device=CUDA)


def test_a_tensor_on_the_wrong_device_is_caught():
    with fake_cuda() as counts:
        with pytest.raises(RuntimeError, match=r"different devices|same device"):
            batch() + torch.zeros(224)
        counts.clear()
        (batch() + 1).view(-1).sum().item()
    assert counts == {"kernels": 2, "to the host": 1}


@pytest.mark.parametrize("name", [name for name, each in CORRUPTIONS.items() if each.is_built_in])
def test_a_corruption_stays_on_the_device_and_within_its_budget(name):
    treatment = replace(STRONGEST[name], saved_at=None)
    with fake_cuda() as counts:
        result = treatment.apply(batch(), 0)
    assert (result.device, result.shape, result.dtype) == (CUDA, (64, 3, 224, 224), torch.uint8)
    kernels, copies = BUDGETS[name]
    assert 0 < counts["kernels"] <= kernels
    assert counts["to the host"] == copies


def test_water_and_the_jpeg_pass():
    with fake_cuda() as counts:
        assert find_suite("imagenet-c").treatment("spatter", 1).apply(batch(2, 32), 0).device == CUDA
    assert counts["to the host"] == 4  # the key, two maps of edges, and the pixels


@pytest.mark.parametrize("channels", ["rgb", "bgr", "grey"])
def test_preprocessing_never_waits_for_the_device(channels):
    steps = Preprocessing(input_size=(48, 48), interpolation="bicubic", channels=channels)
    with fake_cuda() as counts:
        inputs = steps(steps.before_corruption(batch(4, 32)))
    assert (inputs.device, inputs.shape[2:], counts["to the host"]) == (CUDA, (48, 48), 0)
    assert counts["kernels"] <= 20


def test_augmenting_never_waits_for_the_device():
    patch = {"size": 8, "sigma": 0.1}
    recipe = Recipe(architecture="a", data="b", epochs=1, flip=True, crop=4, cutout=8, patch_gaussian=patch)
    with fake_cuda() as counts:
        images = augment(batch(4, 32), recipe, (0.5, 0.5, 0.5))
    assert (images.device, counts["to the host"]) == (CUDA, 0)
