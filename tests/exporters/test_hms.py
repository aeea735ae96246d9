"""The HEC-HMS project files: their references to one another and to the DSS records, and their layout."""

import numpy as np
import pytest
import shapely
from export_readers import write_basins
from hecdss import HecDss
from helpers import make_rain

from stormgen import StormGenError, StormGenWarning, design_storm, export
from stormgen.flood.hms.blocks import read_blocks

POLYGON_BY_BASIN = {
    "Upper: west": shapely.box(33_000, 723_000, 39_000, 729_000),
    "Lower": shapely.box(39_000, 723_000, 45_000, 729_000),
}


@pytest.fixture
def basin_path(tmp_path):
    return write_basins(tmp_path / "basins.geojson", POLYGON_BY_BASIN)


def write_basin_model(directory, subbasin_names):
    path = directory / "model.basin"
    path.write_text(
        "Basin: My model\nEnd:\n" + "".join(f"Subbasin: {name}\nEnd:\n" for name in subbasin_names)
    )
    return path


def read_named_blocks(path):
    return {(block.kind, block.name): block for block in read_blocks(path)}


def create_storms():
    depths_mm = np.ones((2, 3, 5, 7)) * np.array([1, 2])[:, None, None, None]
    depths_mm[..., 3:] *= 10
    return make_rain(depths_mm, "2020-03-01T01:00")


def test_each_subbasin_resolves_to_its_series(tmp_path, basin_path):
    out = tmp_path / "out"
    basin_model = write_basin_model(tmp_path, POLYGON_BY_BASIN)
    export(
        create_storms(), out, "hms", basin_path, "NAME", cell_km=1, basin_model=basin_model, output_units="in"
    )
    project = read_named_blocks(out / "stormgen.hms")
    run = read_named_blocks(out / "stormgen.run")["Run", "storm_001"]
    met = read_named_blocks(out / project["Precipitation", run.get_value("Precip")].get_value("Filename"))
    assert (
        met["Meteorology", "storm_001"].get_value("Use Basin Model") == run.get_value("Basin") == "My model"
    )
    assert met["Meteorology", "storm_001"].get_value("Unit System") == "English"
    for name, expected_mm in (("Upper: west", 2), ("Lower", 20)):
        gage = read_named_blocks(out / "stormgen.gage")["Gage", met["Subbasin", name].get_value("Gage")]
        assert gage.get_value("Start Time") == "1 March 2020, 01:00"
        with HecDss(str(out / gage.get_value("Filename"))) as file:
            assert file.get(gage.get_value("Pathname")).values == pytest.approx(
                [expected_mm / 25.4] * 3, 1e-3
            )

    control = dict(
        read_blocks(out / project["Control", run.get_value("Control")].get_value("FileName"))[0].entries
    )
    period = [control[key] for key in ("Start Date", "Start Time", "End Date", "End Time", "Time Interval")]
    assert period == ["29 February 2020", "24:00", "3 March 2020", "03:00", "60"]


def test_gridded_met_resolves_to_the_grid_records(tmp_path, basin_path):
    out = tmp_path / "out"
    export(create_storms(), out, "hms", basin_path, cell_km=1)
    assert not (out / "stormgen.gage").exists()
    parameters = read_named_blocks(out / "storm_000.met")["Precip Method Parameters", "Gridded Precipitation"]
    grid = read_named_blocks(out / "stormgen.grid")["Grid", parameters.get_value("Precip Grid Name")]
    pathname = grid.get_value("Pathname").replace("///", "/01MAR2020:0000/01MAR2020:0100/")
    with HecDss(str(out / grid.get_value("Filename"))) as file:
        assert pathname in file.get_catalog().uncondensed_paths


def test_design_storm_falls_on_every_subbasin(tmp_path):
    storm = design_storm(depth_mm=100, hours=1, pattern="uniform", step_minutes=5)
    out = tmp_path / "out"
    with pytest.warns(StormGenWarning, match="Subbasin-1"):
        export(storm, out, "hms")
    export(storm, out, "hms", basin_model=write_basin_model(tmp_path, "AB"), tail_h=2)
    met = read_named_blocks(out / "storm_000.met")
    assert [met["Subbasin", name].get_value("Gage") for name in "AB"] == ["storm_000 BASIN"] * 2
    control = read_blocks(out / "storm_000.control")[0]
    assert (control.get_value("End Time"), control.get_value("Time Interval")) == ("03:00", "5")


@pytest.mark.parametrize(("step_minutes", "expected_step_minutes"), [(None, 10), (60, 60)])
def test_runs_use_the_time_interval_of_the_project(tmp_path, step_minutes, expected_step_minutes):
    (tmp_path / "Run.control").write_text("Control: Run\n     Time Interval: 10\nEnd:\n")
    storm = design_storm(depth_mm=100, pattern="nrcs-ii", step_minutes=step_minutes)
    table = export(storm, tmp_path / "out", "hms", basin_model=write_basin_model(tmp_path, "A"))
    assert read_blocks(tmp_path / "out/storm_000.control")[0].get_value("Time Interval") == "10"
    assert table.loc[0, ["step_minutes", "basin_depth_mm"]].tolist() == pytest.approx(
        [expected_step_minutes, 100]
    )


def test_rain_that_the_model_would_misread_is_refused(tmp_path, basin_path):
    out = tmp_path / "out"
    storms = create_storms()
    with pytest.raises(StormGenError, match="'Middle' has no rain"):
        export(storms, out, "hms", basin_path, "NAME", basin_model=write_basin_model(tmp_path, ["Middle"]))
    polygons = write_basins(tmp_path / "lines.geojson", {"A\nEnd:": POLYGON_BY_BASIN["Lower"]})
    with pytest.raises(StormGenError, match="control character"):
        export(storms, out, "hms", polygons, "NAME")
    storms.values[0, 1] = np.nan
    with pytest.raises(StormGenError, match="missing from dry"):
        export(storms, out, "hms", basin_path, "NAME")
    assert not out.exists()


def test_keys_are_those_of_the_reference_projects_in_their_order(tmp_path, basin_path, shared):
    export(create_storms(), tmp_path / "out", "hms", basin_path, "NAME", cell_km=1, basin_model="Model")
    for file_name, reference_name in {
        "stormgen.gage": "hms_castro/castro.gage",
        "stormgen.grid": "hms_tenk/tenk.grid",
        "stormgen.hms": "hms_scs/Vara3.hms",
        "stormgen.run": "hms_scs/Vara3.run",
        "storm_000.met": "hms_scs/Met_1.met",
        "storm_000_grid.met": "hms_tenk/Stage3_HRAP.met",
        "storm_000.control": "hms_scs/Control_1.control",
    }.items():
        reference_blocks = read_blocks(shared / "reference" / reference_name)
        for block in read_blocks(tmp_path / "out" / file_name):
            reference = next(other for other in reference_blocks if other.kind == block.kind)
            keys = [key for key, _ in block.entries]
            assert keys == [key for key, _ in reference.entries if key in keys], file_name
