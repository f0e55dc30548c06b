"""A device that computes wrongly stops a run, and one that only rounds differently does not."""

from pathlib import Path

import pytest
import torch

from robustcheck import Model
from robustcheck.cli import examination, main
from robustcheck.corruptions.registry import CORRUPTIONS
from robustcheck.models import soundness
from tests.devices.simulated import OTHER, other_device
from tests.toys import Then, first_cell, needs_gpu, refused


@pytest.fixture(autouse=True)
def _first_use():
    soundness._faults.cache_clear()
    yield
    soundness._faults.cache_clear()


def missing(_):
    raise NotImplementedError(f"no kernel in {Path.home()}/my env/torch/ops.py")


@pytest.mark.parametrize(
    ("faults", "named"),
    [
        ({"conv2d": lambda maps: maps.flip(1)}, r"scores \(\d+% off\)"),
        ({"linear": lambda scores: scores * torch.nan}, "scores"),
        ({"grid_sample": lambda images: images.roll(1, 3)}, r": rotation \(\d+% off\)\. "),
        ({"embedding_bag": lambda rows: rows * 0.97}, "gaussian_blur"),
    ],
)
def test_a_faulty_device_stops_the_run(monkeypatch, faults, named):
    other_device(monkeypatch, faults)
    with refused(rf"cpu:1 does not compute what the CPU does.*{named}.*device=.cpu.*doctor"):
        first_cell(device="cpu:1")
    assert first_cell(device="cpu").clean_accuracy == 1


@pytest.mark.parametrize(
    "faults",
    [
        dict.fromkeys(("conv2d", "linear", "grid_sample", "embedding_bag"), lambda x: x.half().float()),
        {"grid_sample": missing},
    ],
)
def test_coarse_rounding_and_an_unused_operation_stop_nothing(monkeypatch, faults):
    other_device(monkeypatch, faults)
    assert first_cell(device="cpu:1").clean_accuracy == 1


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_check_leaves_the_users_model_and_generator_alone(precision):
    def seen(device):
        module = Then(lambda scores: scores + torch.rand_like(scores))
        model = Model(predict=module.forward, mean=0, std=1)
        return first_cell(model, device=device, precision=precision).loss, module.seen

    state = torch.get_rng_state()
    assert seen("cpu:1") == seen("cpu")
    assert torch.equal(torch.get_rng_state(), state)
    assert soundness._faults.cache_info().misses == 1


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(examination, "PICTURE_SIZE", (32, 32))
    monkeypatch.setattr(examination, "NETWORK_SIZE", (16, 16))


def results(output):
    rows = [line.split("|") for line in output.splitlines() if line.startswith("| ")][1:]
    return {row[1].strip(): row[5].strip() for row in rows}


@pytest.mark.usefixtures("small")
def test_doctor_passes_on_a_cpu(capsys):
    threads = torch.get_num_threads()
    assert main(["doctor", "--device", "cpu"]) == 0
    output = capsys.readouterr().out
    others = ["a model's pass", "a stand-in, on the CPU", "a training step"]
    assert results(output) == dict.fromkeys([*CORRUPTIONS, *others], "ok")
    assert torch.__version__.partition("+")[0] in output
    assert ("/" in output, torch.get_num_threads()) == (False, threads)


@pytest.mark.usefixtures("small")
def test_doctor_names_each_fault_and_no_folder(monkeypatch, capsys):
    other_device(monkeypatch, {"conv2d": lambda maps: maps.flip(1), "amin": missing})
    monkeypatch.setattr(examination, "fused", lambda graph, count: lambda images: torch.zeros(8, 8))
    assert main(["doctor", "--device", str(OTHER)]) == 1
    found = results(capsys.readouterr().out)
    assert found["saturate"] == "NotImplementedError: no kernel in ops.py"
    assert "does not compute what the CPU does" in found["a model's pass"]
    assert (found["a training step"], found["a stand-in, on the CPU"]) == ("DIFFERS", "DIFFERS")
    assert found["contrast"] == "ok"


@needs_gpu
def test_a_real_gpu_is_sound(capsys):
    """Unlike a run's own check, this passes over no error."""
    images = torch.from_numpy(soundness.synthetic_images((32, 32)))
    assert soundness.scores_apart(torch.device("cuda"), images) < soundness.SCORES_LIMIT / 10
    assert main(["doctor", "--device", "cuda"]) == 0, capsys.readouterr().out
