"""Atlas 14 tables, design hyetographs, areal reduction, and scaling to a design depth."""

import numpy as np
import pandas as pd
import pytest
import shapely
from frequency_records import create_cell_basin, create_storm_record
from helpers import make_rain

import stormgen
from stormgen import StormGenError, StormGenWarning, design_storm, scale_storms
from stormgen.design import (
    compute_reduction_factors,
    interpolate_point_depths,
    read_atlas14,
    read_temporal_distributions,
)
from stormgen.design.nrcs import NRCS_DISTRIBUTIONS
from stormgen.rainfall import Basin, Grid
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.storms.schema import NoRates, StormMethod, get_provenance, get_rate_status

HOURS_BY_LABEL = {"5-min": 1 / 12, "30-min": 0.5, "60-min": 1, "6-hr": 6, "24-hr": 24, "4-day": 96}
HOUSTON_POLYGON = shapely.box(-95.4, 29.8, -95.2, 30)


def compute_depth_mm(years, hours):
    """Return a power law, which log-log interpolation reproduces exactly."""
    return 40 * years**0.2 * hours**0.35


def write_atlas14(path, unit="millimeters", is_annual=False, decimals=6):
    header = "AEP:, '1/2,'1/10,'1/100" if is_annual else "ARI (years):, 2,10,100"
    mm_per_unit = 25.4 if "inch" in unit else 1
    lines = [f"Point precipitation frequency estimates ({unit})", "Location name: Here, There", ""]
    for title, factor in (("", 1), (" AT UPPER BOUND OF 90% CONFIDENCE INTERVAL", 1.2)):
        lines += [f"PRECIPITATION FREQUENCY ESTIMATES{title}", f"by duration for {header}"]
        for label, hours in HOURS_BY_LABEL.items():
            values = factor * compute_depth_mm(np.array([2, 10, 100]), hours) / mm_per_unit
            if unit.endswith("/hour"):
                values /= hours
            lines.append(f"{label}:, " + ",".join(f"{value:.{decimals}f}" for value in values))
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def atlas14_path(tmp_path):
    return write_atlas14(tmp_path / "atlas.csv")


@pytest.fixture
def basin_path(tmp_path):
    path = tmp_path / "basin.geojson"
    path.write_text(shapely.to_geojson(HOUSTON_POLYGON))
    return path


def make_two_cell_basin(rain):
    grid = Grid.from_rain(rain)
    return Basin((shapely.box(grid.x_edges[1], grid.y_edges[1], grid.x_edges[3], grid.y_edges[2]),), grid.crs)


@pytest.mark.parametrize("unit", ["inches", "millimeters", "inches/hour", "millimeters/hour"])
@pytest.mark.parametrize("is_annual", [False, True])
def test_every_table_variant_gives_the_same_depths(tmp_path, unit, is_annual):
    table = read_atlas14(write_atlas14(tmp_path / "atlas.csv", unit, is_annual))
    assert table.attrs["series"] == ("annual" if is_annual else "partial")
    assert interpolate_point_depths(table, 25, 3) == pytest.approx(compute_depth_mm(25, 3), rel=1e-4)
    upper_mm = interpolate_point_depths(table, 100, 24, bound="upper")
    assert upper_mm == pytest.approx(1.2 * compute_depth_mm(100, 24), rel=1e-4)


def test_table_with_semicolons_and_decimal_commas_is_read(atlas14_path):
    atlas14_path.write_text(atlas14_path.read_text().replace(",", ";").replace(".", ","), "utf-8-sig")
    assert design_storm(atlas14_path).sum() == pytest.approx(compute_depth_mm(100, 24))


def test_integer_intensities_are_rejected_where_too_imprecise(tmp_path):
    path = write_atlas14(tmp_path / "atlas.csv", "millimeters/hour", decimals=0)
    assert design_storm(path, 100, 1).sum() == pytest.approx(compute_depth_mm(100, 1), rel=0.01)
    with pytest.raises(StormGenError, match="table of depths"):
        design_storm(path, 2, 96)


def test_annual_return_period_is_converted_for_a_partial_duration_table(atlas14_path):
    storm = design_storm(atlas14_path, 5, series="annual")
    assert storm.sum() == pytest.approx(compute_depth_mm(4.4814, 24), rel=1e-4)


def test_partial_duration_return_period_is_converted_for_an_annual_table(tmp_path):
    storm = design_storm(write_atlas14(tmp_path / "atlas.csv", is_annual=True), 4.4814, series="partial")
    assert storm.sum() == pytest.approx(compute_depth_mm(5, 24), rel=1e-4)


@pytest.mark.parametrize("peak_position", [0, 0.33, 0.5, 1])
def test_nested_storm_contains_the_depth_of_every_duration(atlas14_path, peak_position):
    storm = design_storm(atlas14_path, step_minutes=5, peak_position=peak_position).to_series()
    assert storm.argmax() == min(int(288 * peak_position), 287)
    assert storm.index[0] == pd.Timestamp("2000-01-01T00:05")
    for step_count in (1, 3, 12, 100, 288):
        assert storm.rolling(step_count).sum().max() == pytest.approx(compute_depth_mm(100, step_count / 12))


def test_nrcs_distributions_match_the_handbook(atlas14_path):
    assert [len(curve) for curve in NRCS_DISTRIBUTIONS.values()] == [241] * 4
    assert all((np.diff(curve) > 0).all() for curve in NRCS_DISTRIBUTIONS.values())
    storm = design_storm(atlas14_path, step_minutes=6, pattern="nrcs-ii").to_series()
    fractions = storm / compute_depth_mm(100, 24)
    # The National Engineering Handbook's ratios of 30 minutes, 1, 6 and 12 hours to 24 hours.
    ratios = [fractions.rolling(step_count).sum().max() for step_count in (5, 10, 60, 120)]
    assert ratios == pytest.approx([0.380, 0.454, 0.707, 0.841], abs=0.002)


def test_point_depth_is_reduced_once_and_basin_depth_never(atlas14_path, basin_path, tmp_path, cli):
    basin = stormgen.open_basin(basin_path)
    factor_1h, factor_24h = compute_reduction_factors("tp40", basin.areas_km2[0], [1, 24])
    assert [factor_1h, factor_24h] == pytest.approx([0.679, 0.917], abs=0.002)
    assert design_storm(atlas14_path, basin=basin).max() == pytest.approx(
        factor_1h * compute_depth_mm(100, 1)
    )

    uniform_path = tmp_path / "uniform.nc"
    scaled_path = tmp_path / "scaled.nc"
    command = "design", "--atlas14", atlas14_path, "--basin", basin_path
    assert cli(*command, "--out", uniform_path)[0] == 0
    assert cli(*command, "--out", scaled_path, uniform_path)[0] == 0
    for path in (uniform_path, scaled_path):
        storms = stormgen.open_rain(path)
        basin_depth_mm = stormgen.basin_rain(storms, basin).sum()
        assert basin_depth_mm == pytest.approx(factor_24h * compute_depth_mm(100, 24), rel=1e-5)
        assert storms.stress_test.all()
        assert get_provenance(storms).method is StormMethod.DESIGN
        assert get_rate_status(storms) is NoRates.STRESS_TEST


def test_basin_may_be_a_path_a_geometry_or_an_area(atlas14_path, basin_path):
    basin = stormgen.open_basin(basin_path)
    expected = design_storm(atlas14_path, basin=basin)
    for basin_like in (basin_path, str(basin_path), HOUSTON_POLYGON, basin.areas_km2[0]):
        np.testing.assert_allclose(design_storm(atlas14_path, basin=basin_like), expected)


def test_areal_table_of_frequency_is_accepted_unchanged(atlas14_path, tmp_path, cli):
    rain_path = tmp_path / "rain.nc"
    basin_path = tmp_path / "basin.geojson"
    areal_path = tmp_path / "areal.csv"
    storm_path = tmp_path / "storm.csv"
    stormgen.write_rain(create_storm_record()[0], rain_path)
    bbox = get_transformer(create_cell_basin().crs, LONLAT).transform_bounds(34_000, 724_000, 39_000, 728_000)
    basin_path.write_text(shapely.to_geojson(shapely.box(*bbox)))
    options = "--basin", basin_path, "--hours", "1,24", "--areal-out", areal_path
    assert cli("frequency", rain_path, *options, "--out", tmp_path / "curve.csv")[0] == 0

    factors = pd.read_csv(areal_path).set_index(["return_period_years", "duration_h"]).reduction_factor
    assert factors.max() < 1
    assert abs(factors[10, 24] - factors[100, 24]) > 0.01
    for years in (10, 100):
        options = "--basin", basin_path, "--years", years, "--reduction", areal_path
        assert cli("design", "--atlas14", atlas14_path, *options, "--out", storm_path)[0] == 0
        depths_mm = pd.read_csv(storm_path).depth_mm
        assert depths_mm.sum() == pytest.approx(factors[years, 24] * compute_depth_mm(years, 24), rel=1e-4)
        assert depths_mm.max() == pytest.approx(factors[years, 1] * compute_depth_mm(years, 1), rel=1e-4)


def test_areal_factors_are_interpolated_skip_gaps_and_are_capped_at_one():
    columns = {"return_period_years": [2, 10, 1000, 5000], "reduction_factor": [np.nan, 0.9, 0.7, 1.1]}
    areal_table = pd.DataFrame(columns).assign(area_km2=50, duration_h=24)
    factors = [compute_reduction_factors(areal_table, 50, 24, years)[0] for years in (2, 100, 5000)]
    assert factors == pytest.approx([0.9, 0.8, 1])


def test_custom_reduction_factors_and_warming(atlas14_path):
    factors = pd.DataFrame({"hours": [1, 24] * 2, "area_km2": [0, 0, 200, 200], "factor": [1, 1, 0.6, 0.8]})
    storm = design_storm(atlas14_path, basin=100, reduction=factors, warming_c=2)
    assert storm.sum() == pytest.approx(compute_depth_mm(100, 24) * 0.9 * 1.07**2)
    with pytest.raises(StormGenError, match="add its area"):
        design_storm(atlas14_path, basin=300, reduction=factors)


def test_scaled_storms_exclude_those_under_the_depth_and_have_no_rates():
    values = np.zeros((4, 4, 3, 5))
    # Each cell's own wettest two hours have twice the depth of the basin's.
    values[0, 0, 1, 1] = 100
    values[0, 3, 1, 2] = 100
    values[1] = 1
    values[3] = 12.5
    storms = make_rain(values, observed_years=20).assign_coords(
        rate_per_year=("member", [1.0, 2, 3, 4]), weight=("member", [0.1, 0.2, 0.4, 0.3])
    )
    with pytest.warns(StormGenWarning, match="2 of 4"):
        scaled = scale_storms(storms, make_two_cell_basin(storms), 100, 2)

    assert scaled.scale_factor.values == pytest.approx([2, 4], rel=1e-3)
    assert scaled.basin_depth_mm.values == pytest.approx([100, 100])
    assert scaled.unscaled_member.values.tolist() == [0, 3]
    assert scaled[1].max() == scaled.peak_mm_h[1] == pytest.approx(50)
    assert scaled.stress_test.all()
    assert scaled.rate_per_year.isnull().all()
    assert scaled.weight.values == pytest.approx([0.25, 0.75])
    assert get_rate_status(scaled) is NoRates.STRESS_TEST
    assert "100 mm in 2 hours, excluding 2 of 4" in get_provenance(scaled).scaling
    with pytest.raises(StormGenError, match="needs a scale factor of 20 "):
        scale_storms(storms, make_two_cell_basin(storms), 1000, 2)


def test_scaled_storms_lose_their_return_periods_and_tile_rates():
    storms = make_rain(np.ones((2, 4, 3, 5))).assign_coords(
        return_period_years=("member", [2.0, 100]), tile_rate_per_year=("member", [0.5, 0.01])
    )
    scaled = scale_storms(storms, make_two_cell_basin(storms), 6, 2)
    assert scaled.return_period_years.isnull().all()
    assert scaled.tile_rate_per_year.isnull().all()


def test_scaling_accepts_a_geometry_as_the_basin():
    storms = make_rain(np.ones((2, 4, 3, 5)))
    basin = make_two_cell_basin(storms)
    polygon = shapely.transform(
        basin.shapes[0], get_transformer(basin.crs, LONLAT).transform, interleaved=False
    )
    assert scale_storms(storms, polygon, 6, 2).scale_factor.values == pytest.approx(3)


def test_record_is_scaled_on_its_wettest_complete_period_and_gaps_are_not_dry():
    values = np.array([0, 9, np.nan, 4, 6, 1])[:, None, None] * np.ones((3, 5))
    rain = make_rain(values)
    basin = make_two_cell_basin(rain)
    with pytest.warns(StormGenWarning, match="gaps"):
        scaled = scale_storms(rain, basin, 20, 2)
    assert scaled[0, :, 0, 0].values == pytest.approx([8, 12])
    assert get_provenance(scaled).method is StormMethod.OBSERVED
    with pytest.raises(StormGenError, match="missing rain"):
        scale_storms(make_rain(values[None]), basin, 20, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--years 5000", "covers 2 to 100 years"),
        ("--hours nan", "nan is needed"),
        ("--step-minutes 7", "--step-minutes is 7"),
        ("--step-minutes 0", "--step-minutes is 0"),
        ("--pattern nrcs-ii --hours 6", "--pattern nrcs-ii is defined for 24 hours"),
        ("--quartile 2", "need --temporal"),
        ("--bound lower", "set --bound to mean or upper"),
        ("--area-km2 5000", "set --reduction to"),
        ("--reduction tp40", "--reduction needs an area"),
        ("--start soon", "--start"),
        ("--warming 20", "--warming is 20"),
    ],
)
def test_invalid_options_give_a_one_line_error(atlas14_path, tmp_path, cli, options, message):
    output_path = tmp_path / "storm.csv"
    exit_code, _, stderr = cli("design", "--atlas14", atlas14_path, "--out", output_path, *options.split())
    assert exit_code == 1
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not output_path.exists()


@pytest.mark.parametrize(
    "table_text",
    [
        "All cases\nhours,90%,50%\n0,0,0\n12,20,55\n24,100,100",
        ",,All cases\n50%,90%,hours\n0,0,0\n55,20,12\n100,100,24",
        "1,All cases\n2,hours,90%,note,50%,by\n3,0,0,,0,me\n4,12,20,checked,55\n5,24,100,,100,",
        "All cases\n100,note,50,percent of duration,0\n100,,55,50%,0\n100,late,20,90%,0",
    ],
)
def test_temporal_columns_may_be_reordered_and_mixed_with_others(tmp_path, table_text):
    path = tmp_path / "curves.csv"
    path.write_text(f"For the 24-hour duration\n{table_text}\n")
    curves = read_temporal_distributions(path).sel(quartile="all", percent=[50, 90])
    np.testing.assert_allclose(curves, [[0, 0.55, 1], [0, 0.2, 1]])
    np.testing.assert_allclose(curves.elapsed, [0, 0.5, 1])

    path.write_text(path.read_text().replace("55", ""))
    with pytest.raises(StormGenError, match="does not hold"):
        read_temporal_distributions(path)


def test_temporal_column_without_a_heading_is_rejected(tmp_path):
    path = tmp_path / "curves.csv"
    path.write_text("For the 6-hour duration\nAll cases\npercent of duration,0,#REF!,100\n50%,0,80,100\n")
    with pytest.raises(StormGenError, match="does not hold"):
        read_temporal_distributions(path)


def test_files_downloaded_from_noaa_are_read(shared, tmp_path, cli):
    directory = shared / "formats" / "atlas14"
    depths_path = directory / "nashville_All_Depth_English_PDS.csv"
    output_path = tmp_path / "storm.csv"
    assert cli("design", "--atlas14", depths_path, "--out", output_path)[0] == 0
    hyetograph = pd.read_csv(output_path)
    assert list(hyetograph)[:2] == ["time", "depth_mm"]
    assert hyetograph.depth_mm.sum() == pytest.approx(6.89 * 25.4)
    assert set(read_atlas14(depths_path)) == {"depth_mm", "lower_mm", "upper_mm"}

    intensities_path = directory / "west_lafayette_PF_Intensity_English_PDS.csv"
    assert design_storm(intensities_path).sum() == pytest.approx(0.256 * 24 * 25.4)

    for file_name, hours, first_hour_fraction in (
        ("tx_3_24h_temporal.csv", 24, 0.2483),
        ("Temporals_Volume2_Region1_Duration6.csv", 6, 0.668),
    ):
        storm = design_storm(
            depths_path, 100, hours, temporal=directory / file_name, quartile="1", percent=10
        )
        assert storm[0] / storm.sum() == pytest.approx(first_hour_fraction, rel=0.002)
    curves = read_temporal_distributions(directory / "Temporals_Volume11_Region3_Duration96.csv")
    assert curves.shape == (5, 9, 97)
