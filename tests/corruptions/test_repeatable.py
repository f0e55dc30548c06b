"""An image's corrupted pixels depend on the seed, the corruption and the image alone."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from robustcheck import corrupt
from robustcheck.corruptions.tables import TABLES
from tests.toys import needs_gpu, noise_images

ROWS = [(suite, name) for suite, table in TABLES.items() for name in table]


@pytest.mark.parametrize(("suite", "name"), ROWS)
@settings(max_examples=8)
@given(data=st.data())
def test_pixels_ignore_batch_order_subset_threads_and_layout(suite, name, data):
    sides = st.integers(8, 70)
    images = noise_images(data.draw(st.integers(2, 40)), data.draw(sides), data.draw(sides))
    severity = data.draw(st.integers(1, len(TABLES[suite][name])))
    chosen = data.draw(st.lists(st.integers(0, len(images) - 1), min_size=1, max_size=9))
    original = images.clone()
    whole = corrupt(images, name, severity, suite, seed=3)
    assert (whole.dtype, whole.shape) == (torch.uint8, images.shape)
    assert torch.equal(images, original)
    threads = torch.get_num_threads()
    torch.set_num_threads(data.draw(st.sampled_from([1, 3])))
    try:
        part = corrupt(
            images[chosen].contiguous(memory_format=torch.channels_last), name, severity, suite, seed=3
        )
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(part, whole[chosen])


@pytest.mark.parametrize("name", TABLES["imagenet-c"])
@pytest.mark.parametrize("size", [(8, 8), (8, 301), (224, 224)])
def test_the_same_holds_for_the_smallest_thinnest_and_usual_images(name, size):
    images = noise_images(5, *size)
    alone = [corrupt(image[None], name, 5, "imagenet-c") for image in images]
    assert torch.equal(corrupt(images, name, 5, "imagenet-c"), torch.cat(alone))


def test_noise_follows_seed_and_content_and_leaves_global_state():
    images = torch.full((2, 3, 16, 16), 128, dtype=torch.uint8)
    images[1, 0, 0, 0] = 129
    state = torch.get_rng_state()
    first, second = corrupt(images, "gaussian_noise", sigma=0.1)
    assert torch.equal(torch.get_rng_state(), state)
    assert (first == second).double().mean() < 0.05
    for seed in (1, 2**32):
        assert (corrupt(images, "gaussian_noise", sigma=0.1, seed=seed)[0] == first).double().mean() < 0.05


def test_equal_parameters_give_equal_pixels_however_they_are_given():
    images = noise_images()
    expected = corrupt(images, "rotation", degrees=15.0)
    assert torch.equal(corrupt(images, "rotation", degrees=15), expected)
    assert torch.equal(corrupt(images, "rotation", severity=3), expected)
    assert torch.equal(corrupt(images, "rotation", 2, {"rotation": [1, {"degrees": 15}]}), expected)


@needs_gpu
@pytest.mark.parametrize(("suite", "name"), ROWS)
def test_a_gpu_agrees_with_the_cpu(suite, name):
    images = noise_images(4, 40, 56)
    result = corrupt(images.cuda(), name, 2, suite)
    assert result.is_cuda
    assert (result.cpu().float() - corrupt(images, name, 2, suite)).abs().mean() < 0.1
