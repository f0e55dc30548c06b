"""Paths, locks, memory, leftovers and generated files."""

import json
import shutil
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import robustcheck
from robustcheck.cli import main
from robustcheck.files import locked, without_folders
from robustcheck.gates.order import better_order
from robustcheck.scratch import scratch_folder
from tests.gates.test_evidence import measured, uneven
from tests.plugin.test_baselines import BODY, SAVE, USE
from tests.toys import NOISE, Pure, first_cell, refused, tint, tinted, write_folders


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No /project/data/val.npz in /project, then", "No data/val.npz in ., then"),
        ("No /project-two/val.npz or '/mnt/My Files/a.pt'", "No val.npz or 'a.pt'"),
        (r"hf:/home/me/net, C:\Users\me\net.pt", "hf:net, net.pt"),
        ("corrupted / clean, std=1/255, val/red/1.png, https://host/a/b", None),
    ],
)
def test_folders_are_taken_out_of_text(text, expected):
    assert without_folders(text, Path("/project")) == (expected or text)


@pytest.mark.parametrize("place", ["inside", "outside"])
def test_no_report_or_baseline_holds_an_absolute_path(gate, tmp_path_factory, place):
    folder = gate.path if place == "inside" else tmp_path_factory.mktemp("elsewhere")
    body = f"robustcheck.register_corruption(lambda image, file: image, name='overlaid')\n{BODY}"
    suite = repr({"overlaid": [str(folder / "textures/dirt.png")]})
    gate.write(body, suite=suite).run(SAVE, "--robust-report=first").assert_outcomes(passed=2)
    gate.run(USE).assert_outcomes(passed=2)
    gate.run(f"--robust-baseline={folder}/gone.json", "--robust-report=second")
    gate.write(models=f"[tint(Pure, checkpoint='{folder}/gone.pt')]").run("--robust-report=third")
    main(["merge", str(gate.path / "second"), "--output=fourth"])
    files = [gate.path / "base.json", *gate.path.glob("*/re*.*")]
    assert len(files) == 21
    assert [file for file in files if folder.parent.name in file.read_text()] == []
    assert "gone.pt" in (gate.path / "third/report.md").read_text()
    assert robustcheck.Model(f"hf:{folder}/final").name == "hf:final"


def test_a_baseline_finds_its_data_under_another_name(project):
    write_folders(project / "data/val")
    robustcheck.evaluate([tint()], project / "data/val", NOISE).save_baseline("base.json")
    shutil.move("data/val", "val")
    first_cell(data="val", baseline="base.json").check_baseline(max_drop=0)
    with refused("is not in the baseline"):
        first_cell(data=tinted(seed=1), baseline="base.json").check_baseline(max_drop=0)


def test_writers_meet_at_the_baseline_whatever_their_temporary_folder(project, tmp_path_factory, monkeypatch):
    result = robustcheck.evaluate([tint()], tinted(), NOISE, cache=False)
    with ThreadPoolExecutor(1) as pool, locked(project):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("other")))
        saving = pool.submit(result.save_baseline, "base.json")
        with pytest.raises(TimeoutError):
            saving.result(timeout=0.5)
    assert [path.name for path in project.iterdir()] == ["base.json"]


def test_saves_at_once_lose_no_cell(project):
    results = [robustcheck.evaluate([tint(name=name)], tinted(), NOISE, cache=False) for name in "abcdef"]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda result: result.save_baseline("base.json"), results))
    assert {cell["model"] for cell in json.loads(Path("base.json").read_text())["cells"]} == set("abcdef")


def test_looking_for_another_order_takes_no_matrix_of_classes():
    targets = np.repeat(np.arange(5000), 12)
    clean, labels = measured(targets, np.random.default_rng(0).permutation(5000)[targets], 5000)
    tracemalloc.start()
    try:
        assert better_order(clean, labels).accuracy == 1
        assert tracemalloc.get_traced_memory()[1] < 5000**2
    finally:
        tracemalloc.stop()


def test_a_run_clears_away_the_scratch_of_dead_runs_only(project, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("temporary")))
    with scratch_folder() as living:
        (living / "weights").write_text("in use")
        dead = shutil.copytree(living, living.with_name(f"{living.name}-killed"))
        first_cell()
        assert ((living / "weights").exists(), dead.exists()) == (True, False)
    assert not list(temporary.glob("robustcheck*"))


@pytest.mark.parametrize("configured", [False, True])
@pytest.mark.parametrize("fault", ["conftest", "option"])
def test_a_run_that_cannot_start_leaves_no_green_report(gate, configured, fault):
    gate.write().run()
    options = [] if configured else ["--robust-report", "out"]
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\nreport = "out"' * configured)
    for harmless in ("--help", "--markers", "--collect-only"):
        gate.pytester.runpytest(harmless, *options)
    assert gate.results["verdict"] == "passed"
    gate.pytester.makeconftest("import a_module_that_is_gone" * (fault == "conftest"))
    assert gate.pytester.runpytest(*options, *["--no-such-option"] * (fault == "option")).ret == 4
    assert not list(gate.path.glob("out/re*"))


def test_nor_does_the_command_or_evaluate(gate):
    gate.write().run()
    with pytest.raises(SystemExit):
        main(["run", "--report", "out", "--min-index", "high"])
    assert not list(gate.path.glob("out/re*"))
    gate.run()
    with refused("models is empty"):
        robustcheck.evaluate([], "val", report="out")
    assert (gate.results["verdict"], gate.results["cells"]) == ("failed", [])


NETS = """
from tests.toys import *
class Net(Pure):
    def forward(self, images):
        scores = super().forward(images)
        return scores - scores.new_tensor([0, 0, 9]) * (scores.sum(1, keepdim=True) > 14)
test_net = Net
"""


@pytest.mark.parametrize("source", ["my-net:Net", "2d_net:Net", "class:Net", "nets:test_net"])
def test_init_writes_a_gate_that_runs_and_passes_in_any_checkout(gate, source):
    Path(source.partition(":")[0] + ".py").write_text(NETS)
    gate.pytester.makepyprojecttoml('[tool.robustcheck]\ncorruptions = ["brightness"]')
    np.savez("val.npz", **dict(zip(("images", "labels"), uneven(), strict=True)))
    torch.save(Pure().state_dict(), "net.pt")
    paths = [f"--checkpoint={gate.path}/net.pt", f"--data={gate.path}/val.npz"]
    assert main(["init", f"--model={source}", "--mean=0", "--std=1", *paths]) == 0
    text = Path("test_robustness.py").read_text()
    assert str(gate.path) not in text
    assert "3: 0.61}" in text  # The rare class is lost at severity 3.
    gate.pytester.runpytest("test_robustness.py").assert_outcomes(passed=2)
    assert 'python-version: "3.14"' in Path(".github/workflows/robustness.yml").read_text()
