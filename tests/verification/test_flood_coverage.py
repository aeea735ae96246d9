"""Coverage of withheld floods by a catalog."""

import pandas as pd
import pytest

from stormgen.verification.flood_coverage import find_counterparts, response_coverage


def make_floods(peaks_m3s, peak_hours=10, **columns):
    return pd.DataFrame({"peak_m3s": peaks_m3s, "peak_hour": peak_hours, **columns})


def test_counterpart_matches_in_both_peak_flow_and_time():
    catalog = make_floods([125, 126, 80, 79, 100, 100], [10, 10, 10, 10, 13, 6.9])
    is_counterpart = find_counterparts(make_floods([100]), catalog)
    assert is_counterpart.tolist() == [[True, False, True, False, True, False]]


def test_children_count_only_when_their_parents_are_drawn():
    peaks_m3s = [2.0**exponent for exponent in range(20)]
    observed = make_floods(peaks_m3s[:10], parent=range(10))
    children = make_floods(peaks_m3s[10:], parent=range(10))
    table = response_coverage(
        make_floods(peaks_m3s * 20),
        observed,
        [4, 10],
        added={"generated": children},
        fixed={"design": make_floods([1])},
    ).set_index(["parents", "catalog"])

    assert table.coverage.tolist() == pytest.approx([0.2, 0.4, 0.05, 0.5, 1, 0.05], abs=0.01)
    assert table.gain[4]["observed+generated"] == pytest.approx(0.2, abs=0.01)
    assert table.coverage_lower[10]["observed"] < 0.49
    assert table.coverage_upper[10]["observed"] > 0.51
