"""The directory in which downloads are cached."""

import os
from pathlib import Path
from uuid import uuid4

import platformdirs

from stormgen.runtime import PathLike
from stormgen.runtime.cache_key import compute_checksum

CACHE_FORMAT_VERSION = 1


def get_cache_directory(cache: PathLike | None, mirror: str | None) -> Path:
    """Return the cache directory. Each mirror has its own, so that its files never pass as the service's."""
    root = cache or os.environ.get("STORMGEN_CACHE") or platformdirs.user_cache_dir("stormgen", False)
    origin = f"mirror-{compute_short_checksum(mirror.encode())}" if mirror else "direct"
    return Path(root).expanduser().absolute() / f"format-{CACHE_FORMAT_VERSION}" / origin


def compute_short_checksum(content: bytes) -> str:
    """Return a checksum that is short enough for a directory name."""
    return compute_checksum(content)[:12]


def write_cache_file(path: Path, content: bytes) -> None:
    """Write a file atomically, which is all that resuming a download requires.

    `write_file_atomically` is for users' outputs, and refuses to write into a Zarr store such as AORC's copy.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid4().hex}")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
