"""Extract the rain fields of (storm, position) pairs from the record, as members of a storm set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.exposure import ALL_YEAR
from stormgen.extremes.rates import TRUNCATION_RAIN_FRACTION
from stormgen.frequency.basin_convolution import BasinMeans
from stormgen.frequency.cell_width import compute_column_overlaps
from stormgen.frequency.placement import Placements, shift_slice
from stormgen.frequency.result import FrequencyResult
from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.storm_rates import TargetResult
from stormgen.frequency.targets import CORRECTION_HOURS
from stormgen.rainfall import Grid, get_source_files
from stormgen.rainfall.record import Depths
from stormgen.rainfall.rolling import compute_rolling_totals
from stormgen.runtime import Progress
from stormgen.storms.schema import OccurrenceRates, Provenance, RateStatus, StormMethod
from stormgen.storms.sets import build_hourly_times, build_member_labels, collect_storms, measure_storm

MAX_ANTECEDENT_DAYS = 60

type Member = tuple[Depths, dict[str, Any]]
"""A member's rain (time, y, x) and its coordinates."""


class _TransposedRain(NamedTuple):
    """Rain (time, y, x) on the output grid, its basin mean by hour, and coordinates for the shift."""

    fields: Depths
    hyetograph_mm: Depths
    coordinates: dict[str, Any]


class _Transposer:
    """Shifts rain from `source_window` of the record onto `grid`: the basin's cells and a margin of one cell.

    The margin contains the slivers of the basin that its kernel omits.
    """

    def __init__(self, placements: Placements, record_grid: Grid) -> None:
        self._placements = placements
        row_count, column_count = record_grid.shape
        first_row = placements.rows.start + placements.actual_position[0]
        first_column = placements.columns.start + placements.actual_position[1]
        kernel_rows = slice(first_row, first_row + placements.kernel.shape[0])
        kernel_columns = slice(first_column, first_column + placements.kernel.shape[1])
        output_rows = _add_margin(kernel_rows, row_count)
        output_columns = _add_margin(kernel_columns, column_count)
        source_rows = _add_margin(placements.rows, row_count)
        source_columns = _add_margin(placements.columns, column_count)

        self.grid = record_grid.select_window(output_rows, output_columns)
        self.source_window = source_rows, source_columns
        self._unshifted_rows = np.arange(output_rows.start, output_rows.stop) - source_rows.start
        self._unshifted_columns = np.arange(output_columns.start, output_columns.stop) - source_columns.start
        self._kernel_window = (
            shift_slice(kernel_rows, -output_rows.start),
            shift_slice(kernel_columns, -output_columns.start),
        )
        self._compute_means = BasinMeans([placements.kernel], [np.ones((1, 1), np.float32)])

    def transpose_rain(self, source_fields: Depths, flat_position: int) -> _TransposedRain:
        """Return the rain that the basin receives from the position `flat_position` of `source_fields`."""
        position = np.unravel_index(flat_position, self._placements.factor.shape)
        row_offset, column_offset = np.subtract(position, self._placements.actual_position)
        # Where the margin lies outside the grid, it repeats the nearest cell.
        rows = (self._unshifted_rows + row_offset).clip(0, source_fields.shape[1] - 1)
        overlaps, margin = self._get_column_overlaps(int(position[0]))
        first_column = self._unshifted_columns[0] + column_offset - margin
        columns = first_column + np.arange(len(self._unshifted_columns) + 2 * margin)
        factor = self._placements.factor[position]
        fields = source_fields[:, rows[:, None], columns.clip(0, source_fields.shape[2] - 1)] * factor
        if overlaps is not None:
            is_missing = np.isnan(fields) @ overlaps.T > 0
            fields = np.where(is_missing, np.nan, np.nan_to_num(fields) @ overlaps.T)
        (means_mm,) = self._compute_means(fields[:, *self._kernel_window])
        coordinates = {"shift_x_cells": -column_offset, "shift_y_cells": -row_offset, "rescaled_by": factor}
        return _TransposedRain(fields, means_mm[:, 0], coordinates)

    def _get_column_overlaps(self, position_row: int) -> tuple[Depths | None, int]:
        """Return the weights that resample a row of positions to the basin's cell width, if it differs."""
        kernel = self._placements.kernel
        for band in self._placements.bands:
            if band.rows.start <= position_row < band.rows.stop and band.stretch != 1 and kernel.size > 1:
                columns = np.arange(len(self._unshifted_columns)) - self._kernel_window[1].start
                return compute_column_overlaps(columns, kernel.shape[1], band.stretch)
        return None, 0


def _add_margin(indices: slice, axis_length: int) -> slice:
    return slice(max(indices.start - 1, 0), min(indices.stop + 1, axis_length))


class ScenarioBuilder:
    """Builds storm sets from the storms of one basin and `duration` of a frequency result."""

    def __init__(
        self, frequency: FrequencyResult, basin_result: TargetResult, duration: int, antecedent_days: float
    ) -> None:
        if not 0 < antecedent_days <= MAX_ANTECEDENT_DAYS:
            raise StormGenError(
                t"{Parameter('antecedent_days')} is {antecedent_days:g}; "
                t"expected more than 0, up to {MAX_ANTECEDENT_DAYS}."
            )
        self._frequency = frequency
        self._basin_result = basin_result
        self._duration = duration
        self._antecedent_days = antecedent_days
        self._antecedent_hours = round(24 * antecedent_days)
        self._storms = basin_result.storms[duration]
        self._weighted = basin_result.weighted[duration]
        self._flat_positions = np.flatnonzero(basin_result.position_coverage > 0)
        self._transposer = _Transposer(basin_result.target.placements, basin_result.grid)
        # Variants equal the record below their threshold, and preserve its rate and mean excess above it.
        has_variants = basin_result.target.settings.method == "generated"
        self.occurrence_rates = OccurrenceRates(
            self._weighted.years, basin_result.season, reproduces_record=has_variants
        )

    def build_storm_set(
        self,
        pairs: pd.DataFrame,
        rates: RateStatus,
        seed: int,
        out: str | Path | None,
        progress: Progress | None,
    ) -> xr.DataArray:
        """Return a member for each row of `pairs`, reading the record in one pass.

        `pairs` has the columns `storm`, `position`, `weight` and `depth_mm`. Any others become coordinates.
        """
        groups = sorted(pairs.groupby("storm"), key=lambda group: self._storms[group[0]].first_index)
        storms = [self._storms[storm_index] for storm_index, _ in groups]
        longest_hours = max(storm.last_index + 1 - storm.first_index for storm in storms)
        hour_count = min(max(longest_hours, self._duration), max(CORRECTION_HOURS, 3 * self._duration))
        first_history_end = self._basin_result.get_hour_end_times(storms[0].first_index - 1)

        method = self._basin_result.target.settings.method
        record_rain = self._frequency.record.rain
        provenance = Provenance(
            StormMethod.GENERATED if method == "generated" else StormMethod.TRANSPOSED,
            source=record_rain.attrs["product"],
        )
        # A set without occurrence rates also describes its record, so those attributes are listed here.
        attrs = {
            "product": "StormGen transposed storms",
            "method": method,
            "reproduces_record": int(self.occurrence_rates.reproduces_record),
            "seed": seed,
            "duration_h": self._duration,
            "antecedent_days": self._antecedent_days,
            "observed_years": self._weighted.years,
            "season": self._basin_result.season,
            "seasonal": int(self._basin_result.season != ALL_YEAR),
            "warming_c": self._basin_result.target.settings.warming_c,
            "warming_factor": self._basin_result.target.settings.warming_factor,
        }
        return collect_storms(
            self._iterate_members(groups, hour_count),
            len(pairs),
            build_hourly_times(first_history_end, hour_count),
            self._transposer.grid,
            attrs=attrs,
            provenance=provenance,
            rates=rates,
            out=out,
            inputs=get_source_files(record_rain),
            progress=progress,
        )

    def _get_read_interval(self, storm: DetectedStorm) -> tuple[int, int]:
        """Return the hours of a storm and its antecedent period, with one more at each end."""
        return storm.first_index - self._antecedent_hours - 1, storm.last_index + 2

    def _iterate_members(self, groups: list[tuple[int, pd.DataFrame]], hour_count: int) -> Iterator[Member]:
        intervals = [self._get_read_interval(self._storms[storm_index]) for storm_index, _ in groups]
        storm_fields = self._frequency.record.read_intervals(intervals, *self._transposer.source_window)
        for (storm_index, pairs), fields in zip(groups, storm_fields, strict=True):
            for pair in pairs.drop(columns="storm").to_dict("records"):
                yield self._build_member(fields, storm_index, pair, hour_count)

    def _build_member(
        self, source_fields: Depths, storm_index: int, pair: dict[str, Any], hour_count: int
    ) -> Member:
        storm = self._storms[storm_index]
        transposed = self._transposer.transpose_rain(
            source_fields, self._flat_positions[pair.pop("position")]
        )
        hyetograph_mm = transposed.hyetograph_mm
        start, stop = self._select_member_hours(hyetograph_mm, hour_count)
        rain = np.pad(transposed.fields[start:stop], ((0, hour_count - (stop - start)), (0, 0), (0, 0)))
        # Both factors describe the storm itself, so the antecedent rain stays as observed.
        intensity_factor = pair.get("intensity_factor", 1)
        rain *= intensity_factor * self._basin_result.target.settings.warming_factor

        read_start_index, _ = self._get_read_interval(storm)
        history_end = self._basin_result.get_hour_end_times(read_start_index + start - 1)
        # A boundary truncates the storm if rain is heavy on both sides of it.
        boundary_rain_mm = np.minimum(hyetograph_mm[[start - 1, stop - 1]], hyetograph_mm[[start, stop]])
        heavy_rain_mm = TRUNCATION_RAIN_FRACTION * np.nanmax(hyetograph_mm[start:stop])

        coordinates = build_member_labels(
            self._weighted.parent[storm_index], history_end, pair.pop("weight"), {}
        )
        coordinates["origin"] = "transposed" if intensity_factor == 1 else "generated"
        coordinates["basin_depth_mm"] = pair.pop("depth_mm")
        coordinates |= pair | transposed.coordinates
        coordinates["cut_by_window"] = bool((boundary_rain_mm > heavy_rain_mm).any())
        # A catalog has rain before a storm only if that rain was also picked, which would bias the total.
        antecedent_mm = _estimate_total(hyetograph_mm[start - self._antecedent_hours : start])
        coordinates["antecedent_mm"] = antecedent_mm if storm.catalog_number is None else np.nan
        coordinates |= measure_storm(np.nan_to_num(rain))
        coordinates["censored"] = bool(np.isnan(hyetograph_mm[start:stop]).any())
        return rain, coordinates

    def _select_member_hours(self, hyetograph_mm: Depths, max_hour_count: int) -> tuple[int, int]:
        """Return the start and stop of the storm within the hyetograph of its read interval.

        A storm longer than `max_hour_count` is cropped around its wettest window.
        """
        start = self._antecedent_hours + 1
        stop = len(hyetograph_mm) - 1
        if stop - start > max_hour_count:
            window_totals_mm = compute_rolling_totals(
                np.nan_to_num(hyetograph_mm[start:stop]), self._duration
            )
            wettest_start = start + int(window_totals_mm.argmax())
            centred_start = wettest_start - (max_hour_count - self._duration) // 2
            start = int(np.clip(centred_start, start, stop - max_hour_count))
        return start, min(stop, start + max_hour_count)


def _estimate_total(hyetograph_mm: Depths) -> float:
    """Return the total depth, scaled up for missing hours; NaN if more than half are missing."""
    valid_mm = hyetograph_mm[~np.isnan(hyetograph_mm)]
    if len(valid_mm) < len(hyetograph_mm) / 2:
        return np.nan
    return float(valid_mm.mean() * len(hyetograph_mm))
