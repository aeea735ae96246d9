"""Verification figures of corrected or downscaled rain, after those of the PrecipDiff paper."""

import math

import numpy as np
from matplotlib.figure import Figure

from stormgen.plotting.common import (
    PAGE_WIDTH_INCHES,
    Colours,
    add_legend,
    create_panels,
    draw_lines,
    draw_reference_line,
    hide_axes,
    set_log_scale,
)
from stormgen.plotting.maps import HOURLY_LEVELS_MM, add_colorbar, draw_rain
from stormgen.verification.cases import OBSERVED
from stormgen.verification.enhanced_scoring import WettestTile
from stormgen.verification.ensembles import RANK_BIN_COUNT
from stormgen.verification.tables import Tables
from stormgen.verification.tile_statistics import ERROR_EDGES_MM

_MAX_MAPS_PER_ROW = 5
_TOTAL_LEVELS_MM = tuple(5 * level for level in HOURLY_LEVELS_MM)


def plot_wettest_tile(wettest_tile: WettestTile, *, show_total: bool) -> Figure:
    """Map the wettest hour, or the day's total: the baselines, two members of the first set, and radar."""
    maps_by_set = wettest_tile.maps
    primary_name, *baseline_names = (name for name in maps_by_set if name != OBSERVED)
    baseline_names.sort(key=lambda name: name != "raw")
    maps = [(name, maps_by_set[name][0]) for name in baseline_names]
    maps += [
        (f"{primary_name}, member {index}", fields) for index, fields in enumerate(maps_by_set[primary_name])
    ]
    maps.append((OBSERVED, maps_by_set[OBSERVED][0]))

    row_count = math.ceil(len(maps) / _MAX_MAPS_PER_ROW)
    column_count = math.ceil(len(maps) / row_count)
    height_cells, width_cells = maps_by_set[OBSERVED].shape[-2:]
    row_height_inches = 0.4 + 12 / column_count * min(height_cells / width_cells, 1.2)
    figure = Figure((PAGE_WIDTH_INCHES, row_count * row_height_inches), layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False)
    for ax, (title, (hourly_field, total_field)) in zip(axes.flat, maps, strict=False):
        image = draw_rain(ax, total_field, _TOTAL_LEVELS_MM) if show_total else draw_rain(ax, hourly_field)
        ax.set_title(title, fontsize="medium", parse_math=False)
    hide_axes(axes.flat[len(maps) :])
    add_colorbar(figure, image, axes, "Total depth, mm" if show_total else "Hourly depth, mm")
    return figure


def plot_errors(tables: Tables, colours: Colours) -> Figure:
    """Plot each set's histogram of hourly errors, on a linear and on a logarithmic axis."""
    figure, (axes,) = create_panels(1, 2)
    figure.set_figwidth(PAGE_WIDTH_INCHES)
    edge_positions = np.arange(len(ERROR_EDGES_MM))
    for ax in axes:
        for index, (name, rows) in enumerate(tables["errors"].groupby("set", sort=False)):
            line_width = 2.2 if index == 0 else 1
            ax.stairs(rows["estimate"], edge_positions, color=colours[name], lw=line_width, baseline=None)
        ax.set_xticks(edge_positions[1:-1], [f"{edge:g}" for edge in ERROR_EDGES_MM[1:-1]], fontsize="small")
        ax.set(xlabel="Member minus observed, mm/h", ylabel="Fraction of wet cells")
    set_log_scale(axes[1], "y")
    return add_legend(figure, colours, include_observed=False)


def plot_extremes(tables: Tables, colours: Colours) -> Figure:
    """Plot depth against exceedance probability for each period, and the temporal autocorrelation."""
    periods = tables["extremes"].groupby("period", sort=False)
    figure, ((*period_axes, correlation_ax),) = create_panels(1, periods.ngroups + 1)
    for ax, (period, rows) in zip(period_axes, periods, strict=True):
        draw_lines(ax, rows, "share", colours, shade_interval=False)
        set_log_scale(ax, "x")
        ax.invert_xaxis()
        ax.set(xlabel="Exceedance probability", ylabel=f"Depth of {period}, mm")
    if "correlation" in tables:
        draw_lines(correlation_ax, tables["correlation"], "lag_h", colours, shade_interval=False)
    correlation_ax.set(xlabel="Lag, h", ylabel="Autocorrelation of √rain")
    return add_legend(figure, colours)


def plot_ranks(tables: Tables, colours: Colours) -> Figure:
    """Plot each ensemble's rank histogram for each period."""
    periods = tables["ranks"].groupby("period", sort=False)
    figure, (axes,) = create_panels(1, periods.ngroups, sharey=True)
    for ax, (period, rows) in zip(axes, periods, strict=True):
        draw_lines(ax, rows, "rank_percent", colours)
        draw_reference_line(ax, 1 / RANK_BIN_COUNT)
        ax.set(title=str(period).capitalize(), xlabel="Rank of the observation among members, %")
    axes[0].set(ylabel="Relative frequency", ylim=(0, None))
    return add_legend(figure, {name: colours[name] for name in tables["ranks"]["set"].unique()})
