"""PRISM's daily precipitation (Oregon State University), whose files state neither units nor times."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf import describe_cf_variable
from stormgen.rainfall.decoding.cf_axes import StoredVariable
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.record import HOUR
from stormgen.readers.dataset_view import DatasetView
from stormgen.readers.filename_times import parse_filename_time

PRODUCT_NAME = "PRISM daily precipitation"
FILENAME_TAG = "PRISM_DATASET_FILENAME"
CRS = "EPSG:4269"
STEP = 24 * HOUR

_DAY_END = 12 * HOUR  # A PRISM day is the 24 hours that end at 12:00 UTC on its date.
_NETCDF_VARIABLE = "Band1"
# PRISM_ppt_stable_4kmD2_20170101_bil, prism_ppt_us_25m_20170101, or in the tag best_ppt_us_us_30s_20170101.
_NAME_PATTERN = re.compile(
    r"(?:prism|^[a-z]+(?=_[a-z]+_us_us_))_(?P<element>ppt|tmin|tmax|tmean|tdmean|vpdmin|vpdmax)_"
    r"(?P<description>\w*?)(?:(?<!\d)(?P<date>\d{8})(?!\d)|$)",
    re.IGNORECASE,
)


def find_end_time(*filenames: str) -> np.datetime64 | None:
    """Return the end of the PRISM day in the first of `filenames` that is PRISM's, or None if none is."""
    for filename in filenames:
        match = _NAME_PATTERN.search(filename.partition(".")[0])
        if not match:
            continue
        if match["element"].lower() != "ppt":
            raise StormGenError(f"it contains PRISM's {match['element']}, not rain; give only the ppt files.")
        if not match["date"] or "normal" in match["description"] or "avg_30y" in filename:
            raise StormGenError("it contains a PRISM month, year or normal; give PRISM's daily files.")
        return parse_filename_time(match["date"]) + _DAY_END
    return None


def read_prism(dataset: DatasetView, options: ReadOptions) -> list[FileSegment] | None:
    """Index a day in PRISM's NetCDF format, GDAL's copy of the raster. Return None for other data."""
    if _NETCDF_VARIABLE not in dataset.variables or len(dataset.variables[_NETCDF_VARIABLE].dims) != 2:
        return None
    tagged_names = [str(value) for key, value in dataset.attrs.items() if key.endswith(FILENAME_TAG)]
    end_time = find_end_time(Path(dataset.name).name, *tagged_names)
    if end_time is None:
        return None
    rain = dataset.variables[_NETCDF_VARIABLE]
    variables = {
        **dataset.variables,
        _NETCDF_VARIABLE: rain._replace(attrs={**rain.attrs, "units": rain.attrs.get("units") or "mm"}),
        "time": StoredVariable((), {}, np.array(end_time)),
    }
    read_array = partial(dataset.read_variable, _NETCDF_VARIABLE)
    segment = describe_cf_variable(
        dataset.name, variables, _NETCDF_VARIABLE, read_array, replace(options, stamp="end")
    )
    return [replace(segment, step=STEP, label="", attrs={"product": PRODUCT_NAME})]
