"""The typed result of each step of a study. Times are UTC, as text."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class RecordChecks:
    """The result of `checks`: the extent and completeness of the record around the basin.

    `missing_hours` counts hours with no basin mean, and `missing_fraction` is the fraction of cells with no
    value in the hours that have data. `peak_mm` is the largest one-step depth in a cell. `max_depth_mm` is
    the largest basin-mean depth over the storm duration, or None if every such window has a gap.
    `catalog_storm_count` is the number of storms used from a storm catalog, or None for a continuous record.
    """

    product: str
    grid: str
    start_time: str
    end_time: str
    hour_count: int
    observed_years: float
    season: str
    missing_hours: int
    excluded_hours: int
    missing_fraction: float
    peak_mm: float
    peak_time: str
    max_depth_mm: float | None
    max_depth_end_time: str | None
    step_hours: int = 1
    catalog_storm_count: int | None = None


@dataclass(frozen=True)
class DownscalingResult:
    """The result of `downscaled`: the satellite ensemble."""

    grid: str
    member_count: int
    factor: int
    uses_shipped_corrector: bool
    gauge_count: int = 0


@dataclass(frozen=True)
class MemberDepths:
    """The result of `member-depths`: each satellite member's largest basin depth over the storm duration.

    A member in which every such window has a gap is omitted.
    """

    max_depths_mm: list[float]


@dataclass(frozen=True)
class RainfallCurves:
    """The result of `frequency`: depth-duration-frequency tables for the basin and for circular areas."""

    depths: pd.DataFrame
    areal: pd.DataFrame | None


@dataclass(frozen=True)
class SimulatedStormsResult:
    """The result of `scenarios`: RainyDay's storms of at least `min_return_period_years`."""

    storm_count: int
    min_return_period_years: float


@dataclass(frozen=True)
class StormSetResult:
    """The result of `storms`. `curve_error` is its largest relative departure from the rainfall curve."""

    storm_count: int
    parent_count: int
    curve_error: float


@dataclass(frozen=True)
class DesignResult:
    """The result of `design`. `table_name` is None if the study has no depth table.

    `reduction` is the method that applies to the table, and `reduction_factor` the factor of the storm.
    """

    depth_mm: float
    pattern: str
    table_name: str | None
    table_distance_km: float | None
    is_depth_specified: bool
    series: str
    reduction: str
    reduction_factor: float
    warming_factor: float


@dataclass(frozen=True)
class FloodResult:
    """The result of `flood`: peak flow by return period in `curve`, or else `no_curve_reason`."""

    curve: pd.DataFrame | None
    no_curve_reason: str | None


@dataclass(frozen=True)
class StorageResult:
    """The result of `storage`: the relative Monte Carlo standard error of the storage, or NaN."""

    sampling_error: float


@dataclass(frozen=True)
class GaugeResult:
    """The result of `gauge`. Either field is "" if the files do not state it."""

    site: str
    site_name: str


@dataclass(frozen=True)
class SelectionResult:
    """The result of `selection`. `storms_checksum` identifies the selected storms, but not their weights."""

    storm_count: int
    curve_error: float
    storms_checksum: str


@dataclass(frozen=True)
class ExportResult:
    """The result of `export-FORMAT`. `grid` is None for a format that has only time series."""

    storm_count: int
    grid: str | None
