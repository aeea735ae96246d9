"""WRF output: the sum of its grid-scale and cumulus totals, with the counters of their buckets."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.cf import describe_cf_variable
from stormgen.rainfall.decoding.cf_axes import StoredVariable
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.record import Times
from stormgen.readers.dataset_view import DatasetView
from stormgen.readers.rain_variables import sum_variables, warn_of_component

_COMPONENTS = ("RAINNC", "RAINC", "RAINSH")
_TIME_FORMAT = "%Y-%m-%d_%H:%M:%S"


def read_wrf(dataset: DatasetView, options: ReadOptions) -> list[FileSegment] | None:
    """Index RAINNC + RAINC + RAINSH as running totals. Return None for any other dataset or variable."""
    requested_names = set(options.variable.split("+")) if options.variable else set()
    if not dataset.has_variables("RAINNC") or not requested_names <= set(_COMPONENTS):
        return None
    _check_components(dataset, requested_names)
    dataset = sum_variables(dataset, _get_factors(dataset))
    rain = dataset.variables["RAINNC"]
    has_native_times = dataset.has_variables("Times")
    variables = _build_native_variables(dataset, rain) if has_native_times else dataset.variables
    read_array = partial(dataset.read_variable, "RAINNC")
    options = replace(options, stamp="end")
    segment = describe_cf_variable(dataset.name, variables, "RAINNC", read_array, options)
    segment = replace(segment, attrs={"product": "WRF"}, label="cumulative", nominal_step=None)
    start_text = dataset.attrs.get("SIMULATION_START_DATE")
    if not start_text or segment.starts is not None:
        return [segment]
    starts = np.full(len(segment.times), _parse_times([str(start_text)])[0])
    if not has_native_times:  # Post-processing may have differenced the totals.
        return [replace(segment, presumed_starts=starts)]
    return [replace(segment, starts=starts, label="", units=segment.units._replace(is_cumulative=True))]


def _check_components(dataset: DatasetView, requested_names: set[str]) -> None:
    """Refuse part of the rain. RAINC is zero in a run without a cumulus scheme."""
    required_names = {"RAINNC"} if dataset.attrs.get("CU_PHYSICS") == 0 else {"RAINNC", "RAINC"}
    if not dataset.has_variables(*required_names):
        if not requested_names:
            raise StormGenError(
                t"it has WRF's grid-scale RAINNC without the convective RAINC; add RAINC or, if the run had "
                t"no cumulus scheme, give {Parameter('variable', 'RAINNC')}."
            )
        warn_of_component("RAINNC", "grid-scale")
    elif requested_names and not requested_names >= required_names:
        raise StormGenError(
            t"{'+'.join(sorted(requested_names))} is only part of WRF's rain; omit {Parameter('variable')} "
            t"to read the sum of RAINNC, RAINC and RAINSH."
        )


def _get_factors(dataset: DatasetView) -> dict[str, float]:
    """With BUCKET_MM set, WRF moves that depth from a total to a count in I_RAINNC or I_RAINC."""
    factor_by_name = {name: 1.0 for name in _COMPONENTS if dataset.has_variables(name)}
    bucket_mm = float(dataset.attrs.get("BUCKET_MM", 0))
    for name in "RAINNC", "RAINC":
        if bucket_mm <= 0 or name not in factor_by_name:
            continue
        if not dataset.has_variables(f"I_{name}"):
            raise StormGenError(
                f"BUCKET_MM is {bucket_mm:g}, so {name} is incomplete without I_{name}; add it."
            )
        factor_by_name[f"I_{name}"] = bucket_mm
    return factor_by_name


def _build_native_variables(dataset: DatasetView, rain: StoredVariable) -> dict[str, StoredVariable]:
    """Return the rain with CF coordinates, from the text in Times and the first XLAT and XLONG."""
    stored_times = dataset.variables["Times"].values
    if stored_times.dtype == "S1":
        stored_times = np.ascontiguousarray(stored_times).view(f"S{stored_times.shape[-1]}")
    times = _parse_times(stored_times.astype(str).ravel().tolist())
    variables = {"RAINNC": rain, "time": StoredVariable(rain.dims[:-2], {}, times)}
    for name in "XLAT", "XLONG":
        if not dataset.has_variables(name):
            raise StormGenError(f"it lacks {name}, which locates WRF's cells; add XLAT and XLONG.")
        dims, attrs, data = dataset.variables[name]
        if len(dims) == 3:
            if not np.array_equal(data[0], data[-1]):
                raise StormGenError("it is a moving WRF nest; give a fixed domain.")
            dims, data = dims[1:], np.asarray(data[0])
        variables[name] = StoredVariable(dims, attrs, data)
    return variables


def _parse_times(texts: list[str]) -> Times:
    """Parse WRF's times. Output is written at the first model step after each time, so round to minutes."""
    return pd.to_datetime(texts, format=_TIME_FORMAT).round("min").to_numpy("datetime64[s]")
