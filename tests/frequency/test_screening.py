"""Return levels are those of the rain without its radar artefacts."""

import numpy as np
import pandas as pd
import pytest
from frequency_records import assert_same_result, create_cell_basin, create_dry_record, create_interrupter

from stormgen import (
    FrequencySettings,
    StormGenWarning,
    open_rain,
    rainfall_frequency,
    read_rainyday,
    scenarios,
)
from stormgen.frequency import time_chunks

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")

BASIN = create_cell_basin((1, 2, 1, 1))


def create_uniform_storms():
    rain = create_dry_record()
    start_indices = np.arange(100, len(rain) - 100, 400)
    depths_mm = np.random.default_rng(0).gamma(2, 2, (len(start_indices), 6, 1, 1))
    rain.values[start_indices[:, None] + np.arange(6)] = depths_mm
    return rain


def analyze(rain, method="sst", restore=(), **options):
    settings = FrequencySettings(method=method, restore=restore)
    return rainfall_frequency(rain, BASIN, [1, 24], settings, **options)


@pytest.mark.parametrize(("clutter_mm", "method"), [(150, "sst"), (30, "sst"), (30, "pot")])
def test_recurring_clutter_does_not_change_the_curve(clutter_mm, method):
    rain = create_uniform_storms()
    expected = analyze(rain, method)
    rain.values[np.arange(300, len(rain), 4000)[:, None] + np.arange(5), 1, 2] = clutter_mm
    with pytest.warns(StormGenWarning, match="1 clutter cell"):
        result = analyze(rain, method)
    assert_same_result(result, expected)
    if method == "sst":
        restored = analyze(rain, method, result.artefacts.table["restore"].tolist())
        assert restored.table["depth_mm"].max() >= 5 * clutter_mm > expected.table["depth_mm"].max()


def test_spike_in_a_storm_is_interpolated_in_curves_and_scenarios():
    rain = create_uniform_storms()
    expected = analyze(rain)
    rain.values[502, 2, 3] = 320
    result = analyze(rain)
    pd.testing.assert_frame_equal(result.table, expected.table, rtol=1e-5)
    assert scenarios(result, 200).max() < 50


def test_resumed_search_lists_the_artefacts_before_the_interruption(tmp_path, monkeypatch):
    monkeypatch.setattr(time_chunks, "MAX_CHUNK_HOURS", 8000)
    rain = create_uniform_storms()
    rain.values[[300, 40_000], 2, 3] = 200, 100
    with pytest.raises(KeyboardInterrupt):
        analyze(rain, resume=tmp_path / "checkpoint", progress=create_interrupter(0.6))
    assert analyze(rain, resume=tmp_path / "checkpoint").artefacts.table["depth_mm"].tolist() == [200, 100]


def test_madison_needs_no_exclusions(shared):
    job = read_rainyday(shared / "long_records/madison/rainyday_settings.sst")
    settings = FrequencySettings(method="sst", series="partial")
    result = rainfall_frequency(open_rain(job.rain), job.basin, [1, 24], settings, domain=job.domain)
    depths_mm = result.build_ddf_table().set_index("duration_h")
    assert depths_mm.loc[24, "100_year_mm"] == pytest.approx(163, rel=0.05)
    assert depths_mm.loc[1, "500_year_mm"] == pytest.approx(62, rel=0.15)
    assert result.artefacts.table.loc[0, ["kind", "restore"]].tolist() == ["ring", "2008-04-23T05:00Z"]


def test_catalog_storms_are_measured_without_recurring_clutter():
    rain = create_uniform_storms()[:30_000]
    rain = rain.assign_coords(present=("time", (np.arange(len(rain)) - 90) % 400 < 30))
    settings = FrequencySettings(method="sst", picked=True, years=range(2001, 2006))
    expected = rainfall_frequency(rain, BASIN, 24, settings)
    rain.values[np.arange(110, len(rain), 4000)[:, None] + np.arange(3), 1, 2] = 40
    result = rainfall_frequency(rain, BASIN, 24, settings)
    assert result.artefacts.table["step_count"].tolist() == [24]
    assert_same_result(result, expected)
