"""All quartile curves as one set, and the return periods of a storm's shorter durations."""

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import make_rain

import stormgen
from stormgen import StormGenError, compute_depth_return_periods, design_storm
from stormgen.design import create_uniform_storm
from stormgen.flood import read_hyetograph
from stormgen.rainfall import Basin, Grid

BASIN = shapely.box(-95.4, 29.9, -95.35, 29.95)


@pytest.fixture
def ddf(tmp_path):
    """Depths double with each tenfold return period."""
    path = tmp_path / "ddf.csv"
    path.write_text("Depths (mm)\nhours,10,100,1000\n1,20,40,80\n6,40,80,160\n24,60,120,240\n")
    return path


@pytest.fixture
def temporal(tmp_path):
    lines = ["Temporal distributions for the 6-hour duration"]
    for index, name in enumerate(
        ["First Quartile", "Second Quartile", "Third Quartile", "Fourth Quartile", "All Cases"]
    ):
        lines += [
            name,
            "percent of duration,0,50,100",
            f"90%,0,{60 - 10 * index},100",
            f"10%,0,{90 - 10 * index},100",
        ]
    path = tmp_path / "temporal.csv"
    path.write_text("\n".join(lines))
    return path


def test_set_holds_every_curve_of_the_four_quartiles(temporal):
    options = {"depth_mm": 100, "hours": 6, "temporal": temporal, "step_minutes": 30}
    storms = design_storm(all_curves=True, **options)
    assert storms["quartile"].values.tolist() == list("11223344")
    assert storms[:, :6].sum("time").values == pytest.approx([90, 60, 80, 50, 70, 40, 60, 30])
    np.testing.assert_allclose(storms[5], design_storm(quartile=3, percent=90, **options))
    assert design_storm(all_curves=True, quartile=2, **options)["weight"].values.tolist() == [0.5, 0.5]

    gridded = create_uniform_storm(storms, BASIN)
    np.testing.assert_allclose(stormgen.basin_rain(gridded, BASIN), storms, rtol=1e-6)
    assert gridded["parent"].values[5] == "quartile 3, 90%"
    assert gridded["peak_mm_h"].values[0] == pytest.approx(30)


def test_command_writes_the_set_and_its_check_in_inches(tmp_path, cli, ddf, temporal):
    out, check_path = tmp_path / "storms.csv", tmp_path / "check.csv"
    args = ["design", "--ddf", ddf, "--hours", 6, "--temporal", temporal, "--out", out]
    assert cli(*args, "--percent", 10)[0] == 0
    assert cli(*args, "--all-curves", "--output-units", "in", "--check-out", check_path)[0] == 0
    assert pd.read_csv(out).groupby("member")["depth_in"].sum().tolist() == pytest.approx([80 / 25.4] * 8)
    assert read_hyetograph(out).sum("time").values == pytest.approx([80] * 8)
    checks = pd.read_csv(check_path).set_index(["duration_h", "member"])
    assert checks["return_period_years"][6].tolist() == pytest.approx([100] * 8)
    assert checks["depth_in"][3, 0] == pytest.approx(72 / 25.4)
    assert cli(*args, "--percent", 10)[0] == 0


@pytest.mark.parametrize(
    "options",
    [{}, {"basin": 300}, {"basin": 300, "warming_c": 2}, {"series": "partial"}],
)
def test_nested_storm_has_its_return_period_at_every_duration(ddf, options):
    storm = design_storm(ddf=ddf, years=40, **options)
    checks = compute_depth_return_periods(storm, ddf, **options | {"basin": None})
    assert checks["duration_h"].tolist() == [1, 2, 3, 6, 12]
    # Between the table's durations, a nested storm interpolates the reduced depths and not the factors.
    assert checks["return_period_years"].tolist() == pytest.approx([40] * 5, rel=0.1)
    assert checks["return_period_years"][[0, 3]].tolist() == pytest.approx([40, 40])


def test_rare_hour_within_a_gridded_storm(ddf):
    depths_mm = np.zeros((3, 24, 4, 4))
    depths_mm[0, 5], depths_mm[1], depths_mm[2, 3] = 160, 5, np.nan
    storms = make_rain(depths_mm)
    grid = Grid.from_rain(storms)
    basin = Basin((shapely.box(*grid.bounds).buffer(-1000),), grid.crs)
    checks = compute_depth_return_periods(storms, ddf, basin, hours=[0.5, 1, 24, 48], reduction="none")
    assert checks["member"].tolist() == [0, 0, 1, 1, 2, 2]
    assert checks["table_range"].tolist() == ["above", "within", "below", "within", "", ""]
    expected_years = [10_000, 100 * (160 / 120) ** np.log2(10), 10, 100, np.nan, np.nan]
    np.testing.assert_allclose(checks["return_period_years"], expected_years, rtol=1e-4)
    with pytest.raises(StormGenError, match="polygons"):
        compute_depth_return_periods(storms, ddf, 50)
    with pytest.raises(StormGenError, match="both resolve"):
        compute_depth_return_periods(storms, ddf, basin, hours=[1.5])


def test_sub_basins_are_weighted_by_area(ddf):
    storm = design_storm(depth_mm=10, hours=2, pattern="uniform").drop_vars("area_km2")
    series = storm.expand_dims(basin=["upper", "lower"]) * [[4], [12]]
    series = series.assign_coords(area_km2=("basin", [3, 1]))
    assert compute_depth_return_periods(series, ddf)["depth_mm"].tolist() == pytest.approx([30, 60])


def test_noaa_file_gives_36_storms(shared):
    temporal = shared / "formats/atlas14/tx_3_24h_temporal.csv"
    storms = design_storm(depth_mm=429, temporal=temporal, all_curves=True)
    assert storms.sum("time").values == pytest.approx([429] * 36)
