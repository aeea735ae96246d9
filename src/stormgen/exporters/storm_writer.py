"""Write the storms of one export, all with the same cell size and projection."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pyproj import CRS

from stormgen.errors import Parameter, StormGenError
from stormgen.exporters.fields import RegriddedRain
from stormgen.exporters.formats import FORMATS
from stormgen.exporters.grids import SHG_CELL_SIZES_KM, build_export_grid
from stormgen.exporters.series import get_basin_names
from stormgen.exporters.storm import MINUTE, ExportedStorm
from stormgen.rainfall import Basin, Grid
from stormgen.rainfall.gaps import interpolate_gaps
from stormgen.rainfall.record import format_time
from stormgen.runtime import Progress, make_safe_names

MAX_DEPTH_CHANGE = 0.02
"""The largest relative change in basin depth that regridding may cause without refinement or a warning."""


def compute_depth_change(exported_mm: Any, basin_mm: Any) -> Any:
    """Return the relative change in basin depth that regridding causes.

    The denominator is at least 1 mm, because drizzle has large relative changes but causes no flood.
    """
    return abs(exported_mm - basin_mm) / np.maximum(basin_mm, 1)


class StormWriter:
    """Writes the rows of a `build_storm_table` table in one format."""

    def __init__(
        self,
        format_name: str,
        rain: xr.DataArray,
        basin: Basin | None,
        to_crs: str | CRS | None,
        cell_km: float | None,
        max_gap_steps: int,
        output_units: str,
        warming_factor: float,
    ) -> None:
        self.format_name = format_name
        self.format = FORMATS[format_name]
        self.rain = rain
        self.basin = basin
        self.to_crs = to_crs
        self._output_units = output_units
        self._warming_factor = warming_factor
        self._cell_km = cell_km
        self._max_gap_steps = max_gap_steps
        self._regridded_by_offset: dict[tuple[float, float], RegriddedRain] = {}

    @property
    def first_regridded_rain(self) -> RegriddedRain | None:
        """The regridded rain of the first storm's tile, or None if the export has no grids."""
        return next(iter(self._regridded_by_offset.values()), None)

    def get_regridded_rain(self, row: pd.Series) -> RegriddedRain | None:
        """Return the rain on the exported grid of a storm's tile, or None if the export has no grids."""
        requirements = self.format.grid_requirements
        if requirements is None or "x" not in self.rain.dims:
            return None
        offsets = (row.get("x_offset", 0.0), row.get("y_offset", 0.0))
        if offsets not in self._regridded_by_offset:
            tile_coords = {
                axis: (axis, self.rain[axis].values + offset, self.rain[axis].attrs)
                for axis, offset in zip("xy", offsets, strict=True)
            }
            rain = self.rain.assign_coords(tile_coords)
            grid = build_export_grid(
                Grid.from_rain(rain), requirements, self.basin, self.to_crs, self._cell_km
            )
            self._regridded_by_offset[offsets] = RegriddedRain(
                rain, grid, self.basin, requirements.is_interpolated
            )
        return self._regridded_by_offset[offsets]

    def extract_basin_depths(self, series: xr.DataArray, row: pd.Series) -> tuple[np.ndarray, int]:
        """Return a storm's depths (time, basin) in mm, and the number of steps with interpolated values."""
        depths_mm = series.values[row["member_index"]] if "member_index" in row else series.values
        depths_mm = depths_mm[row["start_index"] : row["stop_index"]]
        if not self._max_gap_steps:
            return depths_mm, 0
        depths_mm = depths_mm.copy()
        filled_counts = interpolate_gaps(depths_mm, self._max_gap_steps)
        return depths_mm, int(np.count_nonzero(filled_counts))

    def write_storms(
        self, table: pd.DataFrame, series: xr.DataArray | None, paths: list[Path], progress: Progress | None
    ) -> pd.DataFrame:
        """Write every storm, and return their columns for storms.csv.

        If the default standard cell size changes any storm's basin depth too much, all storms are written
        again at the next finer size.
        """
        requirements = self.format.grid_requirements
        uses_default_standard_size = (
            requirements is not None and requirements.standard_lattice and not self._cell_km
        )
        finer_sizes_km = list(SHG_CELL_SIZES_KM[1:]) if uses_default_standard_size else []
        entries: list[dict[str, Any]] = []
        while len(entries) < len(table):
            storm_index = len(entries)
            row = table.iloc[storm_index]
            entry = self._write_storm(row, series, paths[storm_index])
            entries.append(entry)
            depth_change = compute_depth_change(
                entry.get("exported_depth_mm", np.nan), row.get("basin_depth_mm", np.nan)
            )
            if finer_sizes_km and depth_change > MAX_DEPTH_CHANGE:
                self._cell_km = finer_sizes_km.pop(0)
                self._regridded_by_offset.clear()
                entries.clear()
            elif progress:
                progress(len(entries), len(table), "writing")
        return pd.DataFrame(entries, table.index)

    def _write_storm(self, row: pd.Series, series: xr.DataArray | None, path: Path) -> dict[str, Any]:
        """Write one storm, and return its entries for storms.csv."""
        step = pd.Timedelta(self.rain["step"].values[()])
        step_count = row["stop_index"] - row["start_index"]
        end_times = pd.date_range(row["start"] + step, periods=step_count, freq=step)
        entry: dict[str, Any] = {"file": path.name, "end": end_times[-1], "step_minutes": step / MINUTE}
        storm = ExportedStorm(
            end_times, step, output_units=self._output_units, warming_factor=self._warming_factor
        )
        is_step_missing = np.zeros(step_count, bool)

        if series is not None:
            depths_mm, filled_step_count = self.extract_basin_depths(series, row)
            basin_names = get_basin_names(series)
            basin_labels = tuple(make_safe_names(basin_names or ["BASIN"]))
            storm = replace(
                storm, basin_depths_mm=depths_mm, basin_names=basin_names, basin_labels=basin_labels
            )
            if self._max_gap_steps:
                entry["filled_steps"] = filled_step_count
            is_step_missing = np.isnan(depths_mm).any(1)
            self._check_gaps(is_step_missing, end_times, path)

        regridded = self.get_regridded_rain(row)
        if regridded is None:
            self.format.write_storm(storm, path)
        else:
            steps = slice(row["start_index"], row["stop_index"])
            frames = regridded.iter_frames(
                row.get("member_index"), steps, storm.basin_depths_mm, self._max_gap_steps
            )
            self.format.write_storm(replace(storm, grid=regridded.grid, frames=frames), path)
            is_step_missing |= frames.is_step_missing
            self._check_gaps(is_step_missing, end_times, path)
            if regridded.basin_weights is not None:
                areas_km2 = regridded.basin_weights.areas_km2
                entry["exported_depth_mm"] = np.average(frames.basin_totals_mm, weights=areas_km2)
        return entry | {"missing_steps": int(is_step_missing.sum())}

    def _check_gaps(self, is_step_missing: np.ndarray, end_times: pd.DatetimeIndex, path: Path) -> None:
        """Reject missing rain if the format would present it as zero."""
        if self.format.supports_missing_values or not is_step_missing.any():
            return
        first_missing_time = format_time(end_times[is_step_missing.argmax()])
        can_clip = "x" in self.rain.dims and self.basin is None
        clip_remedy = t"{Parameter('basin')}, " if can_clip else t""
        raise StormGenError(
            t"{path.stem} has missing rain in {is_step_missing.sum():,} of {len(end_times):,} steps, "
            t"the first ending {first_missing_time}, and {self.format_name.upper()} cannot "
            t"distinguish missing from dry; give {clip_remedy}{Parameter('fill_gaps_h')}, or a "
            t"{Parameter('start')} and {Parameter('end')} or {Parameter('members')} without gaps."
        )
