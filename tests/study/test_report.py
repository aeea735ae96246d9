"""A study's report in a real browser, offline and without its output directory, as a reviewer opens it."""

import re
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from study_helpers import MINIMAL_STUDY, run_study_text, write_study_inputs

import stormgen
from stormgen.study_results.formatting import format_number

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DESKTOP_VIEWPORT = {"width": 1100, "height": 800}
TITLE = "Greens & <i>Halls</i>"
MODEL_TOML = """
basin = "basin.geojson"
by = "name"
downstream = "to"
step_minutes = 60
[[ponds]]
name = "<em>North</em>"
at = "lower"
volume_m3 = 4e6
outlet_m3s = 200
"""


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("needs `chromium` on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = write_study_inputs(tmp_path_factory.mktemp("report"))
    (directory / "model.toml").write_text(MODEL_TOML)
    tables = '[design]\natlas14 = "atlas.csv"\n[flood]\nmodel = "model.toml"\noutflow_m3s = 300\nselect = 30'
    return run_study_text(directory, f'title = "{TITLE}"\nreport_units = "us"\n{MINIMAL_STUDY}{tables}')


@pytest.fixture(scope="module")
def page(browser, results, tmp_path_factory):
    """A copy of the report, with its `console_messages` and its `external_requests` recorded."""
    path = tmp_path_factory.mktemp("standalone") / "report.html"
    shutil.copy(results.directory / "report.html", path)
    page = browser.new_context(offline=True, viewport=DESKTOP_VIEWPORT).new_page()
    page.console_messages = []
    page.external_requests = []

    def record_request(request):
        if not request.url.startswith(("data:", path.as_uri())):
            page.external_requests.append(request.url)

    page.on("console", lambda message: page.console_messages.append(message.text))
    page.on("request", record_request)
    page.goto(path.as_uri())
    return page


def test_page_is_self_contained_and_every_image_renders(page):
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 10
    assert min(widths) > 600
    assert page.console_messages == []
    assert page.external_requests == []


def test_headline_values_are_on_the_first_screen_in_the_requested_units(page, results):
    assert page.locator("h2").all_text_contents() == [
        "Summary of results",
        "Maps",
        "Storm sets",
        "Rainfall frequency",
        "Flood frequency",
        "Hydrographs",
        "Contributing storms",
        "Storms for an external model",
        "Data and gaps",
        "Flood model",
        "Methods and assumptions",
        "Record of the computation",
        "Sign-off",
    ]
    assert page.locator("#section-1 h2 + .verdict").count() == 1
    cards_box = page.locator(".cards").bounding_box()
    assert cards_box["y"] + cards_box["height"] < DESKTOP_VIEWPORT["height"]
    us_values = [float(text.replace(",", "")) for text in page.locator(".card b").all_text_contents()]
    metric_values = pd.read_csv(results.directory / "answer.csv").dropna(subset="return_period_years")[
        "value"
    ]
    metric_per_us = [25.4, 0.0283168, 0.0283168, 1233.48]  # Inches, cfs, cfs and acre-feet.
    assert us_values == pytest.approx(list(metric_values / metric_per_us), rel=0.005)
    assert "Synthetic climate" in page.locator("header").inner_text()
    assert "does not contain the 100-year event" in page.locator("#section-1").inner_text()
    assert "500 are missing over the basin, in 1 gap" in page.locator("#section-9").inner_text()


@pytest.mark.parametrize(
    "term",
    [
        "90% confidence limits",
        "Confidence limits exclude hydrologic model error",
        "No confidence limits were computed for storage",
        "average antecedent moisture (AMC II)",
        "Annual exceedance probability (AEP) of overtopping",
        "continuity error",
    ],
)
def test_report_uses_engineering_terms(results, term):
    assert term in (results.directory / "report.html").read_text("utf-8")


def test_table_link_downloads_its_csv(page, results):
    with page.expect_download() as download:
        page.get_by_role("link", name="flood/frequency.csv").click()
    assert download.value.path().read_bytes() == (results.directory / "flood/frequency.csv").read_bytes()


def test_markup_in_names_is_escaped(page):
    assert page.title() == page.locator("h1").inner_text() == TITLE
    assert page.locator("i, em, td b").count() == 0
    assert {"<em>North</em>", "<b>upper</b> $a_$"} <= set(page.locator("td").all_text_contents())


def test_links_scroll_to_sections_and_page_fits_phone_and_print_widths(page):
    page.get_by_role("link", name="Methods and assumptions").click()
    assert 0 <= page.get_by_role("heading", name="Methods and assumptions").bounding_box()["y"] < 100
    for media, width in (("screen", 380), ("print", 670)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.emulate_media(media="screen")
    page.set_viewport_size(DESKTOP_VIEWPORT)


def test_report_has_no_instructions_for_the_operator(page):
    text = " ".join(page.locator("p, li, figcaption").all_inner_texts())
    assert "111 km from the basin." in text
    assert not re.search(r"(?i)\byour?\b|download|\[flood\]|stormgen study", text)


def test_greens_bayou_example_opens_with_verdicts_and_prints_to_pdf(browser, shared, tmp_path, cli):
    # The ensembles are smaller than the example's, to save time.
    study_text = (Path(__file__).parents[2] / "examples/greens-bayou/study.toml").read_text("utf-8")
    study_text = study_text.replace("members = 50", "members = 3").replace(
        '"harvey_2017/mrms_4km"', '"harvey_2017/mrms_10km.nc"'
    )
    (tmp_path / "study.toml").write_text(study_text, "utf-8")
    assert cli("study", tmp_path / "study.toml", "--data", shared)[0] == 0
    page = browser.new_context(offline=True, viewport=DESKTOP_VIEWPORT).new_page()
    page.goto((tmp_path / "study-results/report.html").as_uri())
    headlines = page.locator(".verdict strong").all_inner_texts()
    assert len(headlines) == 3
    assert re.fullmatch(r"“Small ponds” \(6.00\smillion\sm³ in 2 ponds\) does not hold.", headlines[0])
    assert headlines[2].endswith(" holds.")
    table = page.locator("table").first
    assert table.bounding_box()["y"] < DESKTOP_VIEWPORT["height"]
    assert table.locator("tbody td").count() == 4 * 5
    origins = [text.rpartition(", ")[0] for text in table.locator("th small:first-of-type").all_inner_texts()]
    assert origins == ["design", "observed", "transposed, scaled", "generated"]
    assert page.locator(".signatures h3").all_inner_texts() == ["Prepared by", "Checked by"]
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 670, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 670
    assert 5 <= len(re.findall(rb"/Type /Page\b", page.pdf())) <= 14


def test_numbers_have_three_significant_figures():
    values = [0, 0.01234, 9.996, 48.04, 1234567, float("nan")]
    assert [format_number(value) for value in values] == ["0", "0.012", "10.0", "48.0", "1,230,000", "–"]


def test_demo_writes_storms_and_a_study_that_can_be_run_again(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(import_module("stormgen.study.demo"), "MEMBER_COUNT", 6)
    exit_code, _, stderr = cli("demo")
    assert exit_code == 0
    assert "Warning" not in stderr
    directory = tmp_path / "demo"
    assert stormgen.open_rain(directory / "storms.nc").shape == (6, 24, 128, 128)
    file_names = {path.name for path in directory.iterdir()}
    assert {"history.nc", "storms.csv", "storms.png", "storms.gif"} <= file_names
    html = (directory / "report.html").read_text("utf-8")
    assert html.index("Synthetic climate") < html.index("100-year peak flow") < html.index("data:image/gif")
    second_run = run_study_text(directory, (directory / "study.toml").read_text("utf-8"), "study-results")
    assert second_run.skipped == second_run.step_names
