"""No command turns a radar artefact into rain, and `restore` keeps it."""

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import make_grid, make_rain
from study_helpers import disable_report, run_study_text

import stormgen
from stormgen import StormGenWarning
from stormgen.rainfall.grid import LONLAT, get_transformer

GRID = make_grid((24, 30), cell_km=1)
SPIKE_TIME = "2020-06-01T06:00"
TRUE_TOTAL_MM = 24
SPIKE_TOTAL_MM = TRUE_TOTAL_MM + 288 / 36  # The basin has 36 cells.


@pytest.fixture
def rain():
    depths_mm = np.full((12, *GRID.shape), 2.0)
    depths_mm[5, 10, 14] += 288
    return make_rain(depths_mm, cell_km=1)


@pytest.fixture
def basin_path(tmp_path):
    box = shapely.box(GRID.x_edges[12], GRID.y_edges[6], GRID.x_edges[18], GRID.y_edges[12])
    path = tmp_path / "basin.geojson"
    path.write_text(
        shapely.to_geojson(
            shapely.transform(box, get_transformer(GRID.crs, LONLAT).transform, interleaved=False)
        )
    )
    return path


@pytest.mark.parametrize(
    ("command", "table_name", "column"),
    [
        ("basin-rain", "", "depth_mm"),
        ("flood", "peaks.csv", "rain_mm"),
        ("export", "storms.csv", "basin_depth_mm"),
    ],
)
def test_commands_remove_a_spike_unless_it_is_restored(
    cli, tmp_path, rain, basin_path, command, table_name, column
):
    stormgen.write_rain(rain, tmp_path / "rain.nc")
    (tmp_path / "model.toml").write_text('basin = "basin.geojson"')
    options = {
        "basin-rain": ["--basin", basin_path],
        "flood": ["--model", tmp_path / "model.toml"],
        "export": ["--basin", basin_path, "--format", "geotiff"],
    }[command]
    out = tmp_path / ("result" if table_name else "result.csv")
    for restore_options, expected_mm in ([], TRUE_TOTAL_MM), (["--restore", SPIKE_TIME], SPIKE_TOTAL_MM):
        status, *output = cli(command, tmp_path / "rain.nc", *options, *restore_options, "--out", out)
        assert status == 0
        assert ("1 spike" in "".join(output)) == (not restore_options)
        table = pd.read_csv(out / table_name)
        for name in table.filter([column, "exported_depth_mm"]):
            assert table[name].sum() == pytest.approx(expected_mm, rel=1e-3)


def test_convert_removes_a_spike_only_when_it_regrids(rain):
    np.testing.assert_array_equal(stormgen.convert(rain, bbox=GRID.bbox), rain)
    with pytest.warns(StormGenWarning, match="Radar artefacts"):
        np.testing.assert_allclose(stormgen.convert(rain, cell_km=3), 2, rtol=1e-5)
    assert float(stormgen.convert(rain, cell_km=3, restore=["all"]).max()) == pytest.approx(2 + 288 / 9)


def test_scaling_uses_the_screened_record(rain, basin_path):
    with pytest.warns(StormGenWarning, match="1 spike"):
        storms = stormgen.scale_storms(rain, basin_path, 2 * TRUE_TOTAL_MM, hours=12)
    np.testing.assert_allclose(storms, 4, rtol=1e-4)


def test_one_member_of_a_storm_set_is_not_screened(rain, basin_path):
    member = rain.expand_dims(member=[0])[0]
    assert float(stormgen.basin_rain(member, basin_path).sum()) == pytest.approx(SPIKE_TOTAL_MM, rel=1e-3)


def test_a_restored_time_applies_to_five_minute_steps(rain, basin_path):
    rain = make_rain(rain.values, cell_km=1, step_hours=1 / 12)
    depths_mm = stormgen.basin_rain(rain, basin_path, restore=["2020-06-01T01:25"])
    assert float(depths_mm.sum()) == pytest.approx(SPIKE_TOTAL_MM, rel=1e-3)


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
def test_observed_sets_of_a_study_are_screened(tmp_path, monkeypatch, rain, basin_path):
    disable_report(monkeypatch)
    stormgen.write_rain(rain, tmp_path / "rain.nc")
    observed_set = '[[storm_sets]]\norigin = "observed"\nfiles = "rain.nc"\n'
    results = run_study_text(
        tmp_path,
        f'[basin]\nfile = "{basin_path.name}"\n{observed_set}name = "Screened"\n'
        f'{observed_set}name = "Restored"\nrestore = ["{SPIKE_TIME}"]\n'
        '[[storm_sets]]\nname = "File"\nfile = "rain.nc"',
    )
    depths_mm = [
        results.tables[f"flood.{name}/peaks"].rain_mm.sum() for name in ("Screened", "Restored", "File")
    ]
    assert depths_mm == pytest.approx([TRUE_TOTAL_MM, SPIKE_TOTAL_MM, TRUE_TOTAL_MM], rel=1e-3)
