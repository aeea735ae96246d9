"""Figures of the largest verified storms: maps of storm totals, and depth-area-duration curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from stormgen.plotting.common import (
    PAGE_WIDTH_INCHES,
    Colours,
    add_legend,
    create_panels,
    hide_axes,
    set_log_scale,
)
from stormgen.plotting.maps import add_colorbar, draw_rain
from stormgen.rainfall.record import format_time
from stormgen.verification.cases import OBSERVED
from stormgen.verification.largest_storms import LargestStorm, MemberSample
from stormgen.verification.tables import Tables

_QUANTILE_BY_LABEL = {"10th percentile": 0.1, "median": 0.5, "90th percentile": 0.9}
_LEVEL_FRACTIONS = np.linspace(0.15, 1, 10) ** 2  # Of the highest colour level.


def _select_mapped_members(storm: LargestStorm) -> list[tuple[str, MemberSample, int]]:
    """Return the title, sample and member index of each map: the observed storm, then each set's."""
    (primary_name, primary), *baselines = storm.sets.items()
    return [
        ("Observed", storm.observed, 0),
        *(
            (f"{primary_name}\n{label}", primary, primary.find_quantile_index(quantile))
            for label, quantile in _QUANTILE_BY_LABEL.items()
        ),
        *((f"{name}\nmedian", sample, sample.find_quantile_index(0.5)) for name, sample in baselines),
    ]


def plot_storm_totals(storms: Sequence[LargestStorm]) -> Figure:
    """Map each storm's observed total beside those of members, with one colour scale in each row."""
    rows = [_select_mapped_members(storm) for storm in storms]
    height_cells, width_cells = storms[0].observed.totals_mm.shape[1:]
    map_width_inches = (PAGE_WIDTH_INCHES - 1.5) / len(rows[0])
    row_height_inches = map_width_inches * np.clip(height_cells / width_cells, 0.6, 1.5) + 0.35
    figure = Figure((PAGE_WIDTH_INCHES, row_height_inches * len(rows) + 0.5), layout="constrained")
    axes = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for storm, row, row_axes in zip(storms, rows, axes, strict=True):
        max_depth_mm = max(np.nanpercentile(storm.observed.totals_mm, 99.9), 1)
        levels_mm = [float(f"{level:.2g}") for level in max_depth_mm * _LEVEL_FRACTIONS]
        for ax, (_, sample, index) in zip(row_axes, row, strict=True):
            image = draw_rain(ax, sample.totals_mm[index], levels_mm)
            if np.isfinite(sample.square_totals_mm[index]):
                ax.set_xlabel(f"{sample.square_totals_mm[index]:,.1f} mm")
        row_axes[0].set_ylabel(f"Case {storm.case_index}\nafter {format_time(storm.history_end)}")
        add_colorbar(figure, image, row_axes, f"mm in {storm.durations_h[-1]} h")
    for ax, (title, _, _) in zip(axes[0], rows[0], strict=True):
        ax.set_title(title, fontsize="medium", parse_math=False)
    return figure


def plot_depth_area_duration(tables: Tables, colours: Colours) -> Figure:
    """Plot depth against area, with a row for each storm and a column for each duration."""
    table = tables["depth_area_duration"]
    primary_name = table["set"].iloc[0]
    storms = table.groupby("case", sort=False)
    figure, axes = create_panels(storms.ngroups, storms["hours"].nunique().max(), 2.7)
    for row_axes, (case_index, storm_rows) in zip(axes, storms, strict=True):
        durations = storm_rows.groupby("hours")
        for ax, (hours, duration_rows) in zip(row_axes, durations, strict=False):
            for name, rows in duration_rows.groupby("set", sort=False):
                areas_km2 = rows["area_km2"]
                colour = colours[str(name)]
                ax.plot(areas_km2, rows["median_mm"], ".-", color=colour, ms=3)
                if name == primary_name:
                    ax.fill_between(areas_km2, rows["p10_mm"], rows["p90_mm"], color=colour, alpha=0.15, lw=0)
                    ax.plot(areas_km2, rows["observed_mm"], ".--", color=colours[OBSERVED], lw=2, zorder=3)
            set_log_scale(ax, "x")
            ax.set_ylim(0, None)
            ax.set_title(f"Case {case_index}, {hours} h", fontsize="medium")
        row_axes[0].set_ylabel("Mean depth, mm")
        hide_axes(row_axes[durations.ngroups :])
    for ax in axes[-1]:
        ax.set_xlabel("Area, km²")
    return add_legend(figure, colours)
