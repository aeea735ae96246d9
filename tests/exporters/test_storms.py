"""Which storms are exported, their locations and times, and their entries in storms.csv."""

import numpy as np
import pandas as pd
import pytest
import shapely
from export_readers import read_dss, read_ras, write_basins
from helpers import make_rain
from pyproj import CRS, Transformer

import stormgen
from stormgen import StormGenError, StormGenWarning, export
from stormgen.rainfall import Grid, create_rain_array

POLYGON = shapely.box(33_000, 723_000, 42_000, 729_000)


@pytest.fixture
def basin_path(tmp_path):
    return write_basins(tmp_path / "basin.geojson", {"a": POLYGON})


@pytest.fixture
def model_path(basin_path):
    path = basin_path.with_name("model.toml")
    path.write_text('basin = "basin.geojson"\n[runoff]\nimpervious = 1\ntc_h = 2\n')
    return path


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def make_uniform_rain(depths_mm, **attrs):
    """Return spatially uniform rain from `depths_mm` ([member,] time)."""
    return make_rain(depths_mm[..., None, None] * np.ones((4, 5)), **attrs)


def make_storm_set(storm_count=60):
    """Return ten years of six-hour storms with dry first and last hours. Storm n totals 10 × (n + 1) mm."""
    depths_mm = np.arange(1, storm_count + 1)[:, None] * np.array([0, 1, 2, 4, 3, 0])
    labels = {
        "origin": ["transposed"] * storm_count,
        "parent": [f"episode {index}" for index in range(storm_count)],
        "history_end": np.datetime64("2010-01-01", "ns") + np.arange(storm_count) * np.timedelta64(61, "D"),
        "weight": np.full(storm_count, 1 / storm_count),
        "rate_per_year": np.full(storm_count, 0.1),
    }
    storms = make_uniform_rain(depths_mm, observed_years=10)
    return storms.assign_coords({name: ("member", values) for name, values in labels.items()})


def test_each_storm_has_its_file_parent_weight_time_and_return_period(basin_path, output_directory):
    export(make_storm_set(), output_directory, "csv", basin_path, members=[50, 59])
    table = pd.read_csv(output_directory / "storms.csv").set_index("member")
    assert table.file.tolist() == ["storm_050.csv", "storm_059.csv"]
    assert table.parent.tolist() == ["episode 50", "episode 59"]
    np.testing.assert_allclose(table[["weight", "basin_depth_mm"]], [[1 / 60, 510], [1 / 60, 600]])
    np.testing.assert_allclose(table.return_period_years, 1 / (1 - np.exp([-1, -0.1])), atol=0.005)
    assert set(table.return_period_of) == {"basin depth"}
    assert table.start[59] == "2019-11-09T00:00:00Z"
    assert pd.read_csv(output_directory / "storm_059.csv").time[0] == "2019-11-09T01:00:00Z"


@pytest.mark.parametrize(
    "modify_storms",
    [
        lambda storms: storms.assign_coords(stress_test=("member", [True] * 60)),
        lambda storms: storms.assign_coords(origin=("member", ["generated"] * 60)),
        lambda storms: storms.assign_attrs(observed_years=2),
        lambda storms: storms.drop_vars("rate_per_year"),
        lambda storms: storms.isel(member=slice(0, None, 2)),
    ],
)
def test_storms_without_usable_rates_have_no_return_period(modify_storms, basin_path, output_directory):
    table = export(modify_storms(make_storm_set()), output_directory, "csv", basin_path, members=[2])
    assert table.return_period_years.isna().all()
    assert table.basin_depth_mm[2] == pytest.approx(30)


def test_the_basin_may_be_a_shapely_geometry(output_directory):
    transformer = Transformer.from_crs(5070, 4326, always_xy=True)
    geometry = shapely.transform(POLYGON, transformer.transform, interleaved=False)
    table = export(make_storm_set(2), output_directory, "csv", geometry)
    assert table.basin_depth_mm.tolist() == pytest.approx([10, 20])
    with pytest.raises(StormGenError, match="give that file as `basin`"):
        export(make_storm_set(2), output_directory, "csv", geometry, by="NAME")


def test_storms_stay_on_their_tiles_and_can_share_a_start_time(basin_path, output_directory):
    storms = make_storm_set(2).assign_coords(
        x_offset=("member", [-15_000.0, 0]), y_offset=("member", [0.0, 0])
    )
    table = export(storms, output_directory, "ras", shift_to="2030-05-01T06:00+06:00")
    storm_grids = [read_ras(output_directory / file_name) for file_name in table.file]
    assert [grids.left for grids in storm_grids] == [15_000, 30_000]
    assert {grids.start_times[0] for grids in storm_grids} == {pd.Timestamp("2030-05-01")}
    assert table.source_start[1] == pd.Timestamp("2010-03-03")

    with pytest.warns(StormGenWarning, match="1 of 2 storms lie on other tiles"):
        table = export(storms, output_directory, "ras", basin_path)
    assert table.weight.to_dict() == {1: 1}
    assert read_ras(output_directory / "storm_001.nc").compute_polygon_mean(POLYGON).sum() == pytest.approx(
        20
    )


@pytest.mark.parametrize(
    "source_arguments",
    [["floods"], ["floods/selected.nc"], ["floods/selected.csv"], ["set.nc", "--selected", "floods"]],
)
def test_selected_storms_round_trip_through_an_external_model(
    source_arguments, basin_path, model_path, tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stormgen.write_rain(make_storm_set(), "set.nc")
    assert cli("flood", "set.nc", "--model", model_path, "--select", 30, "--out", "floods")[0] == 0
    exit_code, _, stderr = cli(
        "export", *source_arguments, "--format", "csv", "--basin", basin_path, "--out", "out"
    )
    assert (exit_code, stderr) == (0, "")
    table = pd.read_csv("out/storms.csv")
    shared_columns = ["member", "source_member", "parent", "start", "weight", "rate_per_year"]
    pd.testing.assert_frame_equal(table[shared_columns], pd.read_csv("floods/selected.csv")[shared_columns])
    assert table.weight.nunique() > 1
    assert set(table.return_period_of) == {"peak flow"}
    exceedance_rates = table.rate_per_year[::-1].cumsum()[::-1]
    np.testing.assert_allclose(table.return_period_years, -1 / np.expm1(-exceedance_rates), atol=0.005)

    # The external model here has a peak flow that is numerically equal to the storm's depth.
    peaks_m3s = [pd.read_csv(f"out/{file_name}").depth_mm.sum() for file_name in table.file]
    np.testing.assert_allclose(peaks_m3s, 10 * (table.source_member + 1))
    table[["member"]].assign(peak_m3s=peaks_m3s).to_csv("peaks.csv", index=False)
    for listing_path in ("out/storms.csv", "floods/selected.csv"):
        assert cli("flood-curve", listing_path, "peaks.csv", "--out", "curve.csv")[0] == 0
        assert pd.read_csv("curve.csv").peak_m3s[0] == pytest.approx(540, abs=10)


def test_floods_selected_from_a_record_are_exported(basin_path, model_path, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    depths_mm = np.zeros(4000)
    for storm_index, hour in enumerate(range(50, 3900, 100)):
        depths_mm[hour : hour + 3] = 5 + storm_index
    stormgen.write_rain(make_uniform_rain(depths_mm), "rain.nc")
    assert cli("flood", "rain.nc", "--model", model_path, "--select", 30, "--out", "floods")[0] == 0
    options = ("--format", "dss", "--basin", basin_path, "--out", "out")
    _, _, stderr = cli("export", "floods", *options)
    assert "with --selected floods" in stderr

    exit_code, _, stderr = cli("export", "rain.nc", "--selected", "floods", *options)
    assert (exit_code, stderr) == (0, "")
    table = pd.read_csv("out/storms.csv")
    assert 30 <= len(table) < 39
    assert table.weight.sum() == pytest.approx(1)
    np.testing.assert_allclose(table.exported_depth_mm, 3 * (5 + table.source_member), rtol=1e-5)
    grids = read_dss("out/storm_029.dss")
    assert grids.start_times[0] == pd.Timestamp(table.start[29].removesuffix("Z"))
    assert grids.compute_polygon_mean(POLYGON)[0] > 0

    stormgen.write_rain(make_storm_set(), "set.nc")
    _, _, stderr = cli("export", "set.nc", "--selected", "floods", *options)
    assert "selected from other storms" in stderr


@pytest.mark.parametrize("hour_count", [200, 1000])
def test_a_selected_flood_includes_rain_long_after_its_peak(
    basin_path, model_path, output_directory, tmp_path, cli, hour_count
):
    depths_mm = np.zeros(hour_count)
    depths_mm[30:33] = 40
    depths_mm[33:150] = 1
    rain_path = tmp_path / "rain.nc"
    stormgen.write_rain(make_uniform_rain(depths_mm), rain_path)
    assert cli("flood", rain_path, "--model", model_path, "--select", 0, "--out", tmp_path / "floods")[0] == 0
    table = export(rain_path, output_directory, "swmm", basin_path, selected=tmp_path / "floods")
    assert table.basin_depth_mm[0] == pytest.approx(237)
    assert table.origin[0] == "observed"
    assert table.end[0] == stormgen.open_rain(rain_path).time[149 + 24]


def test_a_seasonal_return_period_is_labelled_seasonal(basin_path, output_directory):
    storms = (
        make_storm_set(3).assign_coords(return_period_years=("member", [2.0, 5, 9])).assign_attrs(seasonal=1)
    )
    table = export(storms, output_directory, "csv", basin_path)
    assert list(table.return_period_years) == [2, 5, 9]
    assert set(table.return_period_of) == {"seasonal basin depth"}


def test_a_gridded_design_storm_has_no_return_period_and_no_gap(
    shared, basin_path, output_directory, tmp_path, cli
):
    atlas_path = shared / "formats/atlas14/nashville_All_Depth_English_PDS.csv"
    design_path = tmp_path / "design.nc"
    assert cli("design", "--atlas14", atlas_path, "--basin", basin_path, "--out", design_path)[0] == 0
    table = export(design_path, output_directory, "dss", basin_path)
    expected_mm = float(stormgen.design_storm(atlas_path, basin=stormgen.open_basin(basin_path)).sum())
    exported_mm = read_dss(output_directory / "storm_000.dss").compute_polygon_mean(POLYGON).sum()
    assert exported_mm == pytest.approx(expected_mm, 1e-5)
    assert (table.design_years[0], table.origin[0]) == (100, "design")
    assert table.return_period_years.isna().all()


def test_dss_uses_the_coarsest_standard_cells_that_preserve_every_depth(output_directory, tmp_path):
    single_cell_mm = np.pad([[[50]]], ((0, 0), (4, 5), (4, 5)))
    storms = make_rain(np.stack([np.full_like(single_cell_mm, 7), single_cell_mm]), cell_km=1)
    basin_path = write_basins(tmp_path / "basin.json", {"a": shapely.box(34_000, 724_000, 35_000, 725_000)})
    table = export(storms, output_directory, "dss", basin_path)
    assert table.exported_depth_mm.values == pytest.approx([7, 50], 1e-3)
    with pytest.warns(StormGenWarning, match=r"by up to 75\.0%.*smaller `cell_km`"):
        coarse_table = export(storms, tmp_path / "coarse", "dss", basin_path, cell_km=2)
    uniform_table = export(storms, tmp_path / "uniform", "dss", basin_path, members=[0])
    assert uniform_table.attrs["grid"] == coarse_table.attrs["grid"]

    # The uniform storm needs only 2 km cells, but is written on the other storm's grid.
    fine_table = export(storms, tmp_path / "fine", "dss", basin_path, cell_km=1)
    assert table.attrs["grid"] == fine_table.attrs["grid"]
    hecdss = pytest.importorskip("hecdss")
    with hecdss.HecDss(str(output_directory / table.file[0])) as file:
        pathnames = [
            pathname for pathname in file.get_catalog().uncondensed_paths if pathname.startswith("/SHG")
        ]
        assert [file.get(pathname).cellSize for pathname in pathnames] == [1000]


def test_to_crs_accepts_a_prj_file(basin_path, output_directory, tmp_path):
    (tmp_path / "model.prj").write_text(CRS(2278).to_wkt("WKT1_ESRI"))
    export(make_storm_set(1), output_directory, "ras", basin_path, to_crs=tmp_path / "model.prj")
    grids = read_ras(output_directory / "storm_000.nc")
    assert grids.crs.to_epsg() == 2278
    assert grids.compute_polygon_mean(POLYGON).sum() == pytest.approx(10)


def test_unlocated_storms_can_be_exported_only_as_series(output_directory):
    rain = create_rain_array([[[1, 2, 6], [0, 0, 3]]], ["2000-01-01"], Grid.create_unlocated((2, 3), 3))
    with pytest.raises(StormGenError, match="no place on Earth"):
        export(rain, output_directory, "geotiff")
    with pytest.warns(StormGenWarning, match="whole grid"):
        export(rain, output_directory, "csv")
    assert pd.read_csv(output_directory / "storm_000.csv").values[0, 1:].tolist() == [2, "whole grid"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("set.nc --format mike", "give one of dss, hms, ras"),
        ("set.nc --format swmm", "give --basin"),
        ("set.nc --format csv --by NAME", "give that file as --basin"),
        ("set.nc --format csv --basin basin.geojson --to-crs EPSG:2278", "omit --to-crs"),
        ("set.nc --format ras --to-crs EPSG:4326", "give a map projection"),
        ("set.nc --format ras --to-crs EPSG:27700", "area of use does not include the rain"),
        ("set.nc --format ras --to-crs Texas", "not a projection"),
        ("set.nc --format ras --cell-km 0", "above zero"),
        ("set.nc --format ras --cell-km 0.0001", "the limit"),
        ("set.nc --format ras --members 1,7", "no member 7"),
        ("set.nc --format ras --start 2020-06-01", "--start and --end select a period of a record"),
        ("set.nc --format ras --shift-to 1/2/2030", "ambiguous"),
        ("set.nc --format ras --fill-gaps -1", "--fill-gaps is -1; give 0 to"),
        ("set.nc --format ras --basin far.geojson", "outside the rain"),
        ("set.nc --format ras --selected series.csv", "not a complete selected.csv"),
        ("series.csv --format ras", "this rain is a series"),
        ("series.csv --format dss", "no interval of 7 minutes"),
        ("series.csv --format csv --end 2021-01-01", "runs from 2019-12-31T23:53Z"),
    ],
)
def test_invalid_requests_give_a_one_line_error(
    arguments, expected_message, basin_path, tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stormgen.write_rain(make_storm_set(2), "set.nc")
    write_basins(tmp_path / "far.geojson", {"a": shapely.box(0, 0, 5000, 5000)})
    (tmp_path / "series.csv").write_text("time,depth_mm\n2020-01-01T00:00,1\n2020-01-01T00:07,2\n")
    exit_code, _, stderr = cli("export", *arguments.split(), "--out", "out")
    assert exit_code == 1
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()
