"""A study's charts: frequency curves with confidence limits, hydrographs, and the record's coverage."""

import calendar
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from stormgen.extremes.exposure import ALL_YEAR
from stormgen.plotting.common import escape_math
from stormgen.plotting.floods import GREY, PEAK_COLOURS, draw_gauged_frequency
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import get_column_unit, get_limit_columns

FIGURE_WIDTH_IN = 10.2
RAIN_COLOUR = "#2f6fb0"
DESIGN_COLOUR = "#7a4fa3"
MAX_DURATION_PANELS = 6
MAX_PERIOD_TICKS = 10
ALTERNATIVE_COLOURS = ("#0f6a73", "#5e35b1", "#6b8e23", "#c2185b", "#1f6fd0", "#222222")
_COVERAGE_COLOURS = ("#8e2a1e", "#e07b39", "#f5d38a", "#cfe5e7")
_COVERAGE_LEVELS_PERCENT = (0, 1, 90, 99.9, 100)


@dataclass(frozen=True)
class FloodEvent:
    """One member of `route_flood`'s result. `depths_mm` is indexed by each step's end, in elapsed hours."""

    title: str
    flood: xr.Dataset
    depths_mm: pd.Series


def plot_rainfall_curves(results: StudyResults) -> Figure:
    """Plot depth against return period, with a panel for each duration, and Atlas 14 if the study has it."""
    table = results.tables["frequency/depths"]
    atlas = results.tables.get("design/depths")
    units = results.units
    # The storm duration is always among those plotted.
    prioritized_h = sorted(set(table["duration_h"]), key=lambda hours: hours != results.storm_hours)
    durations_h = sorted(prioritized_h[:MAX_DURATION_PANELS])
    column_count = 2 if len(durations_h) == 4 else min(len(durations_h), 3)
    row_count = math.ceil(len(durations_h) / column_count)
    figure = Figure((FIGURE_WIDTH_IN, 0.5 + 3.6 * row_count), layout="constrained")
    for panel_number, hours in enumerate(durations_h, 1):
        ax = figure.add_subplot(row_count, column_count, panel_number)
        curve = table[table["duration_h"] == hours]
        _draw_curve(ax, results, curve, "depth_mm", RAIN_COLOUR, "This record")
        dominated = curve[curve["top_storm_share"] > 0.5]
        if not dominated.empty:
            ax.plot(
                dominated["return_period_years"],
                units.convert(dominated["depth_mm"], "mm"),
                "o",
                color=RAIN_COLOUR,
                mfc="white",
                label="Dominated by one storm",
            )
        if atlas is not None:
            _draw_atlas_curve(ax, results, atlas[atlas["duration_h"] == hours])
        ax.set_title(f"{hours}-hour rain", loc="left", fontsize=11)
        ax.set_ylabel(f"Depth over the basin, {units.get_label('mm')}")
        _format_frequency_axes(ax, results, curve, results.settings.series)
    return add_shared_legend(figure, figure.axes)


def plot_flood_curves(results: StudyResults) -> Figure:
    """Plot peak flow against return period, with the continuous simulation and other checks, if any."""
    units = results.units
    curve = results.tables.get("flood/frequency")
    observed = results.tables.get("observed/frequency")
    external = results.tables.get("own-model/frequency")
    figure = Figure((FIGURE_WIDTH_IN, 4.9), layout="constrained")
    ax = figure.add_subplot()
    for column, label in results.peak_labels.items():
        if curve is None:
            break
        colour = PEAK_COLOURS["peak_without_m3s" if results.has_alternatives else column]
        _draw_curve(ax, results, curve, column, colour, f"Peak {label}")
        if observed is not None:
            # The markers are shifted sideways, so that the two sets of error bars do not overlap.
            shift_factor = 0.96 if column == "peak_without_m3s" else 1.04
            periods_years = observed["return_period_years"] * shift_factor
            lower, upper = (units.convert(observed[name], "m3s") for name in get_limit_columns(column))
            ax.vlines(periods_years, lower, upper, color=colour, lw=1)
            ax.plot(periods_years, units.convert(observed[column], "m3s"), "s", color=colour, mfc="white")
        if external is not None and {column, "return_period_years"} <= set(external.columns):
            peaks = units.convert(external[column], "m3s")
            ax.plot(external["return_period_years"], peaks, "^--", color=colour, lw=1)
    main_set = results.main_storm_set
    if curve is not None and main_set and results.has_alternatives:
        for name, step_name, colour in zip(
            results.alternatives, main_set.flood_step_names, cycle(ALTERNATIVE_COLOURS)
        ):
            table = results.tables[f"{step_name}/frequency"]
            peaks = units.convert(table["peak_m3s"], "m3s")
            ax.plot(table["return_period_years"], peaks, "o-", color=colour, ms=3, label=escape_math(name))
    if curve is None:
        curve = pd.DataFrame({"return_period_years": results.settings.return_periods, "season": ALL_YEAR})
    draw_gauged_frequency(
        ax,
        results.tables.get("gauge/annual_peaks"),
        results.tables.get("gauge/peakfq"),
        (curve["return_period_years"].min(), curve["return_period_years"].max()),
        units.convert(1.0, "m3s"),
    )
    if observed is not None:
        ax.plot([], [], "s", color=GREY, mfc="white", label="Continuous simulation")
    if external is not None:
        ax.plot([], [], "^--", color=GREY, lw=1, label="External model")
    draw_allowable_outflow(ax, results)
    ax.set_ylabel(f"Peak flow, {units.get_label('m3s')}")
    _format_frequency_axes(ax, results, curve, "annual")
    return add_shared_legend(figure, [ax], column_count=4)


def plot_flood_events(results: StudyResults, events: Sequence[FloodEvent]) -> Figure:
    """Plot each event's hyetograph above its hydrographs, on common scales."""
    units = results.units
    figure = Figure((FIGURE_WIDTH_IN, 4.6), layout="constrained")
    axes = figure.subplots(2, len(events), squeeze=False, sharex="col", sharey="row", height_ratios=[1, 2.8])
    rain_axes, flow_axes = axes
    for event, rain_ax, flow_ax in zip(events, rain_axes, flow_axes, strict=True):
        end_hours = event.depths_mm.index.to_numpy()
        step_h = end_hours[0]
        intensities = units.convert(event.depths_mm.to_numpy() / step_h, "mm")
        rain_ax.stairs(intensities, np.append(0, end_hours), fill=True, color=RAIN_COLOUR)
        rain_ax.set_title(event.title, loc="left", fontsize=10, parse_math=False)
        hydrographs_m3s = []
        for column, label in results.peak_labels.items():
            flows_m3s = event.flood[column.replace("peak", "flow")].values
            hydrographs_m3s.append(flows_m3s)
            flow_ax.plot(
                event.flood["hour"].values,
                units.convert(flows_m3s, "m3s"),
                color=PEAK_COLOURS[column],
                lw=2,
                label=f"Flow {label}",
            )
        flow_ax.set(xlabel="Hours from the storm's start", xlim=find_active_hours(event, hydrographs_m3s))
        draw_allowable_outflow(flow_ax, results)
    max_span_h = max(np.ptp(ax.get_xlim()) for ax in flow_axes)
    for ax in axes.flat:
        ax.set_xlim(right=ax.get_xlim()[0] + max_span_h)
        apply_axes_style(ax)
    rain_axes[0].set(ylabel=f"Rain, {units.get_label('mm_h')}", ylim=(0, None))
    flow_axes[0].set(ylabel=f"Flow, {units.get_label('m3s')}", ylim=(0, None))
    return add_shared_legend(figure, flow_axes)


def plot_record_coverage(results: StudyResults) -> Figure:
    """Plot the fraction of each month that was used, and annual totals, which reveal a change of product."""
    months = results.tables["checks/months"]
    units = results.units
    figure = Figure((FIGURE_WIDTH_IN, 4.2), layout="constrained")
    total_ax, coverage_ax = figure.subplots(2, sharex=True, height_ratios=[1, 2.2])

    totals_mm = months.groupby("year")["depth_mm"].sum(min_count=1)
    total_ax.bar(totals_mm.index, units.convert(totals_mm, "mm"), color=RAIN_COLOUR, width=0.7)
    total_ax.set_ylabel(f"Basin rain, {units.get_label('mm')}")
    apply_axes_style(total_ax)

    fractions = months.pivot(index="month", columns="year", values="share_used").reindex(range(1, 13))
    colormap = ListedColormap(_COVERAGE_COLOURS)
    mesh = coverage_ax.pcolormesh(
        np.append(fractions.columns, fractions.columns[-1] + 1) - 0.5,
        np.arange(13) + 0.5,
        100 * fractions,
        cmap=colormap,
        norm=BoundaryNorm(_COVERAGE_LEVELS_PERCENT, colormap.N),
        edgecolor="white",
    )
    coverage_ax.set_yticks(range(1, 13), calendar.month_abbr[1:], fontsize=8)
    coverage_ax.invert_yaxis()
    coverage_ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    coverage_ax.xaxis.set_major_formatter(StrMethodFormatter("{x:.0f}"))
    coverage_ax.spines[:].set_visible(False)
    figure.colorbar(mesh, ax=coverage_ax, label="Hours used, %", format="%g", pad=0.01, aspect=12)
    return figure


def find_active_hours(event: FloodEvent, hydrographs_m3s: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the hours from shortly before the rain begins until the flow has receded to 4% of its rise."""
    cumulative_mm = event.depths_mm.fillna(0).cumsum().to_numpy()
    onset_h = event.depths_mm.index[np.argmax(cumulative_mm > 0.005 * event.depths_mm.sum())]
    envelope_m3s = np.fmax.reduce(hydrographs_m3s)
    base_m3s = np.nanmin(envelope_m3s)
    threshold_m3s = base_m3s + 0.04 * (np.nanmax(envelope_m3s) - base_m3s)
    recession_h = event.flood["hour"].values[envelope_m3s >= threshold_m3s].max()
    return max(0, onset_h - 4), max(recession_h, onset_h + 6)


def _draw_curve(
    ax: Axes, results: StudyResults, table: pd.DataFrame, column: str, colour: str, label: str
) -> None:
    units = results.units
    unit = get_column_unit(column)
    periods_years = table["return_period_years"]
    lower, upper = (units.convert(table[name], unit) for name in get_limit_columns(column))
    ax.fill_between(periods_years, lower, upper, color=colour, alpha=0.14, lw=0)
    ax.plot(periods_years, units.convert(table[column], unit), "o-", color=colour, ms=4, lw=2, label=label)


def _draw_atlas_curve(ax: Axes, results: StudyResults, curve: pd.DataFrame) -> None:
    periods_years = curve["return_period_years"]
    depths = results.units.convert(curve["depth_mm"], "mm")
    limits = results.units.convert(curve[["lower_mm", "upper_mm"]], "mm")
    assert results.design is not None
    label = escape_math(f"{results.design.table_name}, over the basin")
    ax.plot(periods_years, depths, "--", color=DESIGN_COLOUR, lw=1.8, label=label)
    ax.plot(periods_years, limits, ":", color=DESIGN_COLOUR, lw=1)


def draw_allowable_outflow(ax: Axes, results: StudyResults) -> None:
    if results.allowable_outflow_m3s is not None:
        outflow = results.units.convert(results.allowable_outflow_m3s, "m3s")
        ax.axhline(outflow, color="black", lw=1, ls="--", label="Allowable outflow")


def _format_frequency_axes(ax: Axes, results: StudyResults, table: pd.DataFrame, series: str) -> None:
    # Wide confidence limits are clipped at the top, so that the curves remain legible.
    max_value = np.nanmax(np.concatenate([[0], *(np.ravel(line.get_ydata()) for line in ax.lines)]))
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.8 * max_value) or 1)

    series_label = "annual maxima" if series == "annual" else "partial duration"
    if (table["season"] != ALL_YEAR).any():
        series_label += ", seasonal"
    periods_years = table["return_period_years"]
    ticks = periods_years.iloc[:: math.ceil(len(periods_years) / MAX_PERIOD_TICKS)]
    ax.axvline(results.return_period_years, color=GREY, lw=0.9, ls=":")
    ax.set(xscale="log", xlabel=f"Return period, years ({series_label})")
    ax.set_xticks(ticks, [f"{years:g}" for years in ticks])
    ax.set_xlim(periods_years.min() / 1.15, periods_years.max() * 1.15)
    ax.minorticks_off()
    apply_axes_style(ax)


def apply_axes_style(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(GREY)
    ax.grid(color="#e3e7eb", lw=0.8)
    ax.set_axisbelow(True)
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))


def add_shared_legend(figure: Figure, axes: Sequence[Axes], column_count: int = 3) -> Figure:
    """Add one legend below all panels, with each distinct label once."""
    handle_by_label: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        handle_by_label.update(zip(labels, handles, strict=True))
    figure.legend(
        list(handle_by_label.values()),
        list(handle_by_label),
        loc="outside lower center",
        ncols=column_count,
        frameon=False,
    )
    return figure
