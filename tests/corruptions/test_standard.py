"""The ImageNet-C corruptions against slow, literal readings of their definitions."""

import colorsys
import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch.profiler import profile

from robustcheck import corrupt
from robustcheck.corruptions.randomness import LEVELS, Randomness
from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.tables import TABLES
from tests.toys import noise_images

GREY = torch.full((1, 3, 200, 200), 128, dtype=torch.uint8)
IMAGES = noise_images(1, 21, 30)
PIXELS = IMAGES[0].permute(1, 2, 0).double().numpy()


def assert_close(name, expected, images=IMAGES, **parameters):
    result = corrupt(images, name, **parameters)[0].permute(1, 2, 0).numpy()
    difference = np.abs(result - np.floor(np.clip(expected, 0, 255) + 1e-6))
    assert difference.max() <= 1
    assert difference.mean() < 0.05


def draws(name, images=IMAGES, **parameters):
    """The random numbers that a corruption gets."""
    label = find_suite({name: [parameters]}).treatment(name, 1).label
    return Randomness(images, f"0 {label}")


def test_shot_noise_is_poisson():
    counts = corrupt(GREY, "shot_noise", photons=51).double() / 5
    assert (counts == counts.round()).all()
    assert (counts.mean().item(), counts.var().item()) == pytest.approx((25.6, 25.6), rel=0.01)


def test_impulse_noise_turns_single_values():
    result = corrupt(GREY, "impulse_noise", density=0.2)[0]
    shares = [(result == level).double().mean().item() for level in (0, 128, 255)]
    assert shares == pytest.approx([0.1, 0.8, 0.1], abs=0.004)
    assert (result == 128).all(0).double().mean().item() == pytest.approx(0.8**3, abs=0.01)


def test_speckle_noise_grows_with_the_value():
    assert corrupt(GREY // 2, "speckle_noise", sigma=0.2).double().std().item() == pytest.approx(
        12.8, rel=0.01
    )


@pytest.mark.parametrize(
    ("radius", "soften"), [(0.3, 0.4), (1.5, 0.1), (4, 0.5), (8, 0.5), (10, 0.5), (25, 2)]
)
def test_defocus_blur(radius, soften):
    edge, margin = (8, 1) if radius <= 8 else (radius, 2)
    disk = np.hypot(*np.mgrid[-edge : edge + 1, -edge : edge + 1]) <= radius
    kernel = ndimage.gaussian_filter(disk / disk.sum(), soften, radius=margin, mode="mirror")
    padded = np.pad(PIXELS, [(edge, edge), (edge, edge), (0, 0)], mode="reflect")
    expected = ndimage.correlate(padded, kernel[..., None])[edge:-edge, edge:-edge]
    assert_close("defocus_blur", expected, radius=radius, soften=soften)


@pytest.mark.parametrize("reach", [1, 2, 4])
def test_glass_blur_copies_pixel_after_pixel(reach):
    parameters = {"sigma": 0, "reach": reach, "passes": 2}
    random, expected = draws("glass_blur", **parameters), PIXELS.copy()
    for _ in range(2):
        choices = random.levels(21, 30)[0].numpy() * (2 * reach) ** 2 // LEVELS
        for row in range(21 - reach, reach, -1):
            for column in range(30 - reach, reach, -1):
                down, across = divmod(choices[row, column], 2 * reach)
                expected[row, column] = expected[row + down - reach, column + across - reach]
    assert_close("glass_blur", expected, **parameters)


@pytest.mark.parametrize("size", [(21, 30), (130, 140)])
def test_motion_blur(size):
    images = noise_images(1, *size)
    level = draws("motion_blur", images, radius=6, sigma=4).levels(1).item()
    angle = math.radians(-45 + 90 * (level // 64 + 0.5) / 1024)
    weights = np.exp(-(np.arange(13) ** 2) / 32)
    shifts = [
        (-math.ceil(i * math.sin(angle) - 0.5), -math.ceil(i * math.cos(angle) - 0.5), 0) for i in range(13)
    ]
    copies = [
        ndimage.shift(images[0].permute(1, 2, 0).double(), by, order=0, mode="nearest") for by in shifts
    ]
    assert_close("motion_blur", np.average(copies, 0, weights), images, radius=6, sigma=4)


def test_zoom_blur():
    def zoomed(zoom):
        height, width = (math.ceil(side / zoom) for side in (21, 30))
        crop = PIXELS[(21 - height) // 2 :, (30 - width) // 2 :][:height, :width]
        large = ndimage.zoom(crop, (zoom, zoom, 1), order=1, mode="nearest")
        return large[(len(large) - 21) // 2 :, (large.shape[1] - 30) // 2 :][:21, :30]

    expected = np.mean([PIXELS, *(zoomed(1 + k * (1.03 - 1)) for k in range(11))], 0)
    assert_close("zoom_blur", expected, step=0.03, count=11)


@pytest.mark.parametrize(
    ("name", "parameters", "change"),
    [
        ("brightness", {"amount": 0.3}, lambda h, s, v: (h, s, min(1, v + 0.3))),
        ("saturate", {"factor": 0.3, "offset": 0}, lambda h, s, v: (h, s * 0.3, v)),
        ("saturate", {"factor": 2, "offset": 0.1}, lambda h, s, v: (h, min(1, s * 2 + 0.1), v)),
    ],
)
def test_changes_in_hsv(name, parameters, change):
    images = IMAGES.clone()
    images[0, :, 0] = torch.arange(30) * 8  # black and greys
    pixels = images[0].permute(1, 2, 0).double().numpy() / 255
    expected = np.apply_along_axis(
        lambda rgb: colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*rgb))), 2, pixels
    )
    assert_close(name, expected * 255, images, **parameters)


def test_contrast():
    assert_close("contrast", (PIXELS - PIXELS.mean((0, 1))) * 0.3 + PIXELS.mean((0, 1)), factor=0.3)


@pytest.mark.parametrize("scale", [0.95, 0.6, 0.25])
def test_pixelate_is_pillows(scale):
    small = Image.fromarray(PIXELS.astype(np.uint8)).resize(
        (int(30 * scale), int(21 * scale)), Image.Resampling.BOX
    )
    assert_close("pixelate", np.asarray(small.resize((30, 21), Image.Resampling.BOX)), scale=scale)


def test_elastic_takes_the_picture_along_with_three_points():
    parameters = {"alpha": 0, "sigma": 0, "shift": 3}
    moves = draws("elastic_transform", **parameters).uniform(3, 2, low=-3, high=3)[0].numpy()
    points = np.array([15, 10]) + 7 * np.array([[1, 1], [1, -1], [-1, -1]])
    back = np.linalg.solve(np.column_stack([points + moves, np.ones(3)]), points)
    rows, columns = np.mgrid[:21, :30]
    x, y = np.moveaxis(np.stack([columns, rows, np.ones_like(rows)], -1) @ back, -1, 0)
    planes = [ndimage.map_coordinates(PIXELS[..., c], [y, x], order=1, mode="mirror") for c in range(3)]
    assert_close("elastic_transform", np.stack(planes, -1), **parameters)


@pytest.mark.parametrize(("alpha", "sigma"), [(30, 2), (300, 20), (900, 170)])
def test_elastic_fields_are_as_strong_as_smoothed_pixel_noise(alpha, sigma):
    ramps = torch.arange(64, dtype=torch.uint8).mul(4).expand(200, 3, 64, 64).clone()
    ramps[:, 2, 0, 0] = torch.arange(200)  # so that each image draws its own fields
    moved = corrupt(ramps, "elastic_transform", alpha=alpha, sigma=sigma, shift=0)
    shifts = (moved[:, 0, 24:40, 24:40].double() + 0.5 - ramps[:, 0, 24:40, 24:40]) / 4
    impulse = np.zeros((64, 64))
    impulse[32, 32] = 1
    expected = alpha * np.linalg.norm(ndimage.gaussian_filter(impulse, sigma, truncate=3)) / 3**0.5
    assert shifts.std().item() == pytest.approx(expected, rel=0.12)


def test_fog_spans_its_amount_and_keeps_the_brightest_value():
    result = corrupt(GREY[..., :64, :64], "fog", amount=1, decay=2)
    assert (result.min().item(), result.max().item()) == (128 * 128 // (128 + 255), 128)


def test_spatter_with_no_drops_changes_nothing():
    dry = {"mean": 0.1, "spread": 0.01, "sigma": 1, "cut": 0.7, "strength": 0.5}
    for kind in ("water", "mud"):
        assert torch.equal(corrupt(IMAGES, "spatter", **dry, kind=kind), IMAGES)


def test_frost_from_photographs_follows_their_content(tmp_path):
    for level in (100, 200):
        Image.new("RGB", (9, 9), (level,) * 3).save(tmp_path / "ice.png")
        assert corrupt(GREY * 0, "frost", keep=1, ice=0.5, photographs=tmp_path).unique().tolist() == [
            level // 2
        ]
    assert corrupt(GREY * 0, "frost", 1, "cifar-c", photographs=tmp_path).unique().tolist() == [40]


def test_only_imagenet_c_ends_with_a_jpeg_pass():
    bare = corrupt(IMAGES, "contrast", factor=0.4)
    assert torch.equal(corrupt(IMAGES, "contrast", 3, "cifar-c"), bare)
    assert torch.equal(
        corrupt(IMAGES, "contrast", 1, "imagenet-c"), corrupt(bare, "jpeg_compression", quality=85)
    )


def test_the_default_suite_follows_the_size():
    for images, suite in ((noise_images(1, 64, 64), "cifar-c"), (noise_images(1, 64, 65), "imagenet-c")):
        assert torch.equal(corrupt(images, "fog", 3), corrupt(images, "fog", 3, suite))


@pytest.mark.parametrize("name", ["zoom_blur", "defocus_blur", "snow"])
def test_working_memory_does_not_grow_with_the_batch(name):
    def largest_allocation(count):
        images = noise_images(count, 64, 64)
        with profile(profile_memory=True) as trace:
            corrupt(images, name, 5, "cifar-c")
        sizes = sorted(event.self_cpu_memory_usage for event in trace.events())
        sizes.remove(images.numel())  # the result
        return sizes[-1]

    assert largest_allocation(600) <= largest_allocation(60)


def test_the_two_suites_have_the_same_cells():
    large, small = (
        {name: len(row) for name, row in TABLES[suite].items()} for suite in ("imagenet-c", "cifar-c")
    )
    assert large == small == dict.fromkeys(large, 5)
    assert (len(large), len(find_suite("cifar-c").members)) == (19, 15)
