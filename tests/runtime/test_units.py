"""Conversion of tables between metric and US customary units."""

import pandas as pd
import pytest

from stormgen import StormGenError
from stormgen.runtime.units import convert_table, restore_metric_table

METRIC_TABLE = pd.DataFrame(
    {
        "name": ["pond"],
        "duration_h": [24],
        "depth_mm": [254.0],
        "peak_mm_h": [50.8],
        "area_km2": [2.589988],
        "peak_m3s": [28.316847],
        "storage_m3": [1233.4818],
        "stage_m": [3.048],
    }
)


def test_columns_are_converted_by_suffix():
    row = convert_table(METRIC_TABLE, "in").set_index("name").loc["pond"].to_dict()
    expected = {"depth_in": 10, "peak_in_h": 2, "area_mi2": 1, "peak_cfs": 1000, "storage_acft": 1}
    assert row == pytest.approx({"duration_h": 24, **expected, "stage_ft": 10})


@pytest.mark.parametrize("output_units", ["mm", "IN"])
def test_conversion_round_trip(output_units):
    table = restore_metric_table(convert_table(METRIC_TABLE, output_units))
    pd.testing.assert_frame_equal(table, METRIC_TABLE)


def test_unknown_units_are_refused():
    with pytest.raises(StormGenError, match="expected mm"):
        convert_table(METRIC_TABLE, "cm")
