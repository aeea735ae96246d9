"""`rainfall_frequency` on synthetic records: storm detection, exposure, gaps, domains and areal reduction."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from frequency_records import (
    SHAPE,
    create_cell_basin,
    create_dry_record,
    create_storm_record,
    get_hour_index,
    list_other_months,
)
from helpers import make_grid, make_rain

from stormgen import FrequencySettings, StormGenError, StormGenWarning, rainfall_frequency
from stormgen.frequency.placement import (
    compute_density_weights,
    create_fixed_placements,
    create_transposed_placements,
)

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning", "error::RuntimeWarning")

BASIN = create_cell_basin((1, 2, 1, 1.5))
CORNER_CELL = create_cell_basin((0, 0, 1, 1))
UNSCREENED = FrequencySettings("sst", restore=["all"])
RETURN_PERIODS = np.array([2, 5, 10, 25, 50, 100, 200, 500])


def analyze_record(rain, basin=BASIN, hours=24, method="sst", **settings):
    """Screening is disabled, because several of these records have storms of a single cell."""
    return rainfall_frequency(rain, basin, hours, FrequencySettings(method, restore=["all"], **settings))


def compute_basin_means(totals_mm):
    """Return the mean of `totals_mm` (..., x) over `BASIN` in every position along x."""
    return (2 * totals_mm[..., :-1] + totals_mm[..., 1:]) / 3


def assert_curve_matches_ranks(table, means_mm, years):
    """Compare with the curve from ranking basin means (storm, ...) in equally likely positions."""
    ranks = (-np.log(1 - 1 / RETURN_PERIODS) * years * means_mm[0].size).astype(int)
    np.testing.assert_allclose(table.depth_mm, np.sort(means_mm, None)[::-1][ranks], rtol=2e-3)


@pytest.mark.parametrize("duration_correction", [True, False])
def test_curve_counts_every_storm_in_every_position(duration_correction):
    rain, totals_mm = create_storm_record()
    result = analyze_record(rain, duration_correction=duration_correction)
    assert_curve_matches_ranks(result.table, compute_basin_means(totals_mm), 5)
    assert (result.table.lower_mm < result.table.depth_mm).all()
    assert (result.table.upper_mm > result.table.depth_mm).all()
    assert set(result.table.season) == {"all year"}
    assert len(result.storms) == len(totals_mm)


def test_one_pass_matches_separate_passes_with_any_block_size(monkeypatch):
    rain, _ = create_storm_record(every=150)
    rain.values[1000:30000:997, 1] = np.nan
    boxes = {"upper": (0, 0, 2, 2), "lower": (2, 3, 1, 2)}
    combined = analyze_record(rain, create_cell_basin(*boxes.values(), names=tuple(boxes)), [3, 200]).table
    monkeypatch.setattr("stormgen.rainfall.record.BLOCK_VALUES", 24 * 120)
    monkeypatch.setattr("stormgen.frequency.search.BATCH_VALUE_COUNT", 100)
    for (name, hours), table in combined.groupby(["basin", "duration_h"]):
        separate = analyze_record(rain, create_cell_basin(boxes[name]), hours).table
        np.testing.assert_allclose(table.depth_mm, separate.depth_mm, rtol=1e-3)


def test_basin_mean_is_taken_before_the_rolling_maximum():
    rain = create_dry_record()
    rain.values[1000, 1, 2] = 60
    rain.values[1004, 1, 3] = 40
    table = analyze_record(rain, create_cell_basin((1, 2, 1, 2)), 3).table
    assert table.largest_mm[0] == pytest.approx(30, rel=1e-3)


def test_duration_correction_uses_the_wettest_window_of_each_position():
    rain = create_dry_record()
    rain.values[1000:1012, 3, 5] = 0.5
    rain.values[1000:1003, 0, 0] = 20
    rain.values[1006:1009, 2, 2] = 10
    corrected = analyze_record(rain, CORNER_CELL, 3, duration_correction=True)
    uncorrected = analyze_record(rain, CORNER_CELL, 3, duration_correction=False)
    assert len(corrected.storms) == 1
    assert corrected.weighted["", 3].depth_mm[0].reshape(SHAPE)[[0, 2], [0, 2]].tolist() == [60, 30]
    assert uncorrected.weighted["", 3].depth_mm[0].reshape(SHAPE)[[0, 2], [0, 2]].tolist() == [60, 0]


def test_largest_separate_storms_are_retained():
    rain = create_dry_record()
    rain.values[[1000, 1030, 5000, 9000]] = np.reshape([50, 40, 30, 20], (4, 1, 1))

    def list_retained_depths(**settings):
        return analyze_record(rain, duration_correction=False, **settings).storms.depth_mm.round().tolist()

    assert list_retained_depths() == [50, 40, 30, 20]
    assert list_retained_depths(separation_hours=36) == [50, 30, 20]
    assert list_retained_depths(storms=2) == [50, 40]
    with pytest.warns(StormGenWarning, match="retain more storms"):
        analyze_record(create_storm_record()[0], storms=6)


def test_six_water_years_count_as_six_years():
    rain, totals_mm = create_storm_record("2002-10-01", "2008-09-30")
    result = analyze_record(rain, counts="observed", resample="years")
    assert result.table.years[0] == pytest.approx(6)
    np.testing.assert_allclose(result.weighted["", 24].year_lengths, np.ones(6))
    assert_curve_matches_ranks(analyze_record(rain).table, compute_basin_means(totals_mm), 6)


@pytest.mark.parametrize("other_months", ["absent", "missing", "excluded"])
def test_curve_from_some_months_is_seasonal(other_months):
    rain, totals_mm = create_storm_record()
    in_season = np.isin((rain.indexes["time"] - pd.Timedelta(hours=1)).month, [5, 6])
    exclude_months = []
    if other_months == "excluded":
        exclude_months = list_other_months(5, 6)
    else:
        rain.values[~in_season] = np.nan
    if other_months == "absent":
        rain["present"].values[~in_season] = False
    with pytest.warns(StormGenWarning, match="seasonal"):
        table = analyze_record(rain, exclude_months=exclude_months).table
    assert table.season[0] == "seasonal: 1 May to 30 Jun"
    assert table.years[0] == pytest.approx(5)
    assert_curve_matches_ranks(table, compute_basin_means(totals_mm[in_season[100:-100:240]]), 5)


def test_extra_half_year_of_wet_season_does_not_raise_the_rate():
    rain = create_dry_record(last="2006-06-30")
    for year in range(2001, 2007):
        rain.values[get_hour_index(rain, f"{year}-05-10")] = 50
    assert analyze_record(rain).storms.rate_per_year.sum() == pytest.approx(1)


@pytest.mark.parametrize("method", ["sst", "pot"])
def test_fewer_than_five_years_give_no_return_periods(method):
    with pytest.raises(StormGenError, match=r"covers 0\.18 observed years or seasons"):
        analyze_record(create_storm_record("2019-06-01", "2019-08-05")[0], method=method)
    rain, _ = create_storm_record()
    with pytest.raises(StormGenError, match=r"4\.0 observed"):
        analyze_record(rain, method=method, years=[2001, 2002, 2003, 2005])
    rain.values[: get_hour_index(rain, "2002-01-01")] = np.nan
    with pytest.raises(StormGenError, match=r"4\.0 observed"):
        analyze_record(rain, method=method)


def test_storm_sets_and_selected_storms_are_refused_as_records():
    with pytest.raises(StormGenError, match="scenarios are not years"):
        analyze_record(make_rain(np.ones((6000, 2, *SHAPE))))
    with pytest.raises(StormGenError, match="selected storms"):
        analyze_record(create_dry_record().assign_attrs(selected=1))


def test_missing_years_and_cells_are_not_treated_as_dry():
    rain, totals_mm = create_storm_record(last="2007-12-31")
    first_valid_index = get_hour_index(rain, "2003-01-01") + 1
    rain.values[:first_valid_index] = np.nan
    rain.values[:, :, 5] = np.nan
    table = analyze_record(rain).table
    assert table.years[0] == pytest.approx(5)
    is_observed = np.arange(100, len(rain) - 100, 240) >= first_valid_index
    assert_curve_matches_ranks(table, compute_basin_means(totals_mm[is_observed, :, :5]), 5)


def test_positions_observed_half_the_time_do_not_change_the_rate():
    rain = create_dry_record(last="2010-12-31")
    rain.values[100::8766] = 50
    rain.values[: len(rain) // 2, :2] = np.nan
    storms = analyze_record(rain).weighted["", 24]
    assert storms.rate_per_year @ (storms.depth_mm > 49) @ storms.position_share == pytest.approx(1, rel=0.01)


def test_short_gap_is_interpolated_and_long_gap_censors_the_storm():
    rain = create_dry_record()
    rain.values[1000:1020] = 5
    rain.values[1008:1011] = np.nan
    rain["present"].values[1008:1011] = False
    with pytest.warns(StormGenWarning, match="interpolated"):
        storms = analyze_record(rain).storms
    assert storms.depth_mm.round().tolist() == [100]
    assert storms.censored.tolist() == [True]
    assert np.isnan(rain.values[1008]).all()

    rain.values[1008:1014] = np.nan
    with pytest.warns(StormGenWarning, match="censored by gaps"):
        result = analyze_record(rain, hours=6)
    assert len(result.storms) == 1
    assert result.table.censored_share.iloc[-1] == 1
    assert analyze_record(rain).storms[["depth_mm", "censored"]].round().values.tolist() == [[70, True]]


def test_warning_lists_return_periods_in_order_and_names_no_column():
    rain = create_dry_record()
    rain.values[1000] = 50
    with pytest.warns(StormGenWarning, match=r"^Depths at 50, 200 and 500 years depend mostly on one[^_]*$"):
        analyze_record(rain, return_periods=(500, 50, 200))


def test_l_moment_tail_below_most_of_the_posterior_gives_a_warning():
    rain = create_dry_record()
    rain.values[1000:41000:2000] = (80 - 50 * np.linspace(0, 1, 20) ** 2)[:, None, None]
    with pytest.warns(StormGenWarning, match="500 years equal their lower confidence limit"):
        assert analyze_record(rain, method="pot", fit="l-moments").table.depth_mm.max() < 90
    assert analyze_record(rain, method="pot").table.depth_mm.max() > 120


def test_storm_can_be_excluded_by_date_time_or_period():
    rain, _ = create_storm_record()
    rain.values[get_hour_index(rain, "2003-07-04T12:00"), 2, 2] = 900
    assert analyze_record(rain).table.top_storm.iloc[-1].startswith("2003-07-04")
    for period in ("2003-07-04", "2003-07-04T12:00Z", "2003-07-01/2003-07-04"):
        assert analyze_record(rain, exclude=[period]).table.largest_mm[0] < 200
    assert analyze_record(rain, exclude=["2003-07-04T13:00/2003-07-05"]).table.largest_mm[0] > 500
    for period in ("1999-01-01", "04/07/2003", "2003-07"):
        with pytest.raises(StormGenError, match=f"exclude='{period}'"):
            analyze_record(rain, exclude=[period])


def test_domain_limits_the_positions():
    rain, totals_mm = create_storm_record()
    domain = create_cell_basin((0, 1, 3, 4), (3, 1, 1, 2))
    table = rainfall_frequency(rain, BASIN, 24, FrequencySettings("sst"), domain=domain).table
    lower_means_mm = compute_basin_means(totals_mm[:, :3, 1:5]).reshape(len(totals_mm), -1)
    top_row_means_mm = compute_basin_means(totals_mm[:, 3, 1:3])
    assert_curve_matches_ranks(table, np.column_stack([lower_means_mm, top_row_means_mm]), 5)
    with pytest.raises(StormGenError, match="not inside the domain"):
        rainfall_frequency(rain, BASIN, domain=create_cell_basin((2, 0, 2, 6)))


def test_climate_gradient_gives_a_warning_and_rescaling_removes_it(tmp_path):
    rain, _ = create_storm_record()
    homogeneous_mm = analyze_record(rain, CORNER_CELL).table.depth_mm
    design_field = np.add.outer(np.arange(4), np.arange(6) / 2).astype(np.float32) + 1
    rain.values *= design_field
    with pytest.warns(StormGenWarning, match="one climate"):
        assert analyze_record(rain, CORNER_CELL).table.depth_mm[2] > 2 * homogeneous_mm[2]

    grid = make_grid(SHAPE)
    left, _, _, top = grid.bounds
    transform = rasterio.Affine(3000, 0, left, 0, -3000, top)
    raster_path = tmp_path / "design.tif"
    with rasterio.open(raster_path, "w", "GTiff", 6, 4, 1, grid.crs, transform, "float32") as file:
        file.write(1000 * design_field[::-1], 1)
    table = rainfall_frequency(rain, CORNER_CELL, 24, UNSCREENED, rescale=raster_path).table
    np.testing.assert_allclose(table.depth_mm, homogeneous_mm, rtol=2e-3)
    with pytest.raises(StormGenError, match="too wide to have one climate"):
        analyze_record(make_rain(rain.values, "2001-01-01T01:00", cell_km=200), CORNER_CELL)


def test_density_placement_favours_positions_similar_to_the_basin():
    (fixed,) = create_fixed_placements(make_grid(SHAPE), CORNER_CELL)
    placements = create_transposed_placements(fixed, make_grid(SHAPE), np.ones(SHAPE, bool))
    np.testing.assert_allclose(compute_density_weights(placements, list(range(24)) * 3), 1)

    rain = create_dry_record()
    rain.values[100::240, 0, 0] = 10
    rain.values[220::2400, 3, 5] = 20
    shares = analyze_record(rain, CORNER_CELL, placement="density").weighted["", 24].position_share
    assert shares.sum() == pytest.approx(1)
    assert shares.argmax() == 0
    assert shares[0] > 3 * shares[-1]


def test_pot_uses_only_the_rain_at_the_basin():
    rain, totals_mm = create_storm_record()
    table = analyze_record(rain, method="pot").table
    basin_totals_mm = compute_basin_means(totals_mm)[:, 1, 2]
    assert table.threshold_mm[0] == pytest.approx(np.sort(basin_totals_mm)[-16], rel=1e-3)
    assert set(table.storms_behind) == {15}
    comparison = rainfall_frequency(rain, BASIN, compare=True).observed
    np.testing.assert_allclose(comparison.depth_mm, table.depth_mm, rtol=1e-3)


def test_areal_reduction_of_single_cell_storms_and_of_uniform_rain():
    rain = create_dry_record()
    basin = create_cell_basin((1, 2, 2, 2))
    rain.values[100::240, 2, 3] = 80
    areal = (
        rainfall_frequency(rain, basin, 24, UNSCREENED, areas_km2=[4 * np.pi]).areal.groupby("basin").last()
    )
    np.testing.assert_allclose(areal.area_km2, [36, 4 * np.pi], rtol=1e-3)
    np.testing.assert_allclose(areal[["depth_mm", "cell_mm", "reduction_factor"]], [[20, 80, 0.25]] * 2, 0.01)
    rain.values[100::240] = 80
    np.testing.assert_allclose(rainfall_frequency(rain, basin, areas_km2=[]).areal.reduction_factor, 1, 1e-3)


def test_settings_accept_positional_arguments_and_numpy_values():
    settings = FrequencySettings("pot", np.array([2, 10]), years=range(2001, 2004), seed=np.int64(3))
    assert settings == FrequencySettings(
        method="pot", return_periods=[2, 10], years=[2001, 2002, 2003], seed=3
    )
    with pytest.raises(StormGenError, match="`storms` is 0; expected a value from 1 to 1,000,000"):
        FrequencySettings(storms=0)
