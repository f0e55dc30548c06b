"""On a real cluster. Its nodes have no GPU behind the one that they offer, so tasks ask for the CPU."""

import importlib.util
import json
import subprocess
import sys
import threading

import pytest
import torch

import robustcheck
from robustcheck.cli import main
from robustcheck.parallel import cluster as connection
from robustcheck.parallel import node, packing, scoring
from robustcheck.settings import Settings
from tests import toys
from tests.scale.grids import BODY, SUITE, assert_same
from tests.scale.loopback import ENVIRONMENT, loopback_cluster
from tests.studies.test_studies import STUDY, write
from tests.toys import NOISE, Pure, Then, images_run, refused, tint, tinted, write_folders
from tests.training.test_zoo import set_up, stored

OWN_CODE = """
import torch, robustcheck
import spaced.gains, package.first

class Own(torch.nn.Module):
    def forward(self, images):
        return spaced.gains.GAIN * package.first.gain() * images.mean((2, 3))

@robustcheck.register_corruption
def speckled(image, share: float):
    return torch.where(torch.rand(image.shape) < share, 0, image)
"""


@pytest.fixture(scope="module")
def cluster():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        import ray

        with loopback_cluster() as started:
            ray.init(started.address, log_to_driver=False)
            torch.set_num_threads(1)  # A training's weights depend on it, and a task has one core.
            yield started
            ray.shutdown()
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(scoring, "LARGEST_BLOCK", 25)


def both_ways(cluster, models, suite=NOISE, data=None, **options):
    given = {"models": models, "data": data or tinted(), "suite": suite, "device": "cpu", "cache": False}
    serial = robustcheck.evaluate(**given, **options).to_dict()
    return robustcheck.evaluate(**given, **options, ray=cluster.address).to_dict(), serial


def test_pytest_gives_the_serial_results_with_code_that_the_nodes_cannot_import(cluster, gate):
    set_up(gate.path)
    files = {
        "own.py": OWN_CODE,
        "spaced/gains.py": "GAIN = 7",
        "package/__init__.py": "TWO = 2",
        "package/first.py": "import package\ndef gain(): return package.TWO",
    }
    for name, code in files.items():
        (gate.path / name).parent.mkdir(exist_ok=True)
        (gate.path / name).write_text(code)
    mark = "pytestmark = pytest.mark.robustcheck(models=[tint(own.Own()), 'zoo:tiny'], data='val', suite=%s)"
    gate.write("import own\n" + mark % f"{SUITE} | {{'speckled': [0.3]}}" + BODY)
    gate.run("--robust-no-cache", "--robust-device=cpu").assert_outcomes(passed=16)
    serial, options = gate.results, [f"--robust-ray={cluster.address}", "--robust-device=cpu"]
    result = gate.run(*options)
    result.assert_outcomes(passed=16)
    assert "Training zoo:tiny on Ray" in result.stderr.str()
    assert_same(gate.results, serial)
    assert (gate.results["run"]["device"], images_run(gate.results)) == ("Ray: cpu, 1 threads", 2 * 8 * 60)
    gate.run("--robust-device=cpu").assert_outcomes(passed=16)
    assert images_run(gate.results) == 2 * 60  # The cache has all but the user's corruption.


def test_all_selected_cells_are_sent_before_the_second_is_judged_and_no_others(cluster, gate, monkeypatch):
    sent, submit = [], connection.Cluster.submit
    monkeypatch.setattr(connection.Cluster, "submit", lambda *call: sent.append(call[4]) or submit(*call))
    gate.write(
        "def test_cell(robustness): assert robustness.clean_accuracy and robustness.group == 'noise'",
        suite=SUITE,
    )
    gate.run(f"--robust-ray={cluster.address}", "--robust-device=cpu", "--robust-severities=2", "-x")
    assert {str(each) for each in sent} == {
        "None",
        "gaussian_noise(sigma=0.5)",
        "dimming(amount=0.9)",
        "salt_and_pepper(density=0.3)",
    }


def test_the_command_runs_a_study_and_keeps_its_checkpoints_here(cluster, project):
    write(project, STUDY.replace("seeds = 2", "seeds = 1"))
    study, ray = ["study", "toy", "--device=cpu"], f"--ray={cluster.address}"
    assert main([*study, "--report=serial", "--no-cache"]) == 0
    command = [sys.executable, "-m", "robustcheck", *study, "--report=ray", ray]
    subprocess.run(command, check=True, timeout=300)
    first = [path.read_bytes() for path in stored(project)]
    stored(project)[0].write_bytes(first[0][:-10])
    assert main([*study, "--report=again", ray]) == 0
    serial, *others = (
        json.loads((project / name / "results.json").read_text()) for name in ("serial", "ray", "again")
    )
    for document in others:
        assert_same(document, serial)
    assert [path.read_bytes() for path in stored(project)][1:] == first[1:]
    assert len(first) == 3


@pytest.mark.filterwarnings("ignore")
def test_files_that_a_model_or_corruption_needs_go_with_it(cluster, project):
    pytest.importorskip("onnxruntime")
    example = torch.zeros(2, 3, 12, 12)
    torch.onnx.export(Pure(), (example,), "pure.onnx")
    models = [tint("pure.onnx"), tint(Pure(), name="module")]
    write_folders(project / "ice", *tinted(3, (40, 40)))
    options = {"corruptions": ["frost"], "severities": [5], "frost_photographs": "ice"}
    assert_same(*both_ways(cluster, models, "cifar-c", **options))


def test_masks_references_and_lone_scores(cluster):
    images, labels = tinted()
    two = images[labels < 2], labels[labels < 2]
    options = {"mask_absent_classes": True, "reference": tint(Pure(), name="weak", std=[1, 0.8, 1])}
    assert_same(*both_ways(cluster, [tint(Pure())], data=two, **options))
    lone = tint(Then(lambda scores: scores[:, 1] - scores[:, 0]), classes=["red", "green"])
    assert_same(*both_ways(cluster, [lone], data=two))


def on_ray(cluster, model, **options):
    return robustcheck.evaluate([model], tinted(), NOISE, ray=cluster.address, **{"device": "cpu", **options})


def test_what_goes_wrong_on_a_node_is_an_error_here(cluster, monkeypatch):
    def picky(scores):
        if len(scores) > 4:
            raise ZeroDivisionError("not this batch")
        return scores

    with pytest.raises(ZeroDivisionError, match=r"(?s)^not this batch.*in picky"):
        on_ray(cluster, tint(Then(picky)))
    lock = threading.Lock()
    with refused("Cannot send the model or corruption to Ray: cannot pickle"):
        on_ray(cluster, tint(Then(lambda scores: lock and scores)))
    with monkeypatch.context() as patch:
        patch.setattr(toys, "SHIFT", [1.0, 0.0, 0.0])  # The nodes import their own toys.
        with refused("gives other scores on a node"):
            on_ray(cluster, tint(Pure()))
    here = node.installed()
    monkeypatch.setattr(node, "installed", lambda: here | {"torch": "1.0"})
    with refused(r"A node of the Ray cluster has torch 2\..*, not 1\.0"):
        on_ray(cluster, tint(Pure()))


def test_a_task_asks_for_a_gpu_where_the_cluster_has_them(cluster, project, monkeypatch, capsys):
    def plan(**options):
        found = connection.Cluster(Settings(project, ray=cluster.address, **options))
        return found.needs["GPU"], found.device_type, found.slots

    assert [plan(), plan(device="cpu"), plan(ray_gpus=0), plan(ray_gpus=0.5, ray_cpus=2)] == [
        (1, "cuda", 2),
        (0, "cpu", 2),
        (0, "cpu", 2),
        (0.5, "cuda", 0),
    ]
    if not torch.cuda.is_available():
        with refused("Cannot use the device 'cuda:0'"):
            on_ray(cluster, tint(Pure()), device="auto")
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 1)
    with refused("No node of the Ray cluster has 64 CPU and 0 GPU. Add one"):
        on_ray(cluster, tint(Pure()), ray_cpus=64)


@toys.needs_gpu
def test_on_a_gpu(cluster):
    cells = on_ray(cluster, tint(Pure()), device="cuda").cells
    assert [c.accuracy for c in cells] == [c.accuracy for c in on_ray(cluster, tint(Pure())).cells]


def test_too_many_images_to_train_on_are_refused(cluster, project, monkeypatch):
    set_up(project)
    monkeypatch.setattr(packing, "LARGEST_IMAGE_SET", 1000)
    with refused("train is .* GB, and a training on Ray takes up to"):
        robustcheck.evaluate(["zoo:tiny"], "val", NOISE, ray=cluster.address, device="cpu")


def test_a_node_that_is_killed_midway_changes_nothing(cluster, project):
    """The last to use the cluster. Each node holds a task until one of them is dead."""
    folder = project

    def held(scores):
        import os
        import time

        if len(scores) > 4 and (folder / "hold").exists():
            (folder / f"{os.getpid()}.started").touch()
            while (folder / "hold").exists():
                time.sleep(0.05)
        return scores

    def kill():
        while len([*folder.glob("*.started")]) < 2 and not finished.wait(0.05):
            pass
        cluster.kill_a_node()
        (folder / "hold").unlink()

    serial = robustcheck.evaluate([tint(Then(held))], tinted(), "sensor", device="cpu").to_dict()
    (folder / "hold").touch()
    finished, killer = threading.Event(), threading.Thread(target=kill)
    killer.start()
    try:
        evaluation = robustcheck.evaluate(
            [tint(Then(held))], tinted(), "sensor", device="cpu", ray=cluster.address
        )
    finally:
        finished.set()
        killer.join()
    assert len([*folder.glob("*.started")]) == 2
    assert_same(evaluation.to_dict(), serial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ray_gpus": 1}, "ray_gpus= need ray="),
        ({"ray": "local"}, "must be a running cluster's address"),
        ({"ray": "127.0.0.1:1", "quick": True}, "Leave out quick="),
        ({"ray": "127.0.0.1:1", "device": "cuda:1"}, "picks each task's GPU"),
        ({"ray": "127.0.0.1:1", "ray_gpus": 2}, "from 0.01 to 1"),
        ({"ray": "127.0.0.1:1", "results": "out"}, "runs no model"),
    ],
)
def test_options_that_cannot_work_are_refused_before_connecting(options, message):
    with refused(message):
        robustcheck.evaluate([tint()], tinted(), NOISE, **options)


def test_without_the_option_ray_is_never_imported(gate):
    body = (
        "def test_cell(robustness):\n    import sys\n    assert robustness.index and 'ray' not in sys.modules"
    )
    gate.write(body).pytester.runpytest_subprocess().assert_outcomes(passed=4)
