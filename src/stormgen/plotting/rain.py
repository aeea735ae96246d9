"""Figures of rain: maps of total depth, and hyetographs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stormgen.plotting.analogs import MAX_BASIN_PANELS
from stormgen.plotting.common import create_panels
from stormgen.plotting.lifecycle import GENERATED_COLOUR, draw_bands
from stormgen.plotting.maps import add_colorbar, draw_basin_boundary, draw_rain
from stormgen.plotting.storm_selection import ELAPSED_HOURS, HourRange, has_member_dates, select_storm_view
from stormgen.rainfall import NO_SCREENING, Grid, basin_rain, blocks, get_step_hours
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.storms.descriptors import WET_THRESHOLD_MM

MAX_MAPS = 4
MAX_PLOTTED_MEMBERS = 200
# A cell's total is shown if it has at least this fraction of the valid steps of the most complete cell.
MIN_VALID_FRACTION = 0.9


def plot_rain(
    rain: xr.DataArray,
    *,
    basin: BasinLike | None = None,
    hours: HourRange | None = None,
    members: Sequence[int] | None = None,
) -> Figure:
    """Map the totals of the first members, above the hyetograph of the grid or of `basin`."""
    polygons = None if basin is None else as_basin(basin)
    rain = select_storm_view(rain, polygons, hours, members)
    rain = rain.assign_coords(present=rain["present"].broadcast_like(rain["time"]))
    if "member" in rain.dims:
        rain = _subsample_members(rain)
    storms = list(rain) if "member" in rain.dims else [rain]
    totals_mm: list[np.ndarray] = []
    series_mm = []
    for storm in storms if polygons is None else storms[:MAX_MAPS]:
        total_mm, means_mm = _compute_total_and_means(storm)
        series_mm.append(means_mm)
        if len(totals_mm) < MAX_MAPS:
            totals_mm.append(total_mm)
    quantity = "Grid mean"
    if polygons is not None:
        quantity = "Basin mean"
        merged = replace(polygons, shapes=(shapely.union_all(polygons.shapes),), names=None)
        series_mm = list(np.atleast_2d(basin_rain(rain, merged, restore=NO_SCREENING)))

    grid = Grid.from_rain(rain)
    figure = Figure((10, 6.4), layout="constrained")
    map_figure, series_figure = figure.subfigures(2, squeeze=False, height_ratios=[3, 2])[:, 0]
    axes = map_figure.subplots(1, len(totals_mm), squeeze=False)[0]
    levels_mm = choose_levels(np.array(totals_mm))
    for ax, total_mm, member in zip(axes, totals_mm, storms, strict=False):
        image = draw_rain(ax, total_mm, levels_mm)
        ax.set_aspect(grid.sides_km[1] / grid.sides_km[0])
        if polygons is not None:
            draw_basin_boundary(ax, grid, polygons)
        if "member" in rain.dims:
            ax.set_title(f"Member {member['member'].item()}", fontsize="medium")
    add_colorbar(map_figure, image, axes, "Total of the steps with data, mm")
    for ax in axes:
        ax.set_anchor("C")  # Adding the colorbar anchors the maps to its side.
    map_figure.suptitle(f"{grid}; grey is missing", fontsize="medium")
    _draw_hyetograph(series_figure.subplots(), np.array(series_mm), rain, quantity)
    return figure


def plot_hyetographs(
    depths: xr.DataArray, *, hours: HourRange | None = None, members: Sequence[int] | None = None
) -> Figure:
    """Plot a design storm or the result of `basin_rain`, with a panel for each of the first basins."""
    depths = select_storm_view(depths, None, hours, members)
    if "basin" not in depths.dims:
        depths = depths.expand_dims("basin")
    basin_count = depths.sizes["basin"]
    panel_count = min(basin_count, MAX_BASIN_PANELS)
    figure, axes = create_panels(panel_count, 1, 3 if panel_count == 1 else 2, sharey=True)
    figure.set_figwidth(10)
    for index, ax in enumerate(axes.flat):
        series = depths.isel(basin=index)
        storms = _subsample_members(series) if "member" in series.dims else series
        _draw_hyetograph(ax, np.atleast_2d(storms), series, "Rain")
        if "basin" in series.coords:
            title = f"{series['basin'].item()} ({index + 1} of {basin_count})"
            ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
    return figure


def set_date_axis(ax: Axes) -> None:
    locator = AutoDateLocator()
    ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))


def choose_levels(totals_mm: np.ndarray) -> list[float]:
    """Return linear levels for a nearly uniform field, such as a long record's; otherwise geometric ones."""
    max_mm = max(np.nanmax(totals_mm, initial=0), 1)
    min_mm = np.nanmin(totals_mm, initial=max_mm)
    if 0.2 * max_mm < min_mm < max_mm:
        return list(MaxNLocator(8).tick_values(min_mm, max_mm))
    levels_mm = [min(WET_THRESHOLD_MM, max_mm / 50), *(max_mm * np.geomspace(0.03, 1.05, 9))]
    return [float(f"{level:.2g}") for level in levels_mm]


def _subsample_members(rain: xr.DataArray) -> xr.DataArray:
    """Return evenly spaced members, since a storm set may be sorted by depth or by date."""
    stride = math.ceil(rain.sizes["member"] / MAX_PLOTTED_MEMBERS)
    return rain.isel(member=slice(None, None, stride))


def _compute_total_and_means(rain: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's total in mm (y, x), and each step's mean over the cells with data (time,)."""
    total_mm = np.zeros(rain.shape[1:])
    valid_step_counts = np.zeros(rain.shape[1:])
    means_mm = np.full(len(rain), np.nan)
    for start_index, values in blocks(rain):
        is_valid = ~np.isnan(values)
        depths_mm = np.nan_to_num(values)
        total_mm += depths_mm.sum(0)
        valid_step_counts += is_valid.sum(0)
        cell_counts = is_valid.sum((1, 2))
        steps = slice(start_index, start_index + len(values))
        means_mm[steps] = depths_mm.sum((1, 2)) / np.where(cell_counts, cell_counts, np.nan)
    min_step_count = max(MIN_VALID_FRACTION * valid_step_counts.max(), 1)
    return np.where(valid_step_counts >= min_step_count, total_mm, np.nan), means_mm


def _draw_hyetograph(ax: Axes, depths_mm: np.ndarray, template: xr.DataArray, quantity: str) -> None:
    """Draw `depths_mm` (member, time) on the time steps of `template`, and shade the missing steps."""
    end_times = template["time"].values
    step_h = get_step_hours(template)
    if has_member_dates(template):
        end_hours = template[ELAPSED_HOURS].values
        edges = np.append(end_hours[0] - step_h, end_hours)
        ax.set_xlabel("Hours from the start")
    else:
        edges = np.append(end_times[0] - template["step"].values, end_times)
        set_date_axis(ax)
        ax.set_xlabel("UTC")

    is_ensemble = len(depths_mm) > 1
    if is_ensemble:
        draw_bands(ax, edges[1:], depths_mm)
    else:
        ax.stairs(depths_mm[0], edges, fill=True, color=GENERATED_COLOUR, lw=0.6, edgecolor=GENERATED_COLOUR)
    is_missing = np.isnan(depths_mm).any(0)
    if is_missing.any():
        ax.fill_between(
            edges.repeat(2)[1:-1],
            1,
            where=is_missing.repeat(2),
            color="#c8c8c8",
            lw=0.6,
            label="Missing",
            transform=ax.get_xaxis_transform(),
        )
    if is_ensemble or is_missing.any():
        ax.legend(fontsize="small", loc="upper right", title="Not weighted" if is_ensemble else None)
    step_label = f"{step_h:g} h" if step_h >= 1 else f"{60 * step_h:g} min"
    ax.set(ylabel=f"{quantity}, mm in {step_label}", ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
