"""The report folder, and the job summary."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.cache import Cache
from robustcheck.files import json_by_lines, locked, opening_of, remove_drafts, signed_png, write_atomically
from robustcheck.reporting import markdown, spreadsheet
from robustcheck.reporting.blocks import Picture
from robustcheck.reporting.page import html_report
from robustcheck.reporting.plots import plots
from robustcheck.results.file import as_json
from robustcheck.results.schema import (
    Document,
    FlippedImage,
)
from robustcheck.settings import Settings

# GitHub drops a larger summary whole.
SUMMARY_LIMIT = 1024 * 1024

# By suffix, what a file's first lines hold if robustcheck wrote it.
_SIGNATURES = {
    ".json": '"generator": "robustcheck"',
    ".md": markdown.SIGNATURE,
    ".html": markdown.SIGNATURE,
    ".csv": spreadsheet.SIGNATURE,
    ".png": "robustcheck plot",
}
_PLOT = re.compile(r"[a-z]+-\d+\.png")


def _is_foreign(path: Path) -> bool:
    opening = opening_of(path)
    return bool(opening) and _SIGNATURES[path.suffix].encode() not in opening


def check_report_folder(folder: Path) -> None:
    """Refuse to replace anyone else's file. Call it before a run too, so that no work is lost."""
    for path in (folder / "results.json", folder / "report.md"):
        try:
            if _is_foreign(path):
                raise RobustcheckError(f"{_left(path)} Move it, or choose another report folder.")
        except OSError as error:
            raise _unwritable(folder, error) from error


def write_report(
    document: Document,
    folder: Path,
    flipped: Mapping[str, list[FlippedImage]],
    settings: Settings | None = None,
) -> list[str]:
    """Gives a line for each file that was in the way. With `settings`, plots use the cache."""
    cache = Cache(settings) if settings and settings.cache else None
    check_report_folder(folder)
    skipped: list[str] = []

    def write(name: str, content: str | bytes) -> bool:
        if _is_foreign(folder / name):
            skipped.append(_left(folder / name))
            return False
        encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        write_atomically(folder / name, encoded)
        return True

    with _holding(folder):
        # The text comes first, so that a run stopped while it draws leaves no older verdict standing.
        text = markdown.markdown_report(document)
        write("results.json", json_by_lines(as_json(document)))
        write("report.md", text)
        write("results.csv", spreadsheet.csv_report(document))
        if not _is_foreign(folder / "report.html"):
            (folder / "report.html").unlink(missing_ok=True)
        pictures = [
            picture
            for picture, is_new in _pictures(document, folder, cache)
            if not is_new or write(picture.file, picture.png)
        ]
        for path in folder.glob("plots/*.png"):
            is_current = any(folder / picture.file == path for picture in pictures)
            if _PLOT.fullmatch(path.name) and not is_current and not _is_foreign(path):
                path.unlink(missing_ok=True)
        if pictures:
            write("report.md", markdown.markdown_report(document, pictures))
        write("report.html", html_report(document, pictures, flipped))
    return skipped


def withdraw_report(folder: Path) -> None:
    """Call it as a run starts. If that is killed, or cannot write, no older verdict stands in for its own.

    Plots stay, to be reused. It writes nothing, so it works on a full disk.
    """
    check_report_folder(folder)
    try:
        for name in ("results.json", "report.md", "results.csv", "report.html"):
            if not _is_foreign(folder / name):
                (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from error


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """Two runs at once would leave some files of each."""
    try:
        with locked(folder):
            for place, pattern in ((folder, "re[ps]*"), (folder / "plots", "*.png")):
                remove_drafts(place, pattern)
            yield
    except OSError as error:
        raise _unwritable(folder, error) from error


def _pictures(document: Document, folder: Path, cache: Cache | None) -> Iterator[tuple[Picture, bool]]:
    """A plot whose figures are as they were is not drawn again, so a cached run loads no matplotlib."""
    drawing = Path(__file__).with_name("drawing.py").read_text("utf-8")
    for plot in plots(document):
        file, mark = f"plots/{plot.file}.png", f"{_SIGNATURES['.png']} {digest(plot, drawing)}"
        if mark.encode() in opening_of(folder / file):
            yield Picture(file, plot.caption, (folder / file).read_bytes()), False
            continue
        if not (png := cache.read(mark) if cache else None):
            from robustcheck.reporting.drawing import draw

            png = signed_png(draw(plot), mark)
            if cache:
                cache.write(mark, png)
        yield Picture(file, plot.caption, png), True


def publish(
    document: Document,
    folder: Path | None,
    flipped: Mapping[str, list[FlippedImage]],
    here: Path,
    settings: Settings | None = None,
) -> list[str]:
    """Write all that a gate leaves behind, and give the lines that say where it is."""
    lines = _write_job_summary(document)
    if folder:
        lines += write_report(document, folder, flipped, settings)
        shown = folder.relative_to(here) if folder.is_relative_to(here) else folder
        lines.append(f"Report: {shown / 'report.md'}")
        lines.append(
            "Beside it: report.html, results.json, results.csv" + (", plots/" if document.cells else "")
        )
    return lines


def _write_job_summary(document: Document) -> list[str]:
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            # Earlier commands of the same step share the file, and its limit.
            with Path(name).open("ab") as file:
                if text := markdown.markdown_within(document, SUMMARY_LIMIT - file.tell() - 1):
                    file.write(f"\n{text}".encode())
        except OSError as error:
            return [f"Cannot write the job summary {name}: {error.strerror}."]
    return []


def _left(path: Path) -> str:
    return f"{path} was not written by robustcheck, and is left as it is."


def _unwritable(folder: Path, error: OSError) -> RobustcheckError:
    return RobustcheckError(f"Cannot write the report to {folder}: {error.strerror}. Choose another folder.")
