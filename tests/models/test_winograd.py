import torch
from hypothesis import given
from hypothesis import strategies as st

from robustcheck.models.winograd import WinogradConvolutions


def convolve(layer, maps):
    kernels = {layer.weight: None}
    with torch.no_grad(), WinogradConvolutions(kernels):
        result = layer(maps.contiguous(memory_format=torch.channels_last))
    expected = layer.double()(maps.double())
    assert result.shape == expected.shape
    assert (result - expected).abs().max() < 2e-5 * expected.abs().max()
    return next(iter(kernels.values())) is not None


@given(st.integers(2, 20), st.integers(14, 40), st.integers(14, 40), st.booleans())
def test_it_gives_the_direct_sum(count, height, width, bias):
    torch.manual_seed(0)
    assert convolve(torch.nn.Conv2d(64, 80, 3, padding=1, bias=bias), torch.randn(count, 64, height, width))


def test_it_leaves_other_convolutions_alone():
    for options in (
        {"stride": 2},
        {"padding": 0},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
    ):
        assert not convolve(
            torch.nn.Conv2d(64, 64, 3, **{"padding": 1, **options}), torch.randn(2, 64, 16, 16)
        )
