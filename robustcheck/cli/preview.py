"""`robustcheck preview`."""

from argparse import Namespace
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from robustcheck.cli.common import load_imports
from robustcheck.corruptions.api import corrupt
from robustcheck.corruptions.suites import default_suite
from robustcheck.data.decoding import UNREADABLE, Framing, read_image
from robustcheck.errors import RobustcheckError, whole_number
from robustcheck.evaluation.grid import declare_grid
from robustcheck.files import opening_of, signed_png, write_atomically

_SIGNATURE = "robustcheck preview"
_SMALLEST_TILE = 160
_LABEL, _GAP = 20, 4


def main(options: Namespace) -> bool:
    load_imports(options)
    image = _working_image(options.image, whole_number("--size", options.size, least=8))
    suite = default_suite(image.height, image.width) if options.suite is None else options.suite
    given = {"suite": suite, "corruptions": options.corruptions, "severities": options.severities}
    rows: dict[str, dict[str, Image.Image]] = {}
    for point in declare_grid(given, Path.cwd(), []).points:
        tile = corrupt(image, point.corruption, point.severity, suite, options.seed)
        rows.setdefault(point.corruption, {"clean": image})[str(point)] = tile
    _save(_sheet(list(rows.values())), options.output)
    name = suite if isinstance(suite, str) else "custom"
    print(f"Wrote {options.output}: suite {name} at {image.height}x{image.width}.")
    return True


def _working_image(path: Path, size: int) -> Image.Image:
    try:
        image = read_image(path)
        if max(image.size) <= size:
            return image
        return Framing.imagenet(size, size).apply(image)
    except UNREADABLE as error:
        raise RobustcheckError(f"Cannot read the image {path}: {error}.") from None


def _sheet(rows: list[dict[str, Image.Image]]) -> Image.Image:
    first = rows[0]["clean"]
    zoom = -(-_SMALLEST_TILE // max(first.size))
    size = first.width * zoom, first.height * zoom
    across, down = max(size[0], _SMALLEST_TILE) + _GAP, size[1] + _LABEL + _GAP
    sheet = Image.new("RGB", (across * max(map(len, rows)) + _GAP, down * len(rows)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for row, tiles in enumerate(rows):
        for column, (label, tile) in enumerate(tiles.items()):
            left, top = _GAP + column * across, row * down
            pen.text((left, top + 2), label, "black", font)
            sheet.paste(tile.resize(size, Image.Resampling.NEAREST), (left, top + _LABEL))
    return sheet


def _save(sheet: Image.Image, path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise RobustcheckError(
            f"The sheet is a PNG, so that it adds no artefacts. Name a .png file, not {path}."
        )
    try:
        if (opening := opening_of(path)) and _SIGNATURE.encode() not in opening:
            raise RobustcheckError(f"{path} is not a preview, and is left as it is. Name another --output.")
        write_atomically(path, signed_png(sheet, _SIGNATURE))
    except OSError as error:
        raise RobustcheckError(f"Cannot write {path}: {error.strerror}.") from error
