"""A team's own files, transform and metric, through the command and pyproject.toml."""

import json
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from robustcheck.cli import main
from tests.toys import CLASSES, tinted

CODE = """
import torch
from torchvision import transforms

steps = transforms.Compose([transforms.Resize(8), transforms.ToTensor()])

class Net(torch.nn.Module):
    def __init__(self, place):
        super().__init__()
        self.gain, self.place = torch.nn.Parameter(torch.zeros(3)), place

    def forward(self, images):
        return images[:, :, self.place, self.place] * self.gain

def share_of_red(targets, outputs):
    return float(((outputs.argmax(1) == 0) == (targets == 0)).mean())
"""
MODEL = ["--model=team:Net", "--checkpoint=last.ckpt", "--transform=team:steps", "--classes=red,green,blue"]
RUN = ["run", *MODEL, "--suite={gaussian_noise = [0.01, 0.9]}", "--report=out"]
TABLE = ["--data=tables/val.csv", "--label-column=colour", "--image-folder=pictures"]


def save(gains):
    notes = {"hyper_parameters": {"place": 4}, "pytorch-lightning_version": "2.6.0"}
    torch.save({"state_dict": {"gain": torch.tensor(gains)}, **notes}, "last.ckpt")


def results():
    return json.loads(Path("out/results.json").read_text())


@pytest.fixture(autouse=True)
def _team(pytester):
    """A quarter of the night's labels are wrong."""
    pytester.syspathinsert()
    pytester.makepyfile(team=CODE)
    save([10.0, 10, 10])
    pytester.mkdir("pictures"), pytester.mkdir("tables")
    rows = ["id;colour;hour"]
    for at, (image, label) in enumerate(zip(*tinted(120), strict=True)):
        Image.fromarray(image).save(f"pictures/p{at}.png")
        rows.append(f"p{at};{CLASSES[(label + (at % 8 == 1)) % 3]};{'night' if at % 2 else 'day'}")
    Path("tables/val.csv").write_text("\r\n".join(rows), "utf-8-sig")
    yield
    sys.modules.pop("team", None)


def test_the_command_takes_columns_slices_a_size_and_a_function(capsys):
    more = ["--slices=hour", "--corrupt-at=10", "--metric=team:share_of_red"]
    assert main([*RUN, *TABLE, *more, "--min-clean-score=0.95"]) == 1
    printed = " ".join(capsys.readouterr().out.split())
    assert "Clean share_of_red 91.7%" in printed
    assert "at 10x10" in printed
    assert "The worst slice is hour night" in printed


def test_pyproject_names_the_columns_as_the_command_does(pytester):
    assert main([*RUN, *TABLE]) == 0
    typed = results()["cells"]
    table = '{path = "tables/val.csv", label_column = "colour", image_folder = "pictures"}'
    pytester.makepyprojecttoml(f"[tool.robustcheck]\ndata = {table}")
    assert main(RUN) == 0
    assert results()["cells"] == typed
    assert typed[0]["clean_accuracy"] == 105 / 120


def test_a_flat_folder_gates_on_consistency(capsys):
    assert main([*RUN, "--data=pictures", "--min-score=0.9"]) == 2
    assert "--task consistency" in " ".join(capsys.readouterr().err.split())
    assert main([*RUN, "--data=pictures", "--task=consistency", "--min-score=0.9"]) == 1
    assert [cell["score"] >= 0.9 for cell in results()["cells"]] == [True, False]


def test_init_writes_a_gate_with_its_baseline(pytester):
    pytester.makepyprojecttoml("[tool.robustcheck] # ours\ncorruptions = ['gaussian_noise']")
    assert main(["init", *MODEL, *TABLE, "--metric=f1", "--slices=hour"]) == 0
    pytester.runpytest().assert_outcomes(passed=2)
    gate = Path("test_robustness.py")
    gate.write_text(gate.read_text().replace("robustness.check(", "dict("))  # The baseline alone must fail.
    save([10.0, 10, 13.5])
    outcome = pytester.runpytest()
    assert outcome.ret == 1
    outcome.stdout.fnmatch_lines(["*f1 drop * > max_drop 0.05*"])
