"""A study's rainfall record as a step input, and the parts of it that the study uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.frequency import FrequencySettings
from stormgen.frequency.gaps import compute_allowed_hours
from stormgen.frequency.placement import compute_domain_mask
from stormgen.frequency.storm_catalog import StormCatalog, read_storm_catalog
from stormgen.rainfall import Basin, Grid, compute_basin_weights, get_step_hours
from stormgen.rainfall.artefacts.removal import remove_cells
from stormgen.readers import open_rain
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.study.config import RainConfig
from stormgen.study.fingerprints import InputFile

MIN_MARGIN_CELLS = 6


@dataclass(frozen=True)
class SourceRecord:
    """Rainfall files, opened only if a step reads them. `file_table` identifies their content.

    The source of a named storm set keeps steps shorter than an hour, and may itself be a storm set.
    """

    sources: Sequence[Path] = field(compare=False)
    file_table: Sequence[Sequence[object]]
    config: RainConfig
    is_storm_source: bool = False

    @cached_property
    def rain(self) -> xr.DataArray:
        rain = open_rain(
            self.sources,
            variable=self.config.variable,
            units=self.config.units,
            crs=self.config.crs,
            stamp=self.config.stamp,
            keep_step=self.is_storm_source,
            read_ahead=True,
        )
        if "member" in rain.dims and not self.is_storm_source:
            raise StormGenError(
                "[rain] holds scenarios, which are not years of record; give the observed record or a storm "
                "catalog there, and scenarios as `file` in [storms]."
            )
        return rain


@dataclass(frozen=True)
class DerivedRecord:
    """Rain that an earlier step wrote or, if `member` is set, one member of that ensemble."""

    file: InputFile
    member: int | None = None

    @cached_property
    def rain(self) -> xr.DataArray:
        rain = open_rain(self.file.path)
        return rain if self.member is None else rain.isel(member=self.member, drop=True)


@dataclass(frozen=True)
class ScreenedRecord:
    """The `source` without the radar artefacts that the step `checks` stored in `cells_file`."""

    source: RainRecord
    cells_file: InputFile

    @cached_property
    def rain(self) -> xr.DataArray:
        return remove_cells(self.source.rain, np.load(self.cells_file.path), interpolate=True)


type RainRecord = SourceRecord | DerivedRecord | ScreenedRecord


def is_satellite_member(record: RainRecord) -> bool:
    return isinstance(record, DerivedRecord) and record.member is not None


@dataclass(frozen=True)
class StudyArea:
    """The basin and, if the method transposes storms, the transposition domain (None for the whole grid)."""

    basin: Basin
    domain: Basin | None
    uses_transposition: bool

    def crop_rain(self, rain: xr.DataArray, margin_km: float = 0) -> xr.DataArray:
        """Return the window around the basin and the domain, or the basin alone if nothing is transposed."""
        grid = Grid.from_rain(rain)
        weights = compute_basin_weights(grid, self.basin)
        # Frequency analysis needs five seasons, which span more than four years.
        if self.uses_transposition and rain.sizes["time"] * get_step_hours(rain) > 4 * HOURS_PER_YEAR:
            is_used = compute_domain_mask(grid, self.domain)
        else:
            is_used = np.zeros(grid.shape, bool)
        is_used[weights.rows, weights.columns] = True
        margin_cells = max(MIN_MARGIN_CELLS, math.ceil(margin_km / min(grid.sides_km)))
        rows, columns = (
            slice(max(indices.min() - margin_cells, 0), indices.max() + 1 + margin_cells)
            for indices in np.nonzero(is_used)
        )
        return rain.isel(y=rows, x=columns)


@dataclass(frozen=True)
class TimeFilter:
    """The fields of `FrequencySettings` that select hours of a record, or storms of a catalog."""

    exclude: Sequence[str]
    exclude_months: Sequence[int]
    years: Sequence[int]
    exclude_storms: Sequence[int]
    picked: bool | None

    @classmethod
    def from_settings(cls, settings: FrequencySettings) -> Self:
        return cls(
            settings.exclude,
            settings.exclude_months,
            settings.years,
            settings.exclude_storms,
            settings.picked,
        )

    def compute_mask(self, rain: xr.DataArray) -> np.ndarray:
        """Return True for each time step of `rain` that is not excluded."""
        if catalog := self.read_catalog(rain):
            return catalog.compute_storm_mask(len(rain))
        start_times = pd.DatetimeIndex(rain["time"].values - rain["step"].values)
        return compute_allowed_hours(
            start_times, FrequencySettings(**vars(self)), round(get_step_hours(rain))
        )

    def read_catalog(self, rain: xr.DataArray) -> StormCatalog | None:
        """Return the selected storms and years of a storm catalog, or None if `rain` is continuous."""
        return read_storm_catalog(rain, FrequencySettings(**vars(self)))
