"""Design storms against those that HEC-HMS 4.13 computes."""

import json

import numpy as np
import pandas as pd
import pytest

from stormgen import design_storm
from stormgen.design import compute_reduction_factors
from stormgen.design.atlas14 import build_ddf_table
from stormgen.design.reduction import KM2_PER_SQUARE_MILE


def test_tp40_factors_over_50_square_miles():
    factors = compute_reduction_factors("tp40", 50 * KM2_PER_SQUARE_MILE, [0.25, 0.5, 1])
    assert factors == pytest.approx([0.747, 0.747, 0.815], abs=5e-4)


@pytest.mark.parametrize("pattern", ["nrcs-i", "nrcs-ia", "nrcs-ii", "nrcs-iii"])
def test_nrcs_storms_have_no_negative_depths(pattern):
    for step_minutes in (5, 8, 9, 15):
        assert design_storm(depth_mm=1, pattern=pattern, step_minutes=step_minutes).min() > 0


def test_type_iii_is_symmetric_about_its_peak():
    cumulative = design_storm(depth_mm=1, pattern="nrcs-iii", step_minutes=6).values.cumsum()
    assert cumulative[118:121] == pytest.approx([0.416, 0.5, 0.584])


@pytest.mark.parametrize("storm_type", ["i", "ia", "ii", "iii"])
def test_nrcs_storms_match(shared, storm_type):
    expected = pd.read_csv(shared / "reference/hms_storms/scs_10in_5min.csv")[f"type_{storm_type}_in"] / 10
    fractions = design_storm(depth_mm=1, pattern=f"nrcs-{storm_type}", step_minutes=5).values
    tolerance = 5e-4 if storm_type == "ia" else 1e-4  # HEC-HMS departs from the USDA's table at 9.9 hours.
    np.testing.assert_allclose(fractions.cumsum(), expected.cumsum(), atol=tolerance)
    assert fractions.max() == pytest.approx(expected.max(), 0.003)


def test_frequency_storms_match(shared):
    directory = shared / "reference/hms_storms"
    expected_by_case = pd.read_csv(directory / "frequency_series.csv").groupby("case").hms_incremental_in
    cases = json.loads((directory / "frequency_cases.json").read_text())["cases"]
    errors = {}
    for case in cases:
        depth_by_hours = {
            int(minutes) / 60: depth
            for minutes, depth in case["depths_in"].items()
            if int(minutes) not in case["blank_durations"]
        }
        frame = pd.DataFrame({float(case["ari"]): depth_by_hours})
        area_square_miles = case["storm_area_sqmi"] if case["user_specified_area"] else 10
        is_reduced = area_square_miles and "Depth-Area Reduction Method" not in case["extra"]
        storm = design_storm(
            ddf=build_ddf_table("case", {"depth_mm": frame}, "partial", 1, False),
            years=case["ari"],
            hours=case["duration_min"] / 60,
            step_minutes=case["interval_min"],
            peak_position=case["peak_pct"] / 100,
            basin=area_square_miles * KM2_PER_SQUARE_MILE or None,
            reduction="tp40-extended" if is_reduced else "none",
            series="annual-tp40" if case["name"].startswith("pda") else None,
            sort_blocks="Re-sort Storm Symmetrically" in case["extra"],
            hydro35=case["legacy_format"],
        )
        errors[case["name"]] = abs(storm.values - expected_by_case.get_group(case["name"]).values).max()
    assert len(errors) == 70
    assert {name: error for name, error in errors.items() if error > 1e-4} == {}
