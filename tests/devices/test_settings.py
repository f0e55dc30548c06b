"""What differs on a GPU, tried without one."""

import os
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import robustcheck
from robustcheck.models.devices import choose_device, true_fp32
from robustcheck.models.outputs import agree
from robustcheck.models.tracing import exportable, trace
from robustcheck.parallel import cluster
from robustcheck.settings import Settings
from tests.devices.simulated import other_device
from tests.toys import NOISE, Pure, noise_images, refused, tinted

backends = torch.backends
SWITCHES = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul


def test_mps_is_never_the_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda *size, device: torch.ones(1))
    assert (choose_device("auto").type, choose_device("mps").type) == ("cpu", "mps")


def test_a_gpus_scores_may_round_more_coarsely(monkeypatch):
    truth = torch.tensor([[10.0, 1.0]])
    there = truth.as_subclass(other_device(monkeypatch, {}))
    assert [agree(truth + 0.01, truth), agree(there + 0.01, there), agree(there + 0.5, there)] == [0, 1, 0]


def test_a_traces_digest_holds_no_index_of_a_device():
    def digest(index):
        module = Pure()
        module.forward = lambda images: images.mean((2, 3)) + torch.ones(3, device=places[0])
        places[:] = [torch.device("cpu", index)]
        traced = trace(module, torch.ones(2, 3, 8, 8), torch.zeros(2, 3, 8, 8), 2)
        assert f"index={index}" in traced.graph.code
        return traced.digest

    places = []
    assert digest(0) == digest(1)


def older_getters():
    return backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()


@pytest.fixture
def precisions():
    def read():
        return [switch.fp32_precision for switch in SWITCHES]

    before = read()
    yield read
    torch.set_float32_matmul_precision("highest")
    for switch, precision in zip(SWITCHES, before, strict=True):
        switch.fp32_precision = precision


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "setting",
    [
        lambda: None,
        partial(torch.set_float32_matmul_precision, "high"),
        partial(torch.set_float32_matmul_precision, "medium"),
        partial(setattr, backends.cuda.matmul, "allow_tf32", True),
    ],
)
def test_the_older_tf32_getters_work_in_true_fp32(precisions, setting, device):
    setting()
    before = older_getters(), precisions()
    with true_fp32(torch.device(device)):
        with exportable(Pure()), backends.cudnn.flags(enabled=True):
            pass
        inside, switches = older_getters(), precisions()
    assert set(switches[:3] if device == "cuda" else switches[3:]) <= {"none", "ieee"}
    assert device == "cpu" or inside == (False, False, "highest")
    assert (older_getters(), precisions()) == before


def test_true_fp32_where_the_user_has_set_the_newer_switches(precisions):
    backends.cuda.matmul.fp32_precision, backends.cudnn.rnn.fp32_precision = "tf32", "ieee"
    before = precisions()
    with true_fp32(torch.device("cuda")):
        assert precisions()[:3] == ["ieee"] * 3
    assert precisions() == before


def test_a_report_says_that_an_onnx_file_stayed_on_the_cpu():
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    from onnx import TensorProto, helper, save

    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, size)]
        for name, size in (("pixels", ["N", 3, 12, 12]), ("means", None))
    ]
    graph = helper.make_graph([helper.make_node("GlobalAveragePool", ["pixels"], ["means"])], "tint", *ends)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), "tint.onnx")

    def ran_as(device):
        result = robustcheck.evaluate(
            [robustcheck.Model("tint.onnx", mean=0, std=1)], tinted(), NOISE, device=device
        )
        return result.to_dict()["subjects"][0]["ran_as"]

    assert (ran_as("cpu"), ran_as("cpu:1")) == (["module"], ["ONNX Runtime on the CPU"])


def test_jpegs_go_to_a_file_descriptor_with_pillows_own_pixels(monkeypatch, project):
    """Only then does Pillow let go of the GIL."""
    images, save, descriptors = noise_images(2, 19, 27), Image.Image.save, []
    Image.fromarray(images[1].permute(1, 2, 0).numpy()).save("plain.jpg", quality=30)
    expected = np.asarray(Image.open("plain.jpg"))
    monkeypatch.setattr(
        Image.Image,
        "save",
        lambda image, file, *a, **k: descriptors.append(file.fileno()) or save(image, file, *a, **k),
    )
    for _ in ("in memory, where the system has that", "on disk"):
        assert np.array_equal(
            robustcheck.corrupt(images, "jpeg_compression", quality=30)[1].permute(1, 2, 0), expected
        )
        monkeypatch.delattr(os, "memfd_create", raising=False)
    assert len(descriptors) == 4


def test_ray_is_told_to_stop_retrying_before_it_connects(monkeypatch, project):
    ray = pytest.importorskip("ray")

    def init(*_, **__):
        raise OSError(f"retries {os.environ.get('RAY_task_oom_retries')}")  # noqa: SIM112

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", init)
    with refused(f"retries {cluster.RETRIES} "):
        cluster.Cluster(Settings(project, ray="127.0.0.1:1"))._nodes()
