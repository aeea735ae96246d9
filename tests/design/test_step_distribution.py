"""A design storm at the default step gives a small sub-basin the peak flow of a five-minute storm."""

import numpy as np
import pandas as pd
import pytest
from study_helpers import disable_report, run_study_text

import stormgen
from stormgen import FloodModel, StormGenError, StormGenWarning, SubBasin, design_storm, route_flood
from stormgen.flood import read_hyetograph
from stormgen.rainfall.step_distribution import subdivide_steps

MODEL_TEXT = 'area_km2 = 1\n[runoff]\ntc_h = 0.33\ntransform = "nrcs"'
MODEL = FloodModel([SubBasin("basin", area_km2=1, tc_h=0.33, transform="nrcs")])
DEPTH_OPTIONS = {"depth_mm": 150, "pattern": "nrcs-ii"}

pytestmark = pytest.mark.filterwarnings("error::stormgen.StormGenWarning")


def compute_peak(rain):
    return route_flood(rain, MODEL).peak_m3s.item()


def write_ddf_table(path, durations_min):
    """Write a table whose 100-year depth is 60 mm times the cube root of the duration in hours."""
    rows = [
        (minutes, years, factor * (minutes / 60) ** (1 / 3))
        for minutes in durations_min
        for years, factor in ((10, 40), (100, 60))
    ]
    pd.DataFrame(rows, columns=["duration_min", "return_period_years", "depth_mm"]).to_csv(path, index=False)
    return path


def test_default_csv_gives_the_five_minute_peak_and_an_explicit_step_is_uniform(cli, tmp_path):
    expected_m3s = compute_peak(design_storm(**DEPTH_OPTIONS, step_minutes=5))
    path = tmp_path / "storm.csv"
    arguments = "design", "--depth", "150", "--pattern", "nrcs-ii", "--out", path
    assert cli(*arguments)[0] == 0
    assert len(pd.read_csv(path)) == 24
    assert compute_peak(read_hyetograph(path)) == pytest.approx(expected_m3s, rel=1e-3)

    assert cli(*arguments, "--step-minutes", "60")[0] == 0
    with pytest.warns(StormGenWarning, match="respond in less"):
        assert compute_peak(read_hyetograph(path)) < 0.5 * expected_m3s


def test_edited_csv_keeps_its_own_depths(cli, tmp_path):
    path = tmp_path / "storm.csv"
    cli("design", "--depth", "150", "--pattern", "nrcs-ii", "--out", path)
    table = pd.read_csv(path).assign(depth_mm=lambda rows: 2 * rows.depth_mm)
    table.loc[24] = ["2000-01-02T01:00:00Z", 6, 0, None]
    table.to_csv(path, sep=";", decimal=",", index=False)
    depths_mm = subdivide_steps(read_hyetograph(path), 5).values.reshape(25, 12)
    np.testing.assert_allclose(depths_mm.sum(1), table.depth_mm)
    np.testing.assert_allclose(depths_mm[-1], 0.5)

    table.loc[3, "step_distribution"] = "0.5 half"
    table.to_csv(path, index=False)
    with pytest.raises(StormGenError, match="delete that column"):
        read_hyetograph(path)


@pytest.mark.parametrize("peak_position", [0, 0.5, 1])
@pytest.mark.parametrize("min_duration_min", [5, 15, 60])
def test_subdivided_storm_is_nested_down_to_the_shortest_duration(tmp_path, min_duration_min, peak_position):
    table = write_ddf_table(tmp_path / "ddf.csv", [min_duration_min, 120, 1440])
    storm = design_storm(ddf=table, peak_position=peak_position)
    subdivided = subdivide_steps(storm, 5)
    assert subdivided["time"][-1] == storm["time"][-1]
    assert len(subdivided) == 1440 // min_duration_min
    for step_count in 1, 2, 60 // min_duration_min, 180 // min_duration_min:
        expected_mm = 60 * (step_count * min_duration_min / 60) ** (1 / 3)
        assert float(subdivided.rolling(time=step_count).sum().max()) == pytest.approx(expected_mm, rel=1e-3)


def test_gridded_design_storm_keeps_its_distribution(cli, tmp_path):
    basin_path = tmp_path / "basin.geojson"
    basin_path.write_text('{"type": "Polygon", "coordinates": [[[0, 0], [0.01, 0], [0, 0.01], [0, 0]]]}')
    cli("design", "--depth", "150", "--pattern", "nrcs-ii", "--basin", basin_path, "--out", tmp_path / "a.nc")
    rain = stormgen.basin_rain(stormgen.open_rain(tmp_path / "a.nc"), basin_path)
    assert compute_peak(rain) == pytest.approx(
        compute_peak(design_storm(**DEPTH_OPTIONS, step_minutes=5)), 1e-3
    )


def test_study_chooses_the_step_from_its_model_and_table(tmp_path, monkeypatch):
    disable_report(monkeypatch)
    write_ddf_table(tmp_path / "ddf.csv", [15, 1440])
    (tmp_path / "model.toml").write_text(MODEL_TEXT)
    results = run_study_text(
        tmp_path,
        '[design]\nddf = "ddf.csv"\n[flood]\nmodel = "model.toml"\n'
        '[[storm_sets]]\nname = "Nested"\norigin = "design"\n'
        '[[storm_sets]]\nname = "NRCS"\norigin = "design"\npattern = "nrcs-ii"',
    )
    assert [summary.step_minutes for summary in results.storm_sets.values()] == pytest.approx([15, 5])
