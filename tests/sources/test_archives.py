"""The agencies' real files, served at their real paths, compared with independently decoded values."""

import json
import os
import struct
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mirror import MockResponse
from nbm_files import encode_nbm_message

import stormgen
from stormgen import Grid, StormGenError, StormGenWarning
from stormgen.rainfall.grid import LONLAT
from stormgen.sources import imerg, missing_periods

NBM_PATH = "noaa-nbm-grib2-pds.s3.amazonaws.com/blend.20260517/12/qmd/blend.t12z.qmd.f024.co.grib2"
NBM_CYCLE = "2026-05-17T12:00"
STAGE4_PREFIX = "mesonet.agron.iastate.edu/archive/data"
IMERG_EARLY_PREFIX = "opendap.earthdata.nasa.gov/collections/C2723758340-GES_DISC"
MRMS_PASS2 = "MultiSensor_QPE_01H_Pass2_00.00"
HRRR_SAMPLE = "formats/hrrr/hrrr_apcp_f1.grib2"
HRRR_APCP_OFFSET = 59048206
FLORIDA_BBOX = (-80.6, 27.4, -80.0, 27.8)
HOUR = pd.Timedelta(hours=1)


def read_reference_values(shared, sample_name):
    reference = json.loads((shared / "formats/expected.json").read_text())[sample_name]
    return reference[0] if isinstance(reference, list) else reference


def get_bbox_around_maximum(reference):
    """Return a box in which the sample's wettest cell is off-centre."""
    lon = reference["max_lon"]
    lat = reference["max_lat"]
    return lon - 0.3, lat - 0.5, lon + 0.7, lat + 0.2


def assert_maximum_matches(field, reference):
    column, row = Grid.from_rain(field).locate_points(reference["max_lon"], reference["max_lat"], LONLAT)
    assert float(field[int(row), int(column)]) == float(field.max())
    assert float(field.max()) == pytest.approx(reference["max"], abs=1e-3)


def get_hrrr_path(run_time, forecast_hour=1):
    run_time = pd.Timestamp(run_time)
    filename = f"hrrr.t{run_time:%H}z.wrfsfcf{forecast_hour:02}.grib2"
    return f"noaa-hrrr-bdp-pds.s3.amazonaws.com/hrrr.{run_time:%Y%m%d}/conus/{filename}"


def serve_hrrr(mirror, shared, run_time, header_time=None, north_shift_microdegrees=0):
    """Serve the sample as the first hour of `run_time`. `header_time` overrides the time in its header."""

    def encode_hour(time):
        return struct.pack(">H3B", *pd.Timestamp(time).timetuple()[:4])

    header_time = pd.Timestamp(header_time or run_time)
    message = (shared / HRRR_SAMPLE).read_bytes()
    placeholder = b"=end="
    header = message[:250].replace(encode_hour("2026-02-28T01:00"), placeholder)
    header = header.replace(encode_hour("2026-02-28T00:00"), encode_hour(header_time))
    header = header.replace(placeholder, encode_hour(header_time + HOUR))
    header = header.replace(
        struct.pack(">I", 21138123), struct.pack(">I", 21138123 + north_shift_microdegrees)
    )
    path = get_hrrr_path(run_time)
    mirror.files[path] = {HRRR_APCP_OFFSET: header + message[250:]}
    mirror.files[f"{path}.idx"] = (shared / "formats/hrrr/hrrr_f01.idx").read_bytes()


@pytest.mark.parametrize(
    ("product", "sample_name", "path_template", "end"),
    [
        (
            "mrms",
            f"formats/mrms/MRMS_{MRMS_PASS2}_20220602-120000.grib2.gz",
            f"noaa-mrms-pds.s3.amazonaws.com/CONUS/{MRMS_PASS2}/20220602/{{}}",
            "2022-06-02T12:00",
        ),
        (
            "mrms",
            "harvey_2017/mrms_1km/GaugeCorr_QPE_01H_00.00_20170825-100000.grib2.gz",
            "mtarchive.geol.iastate.edu/2017/08/25/mrms/ncep/GaugeCorr_QPE_01H/{}",
            "2017-08-25T10:00",
        ),
        (
            "stage4",
            "formats/stage4/ST4.2005010100.01h",
            f"{STAGE4_PREFIX}/2005/01/01/stage4/{{}}.grib",
            "2005-01-01T00:00",
        ),
        (
            "Stage IV",
            "formats/stage4/st4_conus.2022081004.01h.grb2",
            f"{STAGE4_PREFIX}/2022/08/10/stage4/ST4.2022081004.01h.grib",
            "2022-08-10T04:00",
        ),
        (
            "stage4-6h",
            "formats/stage4/st4_conus.2022080718.06h.grb2",
            f"{STAGE4_PREFIX}/2022/08/07/stage4/ST4.2022080718.06h.grib",
            "2022-08-07T18:00",
        ),
    ],
)
def test_whole_file_products_match_reference_values(mirror, shared, product, sample_name, path_template, end):
    sample_path = shared / sample_name
    path = path_template.format(sample_path.name)
    mirror.files[path] = sample_path.read_bytes()
    mirror.queued_responses[path] = [MockResponse(200, mirror.files[path], truncate_at=5000)]
    reference = read_reference_values(shared, sample_name)
    rain = stormgen.fetch(product, pd.Timestamp(end) - HOUR, end, bbox=get_bbox_around_maximum(reference))
    assert list(rain.time.values) == [pd.Timestamp(end)]
    assert_maximum_matches(rain[0].load(), reference)


def test_mrms_outside_conus_uses_the_regional_directory(mirror):
    with pytest.raises(StormGenError, match="has no mrms"):
        stormgen.fetch("mrms", "2022-06-02", "2022-06-02T01:00", bbox=(-66.5, 18, -66, 18.4))
    assert (
        f"/CARIB/{MRMS_PASS2}/20220602/MRMS_{MRMS_PASS2}_20220602-010000.grib2.gz" in mirror.requests[0].path
    )


def test_stage4_is_downloaded_again_until_it_is_final(mirror, shared, tmp_path):
    content = (shared / "formats/stage4/st4_conus.2022081004.01h.grb2").read_bytes()
    mirror.files[f"{STAGE4_PREFIX}/2022/08/10/stage4/ST4.2022081004.01h.grib"] = content
    request_counts = []
    for cached_date in ("2022-08-11", "2022-08-30", "2022-08-30"):
        stormgen.fetch("stage4", "2022-08-10T03:00", "2022-08-10T04:00", bbox=FLORIDA_BBOX)
        cached_time = pd.Timestamp(cached_date).timestamp()
        os.utime(next(tmp_path.rglob("*.npz")), (cached_time, cached_time))
        request_counts.append(len(mirror.requests))
    assert request_counts == [1, 2, 2]


def test_hrrr_absent_hours_are_missing_and_hour_zero_is_never_used(mirror, shared, cli, tmp_path):
    hour_zero_index = b"84:0:d=2026022800:APCP:surface:0-0 day acc fcst:\n"
    run_times = pd.date_range("2026-02-27T22:00", periods=6, freq="h")
    for run_time in run_times:
        serve_hrrr(mirror, shared, run_time)
        mirror.files[f"{get_hrrr_path(run_time, 0)}.idx"] = hour_zero_index
    del mirror.files[f"{get_hrrr_path(run_times[0])}.idx"]
    mirror.files[f"{get_hrrr_path(run_times[3])}.idx"] = hour_zero_index
    del mirror.files[get_hrrr_path(run_times[5])]
    reference = read_reference_values(shared, HRRR_SAMPLE)
    bbox_text = ",".join(map(str, get_bbox_around_maximum(reference)))
    period_args = ["--start", "2026-02-27T22:00", "--end", "2026-02-28T04:00"]

    exit_code, stdout, _ = cli("fetch", "hrrr", *period_args, "--bbox", bbox_text, "--out", tmp_path / "a.nc")
    assert exit_code == 0
    assert stdout.count("Missing") == 3
    rain = stormgen.open_rain(tmp_path / "a.nc").load()
    assert rain.isnull().all(("y", "x")).values.tolist() == [True, False, False, True, False, True]
    # The hour that ends at midnight comes from the previous day's last run.
    for end_time in ("2026-02-28T00:00", "2026-02-28T01:00"):
        assert_maximum_matches(rain.sel(time=end_time), reference)
    assert not mirror.find_requests("wrfsfcf00")
    ranges = {request.headers.get("Range") for request in mirror.requests if request.path.endswith(".grib2")}
    assert ranges == {"bytes=59048206-59238419"}


def test_small_hrrr_grid_shift_is_accepted_and_large_shift_is_rejected(mirror, shared):
    for hour, shift_microdegrees in enumerate((13_000, 480, 0)):  # Half a cell, 53 m, and none.
        serve_hrrr(mirror, shared, f"2018-07-12T0{hour}:00", north_shift_microdegrees=shift_microdegrees)
    rain = stormgen.fetch("hrrr", "2018-07-12T01:00", "2018-07-12T03:00", bbox=FLORIDA_BBOX)
    assert rain.max() > 70
    assert (rain.values[0] == rain.values[1]).all()
    with pytest.raises(StormGenError, match="grid changed"):
        stormgen.fetch("hrrr", "2018-07-12", "2018-07-12T03:00", bbox=FLORIDA_BBOX).load()


def test_hrrr_message_with_wrong_time_or_offset_is_rejected(mirror, shared):
    serve_hrrr(mirror, shared, "2020-01-01T00:00", header_time="2019-12-31T00:00")
    serve_hrrr(mirror, shared, "2020-01-01T01:00")
    serve_hrrr(mirror, shared, "2020-01-01T02:00")
    misaligned_file = mirror.files[get_hrrr_path("2020-01-01T01:00")]
    misaligned_file[HRRR_APCP_OFFSET] = b"7777" + misaligned_file[HRRR_APCP_OFFSET]
    with pytest.warns(StormGenWarning):
        rain = stormgen.fetch("hrrr", "2020-01-01", "2020-01-01T03:00", bbox=FLORIDA_BBOX, skip_failed=True)
    wrong_time_reason, wrong_offset_reason = missing_periods(rain).reason
    assert "another time" in wrong_time_reason
    assert "truncated or of the wrong type" in wrong_offset_reason


def test_hours_before_the_archive_are_missing_and_not_requested(mirror, shared):
    serve_hrrr(mirror, shared, "2014-09-30")
    with pytest.warns(StormGenWarning, match="24 of 25"):
        rain = stormgen.fetch("hrrr", "2014-09-29", "2014-09-30T01:00", bbox=FLORIDA_BBOX)
    assert missing_periods(rain).hours.tolist() == [24]
    assert len(mirror.requests) == 2


def test_bbox_outside_the_curved_edge_of_hrrr_is_rejected(mirror, shared):
    serve_hrrr(mirror, shared, "2020-01-01")
    with pytest.raises(StormGenError, match="outside the rain"):
        stormgen.fetch("hrrr", "2020-01-01", "2020-01-01T01:00", bbox=(-133, 22, -132, 23))


@pytest.mark.parametrize("whole_files", [False, True])
def test_imerg_download_matches_local_granules(mirror, shared, monkeypatch, whole_files):
    monkeypatch.setattr(imerg, "GES_DISC_SERVICE", replace(imerg.GES_DISC_SERVICE, requests_per_second=1e6))
    sample_paths = sorted((shared / "harvey_2017/imerg").glob("*20170827-S0[34]*"))
    for sample_path in sample_paths:
        if whole_files:
            path = f"data.gesdisc.earthdata.nasa.gov/data/GPM_L3/GPM_3IMERGHHE.07/2017/239/{sample_path.stem}"
        else:
            path = f"{IMERG_EARLY_PREFIX}/granules/GPM_3IMERGHHE.07%3A{sample_path.stem}.dap.nc4"
        mirror.files[path] = sample_path.read_bytes()
    bbox = (-96, 29, -95, 30.5)
    rain = stormgen.fetch("imerg-early", "2017-08-27T03", "2017-08-27T05", bbox=bbox, whole_files=whole_files)
    expected = stormgen.convert(stormgen.open_rain(sample_paths), bbox=bbox)
    assert rain.max() > 10
    assert (rain.time == expected.time).all()
    np.testing.assert_array_equal(rain, expected)


def test_nbm_is_downloaded_by_its_index_and_keeps_publication_times(mirror, shared, cli, tmp_path):
    # The sample index is an excerpt, so its offsets are replaced by those of synthetic messages.
    index_lines = []
    content = b""
    for line in (shared / "formats/nbm/qmd_f024_idx_EXCERPT_retyped.txt").read_text().splitlines():
        number, _, description = line.split(":", 2)
        index_lines.append(f"{number}:{len(content)}:{description}")
        threshold_mm = float(description.split(">")[1].split(":")[0]) if ">" in description else None
        start, hours = (NBM_CYCLE, 24) if "0-1 day" in description else ("2026-05-18T06:00", 6)
        content += encode_nbm_message(
            np.full((3, 4), int(number) % 100), NBM_CYCLE, start, threshold_mm, hours
        )
    mirror.files = {NBM_PATH: content, f"{NBM_PATH}.idx": "\n".join(index_lines).encode()}
    out = tmp_path / "nbm"
    period_args = ["--start", NBM_CYCLE, "--end", "2026-05-17T18:00"]

    exit_code, stdout, _ = cli(
        "fetch", "nbm", *period_args, "--leads", "24,30", "--thresholds", "25.4,50.8,101.6", "--out", out
    )
    assert exit_code == 0
    assert "2 forecasts" in stdout
    assert stdout.count("Missing") == 4
    assert "101.6 mm at lead 24 h: not among" in stdout
    assert len(mirror.requests) == 4
    assert mirror.find_requests("/06/qmd/blend.t06z.qmd.f030.co.grib2.idx")
    for archive in (stormgen.open_nbm(out), stormgen.open_nbm(out, available=out / "available.csv")):
        assert archive.messages.threshold_mm.tolist() == [25.4, 50.8]
        assert (archive.messages.available == "2026-05-17T19:05").all()
        probabilities = archive.read_probabilities(archive.messages, np.array([0]), np.array([0]))
        assert probabilities.ravel().tolist() == [0.51, 0.52]


@pytest.mark.parametrize("mismatch", ["snow", "another threshold"])
def test_nbm_message_that_differs_from_its_index_is_rejected(mirror, request, mismatch):
    if mismatch == "snow":
        content = (
            request.getfixturevalue("shared") / "formats/nbm/nbm-asnow-prob-thresholds.grib2"
        ).read_bytes()
        message = content[: int.from_bytes(content[8:16])]
    else:
        message = encode_nbm_message(np.ones((3, 4)), NBM_CYCLE, NBM_CYCLE, 50.8)
    mirror.files = {
        NBM_PATH: message,
        f"{NBM_PATH}.idx": b"1:0:d=2026051712:APCP:surface:0-1 day acc fcst:prob >25.4:\n",
    }
    with pytest.raises(StormGenError, match="the message is not"):
        stormgen.fetch("nbm", NBM_CYCLE, "2026-05-17T13:00", thresholds_mm=[25.4], leads_h=[24])
