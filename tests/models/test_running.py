from functools import partial

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from robustcheck import Model, corrupt
from tests.toys import Then, Tint, first_cell, needs_gpu, refused, tint, tinted, write_folders


def test_small_images_are_corrupted_then_enlarged():
    images, labels = tinted(1)
    module = Tint()
    model = tint(module, input_size=24, interpolation="bicubic", mean=0.5, std=0.25)
    first_cell(model, (images, labels), {"gaussian_noise": [0.05]})
    for batch, image in zip(
        module.batches, [images[0], corrupt(images[0], "gaussian_noise", sigma=0.05)], strict=True
    ):
        expected = np.asarray(Image.fromarray(image).resize((24, 24), Image.Resampling.BICUBIC))
        assert np.abs((batch[0].permute(1, 2, 0).numpy() * 0.25 + 0.5) * 255 - expected).max() < 1.2


def test_photographs_are_framed_then_corrupted():
    images, labels = tinted(1, (40, 60))
    module = Tint()
    first_cell(tint(module, resize=20, crop=(16, 18)), (images, labels), {"gaussian_noise": [0.3]})
    framed = Image.fromarray(images[0]).resize((30, 20), Image.Resampling.BILINEAR).crop((6, 2, 24, 18))
    seen = (module.batches[1][0] * 255).round().permute(1, 2, 0)
    assert np.array_equal(seen, corrupt(framed, "gaussian_noise", sigma=0.3))


def test_mixed_sizes_need_an_input_size(project):
    Image.new("RGB", (9, 7), "red").save(write_folders(project) / "red/odd.png")
    with refused("differ in size.*input_size"):
        first_cell(data=project)
    assert first_cell(tint(input_size=16), project).clean_accuracy == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("fails", [False, True])
def test_true_fp32_in_eval_mode_and_all_is_put_back(request, device, fails):
    switch = torch.backends.mkldnn.conv if device == "cpu" else torch.backends.cudnn.conv
    reduced = "bf16" if device == "cpu" else "tf32"
    request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    switch.fp32_precision = reduced
    module = torch.nn.Sequential(
        torch.nn.Conv2d(3, 3, 3), torch.nn.BatchNorm2d(3), torch.nn.Dropout(), Tint()
    )
    module.half()[2].eval()
    states = set()

    def watch(_, inputs, output):
        torch.rand(1)
        training = any(part.training for part in module.modules())
        states.add(
            (training, output.requires_grad, inputs[0].dtype, output.device.type, switch.fp32_precision)
        )
        if fails:
            raise ZeroDivisionError

    module[3].register_forward_hook(watch)

    def snapshot():
        tensors = [(t.data_ptr(), t.dtype, t.stride(), t.tolist()) for t in module.state_dict().values()]
        modes = [part.training for part in module.modules()]
        return tensors, modes, switch.fp32_precision, torch.get_rng_state().tolist(), torch.is_grad_enabled()

    before = snapshot()
    model = tint(module, classes=range(3), scores="logits")
    with torch.autocast(device):
        if fails:
            with pytest.raises(ZeroDivisionError):
                first_cell(model, device=device)
        else:
            first_cell(model, device=device)
    assert states == {(False, False, torch.float32, device, "ieee")}
    assert snapshot() == before


def test_a_module_that_needs_the_usual_layout():
    class Flat(Tint):
        def forward(self, images):
            return super().forward(images.view(len(images), -1).view(images.shape))

    assert first_cell(tint(Flat())).clean_accuracy == 1


def test_batches_halve_until_they_fit_in_memory():
    def cramped(limit):
        def check(scores):
            if len(scores) > limit:
                raise torch.OutOfMemoryError
            return scores

        return Then(check)

    module, strong = cramped(10), {"gaussian_noise": [0.3, 0.4]}
    assert first_cell(tint(module), suite=strong).loss == first_cell(suite=strong).loss
    assert [len(batch) for batch in module.batches if len(batch) > 10] == [60, 30, 15]
    with refused("out of memory on cpu with a single image"):
        first_cell(tint(cramped(0)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_library_model_scores_as_in_a_plain_loop(project, device):
    module = timm.create_model("test_resnet", num_classes=3).eval()
    save_file(module.state_dict(), "weights.safetensors")
    images, labels = tinted(45, (160, 160))
    threads = torch.get_num_threads()
    model = Model(
        "timm:test_resnet", checkpoint="weights.safetensors", classes=range(3), resize=160, mean=0, std=0.01
    )
    cell = first_cell(model, (images, labels), {"gaussian_noise": [0.3]}, device=device)
    with torch.no_grad():
        scores = module(corrupt(torch.tensor(images).permute(0, 3, 1, 2), "gaussian_noise", sigma=0.3) / 2.55)
    assert cell.loss == pytest.approx(
        torch.nn.functional.cross_entropy(scores, torch.tensor(labels)).item(), rel=1e-4
    )
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: (s, None),
        lambda s: {"logits": s, "features": 0},
        lambda s: s.softmax(1),
        torch.Tensor.double,
    ],
)
def test_outputs_in_other_forms(wrap):
    assert first_cell(tint(Then(wrap))).loss == pytest.approx(first_cell().loss, rel=1e-5)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_broken_score_names_its_image_and_corruption(project, value):
    Image.new("RGB", (12, 12), (60, 0, 0)).save(write_folders(project) / "red/dark.png")
    module = Then(lambda scores: scores.where(scores.sum(1, keepdim=True) > 2, value))
    with refused(r"NaN or infinite scores for image red/dark.png .* under dimming\(amount=0.5\)"):
        first_cell(tint(module), project, {"dimming": [0.5]})


def test_an_output_that_is_not_scores():
    with refused(r"one row of class scores an image, 60×classes here, got shape \(60, 3, 2\)"):
        first_cell(tint(Then(lambda scores: scores[..., None].expand(-1, -1, 2))))
