import json
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

from robustcheck import Model
from robustcheck.evaluation.run import Run
from robustcheck.settings import Settings
from tests.toys import CLASSES, Tint, first_cell, refused, tint, tinted, write_folders


def load(model):
    return Run(Settings(Path.cwd())).model(model)


def prepared(model, image):
    steps = model.preprocessing
    return steps(torch.tensor(np.asarray(steps.framing.apply(image))).permute(2, 0, 1)[None])[0]


def photograph(height, width):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))


@pytest.fixture
def published(project):
    """A small timm model in the hub's layout, with ImageNet's 1,000 classes."""
    module = timm.create_model("test_resnet").eval()
    save_file(module.state_dict(), "model.safetensors")

    def publish(**config):
        details = {"architecture": "test_resnet", "pretrained_cfg": {**module.pretrained_cfg, **config}}
        (project / "config.json").write_text(json.dumps(details))
        return f"timm:local-dir:{project}"

    return module, publish


@pytest.mark.parametrize(
    "config", [{}, {"crop_mode": "squash"}, {"crop_pct": 0.875, "interpolation": "bilinear"}]
)
def test_timm_weights_and_preprocessing(published, config):
    module, publish = published
    model = load(publish(**config))
    assert torch.equal(model.module.fc.weight, module.fc.weight)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model.module))
    for size in [(300, 451), (333, 200), (90, 700)]:
        assert torch.allclose(prepared(model, photograph(*size)), transform(photograph(*size)), atol=1e-6)


def test_imagenet_classes_go_by_synset_or_by_an_unambiguous_name(published, project):
    source = published[1]()
    write_folders(project / "val", *tinted(6), names=["tench", "great_white_shark", "n02012849"])
    assert first_cell(source, "val").confusion_matrix.sum(1).nonzero()[0].tolist() == [0, 2, 134]
    (project / "val/tench").rename(project / "val/crane")
    with refused("several classes called 'crane'. Use one of n02012849, n03126707"):
        first_cell(source, "val")


def test_published_weights_never_get_a_fresh_head(published):
    with refused("published with 1000 classes, not 10"):
        load(Model(published[1](), num_classes=10))


def test_torchvision_weights_and_preprocessing(project, monkeypatch):
    weights = torchvision.models.SqueezeNet1_1_Weights.IMAGENET1K_V1
    state = torchvision.models.squeezenet1_1().state_dict()
    (project / "hub/checkpoints").mkdir(parents=True)
    torch.save(state, project / "hub/checkpoints" / weights.url.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(project))
    model = load("torchvision:squeezenet1_1")
    assert torch.equal(model.module.features[0].weight, state["features.0.weight"])
    assert torch.allclose(prepared(model, photograph(300, 451)), weights.transforms()(photograph(300, 451)))
    assert model.classes[0] == "n01440764"
    with refused("Did you mean 'IMAGENET1K_V1'"):
        load("torchvision:squeezenet1_1.IMAGENET1K_V2")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "state_dict": {f"model.{key}": value for key, value in state.items()}},
        lambda state: {"model": {f"module._orig_mod.{key}": value for key, value in state.items()}},
    ],
)
def test_a_checkpoint_is_unwrapped_and_leaves_the_users_module_alone(project, wrap):
    torch.save(wrap({"gain": torch.full((3,), -1.0)}), "weights.pt")
    module = Tint()
    for source in (Tint, module):
        assert first_cell(tint(source, checkpoint="weights.pt")).clean_accuracy == 0
    assert module.gain.tolist() == [10] * 3


def test_a_library_architecture_takes_a_checkpoint(project):
    module = timm.create_model("test_resnet", num_classes=3)
    save_file(module.state_dict(), "weights.safetensors")
    model = load(Model("timm:test_resnet", checkpoint="weights.safetensors", classes=CLASSES))
    assert torch.equal(model.module.fc.weight, module.fc.weight)
    assert (model.name, model.classes) == ("timm:test_resnet", CLASSES)
    with refused("does not fit timm:test_resnet.*size mismatch for fc.weight"):
        load(Model("timm:test_resnet", checkpoint="weights.safetensors"))


def test_a_checkpoint_loads_strictly(project):
    torch.save({"other": torch.zeros(3)}, "weights.pt")
    with refused('Missing key.*"gain".*Unexpected key.*"other"'):
        load(tint(Tint, checkpoint="weights.pt"))


def test_a_checkpoint_runs_no_code(project):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"gain": Trap()}, "weights.pt")
    with refused("only load by running code"):
        load(tint(Tint, checkpoint="weights.pt"))
    assert not (project / "sprung").exists()


def test_names_come_from_the_source():
    def build():
        return Tint()

    names = [
        Model(source, mean=0, std=1, checkpoint="run7.pt").name for source in (Tint, Tint(), build, "timm:a")
    ]
    assert names == ["Tint", "Tint", "build", "timm:a"]


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"std": None}, "needs the normalisation"),
        ({"std": 0}, "std must be one positive number"),
        ({"mean": [0.5, 0.5]}, "one for each of three channels"),
        ({"classes": 3}, "in the outputs' order"),
        ({"mean": [123.7, 116.3, 103.5]}, "Divide both by 255"),
        ({"classes": ["a", "b", "a"]}, "'a' 2 times"),
        ({"classes": {"a", "b"}}, "in the outputs' order"),
        ({"num_classes": 4}, "classes has 3 names"),
        ({"input_size": (3, 8, 8)}, r"a number or \(height, width\)"),
        ({"input_size": 8, "crop": 9}, "give one of them"),
        ({"resize": 8, "crop": 9}, "cannot crop"),
        ({"interpolation": "cubic"}, "Did you mean 'bicubic'"),
        ({"checkpoint": "gone.pt"}, "gone.pt, does not exist"),
    ],
)
def test_bad_details(details, message):
    with refused(message):
        load(tint(**details))
