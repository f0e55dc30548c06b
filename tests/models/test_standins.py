import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch

import robustcheck
from robustcheck import progress
from robustcheck.models import running
from robustcheck.models.feeding import ahead
from robustcheck.models.outputs import near_ties
from robustcheck.models.standins import choosing
from tests.toys import NOISE, Pure, Tint, first_cell, needs_gpu, refused, tint, tinted


def evaluate(module, data=None, **options):
    data = tinted() if data is None else data
    model = tint(module, classes=range(3))  # An untrained network's answers are in any order.
    return robustcheck.evaluate([model], data, NOISE, **{"device": "cpu", "cache": False, **options})


def forms(evaluation):
    return evaluation.to_dict()["subjects"][0]["ran_as"]


def assert_same(one, other):
    for first, second in zip(one.cells, other.cells, strict=True):
        assert np.array_equal(first.corrupted.columns["predicted"], second.corrupted.columns["predicted"])
        assert first.loss == pytest.approx(second.loss, rel=1e-4)


@pytest.fixture
def eager(monkeypatch):
    """From here on, any stand-in that agrees is taken at once."""

    def start(**builders):
        monkeypatch.setattr(running, "PAYING_SECONDS", 0)
        monkeypatch.setattr(choosing, "_seconds", lambda *_: 0)
        for name in ("_fused", "_exported"):
            if builders.get(name) is not True:
                monkeypatch.setattr(choosing, name, builders.get(name, lambda *_: None))

    return start


@pytest.mark.parametrize(
    ("architecture", "size", "builder", "form"),
    [
        ("resnet10t", 128, "_fused", "fused graph"),
        ("test_efficientnet", 32, "_exported", "ONNX Runtime"),
        ("test_vit", 160, "_exported", "ONNX Runtime"),
    ],
)
def test_a_stand_in_gives_the_modules_outcomes(eager, architecture, size, builder, form):
    if builder == "_exported":
        pytest.importorskip("onnx")
        pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    module, data = timm.create_model(architecture, num_classes=3), tinted(21, (size, size))
    plain = evaluate(module, data)
    eager(**{builder: True})
    fast = evaluate(module, data)
    assert (forms(plain), forms(fast)) == (["module"], [form])
    assert_same(plain, fast)
    assert module.training


def faulty(fault):
    return lambda module, *_: choosing.StandIn("faulty", lambda images: fault(module(images), images))


@pytest.mark.parametrize(
    "fault",
    [
        lambda scores, images: scores * 1.01,
        lambda scores, images: scores.flip(1) if images.std() > 0.2 else scores,  # only under strong noise
        lambda scores, images: 1 / 0,
        lambda scores, images: 1 / 0 if images.std() > 0.2 else scores,
    ],
)
def test_one_that_disagrees_gives_way_to_the_module(eager, fault):
    plain = evaluate(Pure())
    is_wrong = []

    def noted(scores, images):
        is_wrong.append(True)
        found = fault(scores, images)
        is_wrong[-1] = not torch.equal(found, scores)
        return found

    eager(_fused=faulty(noted))
    assert_same(plain, fast := evaluate(Pure()))
    assert any(is_wrong)
    assert "module" in forms(fast)


def test_rounding_cannot_change_an_answer(eager):
    images, labels = tinted()
    images[::2, 5, 5] = 100  # ties, which go to the first class
    plain = evaluate(Pure(), (images, labels))
    eager(_fused=faulty(lambda scores, images: scores + torch.tensor([0, 0, 1e-5])))
    fast = evaluate(Pure(), (images, labels))
    assert forms(fast) == ["faulty"]
    assert np.array_equal(plain.cells[0].clean.columns["predicted"], fast.cells[0].clean.columns["predicted"])
    assert_same(plain, fast)


def test_a_slower_one_is_not_taken_nor_any_for_a_module_with_state(eager, monkeypatch):
    eager(_fused=faulty(lambda scores, images: scores))
    assert forms(evaluate(module := Tint())) == ["module"]
    assert module.seen == 180
    monkeypatch.setattr(choosing, "_seconds", lambda *_: 60)
    assert forms(evaluate(Pure())) == ["module"]


@pytest.mark.parametrize(("cells", "expected"), [(7, ["module"]), (12, ["faulty", "module"])])
def test_none_is_looked_for_when_the_run_is_nearly_over(eager, monkeypatch, cells, expected):
    """By this clock a pass is one batch of one second."""
    eager(_fused=faulty(lambda scores, images: scores))
    monkeypatch.setattr(running, "PAYING_SECONDS", 5)
    monkeypatch.setattr(running, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    suite = {"dimming": np.linspace(0.1, 0.5, cells).tolist()}
    assert forms(robustcheck.evaluate([tint(Pure())], tinted(), suite, device="cpu", cache=False)) == expected


def test_the_choice_is_remembered_for_retrained_weights_and_checked_against_them(eager, monkeypatch):
    def run(gain):
        (module := Pure()).gain.data[0] = gain
        return forms(robustcheck.evaluate([tint(module)], tinted(), NOISE, device="cpu"))

    eager(_exported=faulty(lambda scores, images: scores))
    assert "faulty" in run(10)
    monkeypatch.setattr(choosing, "_seconds", lambda *_: pytest.fail("It was timed again."))
    assert "faulty" in run(10.1)
    monkeypatch.setattr(choosing, "_exported", faulty(lambda scores, images: scores + 1))
    assert run(10.2) == ["module"]


def test_a_stand_in_can_take_over_within_a_pass(eager, monkeypatch):
    monkeypatch.setattr(running, "_LARGEST_BATCH", 4)
    plain = evaluate(Pure())
    eager(_fused=faulty(lambda scores, images: scores))
    monkeypatch.setattr(running.Runner, "_pays", lambda self, in_sight, _: in_sight and not self._has_looked)
    fast = evaluate(Pure())
    assert (forms(fast), fast.to_dict()["subjects"][0]["images_run"]) == (["faulty", "module"], 180)
    assert_same(plain, fast)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(("precision", "kind"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_a_lower_precision_is_used_and_recorded(precision, kind, device):
    module, kinds = torch.nn.Sequential(Pure(), torch.nn.Linear(3, 3)), set()
    module.register_forward_hook(lambda _, inputs, output: kinds.add((inputs[0].dtype, output.dtype)))
    module[0].forward = lambda images: images[:, :, 5, 5]
    document = evaluate(module, precision=precision, device=device).to_dict()
    assert kinds == {(torch.float32, kind)}
    assert document["run"]["precision"] == document["subjects"][0]["precision"] == precision


def test_precision_through_pytest_and_against_a_baseline(gate):
    gate.write("def test_cell(robustness): robustness.check_baseline(max_drop=0.1)")
    gate.run("--robust-save-baseline=b.json").assert_outcomes(passed=4)
    result = gate.run("--robust-baseline=b.json", "--robust-precision=bf16")
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(["*precision was fp32 and is bf16*", "The model computed in bf16."])
    with refused("Did you mean 'bf16'"):
        first_cell(precision="bfloat16")


def test_batches_are_made_only_so_far_ahead():
    made = []
    batches = ahead(ThreadPoolExecutor(2), lambda item: made.append(item) or item, range(100), 3)
    assert [next(batches) for _ in range(5)] == [0, 1, 2, 3, 4]
    batches.close()
    assert len(made) <= 8


@needs_gpu
def test_overlapped_batches_on_a_gpu_give_the_cpus_outcomes(monkeypatch):
    monkeypatch.setattr(running, "_LARGEST_BATCH", 3)
    module = timm.create_model("test_resnet", num_classes=3)
    data = tinted(90, (32, 32))
    assert_same(evaluate(module, data), evaluate(module, data, device="cuda", cache=True))
    assert evaluate(module, data, device="cuda", cache=True).to_dict()["subjects"][0]["images_run"] == 0


def test_a_long_run_shows_progress_through_pytests_capture(gate, monkeypatch):
    assert "left" not in gate.write().run().stderr.str()
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    gate.run().stderr.fnmatch_lines(
        [
            "*robustcheck: 60 of 300 images, */s, about * s left: tint, clean",
            "*robustcheck: 300 of 300 images, */s, about 0 s left: tint, dimming(*",
        ]
    )


def test_a_tie_among_the_classes_that_may_answer_counts():
    scores = torch.tensor([[9.0, 1.0, 1.00001], [9.0, 1.0, 2.0]])
    assert (near_ties(scores).tolist(), near_ties(scores, np.array([1, 2])).tolist()) == (
        [False] * 2,
        [True, False],
    )


def test_the_exported_file_has_its_batch_norms_folded(monkeypatch):
    """ONNX Runtime cannot fold them itself, and is then no faster than the module."""
    onnx, kinds = pytest.importorskip("onnx"), []
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(
        choosing,
        "OnnxModel",
        lambda path, *_: kinds.extend(n.op_type for n in onnx.load(path).graph.node) or Pure(),
    )
    layers = torch.nn.Conv2d(3, 3, 12, bias=False), torch.nn.BatchNorm2d(3), torch.nn.Flatten()
    choosing._exported(torch.nn.Sequential(*layers).eval(), None, torch.rand(2, 3, 12, 12), 1)
    assert ("Conv" in kinds, "BatchNormalization" in kinds) == (True, False)
