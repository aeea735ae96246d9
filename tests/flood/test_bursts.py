"""Bursts within a rain step, on sub-basins that respond faster than the step."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stormgen import FloodModel, StormGenWarning, SubBasin, design_storm, read_flood_model, route_flood
from stormgen.flood.model_file import format_flood_model

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")


def create_model(tc_h, **options):
    return FloodModel([SubBasin("Site", 3.6, tc_h=tc_h, impervious=1)], **options)


def create_storm(depths_mm, step_minutes=60):
    times = pd.date_range("2020-06-01", periods=len(depths_mm), freq=f"{step_minutes}min")
    return xr.DataArray([np.asarray(depths_mm, float)], {"member": [0], "time": times})


def compute_peak(rain, model):
    return route_flood(rain, model).peak_m3s.max().item()


@pytest.mark.parametrize("tc_h", [0.25, 0.5, 1])
def test_hourly_totals_of_a_shower_give_the_peak_of_its_five_minute_rain(tc_h):
    weights = np.exp(-(((np.arange(36) + 0.5) * 5 - 90) ** 2) / (2 * 11**2))
    depths_mm = 40 * weights / weights.sum()
    expected = compute_peak(create_storm(depths_mm, 5), create_model(tc_h))
    hourly = create_storm(depths_mm.reshape(3, 12).sum(1))
    assert compute_peak(hourly, create_model(tc_h)) == pytest.approx(expected, rel=0.03)
    assert compute_peak(hourly, create_model(tc_h, bursts=False)) < 0.9 * expected


@pytest.mark.parametrize("hour_count", [24, 340])  # By matrix product, and by FFT.
def test_bursts_conserve_the_runoff(hour_count):
    rain = create_storm(np.random.default_rng(0).gamma(0.4, 10, hour_count))
    floods = route_flood(rain, create_model(0.4), tail_h=8)
    volume_mm = np.trapezoid(floods.flow_m3s[0], floods.hour)  # 1 m³/s for an hour is 1 mm on 3.6 km².
    assert volume_mm == pytest.approx(rain.sum().item(), rel=1e-4)
    assert abs(floods.balance_error.item()) < 1e-6
    assert floods.flow_m3s.min() >= 0


def test_block_of_uniform_rain_gives_the_rational_method_peak():
    assert compute_peak(create_storm([0, 10, 10, 10, 0]), create_model(0.3)) == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize(
    ("rain", "model"),
    [
        (create_storm([2, 30, 5]), create_model(2)),
        (create_storm([2, 30, 5]), create_model(0.5, hms_numerics=True)),
        (design_storm(depth_mm=100, pattern="nrcs-ii", step_minutes=60), create_model(0.5)),
    ],
    ids=["slow sub-basin", "HEC-HMS", "design storm"],
)
def test_rain_without_bursts(rain, model):
    assert compute_peak(rain, model) == compute_peak(rain, replace(model, bursts=False))


def test_model_file_keeps_the_setting(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(format_flood_model(create_model(0.5, bursts=False)))
    assert not read_flood_model(path).bursts


@pytest.mark.parametrize(("step_minutes", "assumption"), [(None, "typical bursts"), (60, "uniform rain")])
def test_warning_states_the_assumption_that_was_used(step_minutes, assumption):
    with pytest.warns(StormGenWarning, match=assumption):
        route_flood(create_storm([2, 30, 5]), create_model(0.5, step_minutes=step_minutes))
