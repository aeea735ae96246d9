"""The text, HTML and figure representations of each type of result."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from frequency_records import create_cell_basin, create_storm_record
from helpers import make_rain
from showers import make_shower_catalog
from study_helpers import MINIMAL_STUDY, disable_report, run_study_text, write_study_inputs

import stormgen
from stormgen import StormGenError
from stormgen.flood import FloodModel, Pond, SubBasin

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
NAME_WITH_MARKUP = "<b>$x^$"  # An HTML tag and invalid TeX, both of which must be shown as plain text.


def render_figure(figure, name):
    """Render `figure` as a notebook does, and return it. Set STORMGEN_TEST_PICTURES to save it there."""
    png = figure._repr_png_()
    assert png.startswith(b"\x89PNG")
    if output_directory := os.environ.get("STORMGEN_TEST_PICTURES"):
        Path(output_directory, f"{name}.png").write_bytes(png)
    return figure


def assert_displays(result, expected_text):
    assert expected_text in repr(result)
    assert len(repr(result)) < 5000
    assert expected_text.replace("<", "&lt;").replace(">", "&gt;") in result._repr_html_()
    assert "<b>" not in result._repr_html_()


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    return make_shower_catalog(tmp_path_factory.mktemp("notebook") / "catalog")


@pytest.fixture(scope="module")
def record():
    return create_storm_record()[0]


def test_map_of_totals_masks_incomplete_cells():
    depths_mm = np.ones((20, 3, 5)) * np.arange(5)
    depths_mm[:10, 0, 4] = np.nan
    depths_mm[15] = np.nan
    figure = render_figure(make_rain(depths_mm).stormgen.plot(), "gaps")
    (image,) = [image for ax in figure.axes for image in ax.images]
    expected_mm = np.ones((3, 5)) * np.arange(5) * 19
    expected_mm[0, 4] = np.nan
    np.testing.assert_array_equal(image.get_array().filled(np.nan), expected_mm)
    means_mm = figure.axes[-1].patches[0].get_data().values
    assert np.isnan(means_mm[15])
    assert means_mm[-1] == 2


def test_rain_of_any_shape_has_a_figure(catalog):
    storms = stormgen.augment(catalog, 12, method="sst")
    basins = create_cell_basin((0, 0, 2, 2), (2, 2, 2, 3), names=(NAME_WITH_MARKUP, "lower"))
    for name, rain in {
        "record": catalog.rain,
        "hour": catalog.rain[20],
        "dry": make_rain(np.zeros((2, 3, 4))),
        "storms": storms,
        "member": storms[3],
        "series": stormgen.basin_rain(catalog.rain, basins),
    }.items():
        assert render_figure(rain.stormgen.plot(), name).axes
    assert_displays(replace(basins, label=NAME_WITH_MARKUP), f"90.0 km² in 2 polygons: {NAME_WITH_MARKUP}")
    annotations = render_figure(basins.plot(), "basin").axes[0].texts
    assert NAME_WITH_MARKUP in [annotation.get_text() for annotation in annotations]
    assert_displays(stormgen.summarize(catalog.rain.assign_attrs(product=NAME_WITH_MARKUP)), NAME_WITH_MARKUP)
    assert repr(stormgen.Grid.from_rain(storms)).startswith("<Grid of 24")


def test_catalog_and_verification_are_displayed(catalog):
    assert_displays(catalog, catalog.episodes.loc[catalog.episodes.depth_mm.idxmax(), "episode"])
    lines = render_figure(catalog.plot(), "catalog").axes[0].lines
    assert sum(len(line.get_xdata()) for line in lines) == len(catalog.episodes)

    storm_sets = {NAME_WITH_MARKUP: stormgen.augment(catalog, 16, method="sst", hours=6)}
    storm_scores = stormgen.verify(storm_sets, catalog)
    assert_displays(storm_scores, NAME_WITH_MARKUP)
    for name in ("bias", "crps", "spectra", "coverage", "ranks"):
        render_figure(storm_scores.plot(name), f"verify-{name}")
    with pytest.raises(StormGenError, match="choose from bias, crps"):
        storm_scores.plot("skill")

    coarse = stormgen.convert(catalog.rain[:60], 12)
    satellite_scores = stormgen.verify(catalog.rain[:60] * 1.5, catalog.rain, given=coarse)
    for name in ("errors", "spectra", "extremes"):
        render_figure(satellite_scores.plot(name), f"satellite-{name}")


def test_frequency_and_floods_are_displayed(record):
    result = stormgen.rainfall_frequency(
        record, create_cell_basin((1, 1, 2, 2), names=(NAME_WITH_MARKUP,)), 6
    )
    assert_displays(result, NAME_WITH_MARKUP)
    depth_line = render_figure(result.plot(), "frequency").axes[0].lines[0]
    np.testing.assert_array_equal(depth_line.get_ydata(), result.table["depth_mm"])

    model = FloodModel(
        (SubBasin(NAME_WITH_MARKUP, 36),),
        (Pond.from_orifice("pond", 2e5, 5),),
        create_cell_basin((1, 1, 2, 2)),
    )
    assert_displays(model, NAME_WITH_MARKUP)
    floods = stormgen.route_flood(stormgen.scenarios(result, 200), model)
    hydrograph_lines = render_figure(floods.stormgen.plot(), "floods").axes[0].lines
    assert len(hydrograph_lines) == 20
    assert np.nanmax(hydrograph_lines[0].get_ydata()) == floods["peak_without_m3s"].max()
    table = stormgen.flood_frequency(floods)
    peak_line = render_figure(stormgen.plot(table), "peaks").axes[0].lines[1]
    np.testing.assert_array_equal(peak_line.get_ydata(), table["peak_m3s"])


def test_calibration_is_displayed(shared):
    directory = shared / "cance_2014"
    basin = stormgen.open_basin(directory / "basin.geojson")
    model = FloodModel((SubBasin("Cance", basin.areas_km2[0]),), basin=basin)
    rain = stormgen.open_rain(directory / "rain.nc")
    calibration = stormgen.calibrate_flood(
        rain, model, directory / "discharge.csv", fill_gaps_h=1, loss="given"
    )
    assert_displays(calibration, f"{calibration.compute_nse():.2f} on later floods")
    assert len(render_figure(calibration.plot(), "calibration").axes) == 4


def test_study_design_storm_and_analogs_are_displayed(tmp_path, monkeypatch):
    disable_report(monkeypatch)
    results = run_study_text(write_study_inputs(tmp_path), f'title = "{NAME_WITH_MARKUP}"\n{MINIMAL_STUDY}')
    assert "&lt;b&gt;" in results._repr_html_()
    assert "100-year peak flow" in results._repr_html_()
    for name in ("flood", "rain", "site", "record"):
        render_figure(results.plot(name), f"study-{name}")

    atlas = stormgen.read_atlas14(tmp_path / "atlas.csv")
    assert len(render_figure(atlas.stormgen.plot(), "atlas").axes[0].lines) == 5
    design_figure = render_figure(stormgen.design_storm(atlas).stormgen.plot(), "design")
    hyetograph = design_figure.axes[0].patches[0].get_data()
    assert hyetograph.edges[-1] == 24
    assert hyetograph.values.sum() == pytest.approx(40 * 100**0.2 * 24**0.35)

    catalog = stormgen.build_catalog(
        stormgen.open_rain(tmp_path / "rain.nc")[:9000], tmp_path / "catalog", cell_km=12
    )
    settings = stormgen.AnalogSettings(candidates=0)
    scores = stormgen.find_analogs(catalog, results.basin, settings=settings)
    forecast_time = scores.tables["cases"]["onset"].iloc[-1] + pd.Timedelta(hours=6)
    forecast = stormgen.find_analogs(catalog, results.basin, at=forecast_time, settings=settings)
    assert_displays(scores, "Brier score")
    render_figure(scores.plot(), "analogs-scores")
    assert_displays(forecast, "Probability that")
    render_figure(forecast.plot(), "analogs-forecast")


def test_object_with_no_figure_is_rejected():
    with pytest.raises(StormGenError, match="DataFrame has no figure"):
        stormgen.plot(pd.DataFrame({"a": [1]}))
