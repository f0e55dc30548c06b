import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robustcheck.models.devices import choose_device
from robustcheck.models.running import PROBE_IMAGES
from robustcheck.parallel.sharing import fill_together
from robustcheck.parallel.worker import Worker
from robustcheck.tasks.task import Table
from tests.scale.grids import BODY, MODELS, SUITE, assert_same
from tests.toys import tinted, write_folders
from tests.training.test_zoo import set_up

THREADS = """
def test_threads(robustness_summary):
    with open("threads", "a") as file:
        print(torch.get_num_threads(), file=file)
"""


def test_workers_give_the_serial_results_and_repeat_no_work(gate, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    set_up(gate.path)
    write_folders(gate.path / "val", *tinted(240))
    gate.write(BODY + THREADS, models=f"[*{MODELS}, 'zoo:tiny']", suite=SUITE)
    gate.pytester.runpytest_subprocess("--robust-report=out", "--robust-no-cache").assert_outcomes(passed=24)
    serial, cores = gate.results, int((gate.path / "threads").read_text().split()[0])
    (gate.path / "threads").unlink()
    result = gate.pytester.runpytest_subprocess("--robust-report=out", "--robust-no-cache", "-n2")
    result.assert_outcomes(passed=24)
    assert_same(gate.results, serial)
    assert result.stderr.str().count("training zoo:tiny:   0%") == 1
    assert set((gate.path / "threads").read_text().split()) == {str(max(1, cores // 2))}
    for subject in gate.results["subjects"]:  # Each worker probes at its start, and in each of 7 passes.
        assert 0 <= subject["images_run"] - 7 * 240 <= 2 * 8 * PROBE_IMAGES


def test_models_that_differ_only_under_noise_share_no_outcomes(gate):
    body = """
    @pytest.fixture(params=[1, -1] * 2)
    def robust_model(request):
        def predict(images):
            is_noisy = images.std((2, 3)).amax(1, keepdim=True) > 0.1
            return 10 * images.mean((2, 3)) * torch.where(is_noisy, request.param, 1)
        return robustcheck.Model(predict=predict, mean=0, std=1, classes=CLASSES)
    def test_cell(robustness, request):
        assert (robustness.accuracy > 0.5) == (request.node.callspec.params["robust_model"] == 1)
    """
    gate.write(body, models=None, suite="{'gaussian_noise': [0.3]}").run("-n2").assert_outcomes(passed=4)


@pytest.mark.parametrize("by_fixture", [False, True])
def test_namesakes_that_agree_on_the_first_images_share_no_outcomes(gate, by_fixture):
    """Both answer with a class. The second is wrong wherever it is given more images than a probe."""
    body = """
    def predict(images):
        answers = images[:, :, 5, 5].argmax(1) + (SLIPS and len(images) > 4)
        return torch.eye(3, device=answers.device)[answers % 3]
    model = robustcheck.Model(predict=predict, mean=0, std=1, classes=CLASSES)
    def test_clean(robustness): assert robustness.clean_accuracy == 1
    """
    if by_fixture:
        body += "robust_model = pytest.fixture(lambda: model, name='robust_model')\n"
    else:
        body += "pytestmark = [pytestmark, pytest.mark.robustcheck(models=[model])]\n"
    for file, slips in (("test_good", False), ("test_weak", True)):
        gate.write(f"{body}    SLIPS = {slips}", file, models=None, suite="{'dimming': [0.1]}")
    result = gate.run("-n2", "--dist=loadfile")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED test_weak.py*"])


@pytest.mark.parametrize(("options", "verdict"), [(["--robust-severities=9"], "failed"), ([], "partial")])
def test_workers_that_stop_before_a_test_ends_leave_no_green_report(gate, options, verdict):
    gate.pytester.makepyprojecttoml("[tool.robustcheck]\nreport = 'out'")
    gate.write().run().assert_outcomes(passed=4)
    ctrl_c = """
        import pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_xdist_node_collection_finished():
            raise KeyboardInterrupt
    """
    gate.pytester.makeconftest("" if options else ctrl_c)
    assert gate.pytester.runpytest("-n1", *options, no_reraise_ctrlc=True).ret != 0
    assert gate.results["verdict"] == verdict


def test_a_crashed_worker_fails_the_run_and_holds_no_other_up(gate):
    body = """
    import os, pathlib
    def once(scores):
        if len(scores) > 4 and pathlib.Path("crash").exists():
            os.rename("crash", "crashed")
            os._exit(1)
        return scores
    pytestmark = pytest.mark.robustcheck(models=[tint(Then(once))], data="val", suite=NOISE)
    def test_cell(robustness): robustness.check(min_index=0.1)
    """
    (gate.path / "crash").touch()
    gate.write(body).run("-n2", "--robust-save-baseline=base.json").assert_outcomes(passed=1, failed=1)
    document = gate.results
    assert (document["verdict"], document["partial"], len(document["cells"])) == ("failed", True, 1)
    assert "A worker crashed in test_gate.py::test_cell" in gate.report
    assert not (gate.path / "base.json").exists()
    gate.run().assert_outcomes(passed=2)
    assert json.dumps(document["cells"][0]["correct"]) in json.dumps(gate.results["cells"])


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_workers_take_the_gpus_in_turn(name, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch, "zeros", lambda *size, device: torch.ones(1))
    assert [choose_device(name, worker).index for worker in range(5)] == [0, 1, 2, 0, 1]
    assert choose_device("cuda:2", 0).index == 2


@given(total=st.integers(1, 600), shares=st.lists(st.floats(0.01, 1), min_size=1, max_size=4))
def test_each_image_runs_once_whatever_each_worker_asks_for(tmp_path_factory, total, shares):
    folder, ran = tmp_path_factory.mktemp("workers"), []
    wanted = [max(1, round(share * total)) for share in shares]

    def work(number):
        def run(places):
            ran.extend(places)
            rows.enter(places, dict.fromkeys(rows.columns(), places))
            return True

        rows = Table(SimpleNamespace(row=[("predicted", "<i4")]), total)
        fill_together(Worker(number, len(shares), folder), "pass", rows, np.arange(wanted[number]), run)
        return rows.columns(slice(wanted[number]))["predicted"].tolist()

    with ThreadPoolExecutor(len(shares)) as pool:
        assert [*pool.map(work, range(len(shares)))] == [[*range(count)] for count in wanted]
    assert sorted(ran) == [*range(max(wanted))]
