"""Each corruption against its definition, worked out by another library or by statistics."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torchvision.transforms.v2 import functional as tv

from robustcheck import corrupt
from tests.toys import noise_images

GREY = torch.full((1, 3, 200, 200), 128, dtype=torch.uint8)


def gap(first, second):
    return np.abs(np.asarray(first, dtype=float) - np.asarray(second, dtype=float))


def test_gaussian_noise_is_normal_independent_and_rounded_down():
    noise = corrupt(GREY, "gaussian_noise", sigma=0.1)[0].double() - 128
    assert noise.std() == pytest.approx(25.5, rel=0.01)
    assert noise.mean() == pytest.approx(-0.5, abs=0.25)
    assert ((noise + 0.5).abs() < 25).double().mean() == pytest.approx(0.673, abs=0.005)
    shifted = [noise, noise.roll(1, 0), noise.roll(1, 1), noise.roll(1, 2), noise.roll(4, 2)]
    assert torch.corrcoef(torch.stack(shifted).flatten(1))[0, 1:].abs().max() < 0.015


def test_salt_and_pepper_turns_whole_pixels():
    result = corrupt(GREY, "salt_and_pepper", density=0.2)[0]
    assert (result == result[0]).all()
    shares = [(result == level).double().mean() for level in (0, 128, 255)]
    assert shares == pytest.approx([0.1, 0.8, 0.1], abs=0.006)
    assert set(corrupt(GREY, "salt_and_pepper", density=1).unique().tolist()) == {0, 255}


@pytest.mark.parametrize("sigma", [0.5, 1, 2, 9])
def test_gaussian_blur_matches_scipy(sigma):
    images = noise_images()
    expected = np.floor(ndimage.gaussian_filter(images.double(), (0, 0, sigma, sigma), mode="nearest"))
    difference = gap(corrupt(images, "gaussian_blur", sigma=sigma), expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.002


@pytest.mark.parametrize("size", [3, 5, 11])
def test_kernel_blur_matches_torchvision(size):
    images = noise_images()
    difference = gap(corrupt(images, "kernel_blur", size=size), tv.gaussian_blur(images, size))
    assert difference.max() <= 1
    assert difference.mean() < 0.002


def test_blurs_leave_flat_images_alone():
    flat = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    assert torch.equal(corrupt(flat, "gaussian_blur", sigma=6), flat)
    assert torch.equal(corrupt(flat, "kernel_blur", size=11), flat)


def test_rotation_matches_torchvision_in_either_direction():
    images = noise_images(40)
    result = corrupt(images, "rotation", degrees=30)
    ways = [tv.rotate(images, angle, tv.InterpolationMode.BILINEAR) for angle in (30, -30)]
    matches = np.array([gap(result, way).max((1, 2, 3)) <= 1 for way in ways])
    assert matches.any(0).all()
    assert 10 < matches[0].sum() < 30


def test_dimming_scales():
    images = noise_images()
    assert gap(corrupt(images, "dimming", amount=0.4), images * 0.6).max() <= 0.5


def test_jpeg_is_pillows():
    image = Image.fromarray(noise_images()[0].permute(1, 2, 0).numpy())
    file = io.BytesIO()
    image.save(file, "JPEG", quality=30)
    assert gap(corrupt(image, "jpeg_compression", quality=30), Image.open(file)).max() == 0


@pytest.mark.parametrize(
    "name", ["gaussian_noise", "salt_and_pepper", "gaussian_blur", "rotation", "dimming"]
)
def test_strength_zero_changes_nothing(name):
    images = noise_images()
    assert torch.equal(corrupt(images, name, 1, {name: [0]}), images)
