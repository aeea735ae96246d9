"""Reading rain-gauge totals, and merging them into corrected members."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_grid, make_rain
from pyproj import CRS

import stormgen
from stormgen import StormGenError, StormGenWarning
from stormgen.rainfall.grid import get_transformer
from stormgen.satellite import inference
from stormgen.satellite.gauge_merging import GaugeMerger
from stormgen.satellite.gauge_series import GaugeSeries
from stormgen.satellite.gauge_table import read_gauge_table

SHAPE = (20, 30)
GRID = make_grid(SHAPE, 10)
GAUGE_CELLS = [(row, column) for row in (2, 7, 12, 17) for column in (1, 5, 9)]
CLEAN_CSV = """station,latitude,longitude,time,depth_mm
A,29.75,-95.5,2017-08-26T12:00Z,25.4
A,29.75,-95.5,2017-08-27T12:00Z,0
A,29.75,-95.5,2017-08-29T12:00Z,12.7
"""


def make_gauge_table(depths_mm, cells=GAUGE_CELLS, hours=24, start_index=0):
    """Return the totals of `depths_mm` in `cells`, for a record that starts as those of `make_rain` do."""
    transformer = get_transformer(GRID.crs, CRS.from_epsg(4326))
    rows = [
        (
            *transformer.transform(GRID.x[column], GRID.y[row]),
            pd.Timestamp("2020-06-01") + pd.Timedelta(hours=stop_index),
            depths_mm[stop_index - hours : stop_index, row, column].sum(),
        )
        for row, column in cells
        for stop_index in range(start_index + hours, len(depths_mm) + 1, hours)
    ]
    return pd.DataFrame(rows, columns=["longitude", "latitude", "time", "depth_mm"])


def align_gauges(table, satellite_mm, shift_hours=None):
    return GaugeSeries.from_table(read_gauge_table(table), make_rain(satellite_mm, cell_km=10), shift_hours)


def read_gauge_text(tmp_path, text):
    (tmp_path / "gauges.csv").write_text(text, "utf-8")
    return read_gauge_table(tmp_path / "gauges.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Daily rain\n\nStation;Lat;Lon;Time;Rain (mm)\nA;29,75;-95,5;29.08.2017 12:00;12,7\n"
        "A;29,75;-95,5;26.08.2017 12:00;25,4\n;;;;\nA;29,75;-95,5;27.08.2017 12:00;T\n",
        "id,lat,lon,date,time,timezone,depth_in\nA,29.75,-95.5,2017-08-26,07:00,CDT,1\n"
        "A,29.75,-95.5,2017-08-27,07:00,CDT,0\nA,29.75,-95.5,2017-08-28,07:00,CDT,M\n"
        "A,29.75,-95.5,2017-08-29,07:00,CDT,0.5\nA,29.75,-95.5,2017-08-30,07:00,CDT,-999\n",
        CLEAN_CSV + "A,29.75,-95.5,2017-08-29T12:00Z,12.7\nA,29.75,-95.5,2017-08-28T12:00Z,\n",
    ],
)
def test_a_file_as_users_save_it_gives_the_clean_table(tmp_path, text):
    expected = read_gauge_text(tmp_path, CLEAN_CSV)
    assert expected["depth_mm"].tolist() == [25.4, 0, 12.7]
    assert (expected["end"] - expected["start"] == pd.Timedelta(days=1)).all()
    pd.testing.assert_frame_equal(read_gauge_text(tmp_path, text), expected)


def test_a_date_is_a_calendar_day(tmp_path):
    row = read_gauge_text(tmp_path, "lat,lon,date,depth_mm\n29.75,-95.5,2017-08-26,3\n").iloc[0]
    assert (row["start"], row["end"]) == (pd.Timestamp("2017-08-26"), pd.Timestamp("2017-08-27"))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (CLEAN_CSV.replace("depth_mm", "rain"), "names its unit"),
        (CLEAN_CSV.replace("latitude", "y"), "column `latitude`"),
        (CLEAN_CSV.replace("latitude,longitude", "longitude,latitude"), "out of range"),
        (CLEAN_CSV.replace("25.4", "heavy"), "'heavy' is not a number"),
        (CLEAN_CSV.replace("25.4", "2540"), "world record"),
        (CLEAN_CSV + "A,29.75,-95.5,2017-08-29T12:00Z,3\n", "overlaps"),
        ("\n".join(CLEAN_CSV.splitlines()[:2]), "interval is unknown"),
    ],
)
def test_an_invalid_file_is_refused(tmp_path, text, expected_message):
    with pytest.raises(StormGenError, match=expected_message):
        read_gauge_text(tmp_path, text)


def test_gauges_outside_the_record_are_refused():
    depths_mm = np.ones((48, *SHAPE))
    table = make_gauge_table(depths_mm)
    with pytest.raises(StormGenError, match="No gauge is inside"):
        align_gauges(table.assign(longitude=-table["longitude"]), depths_mm)
    with pytest.raises(StormGenError, match="satellite's period"):
        align_gauges(table.assign(time=table["time"] + pd.Timedelta(days=30)), depths_mm)


def test_totals_that_are_stamped_at_their_start_are_refused_until_shifted(make_moving_rain):
    depths_mm = make_moving_rain(120, SHAPE)
    table = make_gauge_table(depths_mm)
    early_table = table.assign(time=table["time"] - pd.Timedelta(days=1))
    with pytest.raises(StormGenError, match="gauge_shift_hours=24"):
        align_gauges(early_table, depths_mm)
    expected_mm = align_gauges(table, depths_mm).depths_mm
    np.testing.assert_array_equal(align_gauges(early_table, depths_mm, 24).depths_mm, expected_mm)


def test_short_totals_are_summed_to_complete_hours():
    table = make_gauge_table(np.ones((2, *SHAPE)), GAUGE_CELLS[:1], hours=1).iloc[[0] * 7]
    table["time"] = pd.date_range("2020-06-01T00:15", periods=7, freq="15min")
    np.testing.assert_array_equal(align_gauges(table, np.ones((2, *SHAPE))).depths_mm[:, 0], [4, np.nan])


def test_a_blocked_gauge_is_missing():
    depths_mm = np.full((48, *SHAPE), 3.0)
    table = make_gauge_table(depths_mm, GAUGE_CELLS[:2])
    table.loc[:1, "depth_mm"] = 0
    with pytest.warns(StormGenWarning, match="read zero throughout"):
        assert np.isfinite(align_gauges(table, depths_mm).depths_mm).sum() == 48


def test_a_missed_shower_is_added_near_its_gauge_only():
    member_mm = np.zeros((48, *SHAPE), np.float32)
    member_mm[:, 8:12, 20:24] = 4
    observed_mm = member_mm.copy()
    observed_mm[5, 10, 3] = 40
    series = align_gauges(make_gauge_table(observed_mm, [(10, 3)]), member_mm)
    totals_mm = GaugeMerger(series, GRID).merge_day(member_mm[:24], 0).sum(0)
    assert totals_mm[10, 3] == pytest.approx(40, rel=0.1)
    assert totals_mm[10, 13] < 1
    assert totals_mm[10, 22] < 1.5 * 96


def test_a_large_bias_that_all_gauges_share_is_removed_between_them():
    member_mm = np.full((48, *SHAPE), 0.1, np.float32)
    series = align_gauges(make_gauge_table(40 * member_mm), member_mm, 0)
    totals_mm = GaugeMerger(series, GRID).merge_day(member_mm[:24], 0).sum(0)
    assert totals_mm[:, :10].mean() == pytest.approx(96, rel=0.1)


def test_hourly_and_daily_gauges_are_both_matched(make_moving_rain):
    observed_mm = 1 + make_moving_rain(48, SHAPE)
    member_mm = 0.5 + make_moving_rain(48, SHAPE, seed=1)
    table = pd.concat([make_gauge_table(observed_mm, [(5, 5)], 1), make_gauge_table(observed_mm, [(7, 8)])])
    merged_mm = GaugeMerger(align_gauges(table, member_mm, 0), GRID).merge_day(member_mm[:24], 0)
    np.testing.assert_allclose(merged_mm[:, 5, 5], observed_mm[:24, 5, 5], rtol=0.15)
    assert merged_mm[:, 7, 8].sum() == pytest.approx(observed_mm[:24, 7, 8].sum(), rel=0.05)


def test_gauges_remove_the_bias_and_spread_grows_with_distance(make_moving_rain, cli, tmp_path, monkeypatch):
    observed_mm = 1 + 2 * make_moving_rain(33, SHAPE, sigma_cells=3)
    satellite_mm = observed_mm / 2
    satellite_mm[:, 0, 20] = np.nan
    table = make_gauge_table(observed_mm, start_index=7)
    table["start"] = table["time"] - pd.Timedelta(days=1)
    table.to_csv(tmp_path / "gauges.csv", index=False)
    satellite = make_rain(satellite_mm, cell_km=10)
    stormgen.write_rain(satellite, tmp_path / "satellite.nc")
    options = ("--gauges", tmp_path / "gauges.csv", "--members", 3, "--out", tmp_path / "merged.nc")
    exit_code, stdout, _ = cli("correct", tmp_path / "satellite.nc", *options)
    assert exit_code == 0
    assert "Gauges merged: 12." in stdout
    merged_mm = stormgen.open_rain(tmp_path / "merged.nc").values
    assert np.array_equal(np.isnan(merged_mm[0]), np.isnan(satellite_mm))

    ratios = merged_mm[:, 7:31].sum(1) / observed_mm[7:31].sum(0)
    gauge_ratios = ratios[:, *np.transpose(GAUGE_CELLS)]
    assert gauge_ratios == pytest.approx(1, abs=0.06)
    assert ratios[..., :10].mean() == pytest.approx(1, abs=0.1)
    assert 3 * gauge_ratios.std(0).mean() < ratios[..., :10].std(0).mean() < ratios[:, 1:, 20:].std(0).mean()

    monkeypatch.setattr(inference, "MAX_JOB_CELLS", 1)
    first_member_mm = stormgen.correct(satellite, gauges=table, members=1).values[0]
    np.testing.assert_allclose(first_member_mm, merged_mm[0], rtol=1e-3, atol=1e-4)
