"""Access directories named by a URL, such as s3://bucket/rain.zarr, through fsspec."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stormgen.errors import StormGenError, require_extra


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(re.match(r"[a-zA-Z][\w+.-]+://", path))


def get_file_system(location: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL or a local path, and the path within that file system."""
    with require_extra("cluster", location):
        import fsspec
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise StormGenError(
            f"{location} cannot be reached ({error}); check the URL scheme, and install its fsspec package."
        ) from error


@contextmanager
def translate_storage_errors(location: str) -> Iterator[None]:
    """Convert any failure in the block to a StormGenError that names `location`.

    The handler is broad because each storage backend raises its own exceptions, with no common base class.
    """
    try:
        yield
    except StormGenError:
        raise
    except Exception as error:
        raise StormGenError(
            f"{location} could not be used ({error or type(error).__name__}); "
            "check the name, the credentials and the free space."
        ) from error


def write_object(file_system: Any, path: str, content: bytes, **options: str) -> None:
    """Write a file, creating its parents. `options` are those of fsspec's `pipe_file`."""
    create_directory(file_system, path.rpartition("/")[0])
    file_system.pipe_file(path, content, **options)


def create_directory(file_system: Any, path: str) -> None:
    # An object store has no directories, and creating one would create a bucket from a misspelt name.
    if not file_system.async_impl:
        file_system.makedirs(path, exist_ok=True)
