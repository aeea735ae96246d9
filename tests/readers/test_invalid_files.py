"""Truncated, mislabelled and oversized files, and directories that contain more than rain."""

import gzip
import re
import shutil
import struct
import zipfile

import netCDF4
import numcodecs
import numpy as np
import pytest
from helpers import make_rain
from rain_files import (
    DEPTHS_MM,
    create_cf_dataset,
    create_lambert_grid,
    encode_grib2,
    encode_mrms,
    encode_radolan,
    encode_stage4_grib1,
    save_netcdf,
    write_file,
    write_imerg,
    write_odim,
)

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall import convert, write_rain
from stormgen.rainfall.decoding.cf import unpack_values
from stormgen.readers import open_basin, open_rain
from stormgen.runtime import write_directory_atomically

# File name -> a function that returns valid content, given a directory for hidden temporary files.
BINARY_FILE_FACTORIES = {
    "a.grib2": lambda _: encode_grib2(DEPTHS_MM[0], grid=create_lambert_grid()),
    "mrms.grib2": lambda _: encode_mrms(DEPTHS_MM[0]),
    "a.grib2.gz": lambda _: gzip.compress(encode_mrms(DEPTHS_MM[0]), mtime=0),
    "ST4.2001010100.06h": lambda _: encode_stage4_grib1(DEPTHS_MM[0]),
    "raa01-dwd---bin": lambda _: encode_radolan(np.zeros((900, 900))),
}
FILE_FACTORIES = BINARY_FILE_FACTORIES | {
    "a.h5": lambda directory: write_odim(directory / ".a", np.ones((2, 3))).read_bytes(),
    "a.HDF5": lambda directory: write_imerg(
        directory, DEPTHS_MM[0], "2020-06-01", filename=".a"
    ).read_bytes(),
    "a.nc": lambda directory: save_netcdf(
        create_cf_dataset(), directory / ".a", format="NETCDF3_CLASSIC"
    ).read_bytes(),
}


@pytest.mark.parametrize("filename", FILE_FACTORIES)
def test_truncated_or_empty_file_gives_one_line_error(tmp_path, cli, filename):
    content = FILE_FACTORIES[filename](tmp_path)
    for length in (0, 3, 30, len(content) // 2, len(content) - 8):
        write_file(tmp_path / filename, content[:length])
        exit_code, _, stderr = cli("info", tmp_path)
        assert exit_code == 1
        assert re.fullmatch(rf"Error: .*{filename}.*; .*copy it again\.\n", stderr)


@pytest.mark.parametrize("filename", BINARY_FILE_FACTORIES)
@pytest.mark.filterwarnings("ignore::stormgen.errors.StormGenWarning")
def test_corrupted_header_is_read_or_raises_stormgen_error(tmp_path, filename):
    content = BINARY_FILE_FACTORIES[filename](tmp_path)
    header_bytes = min(len(content), 100 if filename.endswith("-bin") else 300)
    rng = np.random.default_rng(0)
    error_count = 0
    for _ in range(80):
        corrupted = bytearray(content)
        for index in rng.integers(header_bytes, size=rng.integers(1, 3)):
            corrupted[index] = rng.choice([0, 255, ord("9"), rng.integers(256)])
        try:
            open_rain(write_file(tmp_path / filename, corrupted)).load()
        except StormGenError as error:
            assert filename in str(error)
            assert "\n" not in str(error)
            error_count += 1
    assert error_count > 10


def test_corrupted_png_data_is_rejected(tmp_path):
    content = bytearray(encode_mrms(DEPTHS_MM[0]))
    content[content.find(b"IDAT") + 15] ^= 1
    with pytest.raises(StormGenError, match="damaged"):
        open_rain(write_file(tmp_path / "a", content)).load()


def test_web_pages_and_archives_are_identified(tmp_path):
    with pytest.raises(StormGenError, match=r"a\.grib2: .*web page"):
        open_rain(write_file(tmp_path / "a.grib2", b"<!DOCTYPE html><p>Too many requests"))
    directory = tmp_path / "hours"
    directory.mkdir()
    for hour in (1, 2):
        write_file(directory / f"{hour}.grib2", encode_mrms(DEPTHS_MM[hour], f"2020-06-01T0{hour}:00"))
    for archive_format in ("zip", "tar", "gztar"):
        archive = shutil.make_archive(tmp_path / "all", archive_format, directory)
        with pytest.raises(StormGenError, match="archive"):
            open_rain(archive)
        shutil.move(archive, directory / f".{archive_format}")
    (directory / ".tar").rename(directory / "all.tar")
    with pytest.warns(StormGenWarning, match="all.tar is an archive"):
        assert len(open_rain(directory)) == 2


def test_zip_with_corrupted_central_directory_is_named(tmp_path):
    path = tmp_path / "hour.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("hour.grib2", b"GRIB" * 50)
    path.write_bytes(path.read_bytes().replace(b"PK\x01\x02", b"PK\x00\x00"))
    with pytest.raises(StormGenError, match=r"hour.zip.*damaged"):
        open_rain(tmp_path)


@pytest.mark.parametrize("netcdf_format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("retained_fraction", [0, 0.6, 0.97])
def test_truncated_netcdf_is_named(tmp_path, netcdf_format, retained_fraction):
    dataset = create_cf_dataset(np.tile(DEPTHS_MM, (200, 1, 1)))
    path = save_netcdf(dataset, tmp_path / "a.nc", format=netcdf_format)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(StormGenError, match=r"a\.nc.*copy it again"):
        open_rain(tmp_path).load()


def test_grid_mismatch_names_both_files(tmp_path):
    write_file(tmp_path / "a.grib2", encode_mrms(DEPTHS_MM[0]))
    write_file(tmp_path / "b.grib2", encode_grib2(DEPTHS_MM[0], "2020-06-02", grid=create_lambert_grid()))
    with pytest.raises(StormGenError, match=r"b\.grib2 .* not on the grid of .*a\.grib2"):
        open_rain(tmp_path)


@pytest.mark.parametrize("shape", [(1, 10**6, 10**6), (10**9, 2, 2), (1, 10**9, 2)])
def test_oversized_netcdf_is_rejected_before_reading(tmp_path, shape):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in zip(("time", "lat", "lon"), shape, strict=True):
            file.createVariable(name, "f8", file.createDimension(name, size), chunksizes=[1])
        file.createVariable("rain", "f4", ("time", "lat", "lon"), chunksizes=[1, 1, 1])
    with pytest.raises(StormGenError, match="limit"):
        open_rain(tmp_path)


def test_oversized_grib_grid_is_rejected(tmp_path):
    content = encode_grib2(DEPTHS_MM[0])
    content = content.replace(struct.pack(">II", 4, 3), struct.pack(">II", 60_000, 60_000))
    content = content.replace(struct.pack(">I", 12), struct.pack(">I", 60_000**2), 1)
    with pytest.raises(StormGenError, match="limit"):
        open_rain(write_file(tmp_path / "a", content))


def test_oversized_period_is_rejected(tmp_path):
    messages = [encode_grib2(DEPTHS_MM[0], run_time, (0, 5)) for run_time in ("1800-01-01", "2020-06-01")]
    with pytest.raises(StormGenError, match="limit"):
        open_rain(write_file(tmp_path / "a", b"".join(messages)))


def test_oversized_compressed_files_are_rejected(tmp_path, monkeypatch):
    for module in ("readers.compression", "rainfall.polygons"):
        monkeypatch.setattr(f"stormgen.{module}.MAX_UNZIPPED_BYTES", 10_000)
    content = encode_grib2(DEPTHS_MM[0]) + bytes(20_000)
    zip_path = tmp_path / "a.zip"
    with zipfile.ZipFile(zip_path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.shp", content)
    gzip_path = write_file(tmp_path / "b", gzip.compress(content))
    for open_function, path in ((open_basin, zip_path), (open_rain, zip_path), (open_rain, gzip_path)):
        with pytest.raises(StormGenError, match="unzips to over"):
            open_function(path)


@pytest.mark.parametrize("is_stormgen_input", [False, True])
def test_outputs_in_the_input_directory_are_skipped(tmp_path, is_stormgen_input):
    if is_stormgen_input:
        write_rain(make_rain(DEPTHS_MM), tmp_path / "a.nc")
    else:
        save_netcdf(create_cf_dataset(), tmp_path / "a.nc")
    for name in ("storms.nc", "storms.zarr"):
        write_rain(make_rain(DEPTHS_MM[None]), tmp_path / name)
    with write_directory_atomically(tmp_path / "catalog") as directory:
        write_rain(make_rain(DEPTHS_MM + 1), directory / "b.nc")
    with pytest.warns(StormGenWarning, match=r"storms\.nc and \d more"):
        if not is_stormgen_input:
            for _ in range(2):  # The second conversion finds the output of the first.
                write_rain(convert(open_rain(tmp_path), 5), tmp_path / "tile.nc")
        np.testing.assert_array_equal(open_rain(tmp_path), DEPTHS_MM)
    assert "member" in open_rain(tmp_path / "storms.*").dims
    np.testing.assert_array_equal(open_rain(tmp_path / "catalog"), DEPTHS_MM + 1)


@pytest.mark.filterwarnings("ignore:The Pickle codec is deprecated")  # The test must write such a store.
def test_zarr_store_is_never_unpickled(tmp_path):
    # A text variable, since Zarr itself rejects pickled numbers.
    dataset = create_cf_dataset().assign_coords(note=np.array(["text"], object))
    encoding = {"note": {"compressors": [numcodecs.Pickle()]}}
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding=encoding)
    with pytest.raises(StormGenError, match="arbitrary code"):
        open_rain(tmp_path / "a.zarr", stamp="end")


def test_missing_value_outside_packed_range_does_not_mask_dry_cells():
    attrs = {"missing_value": np.float32(1e20), "_FillValue": 32767}
    np.testing.assert_array_equal(unpack_values(np.int16([0, 25, 32767]), attrs), [0, 25, np.nan])


def test_error_message_preserves_case_of_product_name(tmp_path):
    content = encode_radolan(np.zeros((900, 900)), product="RX")
    with pytest.raises(StormGenError, match=": RADOLAN RX is not"):
        open_rain(write_file(tmp_path / "a-bin", content))
