"""Read the observed rain for the hours and location of a case."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from stormgen.catalog import Catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import as_rain, regrid, require_hourly
from stormgen.rainfall.record import HOUR, LazyRain, create_record, format_time
from stormgen.verification.arrays import count_leading_true
from stormgen.verification.cases import VerificationCase


def as_hourly_record(source: xr.DataArray | Catalog, parameter: str) -> xr.DataArray:
    """Return `source` as one hourly record. A catalog's excluded episodes are missing in it.

    `parameter` is the name of the argument that supplied `source`, for error messages.
    """
    if isinstance(source, Catalog):
        return _mask_excluded_episodes(source)
    rain = as_rain(source)
    require_hourly(rain, f"Verifying with {Parameter(parameter)}")
    member_count = rain.sizes.get("member", 1)
    if member_count > 1:
        raise StormGenError(
            t"{Parameter(parameter)} has {member_count} members; expected one record of rain."
        )
    return rain.isel(member=0, drop=True) if "member" in rain.dims else rain


def _mask_excluded_episodes(catalog: Catalog) -> xr.DataArray:
    if catalog.episodes.use.all():
        return catalog.rain

    def read_window(time_indices: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        fields = catalog.fields(time_indices[0], time_indices[-1] + 1)
        return fields[time_indices - time_indices[0], rows, columns]

    rain = catalog.rain
    return create_record(LazyRain(read_window, rain.shape), dict(rain.coords), rain.attrs)


class Observations:
    """The observed record, regridded to each case's grid when it is read."""

    def __init__(self, against: xr.DataArray | Catalog) -> None:
        self.rain = as_hourly_record(against, "against")
        self.times = self.rain["time"].values
        self._rain_by_offset: dict[tuple[float, float], xr.DataArray] = {}

    def describe_period(self) -> str:
        return f"hours ending {format_time(self.times[0])} to {format_time(self.times[-1])}"

    def read_fields(self, case: VerificationCase, hours: int, first_hour: int = 1) -> np.ndarray:
        """Return `hours` of rain (time, y, x; mm) from the case's `first_hour`; NaN outside the record."""
        first_index, remainder = divmod(case.history_end + first_hour * HOUR - self.times[0], HOUR)
        if remainder:
            raise StormGenError(
                f"The storms follow {format_time(case.history_end)}, but the observed rain has "
                f"{self.describe_period()}, which end at other minutes; use observed rain whose hours end "
                "when those of the storms do."
            )
        fields = np.full((hours, *case.grid.shape), np.nan, np.float32)
        start_index = max(int(first_index), 0)
        stop_index = min(int(first_index) + hours, len(self.times))
        if start_index < stop_index:
            if case.offset not in self._rain_by_offset:
                self._rain_by_offset[case.offset] = regrid(self.rain, case.grid)
            available = self._rain_by_offset[case.offset].variable[start_index:stop_index].values
            fields[start_index - first_index : stop_index - first_index] = available
        return fields


def find_common_cells(observed: np.ndarray, ensembles: Mapping[str, xr.Variable]) -> np.ndarray:
    """Return a mask (time, y, x) of the cells that have data in `observed` and in every member.

    The mask ends before the first hour that has no such cell.
    """
    is_valid = np.isfinite(observed)
    for members in ensembles.values():
        for member in members:
            is_valid &= np.isfinite(member.values)
    return is_valid[: count_leading_true(is_valid.any((1, 2)))]
