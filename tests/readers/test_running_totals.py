"""CF files whose values accumulate over several time steps."""

import numpy as np
import pytest
from rain_files import create_cf_dataset, create_intermittent_depths, save_netcdf

from stormgen.errors import StormGenError
from stormgen.readers import open_rain

pytestmark = pytest.mark.filterwarnings("ignore:.*lack the one before")


def accumulate_depths(depths_mm, reset_steps):
    """Return running totals that reset every `reset_steps`."""
    return depths_mm.reshape(-1, reset_steps, *depths_mm.shape[1:]).cumsum(1).reshape(depths_mm.shape)


def save_split_files(dataset, directory, file_count):
    for file_index, time_indices in enumerate(np.split(np.arange(dataset.sizes["time"]), file_count)):
        save_netcdf(dataset.isel(time=time_indices), directory / f"{file_index}.nc")


@pytest.mark.parametrize("file_count", [1, 3, 12])
@pytest.mark.parametrize("is_mean_rate", [False, True])
def test_running_totals_with_bounds_are_differenced(tmp_path, file_count, is_mean_rate):
    depths_mm = create_intermittent_depths(12)
    totals_mm = accumulate_depths(depths_mm, 6)
    if is_mean_rate:
        hours_since_reset = np.tile(np.arange(1, 7), 2)
        dataset = create_cf_dataset(totals_mm / hours_since_reset[:, None, None], units="mm/h")
    else:
        dataset = create_cf_dataset(totals_mm)
    dataset.limits[:, 0] = dataset.limits.values[::6, 0].repeat(6)
    save_split_files(dataset, tmp_path, file_count)
    rain = open_rain(tmp_path)
    np.testing.assert_allclose(rain, depths_mm, atol=1e-5)
    np.testing.assert_allclose(rain[[4, 7], 1:, :3], depths_mm[[4, 7], 1:, :3], atol=1e-5)


@pytest.mark.parametrize("file_count", [1, 4])
@pytest.mark.parametrize(
    ("attrs", "options"),
    [
        ({"long_name": "Total precipitation", "GRIB_stepType": "accum"}, {}),
        ({"long_name": "cumulative rain"}, {}),
        ({}, {"units": "mm cumulative"}),
    ],
)
def test_running_totals_without_bounds_are_differenced_between_resets(tmp_path, file_count, attrs, options):
    depths_mm = create_intermittent_depths(96)
    # No cell decreases at the reset in step 72.
    depths_mm[48:72] = 0
    depths_mm[50, 0, 0] = 0.2
    depths_mm[72] = 5
    dataset = create_cf_dataset(accumulate_depths(depths_mm, 24), bounds=False).isel(
        lat=slice(None, None, -1)
    )
    dataset.rain.attrs |= attrs
    save_split_files(dataset, tmp_path, file_count)
    np.testing.assert_allclose(open_rain(tmp_path, **options), depths_mm, atol=1e-4)


@pytest.mark.parametrize("reset_steps", [3, 24, 2400])
def test_running_totals_are_detected_in_a_mostly_dry_record(tmp_path, reset_steps):
    depths_mm = np.zeros((2400, 5, 7), "f4")
    depths_mm[[246, 1015, 1734]] = create_intermittent_depths(3)
    dataset = create_cf_dataset(accumulate_depths(depths_mm, reset_steps), bounds=False)
    with pytest.raises(StormGenError, match="only rise"):
        open_rain(save_netcdf(dataset, tmp_path / "unnamed.nc"), stamp="end")
    dataset.rain.attrs["long_name"] = "Total precipitation"
    rain = open_rain(save_netcdf(dataset, tmp_path / "a.nc"), stamp="end")
    np.testing.assert_allclose(rain, depths_mm, atol=1e-4)
    dataset.rain[:] = depths_mm
    np.testing.assert_array_equal(open_rain(save_netcdf(dataset, tmp_path / "b.nc"), stamp="end"), depths_mm)


@pytest.mark.parametrize("shape", [(2, 2), (5, 7)])
@pytest.mark.parametrize("reset_steps", [2, 3, 5])
def test_frequent_resets_in_steady_rain_are_detected_by_their_period(tmp_path, reset_steps, shape):
    depths_mm = np.random.default_rng(0).gamma(2, 1, (120, *shape))
    dataset = create_cf_dataset(accumulate_depths(depths_mm, reset_steps), bounds=False)
    with pytest.raises(StormGenError, match="only rise"):
        open_rain(save_netcdf(dataset, tmp_path / "unnamed.nc"), stamp="end")
    dataset.rain.attrs["long_name"] = "Total precipitation"
    rain = open_rain(save_netcdf(dataset, tmp_path / "a.nc"), stamp="end")
    np.testing.assert_allclose(rain, depths_mm, atol=1e-4)


def test_few_short_cycles_require_cumulative_units(tmp_path):
    depths_mm = np.random.default_rng(0).gamma(2, 1, (8, 5, 7))
    path = save_netcdf(create_cf_dataset(accumulate_depths(depths_mm, 2), bounds=False), tmp_path / "a.nc")
    with pytest.raises(StormGenError, match="only rise"):
        open_rain(path, stamp="end")
    np.testing.assert_allclose(open_rain(path, units="mm cumulative"), depths_mm, atol=1e-4)


@pytest.mark.parametrize("label", ["rain", "Total precipitation"])
@pytest.mark.parametrize(
    "hyetograph_mm",
    [[0, 0, 5.1, 0, 0, 0], [0, 1.2, 2.3, 0, 0.6, 0], [0.4, 1.2, 0.7, 3.1, 2.2, 0.9]],
    ids=["one shower", "two showers", "steady rain"],
)
def test_short_total_on_a_few_cells_requires_units(tmp_path, hyetograph_mm, label):
    depths_mm = np.multiply.outer(hyetograph_mm, [[1, 1.3], [0, 0]])
    dataset = create_cf_dataset(depths_mm.cumsum(0), bounds=False)
    dataset.rain.attrs["long_name"] = label
    path = save_netcdf(dataset, tmp_path / "totals.nc")
    with pytest.raises(StormGenError, match=r"only rise.*units='mm cumulative'"):
        open_rain(path, stamp="end")
    np.testing.assert_allclose(open_rain(path, units="mm cumulative")[1:], depths_mm[1:], atol=1e-5)
    dataset.rain[:] = depths_mm
    np.testing.assert_allclose(open_rain(save_netcdf(dataset, tmp_path / "b.nc"), stamp="end"), depths_mm)


@pytest.mark.parametrize(
    "totals_mm", [[0, 0, 0, 0, 4, 4], [0, 0.3, 0.6, 1.7, 3.1, 4.7], [0, 0, 0, 6.3, 9.9, 10.5], [1, 2.5, 2.5]]
)
def test_total_that_never_decreases_in_one_wet_cell_requires_units(tmp_path, totals_mm):
    dataset = create_cf_dataset(np.multiply.outer(totals_mm, [[1.0, 0], [0, 0]]), bounds=False)
    with pytest.raises(StormGenError, match="only rise"):
        open_rain(save_netcdf(dataset, tmp_path / "totals.nc"), stamp="end")


def test_two_day_reset_period_is_not_read_as_daily(tmp_path):
    depths_mm = np.random.default_rng(0).gamma(2, 1, (240, 2, 3)) + 0.1
    path = save_netcdf(create_cf_dataset(accumulate_depths(depths_mm, 48), bounds=False), tmp_path / "a.nc")
    np.testing.assert_allclose(open_rain(path, units="mm cumulative")[1:], depths_mm[1:], atol=1e-4)


@pytest.mark.parametrize("source_step_h", [3, 24])
def test_uniformly_disaggregated_rain_is_not_differenced(tmp_path, source_step_h):
    depths_mm = create_intermittent_depths(8).repeat(source_step_h, 0)
    dataset = create_cf_dataset(depths_mm, bounds=False)
    dataset.rain.attrs["long_name"] = "Total precipitation"
    path = save_netcdf(dataset, tmp_path / "a.nc")
    np.testing.assert_array_equal(open_rain(path, stamp="end"), depths_mm)
    np.testing.assert_array_equal(open_rain(path, stamp="end", units="mm/h"), depths_mm)


@pytest.mark.parametrize(
    ("step", "units", "mm_per_unit"),
    [("6h", "mm", 1), ("1h", "in", 25.4), ("15min", "kg m-2", 1), ("24h", "cm", 10)],
)
def test_suggested_rate_units_read_increasing_depths_unchanged(tmp_path, step, units, mm_per_unit):
    values = create_intermittent_depths(12).cumsum(0)
    dataset = create_cf_dataset(values, "2020-06-01T00:15", step, units, bounds=False)
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match="only rise") as error_info:
        open_rain(path, stamp="end")
    suggested_units = str(error_info.value).split("'")[-2]
    rain = open_rain(path, stamp="end", units=suggested_units)
    assert rain.sum() == pytest.approx(values.sum() * mm_per_unit)


def test_first_total_and_total_after_a_gap_are_missing(tmp_path):
    depths_mm = create_intermittent_depths(12)
    dataset = create_cf_dataset(depths_mm.cumsum(0) + 7, bounds=False).drop_isel(time=5)
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match=r"only rise.*units='mm cumulative'"):
        open_rain(path, stamp="end")
    depths_mm[[0, 5, 6]] = np.nan
    np.testing.assert_allclose(open_rain(path, units="mm cumulative"), depths_mm, atol=1e-4)


@pytest.mark.parametrize(
    "depths_mm",
    [create_intermittent_depths(30), np.ones((9, 3, 4)), np.arange(108.0).reshape(9, 3, 4)],
    ids=["intermittent", "constant", "briefly increasing"],
)
def test_step_depths_are_not_mistaken_for_running_totals(tmp_path, depths_mm):
    dataset = create_cf_dataset(depths_mm, bounds=False)
    dataset.rain.attrs["long_name"] = "total accumulated precipitation"
    np.testing.assert_array_equal(open_rain(save_netcdf(dataset, tmp_path / "a.nc"), stamp="end"), depths_mm)


def test_total_may_exceed_the_missing_value_limit(tmp_path):
    depths_mm = np.full((8, 2, 3), 33.0)
    totals_mm = 9900 + depths_mm.cumsum(0)  # The third total is exactly 9999.
    dataset = create_cf_dataset(totals_mm, bounds=False)
    dataset.rain.attrs["long_name"] = "rain since the start of the run"
    depths_mm[0] = np.nan
    np.testing.assert_allclose(open_rain(save_netcdf(dataset, tmp_path / "a.nc")), depths_mm)


def test_untagged_missing_code_in_a_total_is_missing(tmp_path):
    depths_mm = np.full((8, 2, 3), 2.0)
    totals_mm = depths_mm.cumsum(0)
    totals_mm[3:5] = 9999
    path = save_netcdf(create_cf_dataset(totals_mm, bounds=False), tmp_path / "a.nc")
    depths_mm[[0, 3, 4, 5]] = np.nan
    np.testing.assert_allclose(open_rain(path, units="mm cumulative"), depths_mm)
