"""Time each product from files to basin rain, against its library only decoding the same files.

Usage: python benchmarks/read_speed.py [DATA] [PRODUCT ...]. DATA defaults to ../shared/data.
A product with one sample is copied to consecutive hours. Times are CPU seconds, the best of three.
"""

import gzip
import io
import shutil
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import netCDF4
import numpy as np
import rasterio
import shapely
from PIL import Image

import stormgen
from stormgen.rainfall import Basin, Grid
from stormgen.rainfall.grid import create_equal_area_crs
from stormgen.readers.grib_messages import read_messages

TARGET_RATIO = 1.5
BASIN_AREA_KM2 = 550
REPEAT_COUNT = 3
HOUR = timedelta(hours=1)


def list_hours(hour_count: int) -> list[datetime]:
    return [datetime(2020, 6, 1) + index * HOUR for index in range(hour_count)]


def encode_grib2_time(timestamp: datetime) -> bytes:
    return struct.pack(">H5B", *timestamp.timetuple()[:6])


def copy_grib(sample_path: Path, directory: Path, hour_count: int) -> None:
    (message,) = read_messages(sample_path)
    is_gzipped = sample_path.suffix == ".gz"
    sample = gzip.decompress(sample_path.read_bytes()) if is_gzipped else sample_path.read_bytes()
    for hour in list_hours(hour_count):
        if message.edition == 1:
            content = sample[:20] + bytes([hour.year - 2000, hour.month, hour.day, hour.hour]) + sample[24:]
        else:
            content = sample.replace(
                encode_grib2_time(message.reference_time.item()), encode_grib2_time(hour), 1
            )
            if message.window:
                _, end_time = message.window
                content = content.replace(
                    encode_grib2_time(end_time.item()), encode_grib2_time(hour + HOUR), 1
                )
        if is_gzipped:
            (directory / f"{hour:%d%H}.grib2.gz").write_bytes(gzip.compress(content, 1))
        else:
            (directory / f"{hour:%d%H}.grib2").write_bytes(content)


def copy_radolan(sample_path: Path, directory: Path, hour_count: int) -> None:
    sample = gzip.decompress(sample_path.read_bytes())
    for hour in list_hours(hour_count):
        content = f"RW{hour:%d%H}5010000{hour:%m%y}".encode() + sample[17:]
        (directory / f"{hour:%d%H}-bin.gz").write_bytes(gzip.compress(content, 4))


def copy_odim(sample_path: Path, directory: Path, hour_count: int) -> None:
    """Patch the times in place, since they are plain text and the NetCDF library cannot write ODIM."""
    placeholder = b"ZZZZZZ\0"
    sample = sample_path.read_bytes().replace(b"010000\0", placeholder)
    for hour in list_hours(hour_count):
        content = sample.replace(b"000000\0", f"{hour:%H}0000\0".encode())
        content = content.replace(placeholder, f"{hour.hour + 1:02}0000\0".encode())
        (directory / f"{hour:%d%H}{sample_path.suffix}").write_bytes(content)


def copy_netcdf(sample_path: Path, directory: Path, hour_count: int) -> None:
    for hour in list_hours(hour_count):
        path = shutil.copyfile(sample_path, directory / f"{hour:%d%H}{sample_path.suffix}")
        with netCDF4.Dataset(path, "a") as file:
            file["time"][:] += 3600 * hour.hour


def copy_dss(sample_path: Path, directory: Path, hour_count: int) -> None:
    from hecdss import HecDss

    HecDss.set_global_debug_level(0)
    source_path = shutil.copyfile(sample_path, directory / ".sample.dss")
    with HecDss(str(source_path)) as source, HecDss(str(directory / "a.dss")) as destination:
        record = source.get(source.get_catalog().uncondensed_paths[0])
        for hour in list_hours(hour_count):
            record.id = f"/SHG/A/PRECIPITATION/{hour:%d%b%Y:%H}00/{hour:%d%b%Y}:{hour.hour + 1:02}00/B/"
            destination.put(record)


def decode_with_pillow(path: Path) -> None:
    content = gzip.decompress(path.read_bytes())
    np.asarray(Image.open(io.BytesIO(content[content.find(b"\x89PNG") :])))


def decode_with_gdal(path: Path) -> None:
    with rasterio.open(path) as file:
        file.read()


def decode_with_netcdf4(variable_name: str, path: Path) -> None:
    with netCDF4.Dataset(path) as file:
        file[variable_name][:]


def decode_with_numpy(path: Path) -> None:
    _, _, data = gzip.decompress(path.read_bytes()).partition(b"\x03")
    words = np.frombuffer(data, "<u2")
    np.where(words & 0x2000, np.nan, (words & 0xFFF) * np.float32(0.1))


def decode_with_hecdss(path: Path) -> None:
    from hecdss import HecDss

    with HecDss(str(path)) as file:
        for pathname in file.get_catalog().uncondensed_paths:
            file.get(pathname)


class BenchmarkCase(NamedTuple):
    """A product's files under DATA, its library's decoder, and how to copy a single sample to more hours."""

    pattern: str
    decode_file: Callable[[Path], None]
    copy_sample: Callable[[Path, Path, int], None] | None = None
    hour_count: int = 0


CASE_BY_PRODUCT = {
    "mrms": BenchmarkCase("formats/mrms/*.gz", decode_with_pillow, copy_grib, 12),
    "hrrr": BenchmarkCase("formats/hrrr/hrrr_apcp_f1.grib2", decode_with_gdal, copy_grib, 24),
    "stage4-grib1": BenchmarkCase("formats/stage4/ST4*", decode_with_gdal, copy_grib, 24),
    "stage4-grib2": BenchmarkCase("formats/stage4/*01h.grb2", decode_with_gdal, copy_grib, 48),
    "aorc": BenchmarkCase("formats/aorc/*.nc4", partial(decode_with_netcdf4, "APCP_surface"), copy_netcdf, 4),
    "imerg": BenchmarkCase("harvey_2017/imerg/*", partial(decode_with_netcdf4, "precipitation")),
    "radolan": BenchmarkCase("formats/radolan/*1408*", decode_with_numpy, copy_radolan, 96),
    "odim": BenchmarkCase(
        "formats/odim/*", partial(decode_with_netcdf4, "dataset1/data1/data"), copy_odim, 12
    ),
    "dss": BenchmarkCase("formats/dss/mrms.dss", decode_with_hecdss, copy_dss, 744),
    "geotiff": BenchmarkCase("harvey_2017/mrms_4km/*.tif", decode_with_gdal),
    "cf": BenchmarkCase("germany_2019/*0[67]0[1-4].nc", partial(decode_with_netcdf4, "precipitation")),
}


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_read_times(paths: list[Path], decode_file: Callable[[Path], None]) -> tuple[float, float]:
    """Return the library's and StormGen's CPU seconds, for a circular basin at the centre of the grid."""
    rain = stormgen.open_rain(paths)
    assert rain["present"].sum() >= len(paths) / 2, "the copies should contain different hours"
    radius_m = 1000 * (BASIN_AREA_KM2 / np.pi) ** 0.5
    basin_crs = create_equal_area_crs(*Grid.from_rain(rain).centre)
    basin = Basin((shapely.Point(0, 0).buffer(radius_m),), basin_crs)

    def decode_files() -> None:
        for path in paths:
            decode_file(path)

    def compute_basin_rain() -> None:
        stormgen.basin_rain(stormgen.open_rain(paths, read_ahead=True), basin)

    library_times_s = []
    stormgen_times_s = []
    for _ in range(REPEAT_COUNT):
        library_times_s.append(measure_cpu_seconds(decode_files))
        stormgen_times_s.append(measure_cpu_seconds(compute_basin_rain))
    return min(library_times_s), min(stormgen_times_s)


def main(args: list[str]) -> None:
    products = [arg for arg in args if arg in CASE_BY_PRODUCT] or list(CASE_BY_PRODUCT)
    directories = [Path(arg) for arg in args if arg not in CASE_BY_PRODUCT]
    data_directory = directories[0] if directories else Path(__file__).resolve().parents[2] / "shared/data"
    print(f"| Product | Files | Library, s | StormGen, s | Ratio (target {TARGET_RATIO}) |")
    print("|---|---|---|---|---|")
    for product in products:
        case = CASE_BY_PRODUCT[product]
        with tempfile.TemporaryDirectory() as temporary_directory:
            paths = sorted(data_directory.glob(case.pattern))
            if case.copy_sample:
                case.copy_sample(paths[0], Path(temporary_directory), case.hour_count)
                paths = sorted(Path(temporary_directory).glob("[!.]*"))
            library_s, stormgen_s = measure_read_times(paths, case.decode_file)
        ratio = stormgen_s / library_s
        print(f"| {product} | {len(paths)} | {library_s:.2f} | {stormgen_s:.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
