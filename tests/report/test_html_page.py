"""Browser tests of report.html, at laptop and phone viewport sizes."""

import base64
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import create_waves

import bench
from forecasters.baselines.naive import Mean

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
VIEWPORT_SIZES = {"laptop": (1280, 720), "phone": (360, 640)}
LONG_SPECIAL_CHARACTER_LABEL = "_$x^$ [|#\\] </script> Ω流 and a name that goes on and on"


class FailingForecaster(Mean):
    def fit(self, train, validation):
        raise RuntimeError("simulated fit failure")


def write_reports(directory):
    """Write the reports that the tests open, each into a subdirectory of `directory`."""
    fields = create_waves(1500, 6, 24, noise=0.1)
    variables = {
        name: (("t", "y", "x"), fields[..., index], {"units": "m/s"}) for index, name in enumerate("uv")
    }
    coordinates = {
        "x": ("x", np.arange(24) / 2, {"units": "mm"}),
        "y": np.arange(6) / 2,
        "t": np.arange(1500) / 4,
    }
    forecasters = {
        "pod": "pod",
        "twin": "pod",
        LONG_SPECIAL_CHARACTER_LABEL: Mean(),
        "broken": FailingForecaster(),
    }
    bench.run(xr.Dataset(variables, coordinates), forecasters, out=directory / "ties")
    x, y = np.random.default_rng(0).uniform(size=(2, 50))
    for time_index in range(100):
        table = pd.DataFrame({"x": x, "y": y, "u": np.sin(5 * x + y - 0.3 * time_index)})
        table.to_csv(directory / f"points-{time_index}.csv", index=False)
    np.save(directory / "line.npy", create_waves()[:, 0])
    bench.run(str(directory / "points-*.csv"), "mean", out=directory / "scattered")
    bench.run(directory / "line.npy", "mean", axes="txc", out=directory / "line")
    bench.run([create_waves(), create_waves(noise=0.1)], "mean", out=directory / "several")
    bench.sweep("k", [2, 4], create_waves(noise=0.1), "pod", out=directory / "sweep")


@pytest.fixture(scope="module")
def open_report(tmp_path_factory):
    """A function that opens a report by name, and returns the page, a list of page errors and the report's directory.

    Console messages, uncaught exceptions and requests for any other resource all count as page errors.
    """
    from playwright.sync_api import sync_playwright

    directory = tmp_path_factory.mktemp("pages")
    page_errors = []

    def record_external_request(request):
        if not (request.url.startswith("data:") or request.url.endswith("report.html")):
            page_errors.append(request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_CACHE", str(directory / "cache"))
        write_reports(directory)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("console", lambda message: page_errors.append(message.text))
        page.on("pageerror", page_errors.append)
        page.on("request", record_external_request)

        def open_page(name, size="laptop"):
            page_errors.clear()
            page.set_viewport_size(dict(zip(("width", "height"), VIEWPORT_SIZES[size], strict=True)))
            page.emulate_media(media="screen")
            page.goto((directory / name / "report.html").as_uri())
            page.wait_for_function(
                "[...document.querySelectorAll('.viewer .note')].every(note => note.textContent)"
            )
            return page, page_errors, directory / name

        yield open_page


@pytest.mark.parametrize("size", VIEWPORT_SIZES)
@pytest.mark.parametrize("name", ["ties", "several", "sweep", "line", "scattered"])
def test_page_fits_viewport_and_controls_work_without_errors(open_report, name, size):
    page, page_errors, _ = open_report(name, size)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT_SIZES[size][0]
    page.locator("th").nth(1).click()
    for viewer in page.locator(".viewer").all():
        canvas = viewer.locator("canvas").nth(2)
        distinct_images = set()
        for control, value in [("horizon", "0"), ("horizon", "5"), ("time", "1")]:
            viewer.locator(f"[name={control}]").fill(value)
            distinct_images.add(canvas.evaluate("canvas => canvas.toDataURL()"))
        canvas.hover(position={"x": 70, "y": 20})
        assert len(distinct_images) == 3 and "truth" in viewer.locator(".pointer").inner_text()
    assert page.locator(".viewer").count() == {"several": 2, "sweep": 0}.get(name, 1) and not page_errors


@pytest.mark.parametrize("size", VIEWPORT_SIZES)
def test_headline_and_verdict_are_visible_without_scrolling(open_report, size):
    for name, expected_headline in [
        ("ties", "pod leads, but is not shown to be better than twin"),
        ("line", "too short to tell"),
    ]:
        page = open_report(name, size)[0]
        verdict = page.locator(".verdict")
        assert expected_headline in page.locator("h2").inner_text() and not re.search(
            r"\de-\d", verdict.inner_text()
        )
        assert verdict.bounding_box()["y"] + verdict.bounding_box()["height"] < VIEWPORT_SIZES[size][1]


def test_table_sorts_blank_cells_last_and_keeps_labels_visible_when_scrolled(open_report):
    table = open_report("ties", "phone")[0].locator("table").first
    label_cells = table.locator("td:first-child")
    for column in (1, 1, 2, 2, 3, 3):
        table.locator("th").nth(column).click()
        assert label_cells.last.inner_text() == "broken (failed)"
    table.locator("th").nth(1).click()
    assert label_cells.first.inner_text() in ("pod", "twin")
    assert table.evaluate("table => (table.parentNode.scrollLeft = 999, table.parentNode.scrollLeft)") > 0
    assert label_cells.first.bounding_box()["x"] >= 0


def test_viewer_shows_true_value_on_hover_and_keeps_error_scale_across_frames(open_report):
    page = open_report("ties")[0]
    page.locator("[name=forecaster]").select_option(LONG_SPECIAL_CHARACTER_LABEL)
    page.locator("[name=variable]").select_option("v")
    page.locator("canvas").first.hover(position={"x": 300, "y": 60})
    pointer_text = page.locator(".pointer").inner_text()
    x, y, truth = re.search(r"x \(mm\) = (\S+), y = (\S+): truth (\S+),", pointer_text).groups()
    snapshot = int(re.search(r"forecasting snapshot (\d+)", page.locator(".viewer .note").inner_text())[1])
    expected = create_waves(1500, 6, 24, noise=0.1)[snapshot, round(2 * float(y)), round(2 * float(x)), 1]
    assert float(truth.replace("−", "-")) == pytest.approx(expected, abs=0.01)
    colour_bar_script = (
        "canvas => canvas.getContext('2d').getImageData(canvas.width - 62, 0, 62, canvas.height).data.join()"
    )
    initial_pixels = page.locator("canvas").nth(2).evaluate(colour_bar_script)
    page.locator("[name=time]").fill("1")
    assert page.locator("canvas").nth(2).evaluate(colour_bar_script) == initial_pixels


def test_download_links_and_copied_bibtex_match_report_files(open_report):
    page, _, directory = open_report("ties")
    links = dict(page.locator("a[download]").evaluate_all("links => links.map(a => [a.download, a.href])"))
    files = [*directory.glob("tables/*.tex"), *directory.glob("tables/*.csv"), *directory.glob("figures/*")]
    downloads = {name: base64.b64decode(link.partition(",")[2]) for name, link in links.items()}
    assert downloads == {path.name: path.read_bytes() for path in [*files, directory / "references.bib"]}
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#copy").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == (directory / "references.bib").read_text(
        "utf-8"
    )


def test_print_layout_shows_every_table_within_page_width(open_report):
    page = open_report("ties")[0]
    page.set_viewport_size({"width": 700, "height": 900})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    for table in page.locator("table").all():
        assert table.is_visible() and table.bounding_box()["width"] <= 700
