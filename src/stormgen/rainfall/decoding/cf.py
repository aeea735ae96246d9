"""Decode variables that follow the CF conventions, whether in NetCDF, Zarr or memory."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.cf_axes import StoredVariable, Variables, find_axes, find_grid, get_axis_role
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.decoding.running_totals import CUMULATIVE_LABEL_PATTERN
from stormgen.rainfall.decoding.time_zones import parse_utc_offset_s, split_time_units
from stormgen.rainfall.decoding.units import (
    TIME_BATCH_SIZE,
    RainUnits,
    decode_times,
    find_named_period,
    format_period,
)
from stormgen.rainfall.record import (
    DIMS,
    EPOCH,
    HOUR,
    MAX_STEPS,
    MINUTE,
    SECOND,
    ZERO_DURATION,
    Depths,
    Times,
    as_slice,
)

PACKING_ATTRS = (
    "_FillValue",
    "_Unsigned",
    "missing_value",
    "scale_factor",
    "add_offset",
    "valid_range",
    "valid_min",
    "valid_max",
)
_STATISTIC_PATTERN = re.compile(r"\w+: *(max\w*|min\w*|range|mid_range|standard_deviation|variance)\b")
_TIME_MEAN_PATTERN = re.compile(r"time: *(\w+: *)*mean\b")
_STAMP_PATTERNS = {
    "start": r"\bstart(ing)?\b",
    "middle": r"\b(middle|mid.?point|cent(re|er))\b",
    "end": r"\bend(ing)?\b",
}
_LABEL_ATTRS = ("long_name", "standard_name", "description", "comment", "GRIB_stepType")


class _Intervals(NamedTuple):
    """The fields of the same names in `FileSegment`."""

    times: Times
    stamp: str
    step: np.timedelta64 | None
    starts: Times | None


def describe_cf_variable(
    name: str,
    variables: Variables,
    rain_name: str,
    read_raw: Callable[[tuple[Any, ...]], Any],
    options: ReadOptions,
) -> FileSegment:
    """Describe the variable `rain_name` as a segment called `name`, without reading its values.

    `read_raw` is called later with an index in stored axis order, and must return a new array.
    """
    rain = variables[rain_name]
    if max(rain.data.shape, default=0) > MAX_STEPS:
        raise StormGenError(
            f"{rain_name} has over {MAX_STEPS:,} steps or members, the limit; give a part of it."
        )
    axes = find_axes(variables, rain)
    if "time" not in axes:
        raise StormGenError("the rain has no time coordinate; add one, with its units.")
    time = variables[axes["time"]]
    layout, y_dim, x_dim = find_grid(variables, rain, axes, options)

    role_by_dim = {variables[key].dims[0]: role for role, key in axes.items() if variables[key].dims}
    role_by_dim |= {y_dim: "y", x_dim: "x"}
    members = {}
    if "member" in axes and variables[axes["member"]].dims:
        members["member"] = variables[axes["member"]].values
    for dim, size in zip(rain.dims, rain.data.shape, strict=True):
        if dim not in role_by_dim and get_axis_role(str(dim), {}) == "member":
            role_by_dim[dim] = "member"
            members["member"] = np.arange(size)
        elif size == 0:
            raise StormGenError(f"{rain_name} is empty along {dim}; give a file that contains rain.")
        elif dim not in role_by_dim and size > 1:
            raise StormGenError(f"{rain_name} has the extra dimension {dim}; select one entry of it first.")

    units = options.resolve_units(str(rain.attrs.get("units", rain.attrs.get("Units", ""))))
    label = " ".join([rain_name, *(str(rain.attrs.get(key, "")) for key in _LABEL_ATTRS)])
    is_accumulation = (
        units.is_cumulative
        or rain.attrs.get("GRIB_stepType") == "accum"
        or CUMULATIVE_LABEL_PATTERN.search(label)
    )
    intervals = _decode_intervals(variables, time, options, "end" if is_accumulation else None)
    _check_cell_methods(rain_name, str(rain.attrs.get("cell_methods", "")), units, intervals)
    named_period = (
        None if units.seconds else find_named_period(f"{rain_name} {rain.attrs.get('long_name', '')}")
    )
    has_known_intervals = intervals.step is not None or intervals.starts is not None

    present: Any = True
    if "present" in variables and variables["present"].dims == time.dims:
        present = variables["present"].values.astype(bool)
    roles = tuple(role_by_dim.get(dim) for dim in rain.dims)
    chunk_shape = rain.chunk_shape
    return FileSegment(
        name=name,
        layout=layout,
        times=intervals.times,
        stamp=intervals.stamp,
        step=intervals.step,
        units=units,
        read=_UnpackingReader(read_raw, roles, rain.attrs),
        members=members,
        present=present,
        starts=intervals.starts,
        label="" if has_known_intervals else label,
        nominal_step=None if units.is_cumulative else named_period,
        steps_per_chunk=chunk_shape[roles.index("time")] if chunk_shape and "time" in roles else 1,
    )


def _check_cell_methods(rain_name: str, cell_methods: str, units: RainUnits, intervals: _Intervals) -> None:
    """Refuse a statistic from which the depth of an interval does not follow."""
    if units.is_override:
        return
    cell_methods = re.sub(r"\(.*?\)", "", cell_methods.lower())
    if statistic := _STATISTIC_PATTERN.search(cell_methods):
        raise StormGenError(
            f"the cell_methods of {rain_name} are {statistic[0]!r}, from which the depth does not follow; "
            "give the sum or the mean rate of each interval."
        )
    is_stated = units.seconds or units.is_cumulative or units.period is not None
    if is_stated or not _TIME_MEAN_PATTERN.search(cell_methods) or re.search(r"time: *sum", cell_methods):
        return
    step = intervals.step
    if step is None and len(intervals.times) > 1:
        step = np.diff(np.sort(intervals.times)).min()
    if step is not None and step > HOUR:
        period = format_period(step)
        raise StormGenError(
            t"{rain_name} is a 'time: mean' of depths in {units.text}, whose own period is not stated; if "
            t"they were hourly give {Parameter('units', f'{units.text}/h override')}, and if each value is "
            t"the depth of {period} give {Parameter('units', units.format(f'over {period}'))}."
        )


def _decode_intervals(
    variables: Variables, time: StoredVariable, options: ReadOptions, default_stamp: str | None
) -> _Intervals:
    """Decode the time axis. `starts` is returned only if intervals may share one, as running totals do."""
    time_attrs = {"units": "", "calendar": "standard"} | dict(time.attrs)
    bounds = _decode_time_bounds(variables, time, time_attrs, options)
    if bounds:
        starts, ends = bounds
        lengths = ends - starts
        if (lengths != lengths[0]).any():
            return _Intervals(ends, "end", None, starts)
        if lengths[0] > ZERO_DURATION:
            return _Intervals(ends, "end", lengths[0], starts if len(ends) == 1 else None)

    times = _decode_time_values(time.values, time_attrs, options).reshape(-1)
    long_name = str(time.attrs.get("long_name", "")).lower()
    named_stamps = {stamp for stamp, pattern in _STAMP_PATTERNS.items() if re.search(pattern, long_name)}
    file_stamp = named_stamps.pop() if len(named_stamps) == 1 else default_stamp
    # These are a StormGen record's coordinates. Resampling drops `present` and leaves `step` out of date.
    step = _decode_duration(variables["step"]) if {"step", "present"} <= set(variables) else None
    return _Intervals(times, options.resolve_stamp(file_stamp), step, None)


def _decode_time_bounds(
    variables: Variables, time: StoredVariable, time_attrs: dict[str, Any], options: ReadOptions
) -> tuple[Times, Times] | None:
    """Return the starts and ends of the intervals, from CF bounds or from a `start_time` variable."""
    bounds_names = [time.attrs["bounds"]] if "bounds" in time.attrs else ["time_bnds", "time_bounds"]
    bounds = next((variables[name] for name in bounds_names if name in variables), None)
    start_time = variables.get("start_time")
    if bounds:
        pairs = bounds.values.T if bounds.dims[-1:] == time.dims else bounds.values
        encoded_sides = [(values, time_attrs | dict(bounds.attrs)) for values in pairs.reshape(-1, 2).T]
    elif (
        start_time
        and start_time is not time
        and start_time.dims == time.dims
        and "since" in str(start_time.attrs.get("units"))
    ):
        encoded_sides = [
            (side.values.reshape(-1), time_attrs | dict(side.attrs)) for side in (start_time, time)
        ]
    else:
        return None
    starts, ends = (_decode_time_values(values, attrs, options) for values, attrs in encoded_sides)
    for start_index in range(0, len(ends), TIME_BATCH_SIZE):
        batch = slice(start_index, start_index + TIME_BATCH_SIZE)
        batch_starts, batch_ends = starts[batch], ends[batch]
        earlier = np.minimum(batch_starts, batch_ends)
        later = np.maximum(batch_starts, batch_ends)
        later[(later - earlier) % MINUTE == 59 * SECOND] += SECOND  # Some products end intervals at :59:59.
        starts[batch] = earlier
        ends[batch] = later
    return starts, ends


def _decode_time_values(values: np.ndarray, attrs: Mapping[str, Any], options: ReadOptions) -> Times:
    """Decode to UTC or, if `options.time_zone` is set, to local times, which `open_rain` then shifts."""
    units = str(attrs["units"])
    if values.dtype.kind != "M":
        local_units, zone = split_time_units(units)
        zone = zone or str(attrs.get("time_zone", attrs.get("timezone", "")))
        if options.time_zone and parse_utc_offset_s(zone) not in (
            None,
            parse_utc_offset_s(options.time_zone),
        ):
            raise StormGenError(t"its times are in the zone {zone}; omit {Parameter('time_zone')}.")
        units = local_units if options.time_zone else f"{local_units} {zone}"
    return decode_times(values, units, attrs["calendar"])


def _decode_duration(variable: StoredVariable) -> np.timedelta64:
    if variable.values.dtype.kind == "m":
        return variable.values.astype("timedelta64[s]").flat[0]
    units = f"{variable.attrs.get('units')} since 1970-01-01"
    return decode_times([variable.values], units)[0] - EPOCH


@dataclass(frozen=True)
class _UnpackingReader:
    """A `ReadFunction` that transposes stored values to ([member,] time, y, x) and unpacks them.

    `roles` has an entry for each stored dimension: one of DIMS, or None for an extra dimension of size one.
    """

    read_raw: Callable[[tuple[Any, ...]], Any]
    roles: tuple[str | None, ...]
    attrs: Mapping[str, Any]

    def __call__(self, *index: Any) -> Depths:
        *leading_indices, rows, columns = index
        indexers = (*map(as_slice, leading_indices), rows, columns)
        indexer_by_role = dict(zip(DIMS[-len(index) :], indexers, strict=True))
        stored_index = tuple(indexer_by_role[role] if role else 0 for role in self.roles)
        raw = np.asanyarray(self.read_raw(stored_index))
        stored_roles = [role for role in self.roles if role]
        if "time" not in stored_roles:
            raw = raw[None]
            stored_roles.insert(0, "time")
        raw = raw.transpose([stored_roles.index(role) for role in indexer_by_role])
        return unpack_values(raw, self.attrs)


def unpack_values(raw: np.ndarray, attrs: Mapping[str, Any]) -> Depths:
    """Mask and scale stored values to float32 (CF sections 2.5.1 and 8.1). `raw` may be modified."""
    masks = [np.ma.getmaskarray(raw)] if np.ma.is_masked(raw) else []
    raw = np.ma.getdata(raw)
    is_integer = raw.dtype.kind in "iu"
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    if is_integer and kind:
        raw = raw.astype(f"{kind}{raw.dtype.itemsize}")
    for code in {code for key in ("_FillValue", "missing_value") for code in np.ravel(attrs.get(key, []))}:
        # A code such as 1e20, left from before packing, cannot occur in integers.
        if not is_integer and not np.isnan(float(code)):
            masks.append(raw == raw.dtype.type(code))
        elif is_integer and abs(float(code)) < 2 ** (8 * raw.dtype.itemsize):
            masks.append(raw == _wrap_integer(float(code), raw.dtype))
    values = _scale_values(raw, attrs)

    lower, upper = get_valid_limits(attrs)
    for limit, is_beyond in (lower, np.less), (upper, np.greater):
        if limit is None:
            continue
        if is_integer and limit.dtype.kind in "iu":
            masks.append(is_beyond(raw, _wrap_integer(limit, raw.dtype) if kind else limit))
        elif limit > 0:  # Negative depths are handled later, with a tolerance for rounding.
            masks.append(
                is_beyond(values if is_integer or limit.dtype.kind != "f" else raw, np.float32(limit))
            )
    for mask in filter(np.any, masks):
        np.copyto(values, np.nan, where=mask)
    return values


def get_valid_limits(attrs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the lowest and the highest valid value as NumPy scalars. Either is None if it is not stated."""
    valid_range = np.ravel(attrs.get("valid_range", []))
    defaults = valid_range if len(valid_range) == 2 else (None, None)
    lower, upper = (
        np.ravel(attrs.get(key, default))[0]
        for key, default in zip(("valid_min", "valid_max"), defaults, strict=True)
    )
    return lower if isinstance(lower, np.number) else None, upper if isinstance(upper, np.number) else None


def _wrap_integer(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return the integer of `dtype` with the bits of `value`, which may be written with either signedness."""
    return np.array(int(value) % 2 ** (8 * dtype.itemsize), f"u{dtype.itemsize}").astype(dtype)


def _scale_values(raw: np.ndarray, attrs: Mapping[str, Any]) -> Depths:
    scale = float(attrs.get("scale_factor", 1))
    offset = attrs.get("add_offset")
    if offset:
        # In dry cells the offset cancels the scaled value, and the result must be exactly zero. So use double
        # precision, and round anything within half a packing step of zero.
        unpacked = raw * np.float64(scale) + np.float64(offset)
        zero_tolerance = 0 if raw.dtype.kind == "f" else abs(scale) / 2
        return np.where(np.abs(unpacked) < zero_tolerance, 0, unpacked).astype(np.float32)
    if scale != 1:
        return np.multiply(raw, scale, dtype=np.float32)
    return np.require(raw, np.float32, "W")
