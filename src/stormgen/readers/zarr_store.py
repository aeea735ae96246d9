"""Index and read Zarr stores, on disk or at a URL."""

from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf_axes import StoredVariable
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.readers.dataset_indexing import add_member_coords, index_dataset
from stormgen.readers.dataset_view import DatasetView
from stormgen.runtime.remote_storage import get_file_system, translate_storage_errors

_CONSOLIDATED_METADATA = ".zmetadata"
_METADATA_NAMES = (_CONSOLIDATED_METADATA, ".zgroup", "zarr.json")


def read_zarr(source: Path | str, options: ReadOptions) -> list[FileSegment]:
    """Index a store on disk if `source` is a Path, and at a URL if it is a string."""
    if isinstance(source, Path):
        location = str(source.absolute())
        is_consolidated = (source / _CONSOLIDATED_METADATA).is_file()
    else:
        location = source
        is_consolidated = _CONSOLIDATED_METADATA in _find_remote_metadata(source)
    open_store = partial(xr.open_dataset, location, engine="zarr", consolidated=is_consolidated, cache=False)
    store = open_store(decode_cf=False)
    variables = {
        str(name): StoredVariable(variable.dims, variable.attrs, variable)
        for name, variable in store.variables.items()
    }
    dataset = DatasetView(str(source), variables, store.attrs, partial(_read_variable, store))
    return add_member_coords(index_dataset(dataset, options), open_store)


def _find_remote_metadata(url: str) -> list[str]:
    """Return the names of the metadata files at the root of the store, of which there must be one."""
    file_system, root = get_file_system(url)
    with translate_storage_errors(url):
        names = [name for name in _METADATA_NAMES if file_system.exists(f"{root}/{name}")]
    if not names:
        raise StormGenError(
            "no finished Zarr store was found; check the name, or finish the run that writes it."
        )
    return names


def _read_variable(store: xr.Dataset, name: str, index: tuple[Any, ...]) -> Any:
    return store.variables[name][index].values
