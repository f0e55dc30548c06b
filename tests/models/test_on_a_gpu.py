"""Code that was written and tried on a CPU meets a GPU, which is the default where there is one."""

import pytest
import torch

import robustcheck
from robustcheck import Model
from tests.toys import Pure, Then, first_cell, images_run, needs_gpu, noise_images, tint, tinted

pytestmark = needs_gpu
STRONG = {"gaussian_noise": [0.3]}


class Loose(torch.nn.Module):
    """Module.to() would move neither of its parts."""

    def __init__(self):
        super().__init__()
        self.scale, self.members = torch.ones(3), [Pure()]

    def forward(self, images):
        return self.members[0](images) * self.scale


def assert_as_on_the_cpu(model):
    on_gpu, on_cpu = (first_cell(model, suite=STRONG, device=name) for name in ("cuda", "cpu"))
    assert (on_gpu.accuracy, on_gpu.loss) == pytest.approx((on_cpu.accuracy, on_cpu.loss), rel=1e-5)


def test_plain_tensors_and_unregistered_layers_come_along_and_go_back():
    module = Loose()
    assert_as_on_the_cpu(tint(module))
    assert images_run(robustcheck.evaluate([tint(module)], tinted(), STRONG).to_dict()) == 0
    assert module.scale.is_cpu
    assert module.members[0].gain.is_cpu


@pytest.mark.parametrize("home", ["cpu", "cuda"])
@pytest.mark.parametrize("moves", [False, True])
def test_a_function_around_a_module(home, moves):
    module = Pure().to(home)
    model = Model(predict=lambda batch: module(batch.to(home) if moves else batch), mean=0, std=1)
    expected = first_cell(tint(Pure()), suite=STRONG).loss
    assert first_cell(model, suite=STRONG, device="cuda").loss == pytest.approx(expected, rel=1e-5)
    assert module.gain.device.type == home


@pytest.mark.parametrize("step", [lambda s: s + torch.zeros(3), lambda s: torch.from_numpy(s.numpy())])
def test_code_for_the_cpu_alone_gets_a_hint(step):
    with pytest.raises((RuntimeError, TypeError), match=r"were on cuda.*--robust-device cpu"):
        first_cell(tint(Then(step)), device="cuda")


@pytest.mark.parametrize("draw", [lambda x: torch.rand(x.shape), lambda x: torch.rand_like(x.float())])
def test_a_users_corruption_gives_the_same_pixels(draw):
    robustcheck.register_corruption(lambda image: (image * draw(image)).byte(), name="mottle")
    result = robustcheck.corrupt(noise_images().cuda(), "mottle")
    assert result.is_cuda
    assert torch.equal(result.cpu(), robustcheck.corrupt(noise_images(), "mottle"))
