"""Checkpoints and exports as Lightning, torchvision and ONNX's tools write them."""

import sys
import zipfile
from pathlib import Path, PureWindowsPath
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models

from robustcheck import Model
from tests.models.test_loading import load
from tests.toys import Then, Tint, first_cell, refused, tint

WRONG = {"gain": -torch.ones(3)}  # With these, Tint gets none right.


class Wrapper(nn.Module):
    def __init__(self, width, sign=1):
        super().__init__()
        self.backbone, self.criterion, self.width, self.sign = Tint(), nn.CrossEntropyLoss(), width, sign

    def forward(self, images):
        return self.sign * self.backbone(images)[:, : self.width]


@pytest.fixture
def lightning(monkeypatch):
    """Saves a checkpoint with objects of a library that is gone by the time that it is read."""
    library = ModuleType("gone")
    for name, base in (("AttributeDict", dict), ("Callback", object)):
        setattr(library, name, type(name, (base,), {"__module__": "gone"}))

    def save(state=None, **notes):
        state = state or {"backbone.gain": WRONG["gain"], "criterion.weight": torch.ones(3)}
        (callback := library.Callback()).best = torch.tensor(0.5)
        content = {"pytorch-lightning_version": "2.6.6", "callbacks": {library.Callback: callback}}
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "gone", library)
            torch.save({"state_dict": state, **content, **notes}, "last.ckpt")
        return "last.ckpt"

    return library, save


def test_a_lightning_module_is_built_from_its_hyper_parameters(lightning):
    library, save = lightning
    save(hyper_parameters=library.AttributeDict(width=3, sign=-1, lr=0.1, schedule=library.Callback()))
    assert first_cell(tint(Wrapper, checkpoint="last.ckpt")).clean_accuracy == 1
    assert first_cell(tint(Tint, checkpoint="last.ckpt")).clean_accuracy == 0
    with refused("missing a required argument: 'width'.*save_hyperparameters"):
        load(tint(Wrapper, checkpoint=save()))
    with refused("sign would only load by running code"):
        load(tint(Wrapper, checkpoint=save(hyper_parameters={"width": 3, "sign": [library.Callback()]})))
    assert load(tint(lambda: Wrapper(3), checkpoint="last.ckpt")).module.backbone.gain[0] == -1
    save(hyper_parameters={"lr": 0.1}, hparams_name="width")
    assert load(tint(Wrapper, checkpoint="last.ckpt")).module.width == {"lr": 0.1}


def test_only_the_wrapper_gets_settings_that_it_does_not_name(lightning):
    class Bare(Tint):
        def __init__(self, **settings):
            super().__init__()
            self.settings = settings

    class Wrapping(Bare):
        save_hyperparameters = None

    file = lightning[1](WRONG, hyper_parameters={"lr": 0.1, "_instantiator": "cli"})
    assert [load(tint(each, checkpoint=file)).module.settings for each in (Bare, Wrapping)] == [
        {},
        {"lr": 0.1},
    ]


def test_layers_beside_a_backbone_are_not_dropped_unasked(lightning):
    state = {"backbone.gain": WRONG["gain"], "head.weight": torch.eye(3)}
    with refused("other layers beside.*checkpoint_key=: 'state_dict.backbone'"):
        load(tint(Tint, checkpoint=lightning[1](state)))
    assert load(tint(Tint, checkpoint="last.ckpt", checkpoint_key="state_dict.backbone")).module.gain[0] == -1
    with refused("several sets of weights"):
        load(tint(Tint, checkpoint=lightning[1](state | {"ema.gain": torch.ones(3)})))


def test_objects_in_any_other_checkpoint_are_refused():
    torch.save({"model": WRONG, "ema": Tint()}, "net.pt")
    with refused("only load by running code"):
        load(tint(Tint, checkpoint="net.pt"))


def test_a_checkpoint_from_windows_and_numpy_1():
    torch.save(
        {"net": WRONG, "best": np.float32(1), "all": np.ones(2), "out": PureWindowsPath("C:/")}, "a.pt"
    )
    with zipfile.ZipFile("a.pt") as new, zipfile.ZipFile("b.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"._core", b".core").replace(b"PureWin", b"Win"))
    assert load(tint(Tint, checkpoint="b.pt")).module.gain[0] == -1


def test_mnasnet():
    state = dict(models.mnasnet0_5(num_classes=3).state_dict())
    torch.save(state, "net.pt")
    module = load(Model("torchvision:mnasnet0_5", checkpoint="net.pt", num_classes=3)).module
    assert torch.equal(module.classifier[1].weight, state["classifier.1.weight"])
    torch.save(WRONG, "net.pt")
    with refused("does not fit torchvision:mnasnet0_5"):
        load(Model("torchvision:mnasnet0_5", checkpoint="net.pt"))


def test_densenets_published_names():
    def build():
        return models.DenseNet(2, (1,), 2, 1)

    state = build().state_dict()
    torch.save(
        {key.replace("norm1", "norm.1").replace("conv2", "conv.2"): state[key] for key in state}, "a.pt"
    )
    loaded = load(tint(build, checkpoint="a.pt")).module.state_dict()
    assert all(torch.equal(loaded[key], state[key]) for key in state)


def test_a_vit_is_built_for_the_size_of_its_weights(monkeypatch):
    def small(_, image_size=224, **options):
        return models.VisionTransformer(image_size, 16, 1, 1, 4, 4, **options)

    monkeypatch.setattr(models, "get_model", small)
    file = Path(models.ViT_B_16_Weights.IMAGENET1K_SWAG_E2E_V1.url).name
    for name in (file, "mine.pt"):
        torch.save(small("", 384).state_dict(), name)
    published = load(Model("torchvision:vit_b_16", checkpoint=file))
    steps = published.preprocessing
    assert (steps.input_size, steps.interpolation, published.classes[0]) == (
        (384, 384),
        "bicubic",
        "n01440764",
    )
    assert load(Model("torchvision:vit_b_16.IMAGENET1K_SWAG_E2E_V1", checkpoint="mine.pt")).classes is None
    assert load(Model("torchvision:vit_b_16", checkpoint="mine.pt", input_size=384)).module.image_size == 384
    with refused("does not fit .* input_size"):
        load(Model("torchvision:vit_b_16", checkpoint="mine.pt"))


def test_auxiliary_heads_may_be_there_or_not():
    state = models.googlenet(aux_logits=False, init_weights=False).state_dict()
    torch.save(state, "mine.pt")
    assert not load(Model("torchvision:googlenet", checkpoint="mine.pt", transform_input=False)).module.aux1
    torch.save(
        state | {"aux1.fc2.bias": torch.ones(7)}, file := Path(models.GoogLeNet_Weights.DEFAULT.url).name
    )
    assert load(Model("torchvision:googlenet", checkpoint=file)).module.transform_input


@pytest.mark.parametrize(
    "form", [lambda s: s[..., None, None], lambda s: s[:, None, None], lambda s: (s.argmax(1), s.amax(1), s)]
)
def test_scores_as_maps_or_after_the_answers(form):
    assert first_cell(tint(Then(form))).loss == first_cell().loss


def test_an_onnx_file_of_uint8_pixels_with_its_answers_first():
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    import onnx

    graph = """<ir_version: 9, opset_import: ["": 13]>
        net (uint8[N,3,12,12] raw) => (int64[N,1,1,1] answer, float[N,3,1,1] means) {
            levels = Cast<to=1>(raw) means = GlobalAveragePool(levels) answer = ArgMax<axis=1>(means) }"""
    onnx.save(onnx.parser.parse_model(graph), "net.onnx")
    twin = first_cell(
        Model(predict=lambda batch: batch.mean((2, 3)), mean=0, std=1 / 255), suite={"dimming": [0.9]}
    )
    cell = first_cell(Model("net.onnx", mean=0, std=0.00392157), suite={"dimming": [0.9]})
    assert (cell.clean_accuracy, cell.loss) == (1, pytest.approx(twin.loss, rel=1e-3))
    with refused(r"takes uint8 pixels.*std=0.00392157"):
        first_cell(Model("net.onnx", mean=0, std=1))
