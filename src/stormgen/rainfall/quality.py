"""Summarize the contents of a record, including its gaps and radar artefacts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.plurals import format_count
from stormgen.rainfall.artefacts.listing import Artefacts
from stormgen.rainfall.artefacts.screen import ArtefactScreen
from stormgen.rainfall.grid import FloatArray, Grid
from stormgen.rainfall.record import (
    Depths,
    find_true_runs,
    format_time,
    get_source_files,
    get_step_hours,
    iterate_member_blocks,
)
from stormgen.rainfall.validation import as_rain
from stormgen.runtime import Progress
from stormgen.runtime.display import Displayable, DisplayParts

MAX_OUTAGE_COVERAGE = 0.02
"""A step with at most this fraction of the best step's valid cells is a gap: outages leave stray values."""
_MAX_LISTED_ENTRIES = 8
_STRIP_ROW_COUNT = 64


@dataclass(frozen=True, repr=False)
class RainSummary(Displayable):
    """The summary that `stormgen info` prints.

    `gaps` lists the runs of steps with almost no data (`first`, `last`, `steps`). `missing_fraction` is the
    fraction of cells without data outside the gaps. `total_mm` is the sum of each step's mean over its valid
    cells, averaged over members. The depths are those of the files, and include the `artefacts`.
    """

    product: str
    files: int
    grid: Grid
    read_as: str
    members: int | None
    selected: bool
    times: pd.DatetimeIndex
    step_hours: float
    gaps: pd.DataFrame
    missing_fraction: float
    total_mm: float
    peak_mm: float
    peak_time: pd.Timestamp | None
    artefacts: Artefacts

    @property
    def spikes(self) -> pd.DataFrame:
        """Each false value of the `artefacts`, wettest first (`time`, `lon`, `lat`, `depth_mm`)."""
        return self.artefacts.build_cell_table()

    def get_display_parts(self) -> DisplayParts:
        return [str(self)]

    def __str__(self) -> str:
        selection_text = " (selected storms, not continuous weather)" if self.selected else ""
        text_by_label = {
            "Product": self.product + selection_text,
            "Files": f"{self.files:,}" if self.files else "",
            "Members": f"{self.members:,}" if self.members else "",
            "Grid": str(self.grid),
            "Projection": self._format_projection(),
            "Extent": self._format_extent(),
            "Units": f"mm in each {self.step_hours:g}-hour step{self.read_as}",
            "Period": self._format_period(),
            "Gaps": self._format_gaps(),
            "Coverage": f"{100 * (1 - self.missing_fraction):.1f}% of cells have data, outside the gaps",
            "Rain": self._format_depths(),
            "Artefacts": self._format_artefacts(),
        }
        return "\n".join(f"{label:<12}{text}" for label, text in text_by_label.items() if text)

    def _format_projection(self) -> str:
        crs = self.grid.crs
        if crs.name == "unknown" and crs.coordinate_operation:
            return crs.coordinate_operation.method_name
        return crs.name

    def _format_extent(self) -> str:
        if self.grid.is_unlocated:
            return ""
        return ",".join(f"{edge:.2f}" for edge in self.grid.bbox) + " (W,S,E,N)"

    def _format_period(self) -> str:
        first_end = format_time(self.times[0])
        if len(self.times) == 1:
            return f"1 step, ending {first_end}"
        return f"{format_count(len(self.times), 'step')}, ending {first_end} to {format_time(self.times[-1])}"

    def _format_gaps(self) -> str:
        if self.selected and len(self.gaps):
            return f"{len(self.gaps):,}, which for selected storms include the time between them"
        missing_count = int(self.gaps["steps"].sum())
        entries = [
            f"{format_time(gap.first)} to {format_time(gap.last)} ({gap.steps:,})"
            for gap in self.gaps.itertuples()
        ]
        return _format_list(f"{missing_count:,} missing of {format_count(len(self.times), 'step')}", entries)

    def _format_depths(self) -> str:
        if self.peak_time is None:
            return "no data"
        return (
            f"grid mean {self.total_mm:,.1f} mm in total; wettest cell {self.peak_mm:.1f} mm, "
            f"in the step ending {format_time(self.peak_time)}"
        )

    def _format_artefacts(self) -> str:
        if not self.artefacts.is_screened:
            return ""
        entries = [
            f"{format_time(row.time)} {row.depth_mm:.1f} mm at {row.lon:.4f},{row.lat:.4f}: {row.kind}"
            + (f", in {format_count(row.step_count, 'step')}" if row.step_count > 1 else "")
            for row in self.artefacts.table.head(_MAX_LISTED_ENTRIES + 1).itertuples()
        ]
        heading = f"{self.artefacts.format_counts()}; other commands treat them as missing"
        return _format_list(heading, entries)


def _format_list(heading: str, entries: list[str]) -> str:
    if not entries:
        return "none"
    lines = [heading, *entries[:_MAX_LISTED_ENTRIES]]
    if len(entries) > _MAX_LISTED_ENTRIES:
        lines.append("and more")
    return f"\n{'':14}".join(lines)


def summarize(
    rain: xr.DataArray, *, restore: Sequence[str] = (), progress: Progress | None = None
) -> RainSummary:
    """Read a whole record once, and summarize its grid, period, gaps, depths and radar artefacts.

    Parameters
    ----------
    rain : xarray.DataArray
        A record or a storm set.
    restore : sequence of str
        Artefacts to accept as real rain: UTC times, dates, periods "FIRST/LAST", cells "LON,LAT", or "all".
    progress : callable, optional
        Called as `progress(done, total)` with the number of fields read.

    Returns
    -------
    RainSummary
        Prints as the report of `stormgen info`. Its `gaps` and `artefacts.table` are DataFrames, and
        `total_mm` and `peak_mm` are the grid-mean total and the largest depth in one cell and step.

    Examples
    --------
    >>> summary = stormgen.summarize(stormgen.open_rain("radar/"))
    >>> print(summary)
    >>> summary.artefacts.table.head()
    """
    rain = as_rain(rain)
    grid = Grid.from_rain(rain)
    times = rain.indexes["time"]
    step_hours = get_step_hours(rain)
    screen = ArtefactScreen.create(rain, restore)

    valid_counts, sums_mm, peaks_mm = np.zeros((3, *rain.shape[:-2]))
    flagged_parts = []
    for index, values in iterate_member_blocks(rain, progress):
        valid_counts[index], sums_mm[index], peaks_mm[index] = _compute_field_statistics(values)
        if screen.is_enabled:
            flagged_parts.append(screen.flag_cells(values, np.r_[index[-1]], origin=(0, 0)))
    valid_counts, sums_mm, peaks_mm = np.atleast_2d(valid_counts, sums_mm, peaks_mm)  # (member, time)

    has_data = valid_counts.max(0) > MAX_OUTAGE_COVERAGE * valid_counts.max()
    gaps = [(times[start], times[stop - 1], stop - start) for start, stop in find_true_runs(~has_data)]
    if has_data.any():
        missing_fraction = 1 - float(valid_counts[:, has_data].mean()) / (grid.x.size * grid.y.size)
        total_mm = float((sums_mm / valid_counts.clip(1))[:, has_data].sum(1).mean())
        peak_mm = float(peaks_mm.max())
        peak_time = times[np.where(valid_counts.any(0), peaks_mm.max(0), -1).argmax()]
    else:
        missing_fraction = 1.0
        total_mm = peak_mm = np.nan
        peak_time = None
    return RainSummary(
        product=str(rain.attrs["product"]),
        files=len(get_source_files(rain)),
        grid=grid,
        read_as=rain.encoding.get("read_as", ""),
        members=rain.sizes.get("member"),
        selected=bool(rain.attrs.get("selected")),
        times=times,
        step_hours=step_hours,
        gaps=pd.DataFrame(gaps, columns=["first", "last", "steps"]),
        missing_fraction=missing_fraction,
        total_mm=total_mm,
        peak_mm=peak_mm,
        peak_time=peak_time,
        artefacts=screen.list_artefacts(flagged_parts),
    )


def _compute_field_statistics(fields: Depths) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the valid cell count, the sum and the maximum of each (y, x) field."""
    valid_counts, sums_mm, peaks_mm = np.zeros((3, *fields.shape[:-2]))
    # A continental field is processed faster in strips that fit the CPU cache.
    for start_row in range(0, fields.shape[-2], _STRIP_ROW_COUNT):
        strip = fields[..., start_row : start_row + _STRIP_ROW_COUNT, :]
        zero_filled = np.fmax(strip, 0)
        valid_counts += np.count_nonzero(strip >= 0, axis=(-2, -1))
        sums_mm += zero_filled.sum((-2, -1))
        peaks_mm = np.maximum(peaks_mm, zero_filled.max((-2, -1)))
    return valid_counts, sums_mm, peaks_mm
