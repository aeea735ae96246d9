"""The `frequency` command, and RainyDay parameter files."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
from frequency_records import create_storm_record

import stormgen
from stormgen import Grid, StormGenError, StormGenWarning, open_rain, read_rainyday, storm_table, write_rain
from stormgen.rainfall import create_rain_array

RAINYDAY_PARAMETERS = {
    "SCENARIONAME": "test",
    "RAINPATH": "rain*.nc",
    "CREATECATALOG": "true",
    "DURATION": 24,
    "NSTORMS": 60,
    "TIMESEPARATION": 12,
    "SCENARIOS": "false",
    "AREA_EXTENT": {"LATITUDE_MIN": 30, "LATITUDE_MAX": 30.3, "LONGITUDE_MIN": -96, "LONGITUDE_MAX": -95.4},
    "EXCLUDEMONTHS": [1, 2, 12],
    "INCLUDEYEARS": "2001-2005",
    "RESAMPLING": "empirical",
    "RETURNLEVELS": [2, 10, 100],
    "POINTAREA": "Watershed",
    "WATERSHEDSHP": "basin.geojson",
    "VARIABLES": {"rainname": "precipitation", "latname": "y", "longname": "x"},
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frequency")
    rain, _ = create_storm_record()
    grid = Grid(-95.95 + 0.1 * np.arange(6), 30.05 + 0.1 * np.arange(4), "EPSG:4326")
    write_rain(create_rain_array(rain.values, rain.time.values, grid), directory / "rain.nc")
    boxes = {"=west $a_$": (-95.9, 30.1, -95.8, 30.2), "east": (-95.8, 30.1, -95.7, 30.2)}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shapely.box(*box).__geo_interface__}
        for name, box in boxes.items()
    ]
    (directory / "basin.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return directory


@pytest.fixture
def basin_path(input_directory):
    return input_directory / "basin.geojson"


@pytest.fixture
def run_frequency(cli, input_directory, tmp_path):
    """Return a function that runs the command, and returns its table or, on failure, its error output."""

    def run_command(*args):
        exit_code, _, stderr = cli(
            "frequency", input_directory / "rain.nc", "--out", tmp_path / "out.csv", *args
        )
        return stderr if exit_code else pd.read_csv(tmp_path / "out.csv")

    return run_command


@pytest.fixture
def read_job(input_directory, tmp_path):
    """Return a function that reads `RAINYDAY_PARAMETERS` with overrides. None removes a key."""

    def write_and_read_job(**overrides):
        parameters = RAINYDAY_PARAMETERS | {"MAINPATH": str(input_directory)} | overrides
        parameters = {key: value for key, value in parameters.items() if value is not None}
        (tmp_path / "job.json").write_text(json.dumps(parameters), "utf-8-sig")
        return read_rainyday(tmp_path / "job.json")

    return write_and_read_job


def test_table_has_the_documented_columns_and_return_periods(run_frequency, basin_path):
    table = run_frequency("--basin", basin_path, "--hours", 24, "--method", "pot")
    assert list(table)[:4] == ["return_period_years", "depth_mm", "lower_mm", "upper_mm"]
    assert list(table.return_period_years) == [2, 5, 10, 25, 50, 100, 200, 500]
    assert table.depth_mm.is_monotonic_increasing
    box_table = run_frequency("--box", "-95.9,30.1,-95.7,30.2", "--method", "pot")
    np.testing.assert_allclose(box_table.depth_mm, table.depth_mm, rtol=1e-3)


def test_several_basins_and_durations_with_every_output(run_frequency, basin_path, tmp_path):
    storms_path = tmp_path / "storms.csv"
    areal_path = tmp_path / "areal.csv"
    figure_path = tmp_path / "curves.png"
    outputs = [
        "--storms-out",
        storms_path,
        "--areal-out",
        areal_path,
        "--areas",
        "300",
        "--figure",
        figure_path,
    ]
    table = run_frequency("--basin", basin_path, "--by", "name", "--hours", "3,24", *outputs)
    assert table.groupby(["basin", "duration_h"]).size().tolist() == [8] * 4
    assert set(table.basin) == {"'=west $a_$", "east"}
    assert set(table.top_storm) <= set(pd.read_csv(storms_path).storm)
    assert (pd.read_csv(areal_path).query("area_km2 > 299").reduction_factor < 1).all()
    assert figure_path.read_bytes().startswith(b"\x89PNG")
    point_table = run_frequency("--point", "-95.8,30.1")
    np.testing.assert_allclose(point_table.depth_mm, table.depth_mm[-8:], rtol=2e-3)


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
def test_basin_and_domain_may_be_paths_or_geometries(run_frequency, input_directory, basin_path):
    expected = run_frequency("--basin", basin_path, "--bbox", "-96,30,-95.5,30.3")
    rain = open_rain(input_directory / "rain.nc")
    domain = shapely.box(-96, 30, -95.5, 30.3)
    for basin in (basin_path, shapely.box(-95.9, 30.1, -95.7, 30.2)):
        table = stormgen.rainfall_frequency(rain, basin, domain=domain).table
        np.testing.assert_allclose(table.depth_mm, expected.depth_mm, rtol=1e-3)


@pytest.mark.parametrize(
    ("args", "expected_text"),
    [
        ("--method gev", "--method is 'gev'; expected 'generated', 'sst' or 'pot'"),
        (
            "--scenarios 500",
            "--scenarios sets the size of a file that was not requested; give --scenarios-out",
        ),
        ("--scenarios-out storms.csv", "NetCDF or Zarr"),
        ("--simulated-out years.nc", "give --realizations"),
        ("--simulated-out years.nc --realizations 500", "expected 5 to 1,000"),
        ("--realizations 5 --method pot", "--realizations applies to transposed storms"),
        ("--hours 0", "--hours is 0"),
        ("--hours 1.5", "whole number"),
        ("--hours day", "--hours day is not a list of numbers"),
        ("--return-periods 1", "over 1"),
        ("--exclude-months 11-3", "ascending ranges"),
        ("--exclude 1999-01-01", "--exclude 1999-01-01 contains no hour"),
        ("--years 2001-2003", "need five"),
        ("--years 1990", "need five"),
        ("--box 1,2,3,4", "give one of"),
        ("--bbox -95.6,30,-95.4,30.4", "not inside the domain"),
        ("--bbox -96,30,-95,31 --method pot", "applies to transposed storms"),
        pytest.param(
            "--storms 1000000" + "".join(f" --hours {hours}" for hours in range(1, 500)),
            "over the limit",
            id="too many depths",
        ),
        ("--areas 100", "--areas adds rows to a table that was not requested; give --areal-out"),
        ("--figure curve.doc", ".png"),
        ("--ddf-out ddf.doc", "neither a table nor an image"),
        ("--warming 20", "--warming is 20; expected -10 to 10"),
        ("--exclude-storms 3", "the rain is a continuous record; give dates with --exclude"),
        ("--rescale absent.tif", "absent.tif"),
    ],
)
def test_invalid_request_prints_one_line_and_preserves_the_output(
    run_frequency, tmp_path, args, expected_text
):
    (tmp_path / "out.csv").write_text("before")
    stderr = run_frequency("--point", "-95.85,30.15", "--overwrite", *args.split())
    assert expected_text in stderr
    assert stderr.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_ddf_and_idf_tables_have_a_row_for_each_duration(run_frequency, basin_path, tmp_path):
    outputs = ["--ddf-out", tmp_path / "ddf.csv", "--ddf-out", tmp_path / "ddf.png"]
    outputs += ["--idf-out", tmp_path / "idf.csv"]
    table = run_frequency("--basin", basin_path, "--hours", "24,1,6", "--warming", 2, *outputs)
    np.testing.assert_allclose(table.aep, 1 / table.return_period_years)
    np.testing.assert_allclose(table.depth_mm, 1.07**2 * table.present_depth_mm, atol=1e-3)
    expected_mm = table.query("return_period_years == 100").depth_mm.to_numpy()
    ddf = pd.read_csv(tmp_path / "ddf.csv")
    assert ddf.duration_h.tolist() == [1, 6, 24]
    np.testing.assert_array_equal(ddf["100_year_mm"], expected_mm)
    idf = pd.read_csv(tmp_path / "idf.csv")
    np.testing.assert_allclose(idf["100_year_mm_h"], expected_mm / [1, 6, 24], atol=1e-3)
    assert (tmp_path / "ddf.png").read_bytes().startswith(b"\x89PNG")


def test_output_cannot_replace_an_input(run_frequency, basin_path):
    assert "would replace the input" in run_frequency("--basin", basin_path, "--storms-out", basin_path)


def test_rainyday_file_gives_the_same_curve_as_equivalent_options(run_frequency, read_job, basin_path):
    assert not read_job().not_honoured
    job = read_job(ROTATIONANGLE="-10,10,5", EXCLUDESTORMS=[3], NYEARS=500, DURATON=6)
    assert set(job.not_honoured) == {"ROTATIONANGLE", "EXCLUDESTORMS", "DURATON"}
    with pytest.warns(StormGenWarning) as caught_warnings:
        table = job.run().table
    assert any("ROTATIONANGLE" in str(warning.message) for warning in caught_warnings)
    options = (
        "--storms 60 --separation-hours 12 --no-duration-correction --bbox -96,30,-95.4,30.3 "
        "--exclude-months 12,1-2 --counts observed --return-periods 2,10,100 --method sst"
    )
    expected = run_frequency("--basin", basin_path, *options.split())
    np.testing.assert_allclose(table.depth_mm, expected.depth_mm, atol=1e-3)
    assert table.season[0] == "seasonal: 1 Mar to 30 Nov"


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"DURATION": None}, "has no DURATION"),
        ({"POINTAREA": "grid"}, "has no POINTLON"),
        ({"RESAMPLING": "negbinom"}, "RESAMPLING 'negbinom' cannot be honoured"),
        ({"duration": 6}, "given twice"),
    ],
)
def test_invalid_rainyday_file_names_the_key(read_job, overrides, expected_text):
    with pytest.raises(StormGenError, match=expected_text):
        read_job(**overrides)


def test_scenarios_and_simulated_years_are_written(run_frequency, basin_path, tmp_path):
    outputs = ["--scenarios-out", tmp_path / "storms.nc", "--simulated-out", tmp_path / "years.nc"]
    options = "--scenarios 100 --realizations 4 --simulated-years 50 --return-threshold 10"
    table = run_frequency("--basin", basin_path, *outputs, *options.split()).set_index("return_period_years")
    assert 50 < len(open_rain(tmp_path / "storms.nc")) <= 100
    simulated = storm_table(open_rain(tmp_path / "years.nc"))
    assert simulated.groupby("realization").size().tolist() == [5] * 4
    assert "rate_per_year" not in simulated
    mean_10_year_mm = simulated.query("return_period_years == 10").basin_depth_mm.mean()
    assert mean_10_year_mm == pytest.approx(table.simulated_mm[10], abs=1e-3)
    assert table.simulated_mm.loc[100:].isna().all()


def test_rainyday_job_writes_its_realizations_and_scenarios(read_job, tmp_path):
    job = read_job(SCENARIOS="true", NYEARS=40, NREALIZATIONS=3, RETURNTHRESHOLD=10, NPERYEAR=1)
    assert set(job.not_honoured) == {"SCENARIOS"}
    with pytest.warns(StormGenWarning) as caught_warnings:
        table = job.run(scenarios_out=tmp_path / "years.nc").table
    assert not any("SCENARIOS" in str(warning.message) for warning in caught_warnings)
    assert len(open_rain(tmp_path / "years.nc")) == 3 * 4
    assert table.simulated_mm[0] == pytest.approx(table.depth_mm[0], rel=0.15)
