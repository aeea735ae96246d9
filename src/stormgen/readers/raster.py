"""GeoTIFF, ESRI ASCII and ESRI binary (BIL, FLT) rasters: one time step each, dated by the file name."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.cf import unpack_values
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.grid import check_grid_size
from stormgen.rainfall.record import HOUR, Depths
from stormgen.readers import prism
from stormgen.readers.compression import (
    find_zip_member,
    get_decompressed_name,
    is_compressed,
    open_decompressed,
)
from stormgen.readers.filename_times import has_filename_time, parse_filename_time

ESRI_BINARY_EXTENSIONS = (".bil", ".bip", ".bsq", ".flt")
ESRI_ASCII_MAGIC_PATTERN = rb"(?i)\s*(ncols|nrows)\s+\d+\s+(ncols|nrows)\s"

_FORMAT_NAME_BY_DRIVER = {"GTiff": "GeoTIFF", "AAIGrid": "ESRI ASCII grid", "EHdr": "ESRI binary grid"}
_GEOREFERENCE_EXTENSIONS = (".hdr", ".prj", ".tfw")
_MRMS_PATTERN = re.compile(r"(?P<family>GaugeCorr|RadarOnly|MultiSensor)_?QPE_?(?P<hours>\d\d)H")
_UTC_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?Z")
_ASCII_HEADER_PATTERN = re.compile(
    rb"(?:\s*(?:n(?:cols|rows)|[xy]llc(?:orner|ent(?:er|re))|cellsize|d[xy]|nodata_value)\s+\S+)+",
    re.IGNORECASE,
)
_ASCII_MISSING_PATTERN = re.compile(rb"(?<!\S)(?:NA|null|\*+|-?1\.#\S+)(?!\S)", re.IGNORECASE)


class _Product(NamedTuple):
    """What a raster's name and tags establish. An attribute is None if they leave it to the user."""

    name: str
    time: np.datetime64
    stamp: str
    step: np.timedelta64 | None = None
    units: str | None = None
    crs: str | None = None


def read_geotiff(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index a GeoTIFF, which may be compressed."""
    return [_index_raster(path, "GTiff", options)]


def read_esri_ascii(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index an ESRI ASCII grid. Its CRS is in the `.prj` file of the same name."""
    return [_index_raster(path, "AAIGrid", options)]


def read_esri_binary(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index a BIL or FLT grid. Its layout and CRS are in the `.hdr` and `.prj` files of the same name."""
    return [_index_raster(path, "EHdr", options)]


def _index_raster(path: Path, driver: str, options: ReadOptions) -> FileSegment:
    from rasterio.errors import NotGeoreferencedWarning

    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        _open_raster(path, driver) as file,
    ):
        if file.count != 1:
            raise StormGenError(
                f"it has {file.count} bands; give one file per time step, with the time in its name."
            )
        tags = file.tags() | file.tags(1)
        product = _identify_product(path, _FORMAT_NAME_BY_DRIVER[driver], tags, options)
        layout = _build_layout(file, options.crs or (file.crs and file.crs.to_wkt()) or product.crs)
        file_units = file.units[0] or tags.get("units") or tags.get("GRIB_UNIT")
        packing_attrs = _get_packing_attrs(file)
        if driver == "EHdr":
            _check_binary_length(path, file)
        if driver == "AAIGrid":
            read = partial(_read_ascii_values, path.absolute(), file.shape, file.nodata)
        else:
            read = partial(_read_binary_values, path.absolute(), driver, packing_attrs)
    return FileSegment(
        name=str(path),
        layout=layout,
        times=np.array([product.time], "datetime64[s]"),
        units=options.resolve_units(file_units or product.units),
        stamp=product.stamp,
        step=product.step,
        read=read,
        attrs={"product": product.name},
        label=path.name if product.step is None else "",
    )


def _identify_product(
    path: Path, format_name: str, tags: Mapping[str, str], options: ReadOptions
) -> _Product:
    """Recognise PRISM, MRMS and StormGen's exports. Any other raster needs `options.stamp`."""
    inner_name = get_decompressed_name(path)
    prism_end_time = prism.find_end_time(inner_name, path.name, tags.get(prism.FILENAME_TAG, ""))
    if prism_end_time is not None:
        return _Product(prism.PRODUCT_NAME, prism_end_time, "end", prism.STEP, "mm", prism.CRS)
    if all(_UTC_TIME_PATTERN.fullmatch(tags.get(key, "")) for key in ("start", "end")):
        start_time, end_time = (np.datetime64(tags[key].removesuffix("Z"), "s") for key in ("start", "end"))
        return _Product(format_name, end_time, "end", end_time - start_time)
    time = parse_filename_time(path.name if has_filename_time(path.name) else inner_name)
    if mrms_match := _MRMS_PATTERN.search(f"{tags.get('GRIB_ELEMENT')} {path.name} {inner_name}"):
        name = f"NOAA MRMS {mrms_match['family']} ({format_name})"
        return _Product(name, time, options.resolve_stamp("end"), int(mrms_match["hours"]) * HOUR, "mm")
    return _Product(format_name, time, options.resolve_stamp(None))


@contextmanager
def _open_raster(path: Path, driver: str) -> Iterator[Any]:
    import rasterio  # Slow to import, and not needed for other formats.

    with ExitStack() as stack:
        gdal_path: Path | str = path
        if member := find_zip_member(path):
            gdal_path = f"/vsizip/{{{path.absolute().as_posix()}}}/{member.filename}"
        elif is_compressed(path):
            directory_name = uuid4().hex
            for name, content in _read_decompressed_files(path).items():
                stack.enter_context(rasterio.MemoryFile(content, dirname=directory_name, filename=name))
            gdal_path = f"/vsimem/{directory_name}/{get_decompressed_name(path)}"
        try:
            file = stack.enter_context(rasterio.open(gdal_path, driver=driver))
        except rasterio.errors.RasterioIOError as error:
            if driver != "EHdr":
                raise
            header_name = PurePosixPath(get_decompressed_name(path)).with_suffix(".hdr")
            raise StormGenError(
                f"its header is missing or damaged, or the file is truncated; copy it with {header_name}."
            ) from error
        yield file


def _read_decompressed_files(path: Path) -> dict[str, bytes]:
    """Return the contents of a compressed raster and of its sidecar files, by their decompressed names."""
    raster_name = get_decompressed_name(path)
    sidecar_names = [Path(raster_name).stem + extension for extension in _GEOREFERENCE_EXTENSIONS]
    content_by_name = {}
    for name in (*sidecar_names, f"{raster_name}.aux.xml"):
        for stored_name in (name, name + path.suffix):
            with suppress(FileNotFoundError), open_decompressed(path.with_name(stored_name)) as file:
                content_by_name[name] = file.read()
    with open_decompressed(path) as file:
        return content_by_name | {raster_name: file.read()}


def _build_layout(file: Any, crs: str | None) -> GridLayout:
    affine = file.transform
    if affine.is_identity or affine.b or affine.d:
        raise StormGenError("its grid is rotated or not georeferenced; warp it to a north-up grid first.")
    if not crs:
        raise StormGenError(t"it has no projection; give {Parameter('crs')}, such as EPSG:4326.")
    check_grid_size(file.height, file.width)
    x = affine.c + affine.a * (np.arange(file.width) + 0.5)
    y = affine.f + affine.e * (np.arange(file.height) + 0.5)
    return GridLayout.from_centres(x, y, crs, affine.a, affine.e)


def _get_packing_attrs(file: Any) -> dict[str, float]:
    """Return CF packing attributes. The largest 16-bit integer is a missing-value code even if undeclared."""
    attrs = {"scale_factor": file.scales[0], "add_offset": file.offsets[0]}
    if file.dtypes[0] in ("int16", "uint16"):
        attrs["missing_value"] = np.iinfo(file.dtypes[0]).max
    return attrs


def _check_binary_length(path: Path, file: Any) -> None:
    """Reject a truncated file, since GDAL can read zeros past its end and they would pass as dry."""
    if member := find_zip_member(path):
        byte_count = member.file_size
    else:
        with open_decompressed(path) as stream:
            byte_count = stream.seek(0, 2)
    expected_byte_count = file.height * file.width * np.dtype(file.dtypes[0]).itemsize
    if byte_count < expected_byte_count:
        raise StormGenError(
            f"it is truncated, with {byte_count:,} of {expected_byte_count:,} bytes; copy it again."
        )


def _read_binary_values(
    path: Path, driver: str, packing_attrs: dict[str, float], time_indices: Any, rows: slice, columns: slice
) -> Depths:
    with _open_raster(path, driver) as file:
        packed = file.read(window=((rows.start, rows.stop), (columns.start, columns.stop)), masked=True)
    values = unpack_values(packed.data, packing_attrs)
    values[np.ma.getmaskarray(packed)] = np.nan
    return values


def _read_ascii_values(
    path: Path, shape: tuple[int, int], nodata: float | None, time_indices: Any, rows: slice, columns: slice
) -> Depths:
    """Parse the values without GDAL, which reads a token that is not a number, such as NA, as zero."""
    with open_decompressed(path) as file:
        body = _ASCII_HEADER_PATTERN.sub(b"", file.read(), count=1)
    if re.search(rb"[a-df-zA-DF-Z*]", body):
        body = _ASCII_MISSING_PATTERN.sub(b"nan", body)
    tokens = body.rstrip(b"\x1a").replace(b",", b".").split()  # ArcGIS writes the locale's decimal mark.
    if len(tokens) != shape[0] * shape[1]:
        raise StormGenError(
            f"it has {len(tokens):,} values for {shape[0]:,} × {shape[1]:,} cells; copy it again."
        )
    with np.errstate(over="ignore"):
        values = np.array(tokens, float).reshape(1, *shape)[:, rows, columns].astype(np.float32)
        if nodata is not None:
            values[values == np.float32(nodata)] = np.nan
    return values
