"""The wheel, installed where the checkout cannot be seen."""

import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder


def test_the_wheel_holds_one_package_and_finds_its_recipes(pytestconfig, tmp_path):
    (path,) = WheelBuilder(str(pytestconfig.rootpath)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(tmp_path / "site")
    assert sorted(entry.name.partition("-")[0] for entry in (tmp_path / "site").iterdir()) == [
        "pytest_robustcheck",
        "robustcheck",
    ]
    needed = [
        "reporting/page.js",
        "reporting/page.css",
        "cli/workflow.yml",
        "model_zoo/studies/pollution.toml",
    ]
    assert all((tmp_path / "site/robustcheck" / name).is_file() for name in needed)
    code = (
        "import pathlib, robustcheck.training.recipe as r;"
        "print(r.__file__, r.find_recipe('digits-resnet18', pathlib.Path('nowhere')).architecture)"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)
    assert found.split() == [str(tmp_path / "site/robustcheck/training/recipe.py"), "resnet18"]
