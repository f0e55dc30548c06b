import argparse

import numpy as np
import pytest
import torch
from PIL import Image

from robustcheck import Model
from tests.models.test_loading import load, prepared
from tests.toys import CLASSES, Then, Tint, first_cell, refused, tint, tinted, write_folders

STRONG = {"gaussian_noise": [0.2]}


def test_lightning_and_training_script_checkpoints(project):
    state = {"model._orig_mod.gain": -torch.ones(3), "criterion.weight": torch.ones(3)}
    extras = {
        "args": argparse.Namespace(out=project),
        "torch": torch.__version__,
        "losses": np.ones(3),
        "best": np.float64(0.9),
        "optimizer": {"state": {0: {}}},
    }
    torch.save({"state_dict": state, **extras}, "last.ckpt")
    assert first_cell(tint(Tint, checkpoint="last.ckpt")).clean_accuracy == 0


def test_two_sets_of_weights_need_a_choice(project):
    torch.save(
        {"state_dict": {"gain": -torch.ones(3)}, "state_dict_ema": {"module.gain": torch.ones(3)}}, "w.pt"
    )
    with refused("checkpoint_key=: 'state_dict', 'state_dict_ema.module'"):
        load(tint(Tint, checkpoint="w.pt"))
    for key, accuracy in (("state_dict", 0), ("state_dict_ema", 1)):
        assert first_cell(tint(Tint, checkpoint="w.pt", checkpoint_key=key)).clean_accuracy == accuracy


def test_a_whole_pickled_model_is_refused(project):
    torch.save(torch.nn.Linear(1, 1), "whole.pt")
    with refused(r"whole pickled model.*torch.nn.modules.linear.Linear.*model.state_dict\(\)"):
        load(tint(Tint, checkpoint="whole.pt"))


@pytest.mark.parametrize("form", [lambda scores: scores, np.asarray, torch.Tensor.tolist])
def test_any_function(form):
    def classify(batch):
        return form(batch[:, :, 6, 6] * 10)

    cell = first_cell(Model(predict=classify, mean=0, std=1), suite=STRONG)
    assert (cell.model, cell.loss) == ("classify", first_cell(suite=STRONG).loss)


def test_labels_are_not_scores():
    with refused("one row of class scores"):
        first_cell(Model(predict=lambda batch: batch[:, :, 6, 6].argmax(1), mean=0, std=1))


@pytest.mark.parametrize("form", [lambda s: s[:, None], lambda s: s, torch.sigmoid])
def test_a_single_logit_or_probability(form):
    images, labels = tinted()
    data = images[labels < 2], labels[labels < 2]
    two = first_cell(tint(Then(lambda s: s[:, :2]), classes=None), data, STRONG)
    one = first_cell(tint(Then(lambda s: form(s[:, 1] - s[:, 0])), classes=CLASSES[:2]), data, STRONG)
    assert (one.accuracy, one.loss) == pytest.approx((two.accuracy, two.loss), rel=1e-3)


def test_a_grey_model_gets_grey_images_with_the_full_noise():
    module, seen = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 1), Tint()), []
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] * 255))
    images, labels = tinted(1, (60, 90))
    first_cell(tint(module, resize=(60, 90)), (images, labels), {"gaussian_noise": [0.1]})
    *_, clean, corrupted = seen
    assert np.allclose(clean[0, 0], Image.fromarray(images[0]).convert("L"), atol=1e-3)
    assert (corrupted - clean).std().item() == pytest.approx(25.5, rel=0.05)


@pytest.mark.parametrize("shape", [["N", 3, "H", "W"], [1, 3, 12, 12], [7, 12, 12, 3]])
def test_an_onnx_file(project, shape):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    from onnx import TensorProto, helper, save

    nodes = [
        helper.make_node(
            "ReduceMean", ["pixels"], ["means"], axes=[2, 3] if shape[1] == 3 else [1, 2], keepdims=0
        ),
        helper.make_node("Softmax", ["means"], ["shares"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, size)]
        for name, size in (("pixels", shape), ("shares", None))
    ]
    graph = helper.make_graph(nodes, "tint", *ends)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), "tint.onnx")
    cell = first_cell(Model("tint.onnx", mean=0.4, std=0.1), suite=STRONG)
    twin = first_cell(Model(predict=lambda batch: batch.mean((2, 3)), mean=0.4, std=0.1), suite=STRONG)
    assert (cell.model, cell.loss) == ("tint.onnx", pytest.approx(twin.loss, rel=1e-4))
    with refused("needs the normalisation"):
        Model("tint.onnx")
    (project / "tint.onnx").write_text("not a model")
    with refused(r"Cannot load .*tint.onnx"):
        first_cell(Model("tint.onnx", mean=0, std=1))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"size": {"height": 32, "width": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_hugging_face_classifier(project, kind, options):
    transformers = pytest.importorskip("transformers", reason="needs the huggingface extra")
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(CLASSES))
    )
    module = transformers.ResNetForImageClassification(config).eval()
    module.save_pretrained("saved")
    processor = getattr(transformers, f"{kind}ImageProcessor")(**options)
    processor.save_pretrained("saved")
    model = load("hf:saved")
    picture = Image.fromarray(tinted(1, (8, 12))[0][0]).resize((150, 100))
    expected = processor(picture, return_tensors="pt")["pixel_values"][0]
    assert (prepared(model, picture) - expected).abs().max() < 0.04  # two grey levels
    assert model.classes == CLASSES
    assert first_cell("hf:saved", write_folders(project / "val")).images == 60
    module.resnet.save_pretrained("saved")
    with refused("has no weights for classifier"):
        load("hf:saved")


def test_a_modules_own_method_runs_in_eval_mode():
    module = torch.nn.Sequential(torch.nn.Dropout(0.9), Tint())
    assert first_cell(Model(predict=module.forward, mean=0, std=1)).clean_accuracy == 1
    assert module.training


def test_a_module_that_cannot_change_its_mode():
    module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    module = torch.export.export(module, (torch.rand(60, 3, 12, 12),)).module()
    assert first_cell(tint(module)).clean_accuracy == 1


def test_a_wrong_size_gets_a_hint():
    with pytest.raises(RuntimeError, match=r"images of \(12, 12\).*input_size"):
        first_cell(tint(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 3))))
