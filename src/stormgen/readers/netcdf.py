"""Index and read NetCDF and HDF5 files."""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf_axes import StoredVariable
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.readers import knmi, odim
from stormgen.readers.compression import is_compressed, open_decompressed
from stormgen.readers.dataset_indexing import add_member_coords, index_dataset
from stormgen.readers.dataset_view import DatasetView
from stormgen.readers.unwritten_chunks import ChunkMap
from stormgen.runtime.threads import LIBRARY_LOCK

_MIN_VALUES_TO_REOPEN = 2**17  # A smaller variable is read faster from a file that is already open.
_NETCDF_FILTERS = ("szip", "zstd", "bzip2", "blosc")


def read_netcdf(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index a file with netCDF4 directly: xarray takes several times as long, and there may be thousands."""
    reader = _NetcdfReader(path.absolute())
    with reader.open_for_indexing() as file:
        if odim.is_odim(file):
            return odim.read_odim(str(path), file, reader, options)
        if knmi.is_knmi(file):
            return knmi.read_knmi(str(path), file, reader, options)
        group = _find_gridded_group(file) or file
        if group is not file:
            reader.group_prefix = f"{group.path}/"
        if file.data_model.startswith("NETCDF3") and not reader.is_compressed:
            _check_netcdf3_length(path, file)
        if file.disk_format == "HDF5" and not reader.is_compressed:
            reader.h5py_variable_shapes = {
                name: variable.shape for name, variable in group.variables.items() if _can_use_h5py(variable)
            }
        if file.disk_format == "HDF5":
            reader.unfilled_variable_shapes = {
                name: variable.shape
                for name, variable in group.variables.items()
                if variable.ndim >= 2 and variable.size and variable.get_fill_value() is None
            }
        variables = _LazyVariables(file.variables | group.variables)
        segments = index_dataset(DatasetView(str(path), variables, file.__dict__, reader), options)
        if options.before_close:
            segments = [options.before_close(segment) for segment in segments]
    return add_member_coords(segments, partial(xr.open_dataset, path, engine="netcdf4"))


class _NetcdfReader:
    """Reads raw values, reopening the file each time so that it is never left locked and records pickle.

    Slices of the variables in `h5py_variable_shapes` are read with h5py, which opens a file faster. The
    variables in `unfilled_variable_shapes` have no fill value, and are masked where they were never written.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_compressed = is_compressed(path)
        self.group_prefix = ""
        self.h5py_variable_shapes: dict[str, tuple[int, ...]] = {}
        self.unfilled_variable_shapes: dict[str, tuple[int, ...]] = {}
        self._chunk_maps: dict[str, ChunkMap | None] = {}
        self._indexing_file: Any = None

    @contextmanager
    def open_for_indexing(self) -> Iterator[Any]:
        """Yield the open file. Reads within the block share it."""
        with self._open_file() as file:
            file.set_auto_maskandscale(False)
            self._indexing_file = file
            try:
                yield file
            finally:
                self._indexing_file = None

    def __call__(self, name: str, index: tuple[Any, ...]) -> Any:
        values = self._read_stored_values(name, index)
        chunk_map = self._get_chunk_map(name) if name in self.unfilled_variable_shapes else None
        return chunk_map.mask_unwritten(values, index) if chunk_map else values

    def _get_chunk_map(self, name: str) -> ChunkMap | None:
        if name not in self._chunk_maps:
            import h5py

            # A file object needs no lock, so the user may have the file open for appending.
            with (
                LIBRARY_LOCK,
                open_decompressed(self.path) if self.is_compressed else self.path.open("rb") as stream,
                h5py.File(io.BytesIO(stream.read()) if self.is_compressed else stream) as file,
            ):
                group = file[self.group_prefix or "/"]
                dataset = group.get(f"_nc4_non_coord_{name}") or group[name]
                self._chunk_maps[name] = ChunkMap.from_dataset(dataset, self.unfilled_variable_shapes[name])
        return self._chunk_maps[name]

    def _read_stored_values(self, name: str, index: tuple[Any, ...]) -> Any:
        if self._should_use_h5py(name, index):
            # h5py cannot lock a file that the user has open for appending, whereas netCDF4 shares it.
            with suppress(OSError):
                if decode := self._fetch_with_h5py(name, index):
                    return decode()
        is_open = self._indexing_file is not None
        with LIBRARY_LOCK, nullcontext(self._indexing_file) if is_open else self._open_file() as file:
            variable = file[self.group_prefix + name]
            variable.set_auto_maskandscale(False)
            return variable[index]

    def _fetch_with_h5py(self, name: str, index: tuple[Any, ...]) -> Callable[[], np.ndarray] | None:
        """Return None if the variable is shorter than an unlimited dimension, to which NetCDF pads it."""
        import h5py  # Slow to import, and not needed for other formats.

        from stormgen.rainfall.chunk_compression import fetch_chunks

        with LIBRARY_LOCK, h5py.File(self.path, rdcc_nbytes=0) as file:
            dataset = file[self.group_prefix + name]
            return fetch_chunks(dataset, index) if dataset.shape == self.h5py_variable_shapes[name] else None

    def _should_use_h5py(self, name: str, index: tuple[Any, ...]) -> bool:
        has_array_index = any(map(np.ndim, index))
        if name not in self.h5py_variable_shapes or has_array_index:
            return False
        value_count = math.prod(self.h5py_variable_shapes[name])
        return self._indexing_file is None or value_count >= _MIN_VALUES_TO_REOPEN

    def _open_file(self) -> Any:
        if not self.is_compressed:
            return netCDF4.Dataset(self.path)
        with open_decompressed(self.path) as file:
            return netCDF4.Dataset("decompressed", memory=file.read())


class _LazyVariables(Mapping[str, StoredVariable]):
    """A file's variables. Attributes are slow to read, so each variable's are read on first access."""

    def __init__(self, netcdf_variables: Mapping[str, Any]) -> None:
        self._netcdf_variables = netcdf_variables
        self._cache: dict[str, StoredVariable] = {}

    def __getitem__(self, name: str) -> StoredVariable:
        if name not in self._cache:
            variable = self._netcdf_variables[name]
            self._cache[name] = StoredVariable(variable.dimensions, _read_attrs(variable), variable)
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._netcdf_variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._netcdf_variables)

    def __len__(self) -> int:
        return len(self._netcdf_variables)


def _find_gridded_group(group: Any) -> Any:
    """Return the first group that contains a grid, or None. IMERG, for one, has nothing in the root group."""
    if any(variable.ndim >= 2 for variable in group.variables.values()):
        return group
    for child in group.groups.values():
        if gridded_group := _find_gridded_group(child):
            return gridded_group
    return None


def _read_attrs(variable: Any) -> dict[str, Any]:
    """Return the attributes, with the fill value that NetCDF implies for integers of 16 bits or more.

    Once unpacked, that value can be any depth, or zero. The default for floats is huge, and so is missing.
    """
    attrs = variable.__dict__
    dtype = np.dtype(variable.dtype)
    if variable.ndim >= 2 and dtype.kind in "iu" and dtype.itemsize in (2, 4):
        return {"_FillValue": netCDF4.default_fillvals[dtype.str[1:]]} | attrs
    return attrs


def _can_use_h5py(variable: Any) -> bool:
    """Return True if HDF5 alone reads these fields as NetCDF does.

    NetCDF adds filters, and renames a variable that shares a dimension's name.
    """
    return (
        variable.ndim > 2
        and variable.name not in variable.group().dimensions
        and not any(map(variable.filters().get, _NETCDF_FILTERS))
    )


def _check_netcdf3_length(path: Path, file: Any) -> None:
    """Reject a truncated file, since the library reads zeros past its end and they would pass as dry."""
    # A lower bound, from the sizes of the header's fields in the classic format.
    min_bytes = 32 + _count_attribute_bytes(file)
    min_bytes += sum(8 + _count_padded_bytes(name) for name in file.dimensions)
    for name, variable in file.variables.items():
        min_bytes += 28 + 4 * variable.ndim + _count_padded_bytes(name) + _count_attribute_bytes(variable)
        min_bytes += variable.size * variable.dtype.itemsize
    if path.stat().st_size < min_bytes:
        raise StormGenError("the file is truncated; copy it again.")


def _count_attribute_bytes(file_or_variable: Any) -> int:
    byte_count = 0
    for name, value in file_or_variable.__dict__.items():
        content = value if isinstance(value, str) else np.asarray(value).tobytes()
        byte_count += 12 + _count_padded_bytes(name) + _count_padded_bytes(content)
    return byte_count


def _count_padded_bytes(content: str | bytes) -> int:
    """Return the length rounded up to a multiple of four, counting one byte for each character."""
    return (len(content) + 3) // 4 * 4
