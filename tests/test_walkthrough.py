"""docs/walkthrough.md, run as it is written."""

import json
import re
import subprocess
import sys


def test_the_walkthrough(pytestconfig, tmp_path):
    page = (pytestconfig.rootpath / "docs/walkthrough.md").read_text("utf-8")
    for name, content in re.findall(r"^`([\w.]+)`\n\n```\w+\n(.*?)```", page, re.M | re.S):
        (tmp_path / name).write_text(content)
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", page, re.M)
    codes = []
    for command, shown in steps:
        program, *arguments = command.split()
        line = [sys.executable, *(["-m", "pytest"] if program == "pytest" else []), *arguments]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        assert all(line in done.stdout for line in shown.splitlines()), done.stdout + done.stderr
        codes.append(done.returncode)
    assert codes == [0, 0, 0, 0, 1]
    own = (tmp_path / "test_robustness.py").read_text() + (tmp_path / "pyproject.toml").read_text()
    assert len([*filter(None, own.splitlines())]) < 15
    assert "The worst slice is camera" in done.stdout
    before = json.loads((tmp_path / "baseline.json").read_text())["cells"]
    now = json.loads((tmp_path / "reports/results.json").read_text())["cells"]
    assert abs(now[0]["clean_accuracy"] - next(c["accuracy"] for c in before if "suite" not in c)) < 0.02
