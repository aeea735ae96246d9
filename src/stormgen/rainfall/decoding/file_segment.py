"""The output of every reader: a description of the rainfall in one file, whose values are read later."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from string.templatelib import Interpolation, Template
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pyproj import CRS

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.time_zones import parse_utc_offset_s
from stormgen.rainfall.decoding.units import RainUnits, parse_units
from stormgen.rainfall.grid import FloatArray, Grid, check_grid_size, parse_crs
from stormgen.rainfall.record import HOUR, Depths, ReadFunction, Times

NO_DATA_MM = 9990.0  # No step has this much rain; 9999 and larger numbers are missing-value codes.
NO_DATA_TOTAL_MM = 999_990.0  # The same limit for running totals, which can pass NO_DATA_MM.
MISSING_CODES = np.array([9999, 9999.9, 9999.99, 32767, 65535, 99999], np.float32)
ROUNDING_MM = 0.005  # Packing and differencing can leave dry cells this far below zero.


@dataclass(frozen=True)
class ReadOptions:
    """The user's statements about the files. Time bounds override `stamp`.

    If `before_close` is set, a reader may pass each segment through it before closing the file.
    """

    variable: str | None = None
    units: str | None = None
    crs: str | None = None
    stamp: str | None = None
    before_close: Callable[[FileSegment], FileSegment] | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        if self.stamp not in (None, "start", "middle", "end"):
            raise StormGenError(t"{Parameter('stamp')} is {self.stamp!r}; give start, middle or end.")
        if self.time_zone and parse_utc_offset_s(self.time_zone) is None:
            raise StormGenError(
                t"{Parameter('time_zone')} is {self.time_zone!r}; give an offset, such as UTC-6 or UTC+5:30."
            )

    def resolve_stamp(self, file_stamp: str | None) -> str:
        """Return the user's `stamp`, or else the one that the file or its format implies."""
        stamp = self.stamp or file_stamp
        if not stamp:
            raise StormGenError(
                t"nothing says whether a time starts or ends its interval; "
                t"give {Parameter('stamp', 'start')} or {Parameter('stamp', 'end')}, "
                t"or {Parameter('stamp', 'middle')} for midpoints."
            )
        return stamp

    def resolve_units(self, file_units: str | None) -> RainUnits:
        """Return the user's `units`, or else those that the file or its format states.

        The two are compared later, because whether a rate agrees with a depth depends on the step.
        """
        units = parse_units(self.units or file_units or "")
        if self.units and file_units:
            with suppress(StormGenError):  # Units that cannot be parsed leave the question open.
                return units._replace(file_units=parse_units(file_units))
        return units


class GridLayout(NamedTuple):
    """A file's grid, and whether the file stores each axis in descending order.

    The grid's first column is the file's column `column_shift`, which is nonzero where longitudes of 0° to
    360° have been converted to −180° to 180°.
    """

    grid: Grid
    flip_y: bool
    flip_x: bool
    column_shift: int = 0

    @classmethod
    def from_centres(
        cls, x: ArrayLike, y: ArrayLike, crs: str, dx: float = 0.0, dy: float = 0.0
    ) -> GridLayout:
        """Create a layout from cell centres in stored order and in the units of `crs`."""
        x_bytes = np.asarray(x, float).tobytes()
        y_bytes = np.asarray(y, float).tobytes()
        return _create_layout(x_bytes, y_bytes, crs, abs(dx), abs(dy))


@lru_cache(maxsize=16)  # Thousands of files usually share one grid. Bytes are hashable, and arrays are not.
def _create_layout(x_bytes: bytes, y_bytes: bytes, crs_text: str, dx: float, dy: float) -> GridLayout:
    x, y = np.frombuffer(x_bytes), np.frombuffer(y_bytes)
    crs = parse_crs(crs_text)
    check_grid_size(len(y), len(x))
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise StormGenError("some coordinates are missing or off the map; repair them, or copy it again.")
    column_shift = 0
    if crs.is_geographic:
        if np.abs(y).max() > 90.001 or np.abs(x).max() > 360.001:
            raise StormGenError(
                t"the coordinates are not degrees; give their projection with {Parameter('crs')}."
            )
        x, column_shift = _normalize_longitudes(x)
    elif crs.is_projected:
        metres_per_unit = crs.axis_info[0].unit_conversion_factor
        if metres_per_unit != 1:
            x, y = x * metres_per_unit, y * metres_per_unit
            dx, dy = dx * metres_per_unit, dy * metres_per_unit
            crs = _convert_crs_to_metres(crs)
    else:
        raise StormGenError(t"{crs.name!r} does not say where on Earth the grid is; give {Parameter('crs')}.")
    flip_y = bool(y[0] > y[-1])
    flip_x = bool(x[0] > x[-1])
    grid = Grid(x[::-1] if flip_x else x, y[::-1] if flip_y else y, crs, dx, dy)
    return GridLayout(grid, flip_y, flip_x, column_shift)


def _normalize_longitudes(longitudes: FloatArray) -> tuple[FloatArray, int]:
    """Return continuous longitudes that start below 180°, and the stored column that now comes first."""
    column_shift = 0
    if longitudes[0] < 180 < longitudes[-1]:
        seam_width = longitudes[0] + 360 - longitudes[-1]
        is_global = 0 < seam_width < 1.5 * (longitudes[1] - longitudes[0])
        if is_global:  # Move the seam from Greenwich to the date line.
            column_shift = int(np.argmax(longitudes >= 180))
    longitudes = np.unwrap(np.roll(longitudes, -column_shift), period=360)
    if longitudes.min() >= 180:
        longitudes = longitudes - 360
    return longitudes, column_shift


def _convert_crs_to_metres(crs: CRS) -> CRS:
    crs_json = crs.to_json_dict()
    projected_json = crs_json.get("source_crs", crs_json)
    projected_json.pop("id", None)
    projected_json["name"] += ", in metres"
    for axis in projected_json["coordinate_system"]["axis"]:
        axis["unit"] = "metre"
    return CRS.from_json_dict(crs_json)


@dataclass(frozen=True)
class FileSegment:
    """Some time steps of rainfall on one grid.

    Attributes
    ----------
    name
        Identifies the file in messages.
    times, stamp
        The stored times, and whether each is the "start", "middle" or "end" of its interval.
    step
        The length of an interval, or None if it must be inferred from the spacing of the times.
    read
        Returns a new float32 array in the file's own units and axis directions. Several segments may be
        read at once on different threads; see `runtime.threads.LIBRARY_LOCK`.
    members
        The coordinates along `member`, if there is such a dimension.
    present
        False for steps that are stored only to keep the time axis regular.
    starts
        The start of each interval, where the values may be running totals. Steps that share a start are.
    label
        The file's description of values that have no time bounds, and so may also be running totals.
    is_rolling
        True for a product issued more often than its duration, such as a one-hour total every 2 minutes.
    fallback_step
        The step to use if `step` is None and there is no second time to infer it from.
    nominal_step
        The accumulation period of the product, or the one in the variable's name. If `step` is None, times
        with another spacing are refused, since they may have been thinned or summed.
    presumed_starts
        The `starts` of a product that is published as running totals. They apply unless the values decrease.
    steps_per_chunk
        The number of steps that are compressed together, and so are best read together.
    """

    name: str
    layout: GridLayout
    times: Times
    stamp: str
    step: np.timedelta64 | None
    units: RainUnits
    read: ReadFunction
    attrs: Mapping[str, Any] = field(default_factory=dict)
    members: Mapping[str, Any] = field(default_factory=dict)
    present: Any = True
    starts: Times | None = None
    label: str = ""
    is_rolling: bool = False
    fallback_step: np.timedelta64 | None = None
    nominal_step: np.timedelta64 | None = None
    presumed_starts: Times | None = None
    steps_per_chunk: int = 1

    def read_depths(self, step: np.timedelta64, *index: Any) -> Depths:
        """Read ([members,] steps, rows, columns) as mm per `step`, with ascending axes and NaN if missing."""
        return self._read_mm(index, self.units.compute_mm_factor(step), NO_DATA_MM)

    def read_totals(self, *index: Any) -> Depths:
        """Read like `read_depths`, as mm or mm/h, with the higher limit of a running total."""
        return self._read_mm(index, self.units.compute_mm_factor(HOUR), NO_DATA_TOTAL_MM)

    def _read_mm(self, index: tuple[Any, ...], mm_factor: float, no_data_mm: float) -> Depths:
        *leading_indices, rows, columns = index
        grid, flip_y, flip_x, column_shift = self.layout
        row_count, column_count = grid.shape
        if flip_y:
            rows = slice(row_count - rows.stop, row_count - rows.start)
        if flip_x:
            columns = slice(column_count - columns.stop, column_count - columns.start)
        with attribute_errors_to(self.name):
            parts = [
                self.read(*leading_indices, rows, stored_columns)
                for stored_columns in _find_stored_columns(columns, column_shift, column_count)
            ]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, -1)
        _convert_to_mm(values, mm_factor, no_data_mm)
        if flip_y:
            values = values[..., ::-1, :]
        if flip_x:
            values = values[..., ::-1]
        return values


def _convert_to_mm(values: Depths, mm_factor: float, no_data_mm: float) -> None:
    """Scale `values` in place, and replace missing-value codes and negative depths with NaN."""
    no_data_threshold = no_data_mm / max(1, mm_factor)
    if np.fmax.reduce(values, None) >= no_data_threshold:
        values[values >= no_data_threshold] = np.nan
    if mm_factor != 1:
        values *= np.float32(mm_factor)
    if np.fmin.reduce(values, None) < 0:
        values[values < -ROUNDING_MM] = np.nan
        np.maximum(values, 0, out=values)


def _find_stored_columns(columns: slice, column_shift: int, column_count: int) -> list[slice]:
    """Return the file's slices for the grid's `columns`: two if they wrap around the file's edge."""
    start = (columns.start + column_shift) % column_count
    stop = start + columns.stop - columns.start
    if stop <= column_count:
        return [slice(start, stop)]
    return [slice(start, column_count), slice(0, stop - column_count)]


@contextmanager
def attribute_errors_to(name: object) -> Iterator[None]:
    """Prefix a file's `name` to any error that occurs while the block reads it."""
    try:
        yield
    except StormGenError as error:
        raise type(error)(t"{name}: {_lowercase_initial(error)}") from error
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StormGenError(f"{name} cannot be read ({cause}); if it is damaged, copy it again.") from error


def _lowercase_initial(error: StormGenError) -> Template:
    """Return the message with a lower-case first letter, unless it starts with an acronym such as RADOLAN."""
    first_part, *other_parts = error.message.parts
    if isinstance(first_part, str) and not first_part[1:2].isupper():
        first_part = first_part[:1].lower() + first_part[1:]
    return Template(*(Interpolation(part) for part in (first_part, *other_parts)))
