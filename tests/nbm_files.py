"""GRIB2 files laid out like NBM's QMD files: its Lambert grid, alternating row direction, and percentages."""

import os
import struct

import numpy as np
import pandas as pd
from rain_files import encode_grib2_message, encode_grib2_section, encode_grib2_time

CONUS_SHAPE = (1597, 2345)
CONUS_FIRST_CELL = (19.229, 233.7234)
_MISSING_SCALED_VALUE = b"\xff" * 5


def encode_nbm_message(
    percent, cycle, start, threshold_mm, hours=24, first_cell=CONUS_FIRST_CELL, probability_type=1
):
    """Encode `percent`, which is (y, x) from the south-west `first_cell` (latitude, longitude).

    Without a threshold, the field is a percentile. `probability_type` 1 is above the threshold; 0 is below.
    """
    cycle = pd.Timestamp(cycle)
    stored_percent = np.array(percent, np.uint8)
    stored_percent[1::2] = stored_percent[1::2, ::-1]
    identification = struct.pack(">HH3B", 7, 14, 1, 0, 1) + encode_grib2_time(cycle) + bytes([0, 1])
    product = _encode_product(cycle, pd.Timestamp(start), hours, threshold_mm, probability_type)
    sections = [
        encode_grib2_section(1, identification),
        encode_grib2_section(3, _encode_grid(stored_percent.shape, first_cell)),
        encode_grib2_section(4, product),
        encode_grib2_section(5, struct.pack(">IHfHHBB", stored_percent.size, 0, 0, 0, 0, 8, 0)),
        encode_grib2_section(6, b"\xff"),
        encode_grib2_section(7, stored_percent.tobytes()),
    ]
    return encode_grib2_message(sections, discipline=0)


def write_cycle(directory, cycle, lead_h, messages, delay_h=7):
    """Write messages under the archive's file name, with a modification time `delay_h` after the cycle."""
    cycle = pd.Timestamp(cycle)
    path = directory / f"blend.{cycle:%Y%m%d/%H}/qmd/blend.t{cycle:%H}z.qmd.f{lead_h:03}.co.grib2"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(messages))
    publication_time = cycle.timestamp() + 3600 * delay_h
    os.utime(path, (publication_time, publication_time))
    return path


def _encode_grid(shape, first_cell):
    """Encode grid template 3.30."""
    row_count, column_count = shape
    body = struct.pack(">BIBBH", 0, row_count * column_count, 0, 0, 30)
    body += struct.pack(">BBI", 1, 0, 6371200) + 2 * _MISSING_SCALED_VALUE
    body += struct.pack(">4IB", column_count, row_count, *(round(1e6 * angle) for angle in first_cell), 0)
    body += struct.pack(">4I2B", 25_000_000, 265_000_000, 2539703, 2539703, 0, 0x50)
    return body + struct.pack(">4I", 25_000_000, 25_000_000, 2**31 + 90_000_000, 0)


def _encode_product(cycle, start, hours, threshold_mm, probability_type):
    """Encode product template 4.9, or 4.10 without a threshold."""
    template = 9 if threshold_mm else 10
    start_lead_h = (start - cycle) // pd.Timedelta(hours=1)
    body = struct.pack(">HH5BHBBI", 0, template, 1, 8, 2, 0, 104, 0, 0, 1, start_lead_h)
    body += struct.pack(">BBIB", 1, 0, 0, 255) + _MISSING_SCALED_VALUE
    if threshold_mm:
        body += bytes([255, 255, probability_type]) + _MISSING_SCALED_VALUE
        body += struct.pack(">BI", 3, round(1000 * threshold_mm))
    else:
        body += bytes([50])
    body += encode_grib2_time(start + pd.Timedelta(hours=hours))
    return body + struct.pack(">BI3BIBI", 1, 0, 1, 2, 1, hours, 255, 0)
