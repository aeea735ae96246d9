"""Select the cases, which are the storms to forecast: all those of a split, or one in progress."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from stormgen.analogs.basin_cells import BasinCells
from stormgen.analogs.detection import detect_record_storms
from stormgen.analogs.library import OBSERVED, StormLibrary, extract_storms
from stormgen.analogs.settings import OPENING_HOURS, STORM_HOURS, AnalogSettings
from stormgen.catalog import Catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid, as_rain, mask_artefacts, regrid, require_hourly
from stormgen.rainfall.record import HOUR, format_time, parse_time
from stormgen.runtime import Progress


def select_split_cases(
    catalog: Catalog,
    split: str,
    basins: Sequence[BasinCells],
    settings: AnalogSettings,
    progress: Progress | None,
) -> list[StormLibrary]:
    """Return each basin's cases in `split`. The selection uses only the rain of a storm's first six hours."""
    if split not in ("validation", "test"):
        raise StormGenError(
            t"{Parameter('split')} is {split}; expected validation or test, since analogs come from train."
        )
    libraries = detect_record_storms(
        catalog, catalog.runs(split), basins, settings, transpose=False, progress=progress
    )
    cases = [library.filter_by_opening(settings.least_opening_mm) for library in libraries]
    if not any(map(len, cases)):
        raise StormGenError(
            t"No storm in the {split} split of {catalog.path} has {settings.least_opening_mm:g} mm on a "
            t"basin in its first six hours and is observed for 24; lower {Parameter('least_opening_mm')}."
        )
    return cases


def select_current_cases(
    catalog: Catalog, rain: xr.DataArray | None, at: Any, basins: Sequence[BasinCells]
) -> list[StormLibrary]:
    """Return each basin's storm whose sixth hour ends `at`, unless those hours are dry or have a gap.

    The storm is read from `rain`, or else from the catalog. Its later depths are NaN unless all 24 hours were
    observed.
    """
    rain = catalog.rain if rain is None else mask_artefacts(as_rain(rain))[0]
    require_hourly(rain, "analogs")
    if "member" in rain.dims:
        raise StormGenError(t"{Parameter('rain')} is a storm set; give the observed rain of one storm.")
    times = rain["time"].values
    cutoff = times[-1] if at is None else parse_time(at, Parameter("at"))
    if cutoff not in times[OPENING_HOURS - 1 :]:
        raise StormGenError(
            t"{Parameter('at')} is {format_time(cutoff)}; expected the end of a storm's sixth hour in "
            t"the rain, which runs from {format_time(times[0])} to {format_time(times[-1])}."
        )
    onset_index = int(times.searchsorted(cutoff)) + 1 - OPENING_HOURS
    storm_rain = rain[onset_index : onset_index + STORM_HOURS]
    catalog_grid = Grid.from_rain(catalog.rain)
    cases = []
    for basin in basins:
        rows, columns = map(slice, basin.corner, basin.corner + basin.shape, strict=True)
        fields = regrid(storm_rain, catalog_grid.select_window(rows, columns)).values
        depths_mm = np.full((STORM_HOURS, 1, len(basin.source_weights)), np.nan, np.float32)
        depths_mm[: len(fields), 0] = fields[:, *basin.source_offsets]
        storm = extract_storms(
            depths_mm,
            basin,
            start_times=times[[onset_index]] - HOUR,
            corners=basin.corner[None],
            onset_indices=np.zeros(1, int),
            placement_indices=np.zeros(1, int),
            origin=OBSERVED,
        )
        cases.append(storm[storm.opening_mm > 0])
    if not any(map(len, cases)):
        raise StormGenError(
            t"The six hours to {format_time(cutoff)} are dry or partly missing on the basin; "
            t"change {Parameter('at')}."
        )
    return cases
