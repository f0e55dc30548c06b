import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import robustcheck
from robustcheck.cli import main
from tests import toys
from tests.test_stored import STORED
from tests.toys import tinted, write_folders

MODEL = ["--mean=0", "--std=1", "--classes=red,green,blue", "--data=val"]
GRID = [*MODEL, "--suite={gaussian_noise = [0.01, 0.5], dimming = [0.1, 0.2]}"]
RUN = ["run", "--model=tests.toys:Pure", *GRID]


@pytest.fixture
def command(project, capsys, monkeypatch):
    write_folders(project / "val")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        code = main([*map(str, arguments)])
        return code, "".join(capsys.readouterr())

    return run


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robustcheck", "run", "--help"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "--min-index" in done.stdout) == (0, True)
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {"torch", "numpy", "PIL", "pytest"}


def test_run_gives_the_plugins_cells_and_verdicts(gate, capsys):
    body = "def test_cell(robustness): robustness.check(min_index={1: 0.9, 2: 0.8})"
    gate.write(body, models="[tint(Pure(), name='Pure')]").run("--robust-no-cache").assert_outcomes(
        passed=3, failed=1
    )
    assert main([*RUN, "--min-index={1 = 0.9, 2 = 0.8}", "--report=other"]) == 1
    assert results("other")["cells"] == gate.results["cells"]
    assert "FAILED Pure gaussian_noise-2: index" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("more", "code", "words"),
    [
        (["--min-index=0.1", "--quick"], 0, "Gate tests: 4 passed."),
        (["--min-mean-index=0.99"], 1, "mean index 0.8"),
        (["--min-mean-index=70"], 2, "--min-mean-index must be a ratio"),
        ([], 0, "Nothing was judged"),
        (["--classes=green,blue,red"], 2, "has no index"),
        (["--min-index={1 = 0.5}"], 2, "leaves out gaussian_noise-2"),
        (["--min-accuracy=70"], 2, "a fraction from 0 to 1"),
        (["--max-drop=0.1"], 2, "needs a --baseline"),
        (["--baseline=b.json"], 2, "would check nothing"),
        (["--report-images"], 2, "Give --report DIR"),
        (["--model=net"], 2, "MODULE:CLASS"),
        (["--data=nowhere"], 2, "Unknown data 'nowhere'"),
        (["--data-path=vall=val"], 2, "Did you mean 'val'"),
        (["--model=tests.toys:Pur"], 2, "Did you mean 'Pure'"),
        (["--model=absent:Net"], 2, "Cannot import 'absent'"),
    ],
)
def test_exit_codes_of_run(command, more, code, words):
    found, printed = command(*RUN, *more)
    assert (found, words in printed) == (code, True), printed


def test_run_takes_its_defaults_from_the_project(command, project, monkeypatch):
    (project / "pyproject.toml").write_text(
        '[tool.robustcheck]\ndata = "val"\nsuite = "sensor"\nreport = "out"'
    )
    monkeypatch.chdir(project / "val")
    assert command("run", "--model=tests.toys:Pure", *MODEL[:3], "--severities=1")[0] == 0
    assert [(cell["data"], cell["suite"]) for cell in results(project / "out")["cells"]] == [
        ("val", "sensor")
    ] * 3


@pytest.mark.parametrize(
    ("error", "code", "verdict"), [(KeyboardInterrupt, 130, "partial"), (AssertionError, 3, "failed")]
)
def test_a_run_that_stops_still_writes_its_report(command, monkeypatch, error, code, verdict):
    def forward(self, images):
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls == 3:
            raise error
        return 10 * images[:, :, 5, 5]

    assert command(*RUN, "--min-index=0.1", "--report=out")[0] == 0
    monkeypatch.setattr(toys.Pure, "forward", forward)
    assert command(*RUN, "--min-index=0.1", "--report=out")[0] == code
    assert (results()["verdict"], len(results()["cells"])) == (verdict, 1)


@pytest.fixture
def worse(project):
    torch.save({"gain": torch.tensor([0.0, 10, 10])}, project / "worse.pt")
    return "--checkpoint=worse.pt"


def test_a_baseline_gate(command, worse):
    assert command(*RUN, "--save-baseline=b.json")[0] == 0
    assert command(*RUN, "--baseline=b.json", "--max-drop=0")[0] == 0
    code, printed = command(*RUN, worse, "--baseline=b.json", "--max-drop=0.1")
    assert (code, "accuracy drop 0.333 > max_drop 0.1" in printed) == (1, True)


def test_report_draws_the_same_files_without_torch(command, project):
    command(*RUN, "--min-index=0.9", "--report=out")
    code = "import sys, robustcheck.cli as cli; sys.exit(cli.main() + ('torch' in sys.modules))"
    subprocess.run([sys.executable, "-c", code, "report", "out", "--output=again"], check=True)
    files = [path.relative_to(project / "out") for path in project.glob("out/**/*.*")]
    assert len(files) == 8
    assert all(
        (project / "out" / file).read_bytes() == (project / "again" / file).read_bytes() for file in files
    )


def test_results_of_format_1_are_drawn_and_compared(command, project):
    assert command("report", STORED / "results-1.json", "--output=out")[0] == 0
    assert len(list(project.glob("out/plots/*"))) == 4
    assert command("compare", STORED / "results-1.json", "out", "--max-drop=0")[0] == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 1, "gene', "Cannot use"),
        ('{"generator": "robustcheck", "format": 3}', "newer than 2"),
        ('{"generator": "robustcheck", "format": 1}', "it lacks"),
        ('{"generator": "robustcheck baseline"}', "another kind of file"),
        ("[]", "Cannot use"),
    ],
)
def test_a_file_that_is_no_results(command, project, text, words):
    (project / "x.json").write_text(text)
    for arguments in (["report", "x.json"], ["compare", "x.json", "x.json"]):
        code, printed = command(*arguments)
        assert (code, words in printed) == (2, True), printed


def test_compare(command, worse):
    command(*RUN, "--report=old")
    command(*RUN, worse, "--report=new")
    code, printed = command("compare", "old", "new")
    assert code == 0
    assert ["clean", "100.0%", "66.7%", "-33.3", "-44.7", "to", "-19.8", "*", "60"] in map(
        str.split, printed.splitlines()
    )
    assert [command("compare", "old", "new", f"--max-drop={drop}")[0] for drop in (0.3, 0.4)] == [1, 0]
    assert command("compare", "new", "old", "--max-drop=0")[0] == 0
    command("run", "--model=tests.toys:Tint", *GRID, "--report=renamed")
    assert "Pure -> Tint on val" in command("compare", "old", "renamed")[1]


@pytest.mark.parametrize(
    ("more", "words"), [("--seed=1", "seed was 0 and is 1"), ("--severities=1", "only in the first")]
)
def test_compare_does_not_pass_what_it_cannot_compare(command, more, words):
    command(*RUN, "--report=old")
    command(*RUN, more, "--report=new")
    code, printed = command("compare", "old", "new", "--max-drop=0.9")
    assert (code, words in " ".join(printed.split())) == (1, True)
    assert command("compare", "new", "old", "--max-drop=0.9")[0] == 1


def test_drawing_an_older_file_leaves_the_newer_results(command, project):
    command(*RUN, "--report=out")
    shutil.copy(STORED / "results-1.json", project / "out/before.json")
    before = results()
    assert (command("report", "out/before.json")[0], results()) == (2, before)


def test_a_module_that_exits_is_no_pass(command, project):
    (project / "script.py").write_text("raise SystemExit(0)")
    assert command("run", "--model=script:Net", *GRID, "--min-index=0.5")[0] == 2


def test_preview(command, project):
    picture = Image.fromarray(tinted(1, (160, 160))[0][0])
    picture.save(project / "photo.png")
    for _ in range(2):
        assert command("preview", "photo.png", "--suite=sensor")[0] == 0
    sheet = np.asarray(Image.open(project / "preview.png"))
    assert sheet.shape == (3 * 184, 4 * 164 + 4, 3)
    expected = robustcheck.corrupt(picture, "salt_and_pepper", 2, "sensor")
    assert np.array_equal(sheet[204:364, 332:492], np.asarray(expected))
    assert (
        command("preview", "photo.png", "--output=photo.png")[0] == command("preview", "absent.png")[0] == 2
    )
    assert Image.open(project / "photo.png").size == (160, 160)


def test_list(command):
    assert {"imagenet-c", "glass_blur", "zoo:digits-resnet18", "cifar100"} <= set(command("list")[1].split())
    assert "salt_and_pepper\n  1: density=0.05" in command("list", "sensor")[1]
    assert command("list", "suits")[0] == 2


def test_cache(command, project):
    command(*RUN)
    (folder := project / ".robustcheck_cache/checkpoints").mkdir()
    shutil.copy(STORED / "checkpoint-1.safetensors", folder)
    (folder / "mine.safetensors").write_bytes(b"my own weights")

    def counts(*arguments):
        lines = command("cache", *arguments)[1].splitlines()
        return int(lines[3].split()[1]), int(lines[4].split()[2])

    assert [counts(), counts("clear"), counts("clear", "--checkpoints")] == [(7, 2), (0, 2), (0, 1)]


def test_init_writes_a_gate_that_holds_the_model_and_overwrites_nothing(gate):
    torch.save(toys.Pure().state_dict(), "net.pt")
    assert (
        main(["init", "--model=tests.toys:Pure", "--checkpoint=net.pt", *MODEL, "--requirement=./it's: here"])
        == 0
    )
    gate.pytester.runpytest("--robust-quick").assert_outcomes(passed=30)
    torch.save({"gain": torch.tensor([0.0, 10, 10])}, "net.pt")
    gate.pytester.runpytest().assert_outcomes(failed=30)
    before = {
        path: path.read_bytes() for path in (gate.path / "test_robustness.py", *gate.path.glob(".github/*/*"))
    }
    assert main(["init"]) == 0
    assert {path: path.read_bytes() for path in before} == before


def test_the_example_gate_of_init_passes(gate):
    assert main(["init"]) == 0
    gate.pytester.runpytest().assert_outcomes(passed=10)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
@pytest.mark.parametrize("more", [[], ["--requirement=pytest-robustcheck[all] @ git+file:///x"]])
def test_the_workflow_passes_actionlint(command, more):
    command("init", *more)
    assert subprocess.run(["actionlint", ".github/workflows/robustness.yml"]).returncode == 0


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (
            [],
            "trained with: --mean, --std. For a model that takes pixels from 0 to 1, give --mean 0, --std 1.",
        ),
        (
            ["--mean=0", "--std=1", "--max-mce=90", "--severities=1"],
            "Leave out --corruptions and --severities,",
        ),
        (["--mean=0", "--std=1", "--max-mce=90"], "Name one with --reference."),
    ],
)
def test_advice_names_the_commands_own_options(project, capsys, options, advice):
    write_folders(project / "val")
    assert main(["run", "--model=tests.toys:Pure", "--classes=red,green,blue", "--data=val", *options]) == 2
    printed = capsys.readouterr()
    assert advice in printed.err
    assert "severity" not in printed.out  # No cell ran first.


def test_run_gives_the_preflights_diagnosis_in_its_own_words(project, capsys):
    toys.write_folders(project / "val")
    model = ["--model=tests.toys:Pure", "--classes=green,blue,red", "--mean=0", "--std=1", "--data=val"]
    assert main(["run", *model, "--suite={dimming=[0.1]}", "--min-clean-accuracy=0.9"]) == 1
    assert "Give that order: --classes red,green,blue\n" in capsys.readouterr().out


def test_a_users_text_in_an_error_is_not_taken_for_a_setting(project, capsys):
    assert (
        main(["run", "--model=tests.toys:Pure", "--mean=0", "--std=1", "--data=x --robust-seed mean= y"]) == 2
    )
    assert re.search("'x --robust-seed mean= y'.* with --data-path NAME=PATH", capsys.readouterr().err)
