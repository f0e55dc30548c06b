import numpy as np
import pytest
import torch
from PIL import Image

from robustcheck import corrupt
from tests.toys import noise_images, refused


def test_tensor_array_and_picture_give_the_same_pixels():
    batch = noise_images(1)
    array = batch[0].permute(1, 2, 0).numpy()
    expected = corrupt(batch, "gaussian_noise", sigma=0.2)[0].permute(1, 2, 0).numpy()
    assert np.array_equal(corrupt(array, "gaussian_noise", sigma=np.float64(0.2)), expected)
    picture = corrupt(Image.fromarray(array), "gaussian_noise", sigma=0.2)
    assert isinstance(picture, Image.Image)
    assert np.array_equal(picture, expected)


@pytest.mark.parametrize("shape", [(9, 8), (9, 8, 1)])
def test_a_grey_array_stays_grey(shape):
    assert np.array_equal(corrupt(np.full(shape, 100, np.uint8), "dimming", amount=0.5), np.full(shape, 50))


def test_an_empty_batch_gives_an_empty_batch():
    assert corrupt(noise_images(0), "gaussian_noise", sigma=0.1).shape == (0, 3, 16, 20)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.rand(1, 3, 8, 8), "must be uint8, 0 to 255, got torch.float32"),
        (np.zeros((8, 8, 3)), "must be uint8, 0 to 255, got float64"),
        (torch.zeros(2, 8, 8, 3, dtype=torch.uint8), r"N×3×H×W or 3×H×W, got shape \(2, 8, 8, 3\)"),
        (torch.zeros(8, 8, 3, dtype=torch.uint8), r"got shape \(8, 8, 3\)"),
        (np.zeros((3, 8, 8), np.uint8), r"H×W×3.*got shape \(3, 8, 8\)"),
        (torch.zeros(1, 3, 7, 9, dtype=torch.uint8), "8 to 8,192 pixels each way, got 7 high and 9 wide"),
        (torch.zeros(1, 3, 8, 9000, dtype=torch.uint8), "8 to 8,192 pixels each way"),
        ("cat.jpg", "got str"),
    ],
)
def test_bad_images(images, message):
    with refused(message):
        corrupt(images, "dimming", amount=0.5)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gausian_noise", {"sigma": 1}, "Did you mean 'gaussian_noise'"),
        ("gaussian_noise", {"sigma": -1}, "sigma should be greater than or equal to 0, got -1"),
        ("gaussian_noise", {"sigma": float("nan")}, "sigma should be a finite number, got nan"),
        ("gaussian_noise", {"sigma": "0.1"}, "sigma should be a valid number"),
        ("gaussian_noise", {"sigm": 1}, "Did you mean 'sigma'"),
        ("gaussian_noise", {}, "sigma is missing"),
        ("gaussian_noise", {"severity": 1, "suite": "sensor", "sigma": 1}, "not both"),
        ("gaussian_noise", {"suite": "sensor"}, "severity must be a whole number of at least 1, got None"),
        ("rotation", {"severity": 0}, "at least 1, got 0"),
        ("rotation", {"severity": 6}, "severities 1 to 5 in suite distortions, got 6"),
        ("rotation", {"severity": 1, "suite": "sensor"}, "Unknown corruption in suite sensor"),
        ("fog", {"severity": 6}, "severities 1 to 5 in suite cifar-c, got 6"),
        ("gaussian_blur", {"sigma": -1}, "sigma should be greater than or equal to 0, got -1"),
        ("frost", {"severity": 1, "photographs": "nowhere"}, "Cannot list nowhere"),
        ("kernel_blur", {"size": 4}, "size should be odd, got 4"),
        ("dimming", {"amount": 40}, "less than or equal to 1, got 40"),
        ("dimming", {"amount": 0.4, "seed": 0.5}, "seed must be a whole number"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with refused(message):
        corrupt(noise_images(), name, **arguments)
