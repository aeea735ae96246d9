"""Small files in each agency's format, built from the format's specification."""

import io
import struct
from typing import NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

DEPTHS_MM = np.random.default_rng(0).gamma(1, 3, (6, 3, 4)).round(1).astype(np.float32)
"""(time, y, x), with the southern row first."""

# The bits of a GRIB scanning mode.
_WESTWARD = 0x80
_NORTHWARD = 0x40
_COLUMN_MAJOR = 0x20
_ALTERNATING_ROWS = 0x10


class GribGrid(NamedTuple):
    """A GRIB2 grid template, its octets after the row and column counts, and its scanning mode."""

    template: int
    body: bytes
    scan_mode: int


def create_intermittent_depths(step_count, shape=(5, 7), seed=0):
    """Return independent random depths (time, y, x) in mm, of which about 40% are wet."""
    rng = np.random.default_rng(seed)
    depths_mm = rng.gamma(1, 3, (step_count, *shape))
    is_wet = rng.random((step_count, *shape)) < 0.4
    return np.where(is_wet, depths_mm, 0).round(1).astype(np.float32)


def create_cf_dataset(values=DEPTHS_MM, start="2020-06-01T01:00", step="1h", units="mm", bounds=True):
    """Return a CF dataset with the variable `rain` and, with `bounds`, the time bounds `limits`."""
    times = pd.date_range(start, periods=len(values), freq=step)
    _, row_count, column_count = values.shape
    coords = {
        "time": times,
        "lat": 30 + 0.1 * np.arange(row_count),
        "lon": -95 + 0.1 * np.arange(column_count),
    }
    dataset = xr.Dataset({"rain": (("time", "lat", "lon"), values, {"units": units})}, coords)
    dataset.time.encoding["units"] = "seconds since 2000-01-01"
    if bounds:
        dataset["limits"] = (("time", "nv"), np.c_[times - pd.Timedelta(step), times])
        dataset.time.attrs["bounds"] = "limits"
    return dataset


def save_netcdf(dataset, path, **options):
    dataset.to_netcdf(path, **options)
    return path


def write_file(path, content):
    path.write_bytes(content)
    return path


def encode_grib2_time(time):
    return struct.pack(">H5B", *pd.Timestamp(time).timetuple()[:6])


def encode_grib2_section(number, body):
    return struct.pack(">IB", len(body) + 5, number) + body


def encode_grib2_message(sections, discipline):
    body = b"".join(sections) + b"7777"
    return b"GRIB" + struct.pack(">HBBQ", 0, discipline, 2, len(body) + 16) + body


def create_lonlat_grid(shape, scan_mode=0, west=265.0, south=30.0, cell_degrees=0.1):
    row_count, column_count = shape
    north = south + cell_degrees * (row_count - 1)
    east = (west + cell_degrees * (column_count - 1)) % 360
    first_lat, last_lat = (south, north) if scan_mode & _NORTHWARD else (north, south)
    first_lon, last_lon = (east, west) if scan_mode & _WESTWARD else (west, east)
    body = bytes(4) + b"\xff" * 4 + _encode_degrees(first_lat, first_lon) + b"\x30"
    body += _encode_degrees(last_lat, last_lon, cell_degrees, cell_degrees) + bytes([scan_mode])
    return GribGrid(0, body, scan_mode)


def create_lambert_grid(first_lat=21.138123, first_lon=237.280472):
    """Return HRRR's projection and cell size."""
    body = _encode_degrees(first_lat, first_lon) + b"\x08" + _encode_degrees(38.5, 262.5)
    body += 2 * _encode_signed(3e6) + bytes([0, _NORTHWARD]) + _encode_degrees(38.5, 38.5) + bytes(8)
    return GribGrid(30, body, _NORTHWARD)


def encode_grib2(
    values,
    run_time="2020-06-01",
    window_minutes=(0, 60),
    parameter=(0, 1, 8),
    grid=None,
    use_png=False,
    is_probability=False,
):
    """Encode one message. `window_minutes` counts from `run_time`, and is None for an instant."""
    grid = grid or create_lonlat_grid(values.shape)
    scanned_values = _flatten_in_scan_order(values, grid.scan_mode)
    is_valid = ~np.isnan(scanned_values)
    packed_values = np.round(10 * scanned_values[is_valid] + 30).astype(">u2")
    if use_png:
        packing_template = 41
        buffer = io.BytesIO()
        Image.fromarray(packed_values.astype("u2").reshape(values.shape)).save(buffer, "PNG")
        data = buffer.getvalue()
    else:
        packing_template = 0
        data = packed_values.tobytes()
    identification = struct.pack(">HH3B", 7, 0, 2, 1, 1) + encode_grib2_time(run_time) + b"\0\x01"
    grid_header = struct.pack(">BIBBH", 0, values.size, 0, 0, grid.template) + b"\x06" + bytes(15)
    packing = struct.pack(">IHfHHBB", len(packed_values), packing_template, -30, 0, 1, 16, 0)
    bitmap = b"\xff" if is_valid.all() else b"\0" + np.packbits(is_valid).tobytes()
    sections = [
        encode_grib2_section(1, identification),
        encode_grib2_section(3, grid_header + struct.pack(">II", *values.shape[::-1]) + grid.body),
        encode_grib2_section(4, _encode_product(run_time, window_minutes, parameter, is_probability)),
        encode_grib2_section(5, packing),
        encode_grib2_section(6, bitmap),
        encode_grib2_section(7, data),
    ]
    return encode_grib2_message(sections, discipline=parameter[0])


def encode_mrms(values, end="2020-06-01T01:00", parameter_number=37, use_png=True):
    return encode_grib2(
        values, end, window_minutes=None, parameter=(209, 6, parameter_number), use_png=use_png
    )


def encode_stage4_grib1(values, start="2000-12-31T18:00", hours=6):
    time = pd.Timestamp(start)
    century_index, year_index = divmod(time.year - 1, 100)
    product = bytes([0, 0, 28, 2, 7, 182, 255, 128, 61, 1, 0, 0])
    product += bytes([year_index + 1, time.month, time.day, time.hour, 0])
    product += bytes([1, 0, hours, 4, 0, 0, 0, century_index + 1, 4, 0, 1])
    grid = bytes([0, 0, 32, 0, 255, 5]) + struct.pack(">HH", *values.shape[::-1])
    grid += _encode_signed(23117, 3) + _encode_signed(-119023, 3) + b"\x08" + _encode_signed(-105000, 3)
    grid += 2 * _encode_signed(4763, 3) + bytes([0, _NORTHWARD]) + bytes(4)
    data = b"\x08" + bytes(6) + b"\x10" + np.round(10 * values).astype(">u2").tobytes() + b"\0"
    body = product + grid + (len(data) + 3).to_bytes(3) + data + b"7777"
    return b"GRIB" + (len(body) + 8).to_bytes(3) + b"\x01" + body


def encode_radolan(words, end="2020-06-01T00:50", product="RW", minutes=60, decimals=1, version=3):
    time = pd.Timestamp(end)
    header = f"{product}{time:%d%H%M}10000{time:%m%y}BY1620153VS {version}SW   2.21.0PR E-0{decimals}"
    header += f"INT{minutes:4}GP{words.shape[0]:4}x{words.shape[1]:4}MF 00000001MS  5<asb>\x03"
    return header.encode() + words.astype("<u2").tobytes()


def write_odim(
    path,
    packed_values,
    end="2020-06-01T01:00",
    minutes=60,
    quantity="ACRR",
    object_type="COMP",
    inherit_packing=False,
):
    """Write `packed_values`, north first, on 0.5° cells whose outer south-west corner is at 10° E, 50° N."""
    end = pd.Timestamp(end)
    start = end - pd.Timedelta(minutes=minutes)
    row_count, column_count = packed_values.shape
    with netCDF4.Dataset(path, "w") as file:
        file.createGroup("what").setncatts(
            {"object": object_type, "date": f"{end:%Y%m%d}", "time": f"{end:%H%M%S}"}
        )
        file.createGroup("where").setncatts(
            {
                "projdef": "+proj=longlat +datum=WGS84",
                "xscale": 0.5,
                "yscale": 0.5,
                "LL_lon": 10,
                "LL_lat": 50,
                "UR_lon": 10 + column_count / 2,
                "UR_lat": 50 + row_count / 2,
            }
        )
        for prefix, time in (("start", start), ("end", end)):
            attrs = {f"{prefix}date": f"{time:%Y%m%d}", f"{prefix}time": f"{time:%H%M%S}"}
            file.createGroup("dataset1/what").setncatts(attrs)
        file.createGroup("dataset1/what" if inherit_packing else "dataset1/data1/what").setncatts(
            {"quantity": quantity, "gain": 0.1, "offset": -0.1, "nodata": 255.0, "undetect": 0.0}
        )
        group = file.createGroup("dataset1/data1")
        dims = [group.createDimension("a", row_count), group.createDimension("b", column_count)]
        group.createVariable("data", "u1", dims, fill_value=False)[:] = packed_values
    return path


def write_imerg(directory, rates_mm_h, start, version=7, group_name="Grid", filename=None, has_time=True):
    """Write one half-hourly granule, under its published name unless `filename` is given."""
    start = pd.Timestamp(start)
    epoch = "1980-01-06" if version == 7 else "1970-01-01"
    granule_name = f"3B-HHR.MS.MRG.3IMERG.{start:%Y%m%d-S%H%M%S}-E{start:%H}2959.0000.V0{version}B.HDF5"
    path = directory / (filename or granule_name)
    reference = create_cf_dataset()
    with netCDF4.Dataset(path, "w") as file:
        file.FileHeader = f"AlgorithmID=3IMERGHH;\nFileName={granule_name};"
        group = file.createGroup(group_name) if group_name else file
        group.createDimension("time", 1)
        if has_time:
            time = group.createVariable("time", "i4", "time")
            time[:] = (start - pd.Timestamp(epoch)).total_seconds()
            time.setncatts({"units": f"seconds since {epoch} 00:00:00 UTC", "calendar": "julian"})
        for axis in ("lon", "lat"):
            group.createDimension(axis, reference.sizes[axis])
            group.createVariable(axis, "f4", axis)[:] = reference[axis].values
        calibrated_name = "precipitation" if version == 7 else "precipitationCal"
        for name, values in (("precipitationUncal", 2 * rates_mm_h), (calibrated_name, rates_mm_h)):
            variable = group.createVariable(name, "f4", ("time", "lon", "lat"), fill_value=-9999.9)
            variable.units = "mm/hr"
            variable[0] = values.T
    return path


def _encode_signed(value, byte_count=4):
    """Encode an integer as GRIB does, with a sign bit and a magnitude."""
    sign_bit = 1 << (8 * byte_count - 1) if value < 0 else 0
    return (abs(round(value)) | sign_bit).to_bytes(byte_count)


def _encode_degrees(*angles):
    return b"".join(_encode_signed(1e6 * angle) for angle in angles)


def _encode_product(run_time, window_minutes, parameter, is_probability):
    """Encode product template 4.0 (an instant), 4.8 (an accumulation) or 4.9 (a probability)."""
    if is_probability:
        template = 9
    elif window_minutes:
        template = 8
    else:
        template = 0
    start_minute, end_minute = window_minutes or (0, 0)
    body = struct.pack(">HH5BHBBI", 0, template, *parameter[1:], 2, 0, 0, 0, 0, 0, start_minute)
    body += b"\x01" + bytes(5) + b"\xff" + bytes(5)
    if is_probability:  # Above 25.4.
        body += b"\0\x01\x01" + bytes(5) + b"\x01" + _encode_signed(254)
    if window_minutes:
        body += encode_grib2_time(pd.Timestamp(run_time) + pd.Timedelta(minutes=end_minute))
        body += struct.pack(">BIBBBIBI", 1, 0, 1, 2, 0, end_minute - start_minute, 255, 0)
    return body


def _flatten_in_scan_order(values, scan_mode):
    """Flatten (y, x), whose southern row is first, in the order of a GRIB scanning mode."""
    row_step = 1 if scan_mode & _NORTHWARD else -1
    column_step = -1 if scan_mode & _WESTWARD else 1
    ordered = values[::row_step, ::column_step].copy()
    if scan_mode & _ALTERNATING_ROWS:
        ordered[1::2] = ordered[1::2, ::-1]
    return ordered.ravel("F" if scan_mode & _COLUMN_MAJOR else "C")
