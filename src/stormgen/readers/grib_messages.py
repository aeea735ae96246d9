"""List the fields of a GRIB file from their headers alone, and decode a field on demand.

GDAL would decode a field just to list it, and does not report the accumulation window in GRIB1.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import GridLayout
from stormgen.rainfall.record import Depths
from stormgen.readers.compression import open_decompressed
from stormgen.readers.grib_grids import GribSection, parse_grib1_layout, parse_grib2_layout

type TimeWindow = tuple[np.datetime64, np.datetime64]

GRIB1_DISCIPLINE = -1
"""A placeholder in `GribMessage.parameter`, since GRIB1 has no disciplines."""
TOTAL_PRECIPITATION = (0, 1, 8)

# Time unit code -> seconds.
_COMMON_TIME_UNITS = {0: 60, 1: 3600, 2: 86400, 10: 3 * 3600, 11: 6 * 3600, 12: 12 * 3600}
_TIME_UNITS_BY_EDITION = {
    1: _COMMON_TIME_UNITS | {13: 900, 14: 1800, 254: 1},
    2: _COMMON_TIME_UNITS | {13: 1},
}
# A product template that covers an interval -> the octet at which the interval's description begins.
_INTERVAL_OCTET_BY_TEMPLATE: dict[int | None, int] = {8: 35, 9: 48, 10: 36, 11: 38, 12: 37}
_INSTANT_TEMPLATES = (0, 1)  # A single forecast, and an ensemble member.
# GRIB2 code table 4.10, and GRIB1's time range indicators.
_GRIB2_AVERAGE = 0
_GRIB2_ACCUMULATION = 1
_GRIB1_AVERAGE = 3
_GRIB1_ACCUMULATION = 4
_GRIB1_INTERVAL_INDICATORS = (2, _GRIB1_AVERAGE, _GRIB1_ACCUMULATION)
# The indicator of an instant -> the last octet of its forecast time, which begins at octet 19.
_LAST_OCTET_BY_INSTANT_INDICATOR = {0: 19, 1: 19, 10: 20}
_GRIB1_HAS_GRID_SECTION = 0x80
_NO_BITMAP = 255
_PNG_PACKING_TEMPLATE = 41
_PNG_MODE_BY_BIT_DEPTH = {8: "L", 16: "I;16"}

_START_MARKER = b"GRIB"
_END_MARKER = b"7777"
_GRIB1_INDICATOR_BYTES = 8
_GRIB2_INDICATOR_BYTES = 16
_MIN_MESSAGE_BYTES = 20
_SEARCH_BLOCK_BYTES = 4096
_MAX_GRIB1_HEADER_BYTES = 1024
_SECTION_PREFIX_BYTES = 5  # The length in four octets and the section number in one.
_MAX_SECTION_BYTES = 256  # Later octets are not needed.
_BITMAP_SECTION = 6
_BITMAP_HEADER_BYTES = 6
_DATA_SECTION = 7
_REQUIRED_SECTIONS = {1, 3, 4, 5, 6}


@dataclass(frozen=True)
class GribMessage:
    """The headers of one field, whose message occupies `length` bytes at `offset` in the decompressed file.

    `band` is the field's number within its message, from 1. `parameter` is (discipline, category, number),
    or (GRIB1_DISCIPLINE, table, number). `sections` has the headers by their GRIB2 numbers, of which GRIB1
    has 1 and 3. `data_span` is the start and stop of the field's packed values within the message.
    """

    path: Path
    offset: int
    length: int
    band: int
    edition: int
    parameter: tuple[int, int, int]
    sections: dict[int, GribSection]
    data_span: tuple[int, int] = (0, 0)

    @property
    def centre(self) -> int:
        """The WMO code of the originating centre."""
        if self.edition == 1:
            return self.sections[1].read_unsigned(5)
        return self.sections[1].read_unsigned(6, 7)

    @property
    def process(self) -> int:
        """The centre's identifier of the model or analysis."""
        if self.edition == 1:
            return self.sections[1].read_unsigned(6)
        return self.sections[4].read_unsigned(14)

    @property
    def template(self) -> int | None:
        """The GRIB2 product template: 8 for an accumulation, 9 for a probability, 10 for a percentile."""
        return self.sections[4].read_unsigned(8, 9) if self.edition == 2 else None

    @property
    def reference_time(self) -> np.datetime64:
        """The time of the analysis, or the start of the forecast run."""
        section = self.sections[1]
        if self.edition == 2:
            return _build_time(section.read_unsigned(13, 14), *section[14:19])
        century = section.read_unsigned(25)
        year = 100 * (century - 1) + section.read_unsigned(13)
        return _build_time(year, *section[13:17], 0)

    @property
    def window(self) -> TimeWindow | None:
        """The start and end of the interval that the field covers; None for an instant."""
        if self.edition == 1:
            section = self.sections[1]
            if section.read_unsigned(21) not in _GRIB1_INTERVAL_INDICATORS:
                return None
            time_unit = self._get_time_unit(section.read_unsigned(18))
            start = self.reference_time + section.read_unsigned(19) * time_unit
            end = self.reference_time + section.read_unsigned(20) * time_unit
            return start, end
        octet = _INTERVAL_OCTET_BY_TEMPLATE.get(self.template)
        if octet is None:
            return None
        section = self.sections[4]
        time_unit = self._get_time_unit(section.read_unsigned(octet + 14))
        duration = section.read_unsigned(octet + 15, octet + 18) * time_unit
        end = _build_time(section.read_unsigned(octet, octet + 1), *section[octet + 1 : octet + 6])
        return end - duration, end

    @property
    def instant_time(self) -> np.datetime64 | None:
        """The valid time of a field that is coded as an instant; None for any other."""
        if self.edition == 1:
            section = self.sections[1]
            last_octet = _LAST_OCTET_BY_INSTANT_INDICATOR.get(section.read_unsigned(21))
        else:
            section = self.sections[4]
            last_octet = 22 if self.template in _INSTANT_TEMPLATES else None
        if last_octet is None:
            return None
        time_unit = self._get_time_unit(section.read_unsigned(18))
        return self.reference_time + section.read_unsigned(19, last_octet) * time_unit

    @property
    def is_accumulation(self) -> bool:
        return self._has_statistic(_GRIB1_ACCUMULATION, _GRIB2_ACCUMULATION)

    @property
    def is_average(self) -> bool:
        return self._has_statistic(_GRIB1_AVERAGE, _GRIB2_AVERAGE)

    @property
    def layout(self) -> GridLayout:
        """The grid, with the northern row first as in `read_values`."""
        if 3 not in self.sections:
            raise StormGenError("its GRIB header identifies the grid only by number; convert it to GRIB2.")
        if self.edition == 1:
            return parse_grib1_layout(self.sections[3], self.centre)
        return parse_grib2_layout(self.sections[3])

    def read_values(self, rows: slice = slice(None), columns: slice = slice(None)) -> Depths:
        """Decode (y, x), north to south and west to east, in the file's units. Missing values are NaN."""
        with open_decompressed(self.path) as file:
            file.seek(self.offset)
            content = file.read(self.length)
        if len(content) != self.length:
            raise _create_corruption_error()
        if self._is_plain_png:
            return self._decode_with_pillow(content, rows, columns)
        return self._decode_with_gdal(content, rows, columns)

    def _has_statistic(self, grib1_code: int, grib2_code: int) -> bool:
        if self.edition == 1:
            return self.sections[1].read_unsigned(21) == grib1_code
        octet = _INTERVAL_OCTET_BY_TEMPLATE.get(self.template)
        return octet is not None and self.sections[4].read_unsigned(octet + 12) == grib2_code

    def _get_time_unit(self, code: int) -> np.timedelta64:
        seconds_by_code = _TIME_UNITS_BY_EDITION[self.edition]
        if code not in seconds_by_code:
            raise StormGenError(
                "its GRIB times are in months or an unknown unit; give daily or shorter steps."
            )
        return np.timedelta64(seconds_by_code[code], "s")

    @property
    def _is_plain_png(self) -> bool:
        """Whether the field is one north-up PNG in longitude and latitude with no bitmap, as in MRMS."""
        if self.edition == 1:
            return False
        grid_section = self.sections[3]
        packing_section = self.sections[5]
        return (
            grid_section.read_unsigned(13, 14) == 0  # The grid template.
            and grid_section.read_unsigned(72) == 0  # The scanning mode.
            and self.sections[_BITMAP_SECTION].read_unsigned(6) == _NO_BITMAP
            and packing_section.read_unsigned(10, 11) == _PNG_PACKING_TEMPLATE
            and packing_section.read_unsigned(20) in _PNG_MODE_BY_BIT_DEPTH
        )

    def _decode_with_pillow(self, content: bytes, rows: slice, columns: slice) -> Depths:
        """Pillow is ten times as fast here as GDAL, which converts all 24 million cells to doubles."""
        from PIL.PngImagePlugin import PngImageFile

        packing_section = self.sections[5]
        bit_depth = packing_section.read_unsigned(20)
        height, width = self.layout.grid.shape
        top, bottom, _ = rows.indices(height)
        left, right, _ = columns.indices(width)
        png_bytes = content[slice(*self.data_span)]
        try:
            image = PngImageFile(io.BytesIO(png_bytes))
            if image.size != (width, height) or image.mode != _PNG_MODE_BY_BIT_DEPTH[bit_depth]:
                raise _create_corruption_error()
            PngImageFile(io.BytesIO(png_bytes)).verify()  # Decoding alone does not test the checksums.
            is_full_grid = (bottom - top, right - left) == (height, width)
            packed_values = np.asarray(image if is_full_grid else image.crop((left, top, right, bottom)))
        except SyntaxError as error:
            raise _create_corruption_error() from error
        (reference_value,) = struct.unpack(">f", packing_section[11:15])
        binary_scale = packing_section.read_signed(16, 17)
        decimal_scale = packing_section.read_signed(18, 19)
        with np.errstate(all="ignore"):
            scaled_levels = np.ldexp(np.arange(2.0**bit_depth), binary_scale) + reference_value
            lookup_table = (scaled_levels / np.float64(10) ** decimal_scale).astype(np.float32)
        return lookup_table[packed_values]

    def _decode_with_gdal(self, content: bytes, rows: slice, columns: slice) -> Depths:
        import rasterio  # Slow to import, and not needed for MRMS.

        height, width = self.layout.grid.shape
        window = (rows.indices(height)[:2], columns.indices(width)[:2])
        try:
            with (
                rasterio.Env(GRIB_NORMALIZE_UNITS="NO", GRIB_ADJUST_LONGITUDE_RANGE="NO"),
                rasterio.MemoryFile(content) as memory_file,
                memory_file.open(driver="GRIB") as file,
            ):
                values = file.read(self.band, window=window, out_dtype="float32")
                missing_value = file.nodatavals[self.band - 1]
        except (rasterio.errors.RasterioError, IndexError) as error:
            raise _create_corruption_error() from error
        if missing_value is not None:
            values[values == np.float32(missing_value)] = np.nan
        return values


def read_messages(path: Path) -> list[GribMessage]:
    """Return the headers of every field in a GRIB1 or GRIB2 file, compressed or not."""
    messages: list[GribMessage] = []
    with open_decompressed(path) as file:
        file_bytes = file.seek(0, io.SEEK_END)
        offset = _find_next_message(file, 0)
        while offset is not None:
            file.seek(offset)
            indicator = GribSection(file.read(_GRIB2_INDICATOR_BYTES))
            edition = indicator.read_unsigned(8)
            length = indicator.read_unsigned(5, 7) if edition == 1 else indicator.read_unsigned(9, 16)
            if edition not in (1, 2) or not _MIN_MESSAGE_BYTES <= length <= file_bytes - offset:
                raise _create_corruption_error()
            file.seek(offset + length - len(_END_MARKER))
            if file.read(len(_END_MARKER)) != _END_MARKER:
                raise _create_corruption_error()
            if edition == 1:
                messages.append(_read_grib1_field(file, path.absolute(), offset, length))
            else:
                discipline = indicator.read_unsigned(7)
                messages += _read_grib2_fields(file, path.absolute(), offset, length, discipline)
            offset = _find_next_message(file, offset + length)
    if not messages:
        raise _create_corruption_error()
    return messages


def _find_next_message(file: IO[bytes], offset: int) -> int | None:
    """Return the offset of the next message, skipping any bulletin heading or padding."""
    while True:
        file.seek(offset)
        block = file.read(_SEARCH_BLOCK_BYTES)
        if _START_MARKER in block:
            return offset + block.index(_START_MARKER)
        if len(block) < _SEARCH_BLOCK_BYTES:
            return None
        offset += _SEARCH_BLOCK_BYTES - len(_START_MARKER) + 1  # The marker may span two blocks.


def _read_grib1_field(file: IO[bytes], path: Path, offset: int, length: int) -> GribMessage:
    file.seek(offset + _GRIB1_INDICATOR_BYTES)
    headers = GribSection(file.read(min(length, _MAX_GRIB1_HEADER_BYTES)))
    product_bytes = headers.read_unsigned(1, 3)
    sections = {1: GribSection(headers[:product_bytes])}
    if headers.read_unsigned(8) & _GRIB1_HAS_GRID_SECTION:
        grid_bytes = headers.read_unsigned(product_bytes + 1, product_bytes + 3)
        sections[3] = GribSection(headers[product_bytes : product_bytes + grid_bytes])
    parameter = (GRIB1_DISCIPLINE, headers.read_unsigned(4), headers.read_unsigned(9))
    return GribMessage(path, offset, length, band=1, edition=1, parameter=parameter, sections=sections)


def _read_grib2_fields(
    file: IO[bytes], path: Path, offset: int, length: int, discipline: int
) -> Iterator[GribMessage]:
    """Yield a field for each data section. A header section applies until another replaces it."""
    sections: dict[int, GribSection] = {}
    band = 0
    position = _GRIB2_INDICATOR_BYTES
    stop_position = length - len(_END_MARKER)
    while position < stop_position:
        file.seek(offset + position)
        prefix = GribSection(file.read(_SECTION_PREFIX_BYTES))
        section_bytes = prefix.read_unsigned(1, 4)
        section_number = prefix.read_unsigned(5)
        is_valid_length = _SECTION_PREFIX_BYTES <= section_bytes <= stop_position - position
        if not (is_valid_length and 1 <= section_number <= _DATA_SECTION):
            raise _create_corruption_error()
        if section_number < _DATA_SECTION:
            max_bytes = _BITMAP_HEADER_BYTES if section_number == _BITMAP_SECTION else _MAX_SECTION_BYTES
            body = file.read(min(section_bytes, max_bytes) - _SECTION_PREFIX_BYTES)
            sections[section_number] = GribSection(prefix + body)
        elif not _REQUIRED_SECTIONS.issubset(sections):
            raise _create_corruption_error()
        else:
            band += 1
            yield GribMessage(
                path,
                offset,
                length,
                band=band,
                edition=2,
                parameter=(discipline, sections[4].read_unsigned(10), sections[4].read_unsigned(11)),
                sections=dict(sections),
                data_span=(position + _SECTION_PREFIX_BYTES, position + section_bytes),
            )
        position += section_bytes


def _build_time(*year_to_second: int) -> np.datetime64:
    try:
        time = datetime(*year_to_second)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise _create_corruption_error() from error
    return np.datetime64(time, "s")


def _create_corruption_error() -> StormGenError:
    return StormGenError("the GRIB file is truncated or damaged; copy it again.")
