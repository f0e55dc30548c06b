"""`robustcheck train`."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

from tabulate import tabulate

from robustcheck.cli.common import configuration, load_imports
from robustcheck.evaluation.run import Run
from robustcheck.progress import duration
from robustcheck.training.recipe import find_recipe, read_recipe


def main(options: Namespace) -> bool:
    load_imports(options)
    project, title = configuration(options), options.recipe.removeprefix("zoo:")
    recipe = read_recipe(Path(title)) if title.endswith(".toml") else find_recipe(title, project.root)
    title = Path(title).stem if title.endswith(".toml") else title
    with closing(project.settings) as settings:
        run = Run(settings)
        zoo, record = run.zoo, run.trained(title, title, recipe).training
        assert record is not None
    curves = {name.replace("_", " "): values for name, values in record["curves"].items()}
    print(tabulate({"epoch": range(1, recipe.epochs + 1), **curves}, "keys", floatfmt=".4f"))
    kept = record.get("kept_epoch", recipe.epochs)
    print(f"Kept epoch {kept}. It took {duration(record['seconds'])} on {record['device']}.")
    print(f"Checkpoint: {zoo.checkpoint(title, recipe)}")
    return True
