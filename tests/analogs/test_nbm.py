"""Reading NBM exceedance probabilities, and their times of availability."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from nbm_files import CONUS_SHAPE, encode_nbm_message, write_cycle

from stormgen import StormGenError, open_nbm
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.readers.grib_messages import read_messages
from stormgen.readers.nbm import get_threshold, read_probabilities

CYCLE = "2024-05-17T12:00"
PERIOD_START = "2024-05-17T18:00"
SMALL_FIELD = np.arange(12).reshape(3, 4)


def test_conus_grid_is_read_with_alternating_row_direction(tmp_path):
    percent = np.zeros(CONUS_SHAPE)
    percent[175, 1652] = 80
    percent[176, 1653] = 35
    write_cycle(tmp_path, CYCLE, 30, [encode_nbm_message(percent, CYCLE, PERIOD_START, 25.4)])
    archive = open_nbm(tmp_path)
    rows = np.array([175, 176, 175])
    columns = np.array([1652, 1653, 2344 - 1652])
    assert archive.read_probabilities(archive.messages, rows, columns).tolist() == [[0.8, 0.35, 0]]
    lon_lat = get_transformer(archive.grid.crs, LONLAT).transform(archive.grid.x[1652], archive.grid.y[175])
    assert lon_lat == pytest.approx((-85.7188, 26.3398), abs=1e-3)


def test_only_exceedance_probabilities_are_listed(tmp_path):
    messages = [
        encode_nbm_message(SMALL_FIELD, CYCLE, PERIOD_START, 25.4),
        encode_nbm_message(SMALL_FIELD, CYCLE, "2024-05-18T12:00", 0.254, hours=6),
        encode_nbm_message(SMALL_FIELD, CYCLE, PERIOD_START, None),
        encode_nbm_message(SMALL_FIELD, CYCLE, PERIOD_START, 50.8, probability_type=0),
    ]
    path = write_cycle(tmp_path, CYCLE, 30, messages)
    path.with_suffix(".grib2.idx").write_text("an index")
    table = open_nbm(tmp_path / "blend.*").messages
    assert table.threshold_mm.tolist() == [25.4, 0.254]
    assert table.start[0] == pd.Timestamp(PERIOD_START)
    assert (table.end == "2024-05-18T18:00").all()
    assert (table.available == "2024-05-17T19:00").all()


def test_copied_files_need_their_times_of_availability(tmp_path):
    cycles = ["2024-05-17T12:00", "2024-05-18T12:00"]
    for cycle in cycles:
        path = write_cycle(tmp_path, cycle, 24, [encode_nbm_message(SMALL_FIELD, cycle, cycle, 25.4)])
        os.utime(path)  # Copying resets the modification time.
    with pytest.raises(StormGenError, match="give `available`"):
        open_nbm(tmp_path)
    delayed = open_nbm(tmp_path, delay_h=8)
    assert delayed.messages.available[0].hour == 20
    assert "assumed" in delayed.notes[0]

    file_name = "blend.t12z.qmd.f024.co.grib2"
    csv_path = tmp_path / "times.csv"
    rows = [f"blend.202405{day}\\12\\qmd\\{file_name};2024-05-{day} 13:30-05:00\n" for day in (18, 17)]
    csv_path.write_text("File;Available\n" + "".join(rows))
    available_times = open_nbm(tmp_path, available=csv_path).messages.available
    assert available_times.tolist() == [pd.Timestamp(cycle) + pd.Timedelta(hours=6.5) for cycle in cycles]
    csv_path.write_text(f"file,available\n{file_name},2024-05-18T19:00\n")
    with pytest.raises(StormGenError, match="with its directories"):
        open_nbm(tmp_path, available=csv_path)


def test_mixed_grids_and_truncated_files_are_refused(tmp_path):
    messages = [
        encode_nbm_message(SMALL_FIELD, CYCLE, PERIOD_START, 25.4),
        encode_nbm_message(SMALL_FIELD, CYCLE, PERIOD_START, 50.8, first_cell=(20, 234)),
    ]
    path = write_cycle(tmp_path, CYCLE, 30, messages)
    with pytest.raises(StormGenError, match="another grid"):
        open_nbm(path)
    path.write_bytes(messages[0][:-9])
    with pytest.raises(StormGenError, match="truncated"):
        open_nbm(path)


def test_real_nbm_probability_file_matches_the_reference_decoder(shared):
    name = "formats/nbm/nbm-asnow-prob-thresholds.grib2"
    expected_messages = json.loads((shared / "formats/expected.json").read_text())[name]
    for message, expected in zip(read_messages(shared / name), expected_messages, strict=True):
        threshold = expected["scaledValueOfUpperLimit"] / 10 ** expected["scaleFactorOfUpperLimit"]
        assert get_threshold(message) == pytest.approx(threshold)
        row, column = expected["max_row_col"]
        assert read_probabilities(message, np.array([row]), np.array([column])) == [expected["max"] / 100]
    with pytest.raises(StormGenError, match="qmd"):  # The file holds snowfall.
        open_nbm(shared / name, delay_h=7)
