"""Hash the inputs of a computation, so that a cached result or a checkpoint can be matched to them."""

import dataclasses
import datetime
import hashlib
from collections.abc import Buffer, Iterable, Iterator, Mapping, Set
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from stormgen.runtime.remote_storage import get_file_system, is_url, translate_storage_errors

MAX_HASHED_FILE_BYTES = 20_000_000
# The fields of an fsspec listing that change with an object's content. Each file system has some of them.
_REMOTE_VERSION_FIELDS = ("size", "etag", "generation", "mtime", "lastmodified", "last_modified", "created")


def compute_cache_key(*inputs: object) -> str:
    """Return a SHA-256 digest of `inputs` as 64 hexadecimal digits, the same in every process.

    Supported values are None, numbers, text, bytes, times, slices, enumerations, paths (by name; see
    `compute_source_fingerprint` for their content), NumPy arrays, pandas objects, shapely geometries and
    CRSs, and any dataclass, pydantic model, mapping, set, list, tuple or iterator of those. The last three
    are not distinguished, and the order of a mapping is ignored. An iterator is consumed one item at a
    time, so a generator can supply more data than fits in memory.

    Any other type raises TypeError, because its `repr` may omit state or contain a memory address.
    """
    digest = hashlib.sha256()
    for chunk in _encode_value(inputs):
        digest.update(chunk)
    return digest.hexdigest()


def compute_checksum(content: Buffer) -> str:
    """Return the plain SHA-256 digest of `content`, as `sha256sum` prints it."""
    return hashlib.sha256(content).hexdigest()


def compute_file_fingerprint(path: Path, max_hashed_bytes: int = MAX_HASHED_FILE_BYTES) -> str:
    """Return the checksum of a file or, above `max_hashed_bytes`, its size and modification time."""
    status = path.stat()
    if status.st_size > max_hashed_bytes:
        return f"{status.st_size} bytes, changed at {status.st_mtime_ns} ns"
    return compute_checksum(path.read_bytes())


def list_files(path: Path) -> list[Path]:
    """Return the file `path`, or else the files at any depth in that directory, through links and sorted."""
    if path.is_file():
        return [path]
    candidates = (
        directory / name for directory, _, names in path.walk(follow_symlinks=True) for name in names
    )
    return sorted(filter(Path.is_file, candidates))


def compute_source_fingerprint(source: Path | str) -> str:
    """Return a hash that changes when any file in `source` is edited, added, removed or renamed.

    `source` is a file, a directory such as a Zarr store, or a URL. No content is read. A directory's own
    modification time would not do, since it ignores subdirectories and files that are rewritten in place.
    """
    if is_url(source):
        return compute_cache_key(_iterate_remote_versions(str(source)))
    return compute_cache_key(_iterate_local_versions(Path(source)))


def _iterate_local_versions(root: Path) -> Iterator[str]:
    for path in list_files(root):
        status = path.stat()
        # The change time reveals an edit by a program that restores the modification time.
        yield f"{path.parts[len(root.parts) :]} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _iterate_remote_versions(url: str) -> Iterator[str]:
    file_system, root = get_file_system(url)
    with translate_storage_errors(url):
        details_by_name = file_system.find(root, detail=True)
    for name, details in sorted(details_by_name.items()):
        version = [str(details[key]) for key in sorted(details) if key.lower() in _REMOTE_VERSION_FIELDS]
        yield f"{name} {version}"


def _encode_value(value: Any) -> Iterator[bytes]:
    """Yield an encoding in which types and lengths are explicit, so that unequal values cannot collide."""
    match value:
        case Enum():
            yield from _encode_value(value.value)
        case np.ndarray() | np.datetime64() | np.timedelta64():
            yield from _encode_array(np.asarray(value))
        case np.generic():
            yield from _encode_scalar(value.item())
        case None | int() | float() | str() | slice() | range() | datetime.date() | datetime.timedelta():
            yield from _encode_scalar(value)
        case Buffer():
            yield from _encode_bytes("bytes", bytes(value))
        case PurePath():
            yield from _encode_scalar(value.as_posix())
        case CRS():
            yield from _encode_bytes("crs", value.to_wkt().encode())
        case shapely.Geometry():
            yield from _encode_bytes("geometry", value.wkb)
        case pd.DataFrame() | pd.Series() | pd.Index():
            yield from _encode_bytes("table", pd.DataFrame(value).to_csv().encode())
        case Mapping():
            keys = sorted(value, key=compute_cache_key)
            yield from _encode_items("mapping", ((key, value[key]) for key in keys))
        case Set():
            yield from _encode_items("set", sorted(value, key=compute_cache_key))
        case _ if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            yield from _encode_value(fields)
        case _ if hasattr(type(value), "model_fields"):  # A pydantic model iterates over (name, value).
            yield from _encode_value(dict(value))
        case list() | tuple() | Iterator():
            yield from _encode_items("sequence", value)
        case _:
            raise TypeError(f"Cannot compute a cache key for a value of type {type(value).__name__}.")


def _encode_scalar(value: object) -> Iterator[bytes]:
    return _encode_bytes("scalar", repr(value).encode())


def _encode_array(array: np.ndarray) -> Iterator[bytes]:
    if array.dtype.hasobject:
        return _encode_items("object array", [array.shape, array.ravel().tolist()])
    return _encode_bytes(f"array {array.dtype.str} {array.shape}", array.tobytes())


def _encode_bytes(type_name: str, content: bytes) -> Iterator[bytes]:
    yield f"{type_name} {len(content)}:".encode()
    yield content


def _encode_items(type_name: str, items: Iterable[Any]) -> Iterator[bytes]:
    yield f"{type_name}[".encode()
    for item in items:
        yield from _encode_value(item)
    yield b"]"
