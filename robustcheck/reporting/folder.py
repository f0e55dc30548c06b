"""The report folder."""

from pathlib import Path

from robustcheck.errors import RobustcheckError
from robustcheck.files import json_by_lines, write_atomically
from robustcheck.reporting.markdown import SIGNATURE, markdown_report
from robustcheck.reporting.results import Record

# Each file, and what its first lines hold if robustcheck wrote it.
_SIGNATURES = {"results.json": '"generator": "robustcheck"', "report.md": SIGNATURE}


def check_report_folder(folder: Path) -> None:
    """Refuse to replace anyone else's file. Call it before a run too, so that no work is lost."""
    for name, signature in _SIGNATURES.items():
        try:
            with (folder / name).open("rb") as file:
                start = file.read(200)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise _unwritable(folder, error) from error
        if start and signature.encode() not in start:
            raise RobustcheckError(
                f"{folder / name} was not written by robustcheck, and is left as it is. "
                "Move it, or choose another report folder."
            )


def write_report(document: Record, folder: Path) -> None:
    check_report_folder(folder)
    try:
        for name, text in (
            ("results.json", json_by_lines(document)),
            ("report.md", markdown_report(document)),
        ):
            write_atomically(folder / name, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> RobustcheckError:
    return RobustcheckError(f"Cannot write the report to {folder}: {error.strerror}. Choose another folder.")
