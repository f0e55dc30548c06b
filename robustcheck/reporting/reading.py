"""Opening a results.json."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robustcheck.errors import RobustcheckError, newer_format
from robustcheck.reporting.results import FORMAT, Record


def results_file(path: Path) -> Path:
    return path / "results.json" if path.is_dir() else path


def is_in(results: Path | None, folder: Path) -> bool:
    """Whether a report in `folder` would replace those results."""
    return results is not None and results_file(results).resolve() == (folder / "results.json").resolve()


def read_results(path: Path) -> Record:
    """`path` is the file or its folder."""
    with blaming(path):
        document: Record = json.loads(results_file(path).read_bytes())
        if document["generator"] != "robustcheck":
            raise ValueError("it is another kind of file")
        if document["format"] > FORMAT:
            raise newer_format(path, document["format"], FORMAT)
    return document


@contextmanager
def blaming(*paths: Path) -> Iterator[None]:
    """Whatever a results file lacks shows only when it is used."""
    try:
        yield
    except RobustcheckError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", error)
        raise RobustcheckError(
            f"Cannot use {' or '.join(str(results_file(path)) for path in paths)} as results: {reason}. "
            "Name the results.json that a run wrote, or its folder."
        ) from error
