"""Longitudes and latitudes that were rounded to float16 or to a few decimals."""

import numpy as np
import pytest
from rain_files import create_cf_dataset, create_intermittent_depths, save_netcdf

from stormgen.errors import StormGenError
from stormgen.readers import open_rain


def open_with_longitudes(path, longitudes):
    dataset = create_cf_dataset(create_intermittent_depths(1, (3, len(longitudes))))
    return open_rain(save_netcdf(dataset.assign_coords(lon=longitudes.astype(np.float32)), path))


@pytest.mark.parametrize("west", [8.05, -20.95, 33.15, -95.65, 150.05])
@pytest.mark.parametrize("column_count", [12, 200])
def test_float16_longitudes_are_restored(tmp_path, west, column_count):
    longitudes = west + 0.1 * np.arange(column_count)
    rain = open_with_longitudes(tmp_path / "a.nc", longitudes.astype(np.float16))
    np.testing.assert_allclose(rain.x, longitudes, atol=1e-6)


def test_descending_longitudes_rounded_to_two_decimals_are_restored(tmp_path):
    longitudes = -95 + np.arange(40) / 24
    rain = open_with_longitudes(tmp_path / "a.nc", longitudes.round(2)[::-1])
    np.testing.assert_allclose(rain.x, longitudes, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("west", [8.05, -95.65])
def test_an_omitted_column_is_not_taken_for_rounding(tmp_path, west, dtype):
    longitudes = np.delete(west + 0.1 * np.arange(12), 5).astype(dtype)
    with pytest.raises(StormGenError, match="evenly spaced"):
        open_with_longitudes(tmp_path / "a.nc", longitudes)
