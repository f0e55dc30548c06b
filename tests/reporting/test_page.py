"""report.html in a real browser."""

import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image

import robustcheck
from tests.reporting.documents import measure
from tests.toys import NOISE, tint, tinted

NAME = '</script><img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (
        program := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        pytest.skip("needs Chromium or Chrome on PATH")
    with playwright.sync_playwright() as driver:
        # The page needs no host, so the browser is given none to find.
        yield driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def open_page(browser, project):
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))
    address = (project / "alone.html").as_uri()

    def start():
        shutil.copy(project / "out/report.html", project / "alone.html")
        page.goto(address)
        return page

    yield start
    page.close()
    assert events == [address]


def column(table, at):
    return table.locator(f"tbody td:nth-child({at})").all_inner_texts()


def test_tables_sort_by_their_figures(open_page):
    evaluation = measure(models=3, corruptions=1, report="out")
    page = open_page()
    table = page.locator("table").first
    ranking = sorted(evaluation.summaries, key=lambda name: evaluation.summaries[name].mean_accuracy)
    table.get_by_text("Mean accuracy").click()
    assert column(table, 1) == ranking != list(evaluation.summaries)
    table.get_by_text("Mean accuracy").click()
    assert column(table, 1) == ranking[::-1]
    assert [
        image.get_property("naturalWidth").json_value() > 400 for image in page.query_selector_all("img")
    ] == [True] * 4


def test_a_click_on_a_cell_shows_its_classes_and_confusions(open_page):
    cell = measure(names=[NAME], titles=[NAME, "b", "c"], report="out").cells[3]
    page = open_page()
    page.locator(".heat button").nth(3).click()
    dialog = page.locator("dialog[open]")
    assert dialog.locator("h2").inner_text() == f"{NAME}: speckle_0-4"
    classes, mistakes = dialog.locator("table").all()
    shown = dict(zip(column(classes, 1), column(classes, 4), strict=True))
    assert shown == {name: f"{share:.1%}" for name, share in cell.accuracy_by_class.items()}
    assert sum(map(int, column(mistakes, 3))) == round(60 * (1 - cell.accuracy)) > 0
    assert (page.title(), dialog.locator("img").count()) == ("Robustness report: measured", 0)
    page.keyboard.press("Escape")
    assert dialog.count() == 0


def test_flipped_images_are_there_on_request(open_page, project):
    images, _ = data = tinted()
    robustcheck.evaluate([tint()], data, NOISE, report="out", report_images=True)
    page = open_page()
    page.locator(".heat button").nth(1).click()
    sources = [
        image.get_attribute("src").partition(",")[2] for image in page.query_selector_all("dialog img")
    ]
    shown = [np.array(Image.open(io.BytesIO(base64.b64decode(source)))) for source in sources]
    assert len(shown) == 8
    for clean, corrupted in zip(shown[::2], shown[1::2], strict=True):
        assert clean.tobytes() in map(np.ndarray.tobytes, images)
        assert np.array_equal(corrupted, robustcheck.corrupt(clean, "gaussian_noise", sigma=0.5))
        assert clean[6, 6].argmax() != corrupted[6, 6].argmax()
    assert "base64" not in (project / "out/results.json").read_text()
