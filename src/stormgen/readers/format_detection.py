"""Find the rain files that a path names, and detect each file's format from its leading bytes."""

import glob
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions, attribute_errors_to
from stormgen.readers import dss, grib, netcdf, radolan, raster, zarr_store
from stormgen.readers.compression import (
    SIDECAR_PATTERN,
    get_decompressed_name,
    is_archive,
    is_compressed,
    read_header,
)
from stormgen.readers.filename_times import has_filename_time
from stormgen.runtime import MANIFEST_NAME, PathLike
from stormgen.runtime.atomic_write import is_zarr
from stormgen.runtime.staged_output import UNFINISHED_SUFFIX

type Reader = Callable[[Path, ReadOptions], list[FileSegment]]

READER_BY_MAGIC_PATTERN: dict[bytes, Reader] = {
    rb"\x89HDF|CDF[\x01\x02\x05]": netcdf.read_netcdf,
    rb"II[*+]\0|MM\0[*+]": raster.read_geotiff,
    raster.ESRI_ASCII_MAGIC_PATTERN: raster.read_esri_ascii,
    rb"ZDSS": dss.read_dss,
    radolan.MAGIC_PATTERN: radolan.read_radolan,
    rb"(?s).{0,200}GRIB...[\x01\x02]": grib.read_grib,  # A WMO bulletin heading may come first.
}
_FORMAT_NAMES = "NetCDF, Zarr, HDF5, GRIB, GeoTIFF, ESRI grid, RADOLAN or HEC-DSS"
_HEADER_BYTES = 512
# In a directory, a file with one of these extensions must be read: skipping it would create a false gap.
_RAIN_EXTENSION_PATTERN = re.compile(
    r"(\.(nc4?|cdf|h5|hdf5?|rt-h5|tiff?|gri?b[12]?|dss|\d\dh)|-bin)(\.(gz|bz2|xz|z|zip))?$", re.IGNORECASE
)
_RASTER_EXTENSIONS = (".tif", ".tiff", ".asc", *raster.ESRI_BINARY_EXTENSIONS)
_ARCHIVED_RAIN_PATTERN = re.compile(
    "|".join([_RAIN_EXTENSION_PATTERN.pattern, *(rf"\{extension}$" for extension in _RASTER_EXTENSIONS)]),
    re.IGNORECASE,
)
# GDAL's overviews and masks are TIFFs too, and a FLT grid's header begins as an ASCII grid does.
_MISLEADING_SIDECAR_PATTERN = re.compile(r"\.(ovr|msk|hdr)$", re.IGNORECASE)


def detect_reader(path: Path) -> Reader:
    """Return the function that reads a file or a Zarr store."""
    if path.is_dir():
        return zarr_store.read_zarr
    reader = _match_reader(path)
    if reader and not is_compressed(path):
        return reader
    if is_archive(path):
        raise StormGenError("it is an archive of several files; unpack it, and give the directory.")
    if reader:
        return reader
    header = read_header(path, _HEADER_BYTES)
    if header.lstrip().lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        raise StormGenError("it is a web page, probably from a failed download; download it again.")
    cause = f"this is not {_FORMAT_NAMES}" if header else "the file is empty"
    raise StormGenError(f"{cause}; omit it, or copy it again.")


def find_rain_files(source: PathLike) -> list[Path]:
    """Return the file or store itself, or the rain files in a directory or among a pattern's matches."""
    path = Path(source).expanduser()
    if path.is_file():
        return [_find_described_raster(path) or path]
    if is_zarr(path):
        return [path]
    if (path / UNFINISHED_SUFFIX).is_dir():
        raise StormGenError(f"{path} is an unfinished run; repeat its command to finish it.")
    if path.is_dir():
        candidates = _list_visible_children(path)
    elif glob.has_magic(str(path)):
        candidates = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        raise StormGenError(f"{path} does not exist; check the path.")
    rain_paths = _collect_rain_paths(candidates, include_outputs=False)
    if not rain_paths:
        rain_paths = _collect_rain_paths(candidates, include_outputs=True)
    if not rain_paths:
        raise StormGenError(
            f"{path}: no {_FORMAT_NAMES} files were found; check the path, and unpack any archives."
        )
    return rain_paths


def _find_described_raster(path: Path) -> Path | None:
    """Return the raster that `path` is a sidecar of, if any. A shell expands `PRISM_*` to sidecars too."""
    if not SIDECAR_PATTERN.search(path.name):
        return None
    for stem in (path.stem, Path(path.stem).stem):  # As in a.hdr, a.bil.xml, a.stn.csv and a.bil.aux.xml.
        for extension in _RASTER_EXTENSIONS:
            raster_path = path.with_name(stem.removesuffix(extension) + extension)
            if raster_path.is_file():
                return raster_path
    return None


def _match_reader(path: Path) -> Reader | None:
    if get_decompressed_name(path).lower().endswith(raster.ESRI_BINARY_EXTENSIONS):
        return raster.read_esri_binary  # The format has no magic number.
    header = read_header(path, _HEADER_BYTES)
    for pattern, reader in READER_BY_MAGIC_PATTERN.items():
        if not re.match(pattern, header):
            continue
        if reader is dss.read_dss and is_compressed(path):
            raise StormGenError("it is compressed, and this format is read only uncompressed; unzip it.")
        return reader
    return None


def _list_visible_children(directory: Path) -> list[Path]:
    return sorted(child for child in directory.iterdir() if not child.name.startswith("."))


def _collect_rain_paths(paths: Iterable[Path], include_outputs: bool) -> list[Path]:
    """Search recursively. `include_outputs` also enters StormGen's own directories, such as catalogs."""
    rain_paths = []
    for path in paths:
        if not path.is_dir():
            if _is_rain_file(path):
                rain_paths.append(path)
        elif is_zarr(path):
            rain_paths.append(path)
        elif include_outputs or not (path / MANIFEST_NAME).is_file():
            rain_paths += _collect_rain_paths(_list_visible_children(path), include_outputs)
    return rain_paths


def _is_rain_file(path: Path) -> bool:
    if _RAIN_EXTENSION_PATTERN.search(path.name):
        return True
    if not path.is_file():
        return False
    with attribute_errors_to(path):
        if not is_archive(path):
            name = get_decompressed_name(path)
            if _MISLEADING_SIDECAR_PATTERN.search(name):
                return False
            if name.lower().endswith(_RASTER_EXTENSIONS):
                return has_filename_time(f"{path.name} {name}")  # An undated grid is terrain or a mask.
            return _match_reader(path) is not None
    if is_archive(path, member_pattern=_ARCHIVED_RAIN_PATTERN):
        message = f"{path} is an archive, and is skipped; unpack it if you have not."
        warnings.warn(message, StormGenWarning, stacklevel=2)
    return False
