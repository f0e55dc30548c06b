"""Where and when a run took place."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from robustcheck import __version__
from robustcheck.evaluation.run import Run
from robustcheck.results.schema import Provenance


def provenance(run: Run) -> Provenance:
    return Provenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=run.settings.seed,
        limit=run.settings.limit,
        device=run.describe_device(),
        precision=run.settings.precision,
        platform=machine(),
        commit=current_commit(run.settings.root),
        versions=versions(),
    )


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "torchvision", "timm", "numpy", "pillow")}
    return {"robustcheck": __version__, "python": platform.python_version(), **libraries}


def machine() -> str:
    return f"{platform.system()} {platform.machine()}"


def current_commit(root: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*", "--abbrev=12"]
    try:
        found = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=10)
    except OSError, subprocess.TimeoutExpired:
        return None
    return found.stdout.strip() or None
