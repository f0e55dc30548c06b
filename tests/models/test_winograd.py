import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from robustcheck.models.standins import winograd
from robustcheck.models.standins.fusing import fused, staged
from robustcheck.models.tracing import trace


def convolve(layer, maps):
    """Checks the fused form of a layer, and gives whether it uses Winograd's algorithm."""
    norm = torch.nn.BatchNorm2d(layer.out_channels)
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        values.data.uniform_(0.5, 2)
    module = torch.nn.Sequential(layer, norm, torch.nn.Flatten()).eval()
    maps = maps.contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        graph = fused(trace(module, maps[:2], maps[:2], 2).graph, 2)
        result, expected = graph(maps), module.double()(maps.double())
    assert result.shape == expected.shape
    assert (result - expected).abs().max() < 2e-5 * expected.abs().max()
    assert "batch_norm" not in graph.code
    return any(node.target is winograd.convolve for node in graph.graph.nodes)


@given(st.integers(2, 20), st.integers(5, 40), st.integers(5, 40), st.booleans())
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
        layer = torch.nn.Conv2d(64, 64, 3, **{"padding": 1, **options})
        assert not convolve(layer, torch.randn(2, 64, 16, 16))


def test_stages_give_the_same_scores_across_shortcuts():
    torch.manual_seed(0)
    module, images = timm.create_model("resnet18").eval(), torch.randn(5, 3, 96, 96)
    images = images.contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        stages = staged(whole := fused(trace(module, images[:2], images[:2], 2).graph, 2), 2)
        assert stages is not whole
        torch.testing.assert_close(stages(images), module(images), atol=1e-4, rtol=1e-4)
