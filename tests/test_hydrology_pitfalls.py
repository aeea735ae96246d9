"""Common errors in flood studies that only a test across several commands can detect."""

import numpy as np
import pytest
from study_helpers import MINIMAL_STUDY, OUTAGE_HOURS, disable_report, run_study_text, write_study_inputs

import stormgen

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    return write_study_inputs(tmp_path_factory.mktemp("pitfalls"))


@pytest.fixture(scope="module")
def results(input_directory):
    with pytest.MonkeyPatch.context() as patch:
        disable_report(patch)
        yield run_study_text(input_directory, f'{MINIMAL_STUDY}[design]\natlas14 = "atlas.csv"')


def test_scaled_storms_lose_their_rates_and_all_reach_the_depth(results, input_directory):
    storms = stormgen.open_rain(results.directory / "storms/storms.nc")
    with pytest.warns(stormgen.StormGenWarning, match="are excluded"):
        stormgen.scale_storms(storms, results.basin, 200, 24, out=input_directory / "scaled.nc")
    scaled_results = run_study_text(input_directory, f'{MINIMAL_STUDY}file = "scaled.nc"', "scaled")
    assert "flood/frequency" in results.tables
    assert "flood/frequency" not in scaled_results.tables
    assert "Floods have no return periods: stress tests" in str(scaled_results)
    peaks = scaled_results.tables["flood/peaks"]
    assert peaks.scale_factor.max() <= 4
    assert 0 < len(peaks) < len(storms)
    assert peaks.rain_mm.min() > 199


def test_areal_reduction_applies_once_to_atlas_14_and_never_to_the_record(results):
    design_depths = results.get_target_row("design/depths")
    area_square_miles = results.basin.areas_km2[0] / 2.59
    reduction_factor = 1 - 0.09 * (1 - np.exp(-0.015 * area_square_miles))
    assert design_depths.point_mm == pytest.approx(40 * 100**0.2 * 24**0.35, rel=0.002)
    expected_mm = reduction_factor * design_depths.point_mm
    assert results.tables["design/peaks"].rain_mm[0] == pytest.approx(expected_mm, rel=1e-4)
    largest_storms = results.tables["flood/peaks"].nlargest(10, "basin_depth_mm")
    assert (largest_storms.rain_mm > 0.995 * largest_storms.basin_depth_mm).all()


def test_two_month_study_gives_rain_and_flood_curves_for_that_season(results, input_directory):
    study_text = f'{MINIMAL_STUDY}[frequency]\nexclude_months = "1-4, 7-12"'
    seasonal_results = run_study_text(input_directory, study_text, "seasonal")
    assert list(seasonal_results.answer().season) == ["seasonal: 1 May to 30 Jun"] * 2
    assert "rain over the basin, seasonal" in str(seasonal_results)
    assert "outlet, seasonal" in str(seasonal_results)
    for table_name in ("flood/frequency", "observed/frequency"):
        assert seasonal_results.tables[table_name].observed_years[0] == pytest.approx(6, abs=0.2)


def test_atlas_14_is_converted_to_the_series_of_the_study(results):
    two_year_depth_mm = results.tables["design/depths"].set_index("return_period_years").point_mm[2]
    assert two_year_depth_mm == pytest.approx(40 * (1 / np.log(2)) ** 0.2 * 24**0.35, rel=1e-3)


def test_outage_is_listed_and_excluded_from_the_observed_years(results):
    outage_hours = OUTAGE_HOURS.stop - OUTAGE_HOURS.start
    assert list(results.tables["checks/gaps"].hours) == [outage_hours]
    expected_years = 6 - outage_hours / 8766
    for table_name in ("flood/frequency", "observed/frequency"):
        assert results.tables[table_name].observed_years[0] == pytest.approx(expected_years, abs=0.003)
