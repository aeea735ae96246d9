"""Decompress files that were compressed whole, as GRIB and RADOLAN files are published."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, Any

from stormgen.errors import StormGenError
from stormgen.rainfall.polygons import MAX_UNZIPPED_BYTES

SIDECAR_PATTERN = re.compile(
    r"\.(hdr|prj|stx|tfw|blw|clr|ovr|msk|xml|json|csv|txt|md|pdf|html?|md5|sha256)$", re.IGNORECASE
)
"""The extensions of files that describe a grid, and are distributed with it."""

_STREAM_OPENER_BY_MAGIC: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ZIP_MAGIC = b"PK\x03\x04"
_LZW_MAGIC = b"\x1f\x9d"
_COMPRESSION_MAGICS = (*_STREAM_OPENER_BY_MAGIC, _ZIP_MAGIC, _LZW_MAGIC)
_COMPRESSION_EXTENSION_PATTERN = re.compile(r"\.(gz|bz2|xz|z)$", re.IGNORECASE)
_MAGIC_BYTES = 8
_TAR_HEADER_BYTES = 512
_TAR_MAGIC_SLICE = slice(257, 262)
_COPY_CHUNK_BYTES = 2**20


class _BufferFullError(Exception):
    """Stops decompression once a `_BoundedBuffer` exceeds its limit."""


class _BoundedBuffer(io.BytesIO):
    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.max_bytes = max_bytes

    def write(self, data: Any) -> int:
        byte_count = super().write(data)
        if self.tell() > self.max_bytes:
            raise _BufferFullError
        return byte_count


def is_compressed(path: Path) -> bool:
    """Return True for a gzip, bzip2, xz, `.Z` or zip file."""
    with path.open("rb") as file:
        return file.read(_MAGIC_BYTES).startswith(_COMPRESSION_MAGICS)


def is_archive(path: Path, member_pattern: re.Pattern[str] | None = None) -> bool:
    """Return True for a tar, or a zip of several data files, of which one must match `member_pattern`."""
    if not zipfile.is_zipfile(path):
        return read_header(path, _TAR_HEADER_BYTES)[_TAR_MAGIC_SLICE] == b"ustar"
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in _list_zip_files(archive)]
    except zipfile.BadZipFile:
        return False  # Opening it as rain then reports the damage.
    if len(names) <= 1:
        return False
    return member_pattern is None or any(map(member_pattern.search, names))


def find_zip_member(path: Path) -> zipfile.ZipInfo | None:
    """Return the only data file in a zip, or None for any other file."""
    with path.open("rb") as file:
        if file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
            return None
        try:
            with zipfile.ZipFile(file) as archive:
                members = _list_zip_files(archive)
        except zipfile.BadZipFile:
            return None
    return members[0] if len(members) == 1 else None


def get_decompressed_name(path: Path) -> str:
    """Return the name that the file would have after decompression."""
    if member := find_zip_member(path):
        return PurePosixPath(member.filename).name
    return _COMPRESSION_EXTENSION_PATTERN.sub("", path.name)


def read_header(path: Path, byte_count: int) -> bytes:
    """Return up to `byte_count` leading bytes of the decompressed file, without decompressing the rest."""
    with open_decompressed(path, header_bytes=byte_count) as file:
        return file.read(byte_count)


def open_decompressed(path: Path, header_bytes: int | None = None) -> IO[bytes]:
    """Open a file as a seekable stream, decompressing gzip, bzip2, xz, `.Z` or a zip of one data file.

    With `header_bytes`, decompression stops soon after that many bytes.
    """
    file = path.open("rb")
    magic = file.read(_MAGIC_BYTES)
    file.seek(0)
    if not magic.startswith(_COMPRESSION_MAGICS):
        return file
    buffer = _BoundedBuffer(header_bytes or MAX_UNZIPPED_BYTES)
    try:
        with file:
            _decompress(file, magic, buffer, is_header_only=bool(header_bytes))
    except _BufferFullError:
        if not header_bytes:
            raise _create_size_error() from None
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise StormGenError("the compressed file is truncated or damaged; copy it again.") from error
    buffer.seek(0)
    return buffer


def _decompress(file: IO[bytes], magic: bytes, buffer: _BoundedBuffer, is_header_only: bool) -> None:
    chunk_bytes = min(buffer.max_bytes + 1, _COPY_CHUNK_BYTES)
    if magic.startswith(_LZW_MAGIC):
        import ncompress

        ncompress.decompress(file, buffer)
    elif magic.startswith(_ZIP_MAGIC):
        with zipfile.ZipFile(file) as archive:
            members = _list_zip_files(archive)
            if len(members) != 1 and not is_header_only:
                raise StormGenError(
                    f"the archive contains {len(members):,} files; unzip it, and give the directory."
                )
            if not members:
                return
            if members[0].file_size > MAX_UNZIPPED_BYTES:
                raise _create_size_error()
            with archive.open(members[0]) as stream:
                shutil.copyfileobj(stream, buffer, chunk_bytes)
    else:
        prefix = next(prefix for prefix in _STREAM_OPENER_BY_MAGIC if magic.startswith(prefix))
        with _STREAM_OPENER_BY_MAGIC[prefix](file) as stream:
            shutil.copyfileobj(stream, buffer, chunk_bytes)


def _list_zip_files(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the data files, or all files if there are only sidecars."""
    members = [
        member for member in archive.infolist() if not member.is_dir() and "__MACOSX" not in member.filename
    ]
    return [member for member in members if not SIDECAR_PATTERN.search(member.filename)] or members


def _create_size_error() -> StormGenError:
    return StormGenError(f"it unzips to over {MAX_UNZIPPED_BYTES / 1e9:g} GB, the limit; unzip it yourself.")
