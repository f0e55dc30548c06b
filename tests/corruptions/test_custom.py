import random

import numpy as np
import pytest
import torch
from PIL import ImageOps
from torchvision.transforms import v2

import robustcheck
from robustcheck import corrupt, register_corruption
from robustcheck.corruptions.registry import CORRUPTIONS
from tests.toys import noise_images, refused, tint, tinted
from tests.training.test_zoo import RECIPE, set_up


@pytest.fixture(autouse=True)
def _forget_registrations():
    before = dict(CORRUPTIONS)
    yield
    CORRUPTIONS.clear()
    CORRUPTIONS.update(before)


def assert_repeatable(name, **parameters):
    images = noise_images(5)
    result = corrupt(images, name, **parameters)
    assert torch.equal(images, noise_images(5))
    assert torch.equal(corrupt(images[[3, 1]], name, **parameters), result[[3, 1]])
    assert not torch.equal(corrupt(images, name, seed=1, **parameters), result)


def test_it_works_in_a_gate_with_filters_and_bounds(gate):
    gate.pytester.makeconftest(
        """
        import robustcheck
        @robustcheck.register_corruption(severities=[0, 200], group="lens")
        def no_red(images, amount):
            images[:, 0] = images[:, 0].clamp(max=255 - amount)
            return images
        """
    )
    body = "def test_cell(robustness): robustness.check(min_index={'lens': 0.9, 'weather': 0})"
    gate.write(body, suite=None, corruptions="['fog', 'no_red']", severities="[1, 2]")
    gate.run("--robust-corruptions=no_red").assert_outcomes(passed=1, failed=1)
    assert [(c["parameters"], round(c["index"], 2)) for c in gate.results["cells"]] == [
        ({"amount": 0}, 1),
        ({"amount": 200}, 0.67),
    ]


def test_it_works_in_a_table_and_a_recipe(project):
    seen = []

    @register_corruption(takes="pil")
    def invert(image):
        seen.append(image)
        return ImageOps.invert(image)

    assert robustcheck.evaluate([tint()], tinted(), {"invert": [{}]}).cells[0].accuracy == 0
    seen.clear()
    set_up(project, RECIPE + '[pollution]\ncorruption = "invert"\nparameters = {}\nshare = 0.5')
    robustcheck.evaluate(["zoo:tiny"], "val", {"dimming": [0.1]})
    assert len({image.tobytes() for image in seen}) == 30 + 8  # and those that key the checkpoint


def test_global_generators_are_seeded_for_each_image_and_put_back():
    @register_corruption
    def shake(image, amount: int):
        return image.add_(torch.randint(amount, ()) + np.random.randint(amount) + random.randrange(amount))

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    assert_repeatable("shake", amount=80)
    assert states() == before
    with refused("amount should be a valid integer, got 0.5"):
        corrupt(noise_images(), "shake", amount=0.5)


def test_a_batched_function_draws_from_keyed_randomness():
    @register_corruption
    def flicker(images, random, depth):
        return (images * random.uniform(1, 1, 1, low=1 - depth)).to(torch.uint8)

    assert_repeatable("flicker", depth=0.9)


def test_a_torchvision_transform():
    @register_corruption
    def perspective(image, scale):
        return v2.RandomPerspective(scale, p=1)(image)

    assert_repeatable("perspective", scale=0.5)


def test_an_albumentations_transform(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # It would go online at import.
    albumentations = pytest.importorskip("albumentations", reason="needs albumentations")

    @register_corruption(takes="array")
    def grain(image, seed, intensity):
        steps = [albumentations.ISONoise(intensity=(intensity, intensity), p=1)]
        return albumentations.Compose(steps, seed=seed)(image=image)["image"]

    assert_repeatable("grain", intensity=0.5)


def test_a_generator_of_its_own_must_be_seeded():
    own = np.random.default_rng(0)

    @register_corruption(takes="array")
    def loose(image):
        return own.permutation(image)

    @register_corruption(takes="array")
    def tied(image, seed):
        return np.random.default_rng(seed).permutation(image)

    assert_repeatable("tied")
    with refused("two different results.*argument named seed"):
        corrupt(noise_images(), "loose")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: image / 255, "got torch.float32"),
        (lambda image: image[..., :8], r"uint8 \(1, 3, 16, 20\), got torch.uint8 \(1, 3, 16, 8\)"),
        (lambda image: {"image": image}, "got dict"),
    ],
)
def test_a_wrong_result(function, message):
    register_corruption(function, name="wrong")
    with refused(message):
        corrupt(noise_images(), "wrong")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "must be like my_haze, got '<lambda>'"),
        ({"name": "fog"}, "named 'fog' already"),
        ({"name": "mine", "takes": "numpy"}, "Known: tensor, array, pil"),
        ({"name": "mine", "severities": [object()]}, "must be finite numbers, text or lists"),
    ],
)
def test_a_wrong_registration(options, message):
    with refused(message):
        register_corruption(lambda image, amount: image, **options)
