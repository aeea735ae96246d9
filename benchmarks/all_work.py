"""The worker process of all.py, which creates its inputs and times its baselines.

It runs in all.py's temporary directory, where data/ is a link to DATA.
Usage: all_work.py inputs COMMAND_ARGUMENT ..., or all_work.py baseline NAME SIZE.
"""

import re
import sys
import warnings
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import read_speed
import shapely
from all_features import CANCE_DIRECTORY, GREENS_BASIN, HARVEY_DIRECTORY, HARVEY_RADAR
from export_speed import write_storms
from frequency_rainyday import RAINYDAY_READS
from speed import measure_seconds, run_python

import stormgen
from stormgen import rivals
from stormgen.rainfall import Grid, create_rain_array
from stormgen.rainfall.grid import create_equal_area_crs
from stormgen.rivals.perturbed import create_rainfarm
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.study.synthetic_rain import write_synthetic_record

POND_KEYS = 'name = "Pond"\nvolume_m3 = 6e6\noutlet_m3s = 200\n'
FIRST_DAY_INDEX = 9  # 10 June, the start of a wet week.


def link_files(directory: Path, files: list[Path]) -> None:
    directory.mkdir()
    for file in files:
        (directory / file.name).symlink_to(file.resolve())


def link_radar_days(directory: Path, day_count: int) -> None:
    files = sorted(Path("data/germany_2019").glob("*.nc"))
    link_files(directory, files[FIRST_DAY_INDEX : FIRST_DAY_INDEX + day_count])


def link_imerg_hours(directory: Path, hour_count: int) -> None:
    half_hourly_files = sorted(Path(HARVEY_DIRECTORY, "imerg").iterdir())
    link_files(directory, half_hourly_files[: 2 * hour_count])


def link_iowa_storms(directory: Path, storm_count: int) -> None:
    link_files(directory, sorted(Path("data/heavy_storms/iowa").glob("*.nc"))[:storm_count])


def write_gauges(path: Path, gauge_count: int) -> None:
    """Write hourly readings at random cells of the radar that has IMERG's grid."""
    radar = stormgen.open_rain(HARVEY_RADAR)[:48].load()
    cells = np.random.default_rng(0).permutation(np.argwhere(radar.notnull().all("time").values))
    tables = [radar[:, row, column].to_dataframe("depth_mm") for row, column in cells[:gauge_count]]
    readings = pd.concat(tables).rename(columns={"y": "latitude", "x": "longitude"})
    readings[["latitude", "longitude", "depth_mm"]].to_csv(path)


def write_radar_tile(hours: slice, path: Path, _: int) -> None:
    """Write `hours` of the first two days, on 128 × 128 cells of 3 km."""
    days = stormgen.open_rain(ensure_input("days2"))
    stormgen.write_rain(stormgen.convert(days[hours], 3)[:, 60:188, 110:238], path)


def write_coarse_rain(path: Path, hour_count: int) -> None:
    """Write 23 × 25 cells of 8 km, which downscale to the paper's 184 × 200.

    The six wettest hours are repeated, since dry hours take no time to downscale.
    """
    day = stormgen.convert(stormgen.open_rain(ensure_input("days1"))[:, 300:484, 400:600], 8).load()
    wettest_indices = np.argsort(-np.nansum(day.values, (1, 2)))[:6]
    depths_mm = np.nan_to_num(day.values[wettest_indices])[np.arange(hour_count) % 6]
    times = pd.date_range("2019-06-10", periods=hour_count, freq="h")
    stormgen.write_rain(create_rain_array(depths_mm, times, Grid.from_rain(day)), path)


def write_peaks(path: Path, storm_count: int) -> None:
    columns = {
        "peak_m3s": np.random.default_rng(0).gumbel(200, 60, storm_count),
        "weight": 1 / storm_count,
        "rate_per_year": 1 / storm_count,
        "observed_years": 20,
        "format": 1,
    }
    pd.DataFrame(columns).to_csv(path, index_label="member")


def write_grib_files(directory: Path, hour_count: int) -> None:
    directory.mkdir()
    read_speed.copy_grib(min(Path("data/formats/mrms").glob("*.gz")), directory, hour_count)


def write_climate(path: Path, years: int) -> None:
    write_synthetic_record(path, Grid.create_centred((12, 16), 6, create_equal_area_crs(-30, 30)), years, 7)


def write_climate_catalog(path: Path, years: int) -> None:
    stormgen.build_catalog(stormgen.open_rain(ensure_input(f"climate{years}.nc")), path, cell_km=6)


def write_transposed_storms(path: Path, storm_count: int) -> None:
    stormgen.augment(ensure_input("german"), storm_count, method="sst", out=path).close()


def write_study_file(path: Path, years: int) -> None:
    rain_path = ensure_input(f"climate{years}.nc")
    basin_path = ensure_input("basin.geojson")
    path.write_text(
        f'[rain]\nfiles = "{rain_path}"\n[basin]\nfile = "{basin_path}"\n[[flood.ponds]]\n{POND_KEYS}'
    )


# The prefix of an input's name -> the function that writes it, given its path and the number in its name.
INPUT_WRITERS = {
    "days": link_radar_days,
    "imerg": link_imerg_hours,
    "iowa": link_iowa_storms,
    "gauges": write_gauges,
    "german": lambda path, _: stormgen.build_catalog(stormgen.open_rain(ensure_input("days8")), path),
    "transposed": write_transposed_storms,
    "climate": write_climate,
    "episodes": write_climate_catalog,
    "basin": lambda path, _: path.write_text(shapely.to_geojson(shapely.box(-30.1, 29.9, -29.9, 30.1))),
    "model": lambda path, _: path.write_text(f'basin = "{GREENS_BASIN}"\n[[ponds]]\n{POND_KEYS}'),
    "cance": lambda path, _: path.write_text(f'basin = "{CANCE_DIRECTORY}/basin.geojson"\n'),
    "storms": write_storms,
    "history": partial(write_radar_tile, slice(18, 24)),
    "observed": partial(write_radar_tile, slice(None)),
    "coarse": write_coarse_rain,
    "peaks": write_peaks,
    "grib": write_grib_files,
    "study": write_study_file,
}
INPUT_NAME_PATTERN = re.compile(rf"(?P<prefix>{'|'.join(INPUT_WRITERS)})(?P<size>\d*)(\.\w+)?")


def ensure_input(name: str) -> Path:
    """Return the path of the input `name`, and create it if it does not exist."""
    path = Path(name)
    if not path.exists():
        match = INPUT_NAME_PATTERN.fullmatch(name)
        INPUT_WRITERS[match["prefix"]](path, int(match["size"] or 0))
    return path


def measure_netcdf_decoding(files: list[Path], variable_name: str = "precipitation") -> float:
    """Return the seconds to read `files` with netCDF4 alone, at most a year at a time."""

    def read_files() -> None:
        for path in files:
            with netCDF4.Dataset(path) as dataset:
                variable = dataset[variable_name]
                for start_index in range(0, len(variable), HOURS_PER_YEAR):
                    variable[start_index : start_index + HOURS_PER_YEAR]

    return measure_seconds(read_files)


def measure_grib_decoding(hour_count: int) -> float:
    paths = Path(f"grib{hour_count}").iterdir()
    return sum(measure_seconds(partial(read_speed.decode_with_pillow, path)) for path in paths)


def estimate_rainyday_seconds(_: int) -> float:
    return RAINYDAY_READS * measure_netcdf_decoding(sorted(Path("rainyday/rain").glob("*.nc")), "precrate")


def measure_paper_network(network: str) -> float:
    """Return the seconds for one member or field, with random weights. The result is cached in a file."""
    cache_path = Path(f"{network}.seconds")
    if not cache_path.exists():
        cache_path.write_text(run_python(Path("data").resolve().parent / "speed/paper_cost.py", network))
    return float(cache_path.read_text())


def measure_steps_nowcast() -> float:
    nowcast = rivals.steps_nowcast()
    history_mm = stormgen.open_rain("history.nc").values
    return measure_seconds(lambda: nowcast(history_mm, 24, np.random.default_rng(0)))


def measure_rainfarm(hour_count: int) -> float:
    downscaled = create_rainfarm(8)(stormgen.open_rain(f"coarse{hour_count}.nc").load())
    return measure_seconds(downscaled.load)


# Name -> seconds for a given input size. Slow baselines are timed for one member or field, and scaled.
BASELINES = {
    "read_days": lambda size: measure_netcdf_decoding(sorted(Path(f"days{size}").iterdir())),
    "read_climate": lambda size: measure_netcdf_decoding([Path(f"climate{size}.nc")]),
    "read_storms": lambda size: measure_netcdf_decoding([Path(f"storms{size}.nc")]),
    "read_grib": measure_grib_decoding,
    "rainyday": estimate_rainyday_seconds,
    "paper_generator": lambda size: size * measure_paper_network("stormgen"),
    "paper_downscaler": lambda size: size * measure_paper_network("precipdiff"),
    "steps": lambda size: size * measure_steps_nowcast(),
    "rainfarm": measure_rainfarm,
}


def main() -> None:
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    match sys.argv[1:]:
        case ["baseline", name, size]:
            print(BASELINES[name](int(size)))
        case ["inputs", *arguments]:
            for argument in arguments:
                # Without a size, "study" is the name of the command.
                if INPUT_NAME_PATTERN.fullmatch(argument) and argument != "study":
                    ensure_input(argument)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
