"""ECMWF's GRIB1, whose accumulations are in metres and are often coded as instants."""

import struct

import numpy as np
import pytest
from rain_files import DEPTHS_MM, write_file

from stormgen.errors import StormGenError
from stormgen.rainfall import get_step_hours
from stormgen.readers import open_rain

TOTALS_MM = np.concatenate([np.zeros((1, 3, 4)), DEPTHS_MM.cumsum(0)])
ERA5_CLASS = 23
ERA5_LAND_CLASS = 33
CONVECTIVE = 143
LARGE_SCALE = 142


def encode_ecmwf_grib1(
    depths_mm, end_h, start_h=None, run_hour=0, number=228, mars_class=1, stream=1025, member=0, grid_type=0
):
    """Encode a field of the run of 13 July 2021. Without `start_h`, it is coded as an instant."""
    if start_h is not None:
        time_range = bytes([start_h, end_h, 4])
    else:
        time_range = bytes([end_h, 0, 0]) if end_h < 256 else end_h.to_bytes(2) + b"\x0a"
    product = bytes([0, 0, 52, 128, 98, 146, 255, 0xC0, number, 1, 0, 0, 21, 7, 13, run_hour, 0, 1])
    product += time_range + bytes([0, 0, 0, 21, 0, 0, 4]) + bytes(12)
    product += struct.pack(">3BH4s3B", 1, mars_class, 9, stream, b"0001", member, 0, 0)
    grid = bytes([0, 0, 32, 0, 255, grid_type]) + struct.pack(">HH", 4, 3)
    grid += (50_500).to_bytes(3) + (359_750).to_bytes(3) + b"\x80" + (50_000).to_bytes(3) + (500).to_bytes(3)
    grid += struct.pack(">HH", 250, 250 if grid_type == 0 else 360) + bytes(5)
    values = depths_mm[::-1].ravel()
    is_valid = ~np.isnan(values)
    bitmap = bytes([0, 0, 8, 4, 0, 0]) + np.packbits(is_valid).tobytes()
    data = b"\x08" + bytes(6) + b"\x10" + np.round(10 * values[is_valid]).astype(">u2").tobytes() + b"\0"
    body = product + grid + bitmap + (len(data) + 3).to_bytes(3) + data + b"7777"
    return b"GRIB" + (len(body) + 8).to_bytes(3) + b"\x01" + body


def open_messages(directory, messages):
    return open_rain(write_file(directory / "a.grib", b"".join(messages)))


@pytest.mark.parametrize("step_h", [3, 72])
def test_forecast_totals_are_differenced_across_files(tmp_path, step_h):
    totals_mm = TOTALS_MM.copy()
    totals_mm[:, 0, 1] = np.nan
    for index, total_mm in enumerate(totals_mm):
        write_file(tmp_path / f"{index}.grib", encode_ecmwf_grib1(total_mm, index * step_h, run_hour=12))
    rain = open_rain(tmp_path)
    np.testing.assert_allclose(rain, np.diff(totals_mm, axis=0), atol=1e-4)
    assert rain.time[0] == np.datetime64("2021-07-13T12") + np.timedelta64(step_h, "h")
    np.testing.assert_allclose(rain.x, [-0.25, 0, 0.25, 0.5], atol=1e-9)


@pytest.mark.parametrize("has_stated_window", [True, False])
def test_era5_every_third_hour_leaves_the_other_hours_missing(tmp_path, has_stated_window):
    messages = [
        encode_ecmwf_grib1(
            DEPTHS_MM[index], end_h, end_h - 1 if has_stated_window else None, 6, mars_class=ERA5_CLASS
        )
        for index, end_h in enumerate([3, 6, 9])
    ]
    rain = open_messages(tmp_path, messages)
    assert get_step_hours(rain) == 1
    np.testing.assert_allclose(rain[::3], DEPTHS_MM[:3], atol=1e-4)
    assert rain.present.sum() == 3


@pytest.mark.parametrize(
    ("mars_class", "has_stated_window"),
    [(ERA5_LAND_CLASS, False), (ERA5_LAND_CLASS, True), (ERA5_CLASS, False)],
)
def test_era5_land_accumulates_from_midnight(tmp_path, mars_class, has_stated_window):
    messages = [
        encode_ecmwf_grib1(
            TOTALS_MM[hour], hour, hour - 1 if has_stated_window else None, mars_class=mars_class
        )
        for hour in range(1, 7)
    ]
    np.testing.assert_allclose(open_messages(tmp_path, messages), DEPTHS_MM, atol=1e-4)


def test_convective_and_large_scale_parts_are_summed_unless_the_total_is_given(tmp_path):
    messages = [
        encode_ecmwf_grib1(DEPTHS_MM[0], 6, number=CONVECTIVE),
        encode_ecmwf_grib1(DEPTHS_MM[1], 6, number=LARGE_SCALE),
    ]
    np.testing.assert_allclose(open_messages(tmp_path, messages)[0], DEPTHS_MM[:2].sum(0), atol=1e-4)
    messages.append(encode_ecmwf_grib1(DEPTHS_MM[2], 6))
    np.testing.assert_allclose(open_messages(tmp_path, messages)[0], DEPTHS_MM[2], atol=1e-4)


def test_regular_gaussian_grid_is_read(tmp_path):
    rain = open_messages(tmp_path, [encode_ecmwf_grib1(DEPTHS_MM[0], 6, grid_type=4)])
    np.testing.assert_allclose(rain[0], DEPTHS_MM[0], atol=1e-4)
    np.testing.assert_allclose(rain.y, [50, 50.25, 50.5])


@pytest.mark.parametrize(
    ("options_by_message", "error_text"),
    [
        ([{"number": CONVECTIVE}], "only the convective part"),
        ([{"number": LARGE_SCALE}], "only the large-scale part"),
        ([{"member": 1}, {"member": 2}], "several members"),
        ([{"stream": 1071, "mars_class": ERA5_CLASS}], "monthly means"),
    ],
)
def test_fields_that_are_not_one_series_of_total_rain_are_rejected(tmp_path, options_by_message, error_text):
    with pytest.raises(StormGenError, match=error_text):
        open_messages(
            tmp_path, [encode_ecmwf_grib1(DEPTHS_MM[0], 6, **options) for options in options_by_message]
        )
