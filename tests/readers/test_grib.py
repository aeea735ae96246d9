"""GRIB, in the variants that its specification allows."""

import bz2
import gzip
import pickle
import zipfile

import ncompress
import numpy as np
import pytest
from rain_files import (
    DEPTHS_MM,
    create_lambert_grid,
    create_lonlat_grid,
    encode_grib2,
    encode_mrms,
    encode_stage4_grib1,
    write_file,
)

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall import Grid, get_step_hours
from stormgen.readers import open_rain

AVERAGE = 0
MAXIMUM = 2


def replace_statistic(message, code):
    """Set the statistical process, which is octet 47 of section 4."""
    offset = 16
    while message[offset + 4] != 4:
        offset += int.from_bytes(message[offset : offset + 4])
    return message[: offset + 46] + bytes([code]) + message[offset + 47 :]


def assert_depths_close(rain, expected_mm):
    np.testing.assert_allclose(rain, expected_mm, atol=1e-4)


@pytest.mark.parametrize("scan_mode", [0, 64, 128, 192, 80, 32, 96])
@pytest.mark.parametrize("west", [265.0, 359.8])
def test_every_scanning_mode_gives_the_same_field(tmp_path, scan_mode, west):
    depths_mm = DEPTHS_MM[0].copy()
    depths_mm[0, 1] = np.nan
    grid = create_lonlat_grid(depths_mm.shape, scan_mode, west)
    rain = open_rain(write_file(tmp_path / "a", encode_grib2(depths_mm, grid=grid)))
    assert_depths_close(rain[0], depths_mm)
    assert_depths_close(rain[0, 1:, 1:3], depths_mm[1:, 1:3])
    assert (rain.x[0], rain.y[0]) == pytest.approx((west - 360, 30))


@pytest.mark.parametrize("use_png", [True, False])
@pytest.mark.parametrize(
    ("parameter_number", "step_h"), [(2, 1), (9, 1), (16, 1), (30, 1), (37, 1), (39, 6), (13, 24)]
)
def test_mrms_ends_at_reference_time_and_negative_codes_are_missing(
    tmp_path, use_png, parameter_number, step_h
):
    depths_mm = DEPTHS_MM[0].copy()
    depths_mm[0, :2] = [-3, -1]
    temperature_message = encode_grib2(depths_mm, window_minutes=None, parameter=(0, 0, 0))
    rain_message = encode_mrms(depths_mm, parameter_number=parameter_number, use_png=use_png)
    rain = open_rain(write_file(tmp_path / "a", temperature_message + rain_message))
    assert rain.time[0] == np.datetime64("2020-06-01T01:00")
    assert get_step_hours(rain) == step_h
    expected_mm = np.where(depths_mm < 0, np.nan, depths_mm)
    assert_depths_close(pickle.loads(pickle.dumps(rain))[0, :2, 1:], expected_mm[:2, 1:])


def test_compressed_files_and_bulletin_headings_are_read(tmp_path):
    def add_heading_and_padding(content):
        return b"YEIZ98 KWNR\r\r\n" + content + bytes(9000)

    for hour, encode in enumerate([gzip.compress, bz2.compress, ncompress.compress, add_heading_and_padding]):
        write_file(
            tmp_path / f"pluie é {hour}", encode(encode_mrms(DEPTHS_MM[hour], f"2020-06-01T0{hour}:00"))
        )
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.grib2", encode_mrms(DEPTHS_MM[4], "2020-06-01T04:00"))
    assert_depths_close(open_rain(tmp_path), DEPTHS_MM[:5])


def test_rolling_hourly_accumulations_are_counted_once(tmp_path):
    for index, time in enumerate(["00:30", "01:00", "01:30", "02:00", "02:30"]):
        message = encode_mrms(DEPTHS_MM[index], f"2020-06-01T{time}", parameter_number=2)
        write_file(tmp_path / f"{index}.grib2", message)
    with pytest.warns(StormGenWarning, match="3 fields overlap"):
        assert_depths_close(open_rain(tmp_path), DEPTHS_MM[[1, 3]])
    write_file(tmp_path / "later.grib2", encode_mrms(DEPTHS_MM[0], "2020-06-01T04:10", parameter_number=2))
    with pytest.raises(StormGenError, match="out of phase"):
        open_rain(tmp_path)


def test_forecast_hour_zero_and_absent_hours_are_not_dry(tmp_path):
    hour_zero = encode_grib2(np.zeros_like(DEPTHS_MM[0]), "2020-06-01T02:00", (0, 0))
    with pytest.raises(StormGenError, match="hour 0"):
        open_rain(write_file(tmp_path / "f00.grib2", hour_zero))
    write_file(tmp_path / "f01.grib2", encode_grib2(DEPTHS_MM[0]) + encode_grib2(DEPTHS_MM[5]))
    three_hours = encode_grib2(DEPTHS_MM[:3].sum(0), window_minutes=(0, 180))
    third_hour = encode_grib2(DEPTHS_MM[2], window_minutes=(120, 180))
    write_file(tmp_path / "f03.grib2", three_hours + third_hour)
    assert_depths_close(open_rain(tmp_path), [DEPTHS_MM[0], np.full_like(DEPTHS_MM[1], np.nan), DEPTHS_MM[2]])


def test_accumulations_from_run_start_are_differenced(tmp_path):
    for hour in (1, 2, 4, 5):
        message = encode_grib2(DEPTHS_MM[:hour].sum(0), window_minutes=(0, 60 * hour))
        write_file(tmp_path / f"{hour}.grib2", message)
    with pytest.warns(StormGenWarning, match="lack the one before"):
        rain = open_rain(tmp_path)
    assert rain.present.values.tolist() == [True, True, False, False, True]
    assert_depths_close(rain[[0, 1, 4]], DEPTHS_MM[[0, 1, 4]])


def test_mean_rates_since_the_run_start_become_depths(tmp_path):
    for hour in (1, 2):
        mean_rates_mm_s = np.full((3, 4), 0.1 * hour)
        message = encode_grib2(mean_rates_mm_s, window_minutes=(0, 60 * hour), parameter=(0, 1, 7))
        write_file(tmp_path / f"{hour}.grib2", replace_statistic(message, AVERAGE))
    np.testing.assert_allclose(open_rain(tmp_path)[:, 0, 0], [360, 1440 - 360], rtol=1e-5)


def test_info_describes_probabilities(tmp_path, cli):
    message = encode_grib2(DEPTHS_MM[0], window_minutes=(360, 1800), is_probability=True)
    exit_code, stdout, _ = cli("info", write_file(tmp_path / "a", message))
    assert exit_code == 0
    assert "not rain" in stdout
    assert "24 h, ending 2020-06-02T06:00Z" in stdout
    assert "over 25.4 mm" in stdout
    write_file(tmp_path / "b", encode_mrms(DEPTHS_MM[0]))
    _, _, stderr = cli("info", tmp_path)
    assert "give them separately" in stderr


def test_quarter_hours_are_summed(tmp_path):
    messages = [
        encode_grib2(DEPTHS_MM[index], window_minutes=(15 * index, 15 * index + 15)) for index in range(4)
    ]
    assert_depths_close(open_rain(write_file(tmp_path / "a", b"".join(messages)))[0], DEPTHS_MM[:4].sum(0))


def test_hrrr_has_one_grid_before_and_after_its_origin_shift(tmp_path):
    depths_mm = np.zeros((1059, 1799))
    write_file(tmp_path / "old", encode_grib2(depths_mm, grid=create_lambert_grid(21.138, 237.28)))
    write_file(tmp_path / "new", encode_grib2(depths_mm, "2020-06-01T01:00", grid=create_lambert_grid()))
    rain = open_rain(tmp_path)
    assert rain.product == "NOAA HRRR"
    assert len(rain) == 2
    assert (rain.x[0], rain.y[0]) == pytest.approx((-2697520.14, -1587306.15), abs=0.1)


@pytest.mark.parametrize(
    ("step_h", "end_time"), [(1, "2000-12-31T19"), (6, "2001-01-01T00"), (24, "2001-01-01T18")]
)
def test_stage4_grib1_is_read(tmp_path, step_h, end_time):
    rain = open_rain(write_file(tmp_path / "a", encode_stage4_grib1(DEPTHS_MM[0], hours=step_h)))
    assert rain.product == "NCEP Stage IV"
    assert rain.time[0] == np.datetime64(end_time)
    assert get_step_hours(rain) == step_h
    grid = Grid.from_rain(rain)
    assert grid.dx == 4762.5
    assert grid.crs.ellipsoid.semi_major_metre == 6371200
    assert_depths_close(rain[0], DEPTHS_MM[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_grib2(DEPTHS_MM[0], is_probability=True), "contains probabilities, not rain"),
        (
            2 * encode_grib2(DEPTHS_MM[0], is_probability=True) + encode_grib2(DEPTHS_MM[0]),
            "contains probabilities, not rain",
        ),
        (encode_grib2(DEPTHS_MM[0], parameter=(0, 1, 29)), "none of its GRIB fields"),
        (encode_grib2(DEPTHS_MM[0], parameter=(0, 1, 10)), "only the convective part"),
        (
            replace_statistic(encode_grib2(DEPTHS_MM[0], parameter=(0, 1, 52)), MAXIMUM),
            "none of its GRIB fields",
        ),
        (encode_mrms(DEPTHS_MM[0], parameter_number=0), "none of its GRIB fields"),
        (encode_grib2(DEPTHS_MM[0], grid=create_lonlat_grid((3, 4))._replace(template=1)), "type 3.1"),
    ],
    ids=["probability", "probabilities and a mean", "snow", "convective", "maximum", "flags", "rotated grid"],
)
def test_other_parameters_and_unsupported_grids_are_rejected(tmp_path, content, message):
    with pytest.raises(StormGenError, match=rf"a\.grib2: .*{message}"):
        open_rain(write_file(tmp_path / "a.grib2", content))
