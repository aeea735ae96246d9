"""Round trips of every export format: depth, orientation, timing and gaps."""

import numpy as np
import pandas as pd
import pytest
import shapely
from export_readers import (
    GRID_READERS,
    decode_dss_values,
    read_dss_records,
    read_ras,
    read_sfincs,
    run_swmm,
    write_basins,
)
from helpers import make_rain
from pyproj import Transformer

import stormgen
from stormgen import StormGenError, StormGenWarning, export
from stormgen.exporters import FORMATS, fields
from stormgen.rainfall import Grid, create_rain_array

pytestmark = pytest.mark.filterwarnings("ignore:SFINCS does not reproject")

# The sub-basins consist of whole cells of `make_rain`'s grid, so their exact means are means of slices.
CELLS_BY_BASIN = {"South west": np.s_[2:6, 2:7], "North east": np.s_[6:10, 7:13]}
POLYGON_BY_BASIN = {
    name: shapely.box(*np.array([x.start, y.start, x.stop, y.stop]) * 3000 + [30_000, 720_000] * 2)
    for name, (y, x) in CELLS_BY_BASIN.items()
}
RAIN_FORMATS = [name for name in FORMATS if name != "hms"]  # The rain of "hms" is that of "dss".
HOUR = pd.Timedelta(hours=1)
ROTATED_POLE_CRS = "+proj=ob_tran +o_proj=longlat +o_lat_p=60 +o_lon_p=0 +lon_0=-95.5"


def make_gradient_rain(step_count=6, start="2020-02-29T22:00", step_hours=1):
    """Return rain that increases northward and, at another rate, eastward, and varies between steps."""
    y, x = np.mgrid[:12, :15]
    step_scales = 1 + np.arange(step_count) * 5 % 7
    return make_rain(step_scales[:, None, None] * (4 + 0.3 * y + 0.1 * x), start, step_hours=step_hours)


def make_rain_with_gaps():
    """Return rain with an absent second hour, a missing cell in the fourth, and a dry last hour."""
    rain = make_gradient_rain()
    rain.values[1] = np.nan
    rain.values[3, 7, 9] = np.nan
    rain.values[5] = 0
    return rain.assign_coords(present=("time", np.arange(6) != 1))


def compute_exact_mean(rain, basin_name):
    return rain.values[..., *CELLS_BY_BASIN[basin_name]].mean((-2, -1))


@pytest.fixture
def basin_path(tmp_path):
    return write_basins(tmp_path / "basins.geojson", POLYGON_BY_BASIN)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def read_series(format_name, path, start_times, end_times):
    """Return each label's depths (step,) in mm, after checking the file's times against those given."""
    if format_name == "csv":
        table = pd.read_csv(path).pivot(index="time", columns="basin", values="depth_mm")
        assert list(table.index) == list(end_times.strftime("%Y-%m-%dT%H:%M:%SZ"))
        return {name.replace(" ", "_"): column.to_numpy() for name, column in table.items()}
    if format_name == "swmm":
        minute_depths_mm = run_swmm(path, start_times[0] - HOUR, end_times[-1] + HOUR)
        storm_depths_mm = minute_depths_mm[start_times[0] + pd.Timedelta(minutes=1) : end_times[-1]]
        np.testing.assert_allclose(storm_depths_mm.sum(), minute_depths_mm.sum(), atol=1e-9)
        return {
            label: column.to_numpy().reshape(len(end_times), -1).sum(1)
            for label, column in storm_depths_mm.items()
        }
    _, record_by_label = read_dss_records(path)
    for record in record_by_label.values():
        assert list(record.times) == list(end_times.tz_localize("UTC"))
        assert (record.time_zone_name, record.units, record.data_type) == ("UTC", "MM", "PER-CUM")
    return {label: decode_dss_values(record.values) for label, record in record_by_label.items()}


@pytest.mark.parametrize("format_name", GRID_READERS)
@pytest.mark.parametrize("to_crs", [None, "EPSG:2278", "EPSG:32614"])
def test_grids_preserve_depth_and_orientation(format_name, to_crs, basin_path, output_directory):
    rain = make_gradient_rain()
    table = export(rain, output_directory, format_name, basin_path, to_crs=to_crs)
    grids = GRID_READERS[format_name](output_directory / table.file[0])
    tolerance = 0.02 if to_crs else 0.005
    for name, polygon in POLYGON_BY_BASIN.items():
        np.testing.assert_allclose(
            grids.compute_polygon_mean(polygon), compute_exact_mean(rain, name), rtol=tolerance
        )
    # The transformation from the requested projection to that of the file must be the identity.
    transformer = Transformer.from_crs(to_crs or 5070, grids.crs, always_xy=True)
    assert transformer.transform(500_000, 3_000_000) == pytest.approx((500_000, 3_000_000), abs=0.01)
    assert table.exported_depth_mm[0] == pytest.approx(table.basin_depth_mm[0], 0.002)


@pytest.mark.parametrize("format_name", RAIN_FORMATS)
@pytest.mark.parametrize(
    ("start", "step_hours"),
    [("2020-02-29T22:00", 1), ("2019-12-31T21:50", 1), ("2021-04-30T12:00", 6), ("2021-01-29", 24)],
)
def test_every_step_preserves_its_start_end_and_depth(
    format_name, start, step_hours, basin_path, output_directory
):
    """The periods cross midnight and a month or year end. Steps over an hour separate depth from rate."""
    rain = make_gradient_rain(5, start, step_hours)
    end_times = rain.indexes["time"]
    start_times = end_times - step_hours * HOUR
    table = export(rain, output_directory, format_name, basin_path, "NAME")
    path = output_directory / table.file[0]
    expected_mm = compute_exact_mean(rain, "North east")
    assert (table.start[0], table.end[0]) == (start_times[0], end_times[-1])
    if format_name in GRID_READERS:
        grids = GRID_READERS[format_name](path)
        assert list(grids.start_times) == list(start_times)
        assert list(grids.end_times) == list(end_times)
        np.testing.assert_allclose(
            grids.compute_polygon_mean(POLYGON_BY_BASIN["North east"]), expected_mm, rtol=0.005
        )
    if FORMATS[format_name].supports_series:
        series = read_series(format_name, path, start_times, end_times)
        np.testing.assert_allclose(series["North_east"], expected_mm, rtol=1e-3)
        np.testing.assert_allclose(series["South_west"], compute_exact_mean(rain, "South west"), rtol=1e-3)


@pytest.mark.parametrize("format_name", RAIN_FORMATS)
def test_five_minute_grids_keep_their_step(format_name, basin_path, output_directory, tmp_path, cli):
    """The record is not a whole number of hours, and crosses midnight."""
    end_times = pd.date_range("2020-02-29T23:25", periods=14, freq="5min")
    start_times = end_times - end_times.freq
    hourly_rain = make_gradient_rain(14)
    dataset = hourly_rain.drop_vars(["step", "present"]).assign_coords(time=end_times).to_dataset(name="rain")
    dataset.to_netcdf(tmp_path / "rain.nc")
    options = ("--format", format_name, "--basin", basin_path, "--by", "name", "--out", output_directory)
    exit_code, _, stderr = cli("export", tmp_path / "rain.nc", "--stamp", "end", *options)
    assert exit_code == 0, stderr
    assert pd.read_csv(output_directory / "storms.csv").step_minutes[0] == 5
    path = output_directory / f"storm_000{FORMATS[format_name].suffix}"
    expected_mm = compute_exact_mean(hourly_rain, "North east")
    if format_name in GRID_READERS:
        grids = GRID_READERS[format_name](path)
        assert (list(grids.start_times), list(grids.end_times)) == (list(start_times), list(end_times))
        np.testing.assert_allclose(
            grids.compute_polygon_mean(POLYGON_BY_BASIN["North east"]), expected_mm, rtol=0.005
        )
    if FORMATS[format_name].supports_series:
        series = read_series(format_name, path, start_times, end_times)
        np.testing.assert_allclose(series["North_east"], expected_mm, rtol=1e-3)


@pytest.mark.parametrize("format_name", ["dss", "ras", "swmm", "geotiff", "csv"])
def test_warmed_rain_in_inches(format_name, basin_path, output_directory):
    rain = make_gradient_rain()
    table = export(rain, output_directory, format_name, basin_path, "NAME", output_units="in", warming_c=2)
    path = output_directory / table.file[0]
    expected_in = compute_exact_mean(rain, "North east") * 1.07**2 / 25.4
    if format_name == "dss":
        grid_records, record_by_label = read_dss_records(path)
        assert (grid_records[0].dataUnits, record_by_label["North_east"].units) == ("IN", "IN")
        np.testing.assert_allclose(record_by_label["North_east"].values, expected_in, rtol=1e-3)
    if format_name == "csv":
        depths_in = pd.read_csv(path).query("basin == 'North east'")["depth_in"]
    elif format_name == "swmm":  # The engine converts the inches to the model's millimetres.
        end_times = rain.indexes["time"]
        depths_in = read_series("swmm", path, end_times - HOUR, end_times)["North_east"] / 25.4
    else:
        grids = read_ras(path, "in/hr") if format_name == "ras" else GRID_READERS[format_name](path)
        depths_in = grids.compute_polygon_mean(POLYGON_BY_BASIN["North east"])
    np.testing.assert_allclose(depths_in, expected_in, rtol=0.005)

    listing = pd.read_csv(output_directory / "storms.csv")
    totals_mm = [compute_exact_mean(rain, name).sum() for name in CELLS_BY_BASIN]
    assert listing["basin_depth_in"][0] == pytest.approx(
        np.average(totals_mm, weights=[20, 24]) * 1.07**2 / 25.4, 1e-3
    )
    assert listing.filter(regex="_mm").empty


def test_sfincs_refuses_inches(output_directory):
    with pytest.raises(StormGenError, match="only mm/h"):
        export(make_gradient_rain(), output_directory, "sfincs", output_units="in")


def test_units_that_contradict_the_file_are_rejected(output_directory, tmp_path, cli):
    stormgen.write_rain(make_gradient_rain(), tmp_path / "storms.nc")
    options = ("--format", "geotiff", "--units", "in", "--out", output_directory)
    exit_code, _, stderr = cli("export", tmp_path / "storms.nc", *options)
    assert exit_code == 1
    assert "--units" in stderr
    assert not output_directory.exists()


@pytest.mark.parametrize("format_name", ["dss", "swmm", "csv"])
@pytest.mark.parametrize("step_minutes", [5, 15])
def test_a_design_csv_with_sub_hourly_steps_is_exported(
    format_name, step_minutes, basin_path, output_directory, tmp_path, cli
):
    end_times = pd.date_range("2000-01-31T23:30", periods=14, freq=f"{step_minutes}min")
    depths_mm = np.arange(14) * 5 % 7 * 1.25
    design_path = tmp_path / "design.csv"
    pd.DataFrame({"time": end_times, "depth_mm": depths_mm, "area_km2": 0}).to_csv(design_path, index=False)
    options = ("--format", format_name, "--basin", basin_path, "--by", "name", "--out", output_directory)
    exit_code, _, stderr = cli("export", design_path, *options)
    assert exit_code == 0
    assert "point depth is applied to 396 km2 with no areal reduction" in stderr
    path = output_directory / f"storm_000{FORMATS[format_name].suffix}"
    series = read_series(format_name, path, end_times - end_times.freq, end_times)
    np.testing.assert_allclose([series["South_west"], series["North_east"]], [depths_mm] * 2, atol=1e-4)


@pytest.mark.parametrize("format_name", RAIN_FORMATS)
def test_a_month_long_record_is_exported_in_full(format_name, basin_path, output_directory, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_VALUES", 50_000)
    rain = make_gradient_rain(745, "2020-01-01T00:00")
    rain.values[100:200] = 0
    end_times = rain.indexes["time"]
    cell_km = 3 if format_name in GRID_READERS else None
    table = export(rain, output_directory, format_name, basin_path, "NAME", cell_km=cell_km)
    path = output_directory / table.file[0]
    if format_name in GRID_READERS:
        grids = GRID_READERS[format_name](path)
        assert list(grids.end_times) == list(end_times)
        step_fractions = grids.depths_mm.sum((1, 2)) / grids.depths_mm.sum()
        np.testing.assert_allclose(step_fractions, rain.sum(["y", "x"]) / rain.sum(), rtol=1e-4)
    if FORMATS[format_name].supports_series:
        series = read_series(format_name, path, end_times - HOUR, end_times)
        np.testing.assert_allclose(series["South_west"], compute_exact_mean(rain, "South west"), rtol=1e-3)


def test_nested_sub_basins_count_once(output_directory, tmp_path):
    rain = make_gradient_rain()
    polygon_by_name = {
        "Whole": shapely.union_all(list(POLYGON_BY_BASIN.values())),
        "Upper": POLYGON_BY_BASIN["North east"],
    }
    basin_path = write_basins(tmp_path / "nested.geojson", polygon_by_name)
    with pytest.warns(StormGenWarning, match="rain of Whole is the mean outside"):
        table = export(rain, output_directory, "csv", basin_path, "NAME")
    assert table.basin_depth_mm[0] == pytest.approx(stormgen.basin_rain(rain, basin_path).sum().item(), 1e-4)
    series = pd.read_csv(output_directory / table.file[0]).query("basin == 'Whole'")
    np.testing.assert_allclose(series.depth_mm, compute_exact_mean(rain, "South west"), rtol=1e-3)


def test_dss_midnights_follow_the_hec_convention(basin_path, output_directory):
    export(make_gradient_rain(), output_directory, "dss", basin_path)
    grid_records, _ = read_dss_records(output_directory / "storm_000.dss")
    assert [record.id for record in grid_records[2:4]] == [
        "/SHG/BASIN/PRECIPITATION/29FEB2020:2300/29FEB2020:2400/STORMGEN/",
        "/SHG/BASIN/PRECIPITATION/01MAR2020:0000/01MAR2020:0100/STORMGEN/",
    ]


def test_dss_headers_match_files_written_by_hec(shared, basin_path, output_directory, tmp_path):
    export(make_gradient_rain(), output_directory, "dss", basin_path)
    record = read_dss_records(output_directory / "storm_000.dss")[0][0]
    for file_name, attribute_names in {
        "mrms.dss": "type data_type dataUnits cellSize srsName srsDefinition xCoordOfGridCellZero",
        "gpm_hour_subset.dss": "nullValue isInterval isTimeStamped timeZoneID timeZoneRawOffset",
    }.items():
        (tmp_path / file_name).write_bytes((shared / "formats/dss" / file_name).read_bytes())
        expected_record = read_dss_records(tmp_path / file_name)[0][0]
        for name in attribute_names.split():
            assert getattr(record, name) == getattr(expected_record, name), name
    assert (record.minDataValue, record.maxDataValue) == pytest.approx((record.data.min(), record.data.max()))


@pytest.mark.parametrize("format_name", ["swmm", "sfincs"])
def test_missing_rain_is_rejected_by_formats_that_cannot_mark_it(format_name, basin_path, output_directory):
    with pytest.raises(StormGenError, match=r"2 of 6 steps, the first ending 2020-02-29T23:00Z"):
        export(make_rain_with_gaps(), output_directory, format_name, basin_path, "NAME")
    assert not output_directory.exists()


@pytest.mark.parametrize("format_name", [name for name in RAIN_FORMATS if name not in ("swmm", "sfincs")])
def test_missing_rain_is_written_as_missing(format_name, basin_path, output_directory):
    rain = make_rain_with_gaps()
    with pytest.warns(StormGenWarning, match="written as missing"):
        table = export(rain, output_directory, format_name, basin_path, "NAME")
    assert table.missing_steps[0] == 2
    assert np.isnan(table.basin_depth_mm[0])

    path = output_directory / table.file[0]
    expected_mm = [compute_exact_mean(rain, name) for name in POLYGON_BY_BASIN]
    if format_name in GRID_READERS:
        grids = GRID_READERS[format_name](path)
        means_mm = [grids.compute_polygon_mean(polygon) for polygon in POLYGON_BY_BASIN.values()]
        np.testing.assert_allclose(means_mm, expected_mm, rtol=0.005)
    if FORMATS[format_name].supports_series:
        end_times = rain.indexes["time"]
        series = read_series(format_name, path, end_times - HOUR, end_times)
        np.testing.assert_allclose([series["South_west"], series["North_east"]], expected_mm, rtol=0.005)


@pytest.mark.parametrize("format_name", ["swmm", "sfincs"])
def test_gaps_are_filled_only_up_to_fill_gaps_h(format_name, basin_path, output_directory, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_VALUES", 1)
    rain = make_gradient_rain()
    expected_mm = compute_exact_mean(rain, "South west")
    expected_mm[1:3] = np.linspace(expected_mm[0], expected_mm[3], 4)[1:3]
    rain.values[1:3] = np.nan
    with pytest.raises(StormGenError, match="missing rain"):
        export(rain, output_directory, format_name, basin_path, "NAME", fill_gaps_h=1)

    table = export(rain, output_directory, format_name, basin_path, "NAME", fill_gaps_h=2)
    assert (table.missing_steps[0], table.filled_steps[0]) == (0, 2)
    assert rain[1].isnull().all()  # The input is not modified.
    path = output_directory / table.file[0]
    if format_name == "swmm":
        end_times = rain.indexes["time"]
        exported_mm = read_series(format_name, path, end_times - HOUR, end_times)["South_west"]
    else:
        exported_mm = read_sfincs(path).compute_polygon_mean(POLYGON_BY_BASIN["South west"])
    np.testing.assert_allclose(exported_mm, expected_mm, rtol=0.005)


@pytest.mark.parametrize("format_name", GRID_READERS)
def test_a_basin_at_the_edge_of_the_data_keeps_its_full_depth(format_name, output_directory, tmp_path):
    rain = make_rain(np.full((2, 5, 7), 8.0))
    rain.values[..., 6] = np.nan
    polygon = shapely.box(30_010, 720_010, 47_990, 734_990)
    basin_path = write_basins(tmp_path / "basin.json", {"a": polygon})
    table = export(rain, output_directory, format_name, basin_path, to_crs=32614)
    grids = GRID_READERS[format_name](output_directory / table.file[0])
    np.testing.assert_allclose(grids.compute_polygon_mean(polygon), 8, rtol=1e-5)
    assert table.missing_steps[0] == 0


@pytest.mark.parametrize("format_name", GRID_READERS)
def test_the_whole_grid_is_exported_without_a_basin(format_name, output_directory):
    rain = make_gradient_rain()
    table = export(rain, output_directory, format_name)
    path = output_directory / table.file[0]
    grids = GRID_READERS[format_name](path)
    exported_mm = grids.compute_polygon_mean(POLYGON_BY_BASIN["North east"])
    np.testing.assert_allclose(exported_mm, compute_exact_mean(rain, "North east"), rtol=0.015)
    if format_name in ("ras", "geotiff"):
        np.testing.assert_array_equal(grids.depths_mm, rain.values)
        np.testing.assert_array_equal(stormgen.open_rain(path, stamp="end").sel(time=rain.time), rain)


@pytest.mark.parametrize(
    ("format_name", "expected_epsg"), [("dss", 32756), ("ras", 32756), ("geotiff", 4326)]
)
def test_a_geographic_grid_outside_america_gets_a_valid_projection(
    format_name, expected_epsg, output_directory
):
    grid = Grid(151 + np.arange(6) / 10, -34 + np.arange(4) / 10, "EPSG:4326")
    rain = create_rain_array(np.arange(24).reshape(1, 4, 6), ["2020-01-01"], grid)
    table = export(rain, output_directory, format_name)
    grids = GRID_READERS[format_name](output_directory / table.file[0])
    assert grids.crs.to_epsg() == expected_epsg
    assert table.missing_steps[0] == 0
    assert grids.compute_polygon_mean(
        shapely.box(151.29, -33.91, 151.31, -33.89), "EPSG:4326"
    ) == pytest.approx(9)


@pytest.mark.parametrize("format_name", GRID_READERS)
@pytest.mark.parametrize(
    ("x", "y", "crs"),
    [
        (np.arange(0.5, 360), np.arange(20.5, 40), "EPSG:4326"),
        (np.arange(-9, 9) / 10, np.arange(-7, 9) / 10, ROTATED_POLE_CRS),
    ],
)
def test_longitudes_to_360_and_a_rotated_pole_are_exported(
    format_name, x, y, crs, basin_path, output_directory
):
    depths_mm = 20 + np.sin(np.arange(len(y)))[:, None] + np.sin(np.arange(len(x)) / 2)
    rain = create_rain_array(depths_mm[None], ["2020-01-01"], Grid(x, y, crs))
    basin = stormgen.open_basin(basin_path)
    table = export(rain, output_directory, format_name, basin)
    grids = GRID_READERS[format_name](output_directory / table.file[0])
    if grids.crs.is_geographic:
        grids = grids._replace(left=grids.left - 360)
    expected_mm = stormgen.basin_rain(rain, basin).item()
    assert grids.compute_polygon_mean(basin.shapes[0]) == pytest.approx(expected_mm, 0.005)


@pytest.mark.parametrize("format_name", RAIN_FORMATS)
def test_harvey_over_greens_bayou_has_the_reference_depth(format_name, shared, output_directory):
    """An independent calculation gives 113.5 mm in the day ending 27 August 02:00Z."""
    basin = stormgen.open_basin(shared / "basins/P_Greens_Bayou_Watershed.shp")
    rain = stormgen.open_rain(shared / "harvey_2017/mrms_4km/*2017082[67]*")
    to_crs = "EPSG:2278" if format_name in ("ras", "sfincs") else None  # A projection in feet.
    period = {"start": "2017-08-26T02:00", "end": "2017-08-27T02:00Z"}
    table = export(rain, output_directory, format_name, basin, to_crs=to_crs, **period)
    path = output_directory / table.file[0]
    if format_name in GRID_READERS:
        total_mm = GRID_READERS[format_name](path).compute_polygon_mean(basin.shapes[0], basin.crs).sum()
    elif format_name == "swmm":
        total_mm = run_swmm(path, table.start[0], table.end[0] + HOUR).sum().item()
    else:
        total_mm = pd.read_csv(path).depth_mm.sum()
    print(f"{format_name}: {total_mm:.2f} mm")
    assert total_mm == pytest.approx(113.5, 0.005)
