"""Write a catalog's copy of the record, screened for radar artefacts and then regridded."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Artefacts, Grid, RainWriter, blocks, convert
from stormgen.rainfall.artefacts.screen import NO_SCREENING, ArtefactScreen
from stormgen.runtime import Progress


class PreparedRecord(NamedTuple):
    """Data availability of the written record, and the artefacts that it omits."""

    is_observed: np.ndarray
    """(time,): True for hours with data in any cell."""
    is_covered: np.ndarray
    """(y, x): True for cells with at least half as many valid hours as the most complete cell."""
    artefacts: Artefacts


def write_prepared_record(
    rain: xr.DataArray,
    path: Path,
    *,
    cell_km: float,
    bbox: Sequence[float] | None,
    restore: Sequence[str],
    progress: Progress | None,
) -> PreparedRecord:
    """Stream `rain` to `path`, cropped to `bbox` and regridded to `cell_km`.

    Screening is on the source grid, because regridding would spread a spike into a plausible shower.
    """
    availability, artefacts = ArtefactScreen.create(rain, restore).run_pass(
        lambda screened_rain: _write_record(
            convert(screened_rain, cell_km, bbox, restore=NO_SCREENING), path, cell_km, progress
        )
    )
    return PreparedRecord(*availability, artefacts)


def _write_record(
    rain: xr.DataArray, path: Path, cell_km: float, progress: Progress | None
) -> tuple[np.ndarray, np.ndarray]:
    """Write `rain`, and return `is_observed` and `is_covered`."""
    is_observed = np.zeros(rain.shape[0], bool)
    valid_hour_counts = np.zeros(rain.shape[1:], int)
    with RainWriter(path, Grid.from_rain(rain), rain["time"].values, attrs=rain.attrs) as writer:
        for start_index, fields in blocks(rain, progress):
            writer.write(start_index, fields)
            is_valid = np.isfinite(fields)
            is_observed[start_index : start_index + len(fields)] = is_valid.any((1, 2))
            valid_hour_counts += is_valid.sum(0)
    if not is_observed.any():
        raise StormGenError(
            t"The rain has no data on cells of {cell_km:g} km in this area; "
            t"check {Parameter('bbox')}, and see `stormgen info`."
        )
    is_covered = 2 * valid_hour_counts >= valid_hour_counts.max()
    return is_observed, is_covered
