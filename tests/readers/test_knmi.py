"""KNMI's HDF5 radar composites."""

import h5py
import numpy as np
import pandas as pd
import pytest
from rain_files import DEPTHS_MM

from stormgen.errors import StormGenError
from stormgen.rainfall import Grid, get_step_hours
from stormgen.rainfall.grid import LONLAT
from stormgen.readers import open_rain

PROJECTION_KM = "+proj=stere +lat_0=90 +lon_0=0.0 +lat_ts=60.0 +a=6378.137 +b=6356.752 +x_0=0 +y_0=0"
PROJECTION_M = "+proj=stere +lat_0=90 +lon_0=0 +lat_ts=60 +a=6378137 +b=6356752 +units=km"


def write_knmi(
    path,
    depths_mm,
    end="2010-08-26T04:00",
    minutes=60,
    parameter="ACCUMULATED_PRECIPITATION_[MM]",
    projection=PROJECTION_KM,
):
    """Write the north-west corner of the national grid, with a quality image after the rain."""
    end_time = pd.Timestamp(end)
    start_time = end_time - pd.Timedelta(minutes=minutes)
    attrs_by_group = {
        "overview": {
            "product_datetime_start": f"{start_time:%d-%b-%Y;%H:%M:%S}.000".upper(),
            "product_datetime_end": f"{end_time:%d-%b-%Y;%H:%M:%S}.000".upper(),
        },
        "geographic": {
            "geo_column_offset": 0.0,
            "geo_row_offset": 3650.0,
            "geo_pixel_size_x": 1.0,
            "geo_pixel_size_y": -1.0,
            "geo_dim_pixel": "KM,KM",
        },
        "geographic/map_projection": {"projection_proj4_params": projection},
        "image1": {"image_geo_parameter": parameter},
        "image1/calibration": {
            "calibration_formulas": "GEO = 0.010000 * PV + -1.000000",
            "calibration_missing_data": 65534,
            "calibration_out_of_image": 65535,
        },
        "image2": {"image_geo_parameter": "QUALITY_[-]"},
    }
    with h5py.File(path, "w") as file:
        for name, attrs in attrs_by_group.items():
            file.require_group(name).attrs.update(
                {key: np.bytes_(value) if isinstance(value, str) else [value] for key, value in attrs.items()}
            )
        packed_values = np.round(100 * (depths_mm[::-1] + 1)).astype("u2")
        packed_values[0, :2] = 65534, 65535
        file["image1/image_data"] = file["image2/image_data"] = packed_values
    return path


@pytest.mark.parametrize("projection", [PROJECTION_KM, PROJECTION_M])
@pytest.mark.parametrize("step_hours", [1, 24])
def test_depths_times_and_position_follow_the_header(tmp_path, projection, step_hours):
    rain = open_rain(
        write_knmi(tmp_path / "a.h5", DEPTHS_MM[0], minutes=60 * step_hours, projection=projection)
    )
    expected_mm = DEPTHS_MM[0].copy()
    expected_mm[-1, :2] = np.nan
    np.testing.assert_allclose(rain[0], expected_mm, atol=1e-5)
    assert rain.time[0] == np.datetime64("2010-08-26T04:00")
    assert get_step_hours(rain) == step_hours
    # KNMI gives 0° E, 55.974° N as the north-west corner.
    assert Grid.from_rain(rain).locate_points(0, 55.974, LONLAT) == pytest.approx((0, 3), abs=0.1)


def test_sub_hourly_depths_are_summed(tmp_path):
    for index, end in enumerate(pd.date_range("2010-08-26T03:15", periods=4, freq="15min")):
        write_knmi(tmp_path / f"{index}.h5", DEPTHS_MM[index], end, minutes=15)
    np.testing.assert_allclose(open_rain(tmp_path)[0, :2], DEPTHS_MM[:4, :2].sum(0), atol=1e-4)


def test_reflectivity_is_rejected(tmp_path):
    with pytest.raises(StormGenError, match=r"REFLECTIVITY.*not rain"):
        open_rain(write_knmi(tmp_path / "a.h5", DEPTHS_MM[0], parameter="REFLECTIVITY_[DBZ]"))
