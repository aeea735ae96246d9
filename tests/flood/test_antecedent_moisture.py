"""A record of any length has the same antecedent-moisture rule, and events keep their own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stormgen import StormGenWarning, flood_frequency, route_flood
from stormgen.flood import FloodModel, SubBasin, read_hyetograph

SUBBASIN = SubBasin("a", 20, tc_h=2)
MODEL = FloodModel((SUBBASIN,), step_minutes=60)
SOIL_MODEL = FloodModel((replace(SUBBASIN, loss="soil-moisture", soil_start=0.1),), step_minutes=60)


def create_record(hour_count, depth_by_hour):
    depths_mm = np.zeros(hour_count)
    depths_mm[list(depth_by_hour)] = list(depth_by_hour.values())
    return xr.DataArray(depths_mm, {"time": pd.date_range("2001-01-01T01:00", periods=hour_count, freq="h")})


def compute_nrcs_runoff(rain_mm, retention_mm, initial_ratio=0.2):
    excess_mm = rain_mm - initial_ratio * retention_mm
    return excess_mm**2 / (excess_mm + retention_mm)


@pytest.mark.parametrize("model", [MODEL, SOIL_MODEL])
@pytest.mark.parametrize("hour_count", [215, 240, 360, 361])
def test_later_dry_hours_do_not_change_a_flood(model, hour_count):
    record = create_record(900, {3: 40, 150: 60, 210: 70})
    expected = route_flood(record, model)
    floods = route_flood(record[:hour_count], model)
    assert floods.sizes["member"] == 3
    assert floods.peak_m3s.values == pytest.approx(expected.peak_m3s.values, 1e-4)


def test_earlier_dry_hours_change_runoff_gradually_from_average_to_dry():
    record = create_record(400, {300: 80})
    lead_hours = np.arange(0, 130, 5)
    runoff_mm = [route_flood(record[300 - lead_h :], MODEL).runoff_mm.item() for lead_h in lead_hours]
    assert runoff_mm[:13] == pytest.approx([compute_nrcs_runoff(80, 63.5)] * 13)
    assert runoff_mm[-1] == pytest.approx(compute_nrcs_runoff(80, 63.5 / 0.42))
    assert abs(np.diff(np.log(runoff_mm))).max() < 0.12


def test_observed_antecedent_rain_counts_in_a_short_record():
    floods = route_flood(create_record(40, {0: 60, 35: 80}), MODEL)
    assert floods.runoff_mm[1] == pytest.approx(compute_nrcs_runoff(80, 63.5 / 2.3))


def test_censored_flood_has_a_peak_and_no_occurrence_rate():
    depth_by_hour = {500 + 876 * index: 30 + index for index in range(59)}
    uncensored = route_flood(create_record(8766 * 6, depth_by_hour), MODEL)
    floods = route_flood(create_record(8766 * 6, depth_by_hour | {8766 * 6 - 1: 500}), MODEL)
    assert floods.censored.values.tolist() == [False] * 59 + [True]
    assert floods.peak_m3s[-1] == floods.peak_m3s.max()
    expected_m3s = flood_frequency(uncensored, [5], bounds=False).peak_m3s.item()
    assert flood_frequency(floods, [5], bounds=False).peak_m3s.item() == expected_m3s


def test_members_of_a_corrected_record_are_routed_as_records():
    record = create_record(300, {130: 60, 200: 70})
    members = xr.concat([record, 2 * record], "member").assign_attrs(corrector="test")
    expected = [route_flood(member, MODEL) for member in (record, 2 * record)]
    floods = route_flood(members, MODEL)
    assert floods.peak_m3s.values == pytest.approx([member.peak_m3s.max().item() for member in expected])
    assert floods.runoff_mm.values == pytest.approx([member.runoff_mm.sum().item() for member in expected])


def test_design_csv_is_one_event_with_average_moisture(tmp_path):
    table = create_record(480, {150: 40, 300: 40}).to_dataframe("depth_mm").assign(area_km2=20)
    table.to_csv(tmp_path / "storm.csv")
    floods = route_flood(read_hyetograph(tmp_path / "storm.csv"), MODEL)
    assert floods.runoff_mm.item() == pytest.approx(compute_nrcs_runoff(80, 63.5))


@pytest.mark.parametrize(("soil_start_time", "saturation"), [("2001-01-02", 0.1), ("2000-09-15", 0.6)])
def test_fitted_soil_start_applies_only_near_its_date(soil_start_time, saturation):
    record = create_record(10, {0: 80})
    expected_model = replace(SOIL_MODEL, subbasins=(replace(SOIL_MODEL.subbasins[0], soil_start=saturation),))
    floods = route_flood(record, replace(SOIL_MODEL, soil_start_time=soil_start_time))
    assert floods.runoff_mm.item() == route_flood(record, expected_model).runoff_mm.item()


@pytest.mark.parametrize(
    ("curve_number_ratio", "retention_mm"), [(0.2, 25.4 * 1.33 * 2.5**1.15), (0.05, 63.5)]
)
def test_retention_is_converted_to_the_initial_abstraction_ratio(curve_number_ratio, retention_mm):
    subbasin = replace(SUBBASIN, initial_ratio=0.05, curve_number_ratio=curve_number_ratio)
    floods = route_flood(create_record(2, {0: 100}), FloodModel((subbasin,)))
    assert floods.runoff_mm.item() == pytest.approx(compute_nrcs_runoff(100, retention_mm, 0.05))


def test_capped_storms_of_an_earlier_release_are_excluded():
    storms = xr.concat([create_record(2, {0: depth_mm}) for depth_mm in (100, 20, 100)], "member")
    storms = storms.assign_attrs(design_depth_mm=100).assign_coords(
        member=[0, 1, 2], scale_capped=("member", [False, True, False]), weight=("member", [0.1, 0.6, 0.3])
    )
    with pytest.warns(StormGenWarning, match="1 of 3 storms fall short"):
        floods = route_flood(storms, MODEL)
    assert floods.member.values.tolist() == [0, 2]
    assert floods.weight.values == pytest.approx([0.25, 0.75])
