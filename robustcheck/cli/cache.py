"""`robustcheck cache`."""

from argparse import Namespace

from tabulate import tabulate

from robustcheck.cli.common import configuration
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.cache import FOLDER, prune
from robustcheck.training.store import is_checkpoint


def main(options: Namespace) -> bool:
    settings = configuration(options).settings
    root, rows = settings.cache_root, []
    try:
        if options.action == "clear" and (root / FOLDER).is_dir():
            prune(root / FOLDER, -1)
        if options.action == "clear" and options.checkpoints:
            for path in root.glob("checkpoints/*-????????????????.unfinished"):
                path.unlink()
            for path in root.glob("checkpoints/*.safetensors"):
                # The folder may be one that the user shares with their own weights.
                if is_checkpoint(path):
                    path.unlink()
        for name, meaning in ((FOLDER, "outcomes"), ("checkpoints", "trained models"), ("data", "downloads")):
            files = [path for path in (root / name).rglob("*") if path.is_file()]
            sizes = [
                path.stat().st_size for path in files if path.name != ".gitignore" and path.suffix != ".lock"
            ]
            rows.append(
                [meaning, len(sizes), sum(sizes) / 2**20, settings.cache_limit if name == FOLDER else None]
            )
    except OSError as error:
        raise RobustcheckError(f"Cannot {options.action} the cache in {root}: {error.strerror}.") from error
    print(root)
    print(tabulate(rows, ["", "files", "MB", "limit, MB"], floatfmt=".1f"))
    return True
