"""The layout of rainfall in a NetCDF file and in a Zarr store."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from stormgen.rainfall.record import CF_ATTRS, DIMS

_MAX_CHUNK_SIDE_CELLS = 512
_MAX_CHUNK_VALUES = 400_000


def _choose_chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Choose chunks of one member and about 1 MB, so that reading one basin or one hour reads little else."""
    row_count, column_count = (
        math.ceil(size / math.ceil(size / _MAX_CHUNK_SIDE_CELLS)) for size in shape[-2:]
    )
    step_count = next(
        count for count in (24, 12, 6, 3, 1) if count * row_count * column_count <= _MAX_CHUNK_VALUES
    )
    return (1, min(step_count, shape[-3]), row_count, column_count)[-len(shape) :]


def _build_rain_attrs(metadata: xr.Dataset) -> dict[str, str]:
    auxiliary_names = [str(name) for name in metadata.data_vars if name != "time_bnds"]
    return CF_ATTRS | {"coordinates": " ".join(auxiliary_names)}


@contextmanager
def open_netcdf_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Any]:
    """Create a NetCDF file, and yield its rainfall variable for assignment by slices."""
    from stormgen.rainfall.chunk_compression import open_chunk_writer  # Defers the import of h5py.

    with netCDF4.Dataset(path, "w") as file:
        dimension_names = DIMS[-len(shape) :]
        for name, size in zip(dimension_names, shape, strict=True):
            file.createDimension(name, size)
        # Byte shuffling breaks up runs of dry cells, so it makes the file neither smaller nor faster.
        file.createVariable(
            "precipitation",
            "f4",
            dimension_names,
            "zlib",
            complevel=1,
            shuffle=False,
            chunksizes=_choose_chunk_shape(shape),
            fill_value=np.nan,
        )
    with open_chunk_writer(path, "precipitation") as writer:
        yield writer


def write_netcdf_metadata(path: Path, metadata: xr.Dataset) -> None:
    metadata.to_netcdf(path, mode="a", engine="netcdf4")
    with netCDF4.Dataset(path, "a") as file:
        file["precipitation"].setncatts(_build_rain_attrs(metadata))


def create_zarr_array(path: Path, shape: tuple[int, ...]) -> Any:
    """Create a Zarr store, and return its empty rainfall array."""
    import zarr  # Slow to import, and seldom needed.

    # GDAL and the NetCDF library read only format 2.
    return zarr.open_group(path, mode="w", zarr_format=2).create_array(
        "precipitation",
        shape=shape,
        chunks=_choose_chunk_shape(shape),
        dtype="float32",
        fill_value=np.nan,
        attributes={"_ARRAY_DIMENSIONS": list(DIMS[-len(shape) :])},
    )


@contextmanager
def open_zarr_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Any]:
    """Create a Zarr store, and yield its rainfall array for assignment by slices."""
    from stormgen.rainfall.writing.local_zarr import LocalZarrWriter  # Defers the import of zarr.

    create_zarr_array(path, shape)
    yield LocalZarrWriter(path / "precipitation")


def write_zarr_metadata(path: Path, metadata: xr.Dataset) -> None:
    import zarr

    zarr.open_array(path / "precipitation", mode="r+").attrs.update(_build_rain_attrs(metadata))
    metadata.to_zarr(path, mode="a", zarr_format=2, consolidated=True)
