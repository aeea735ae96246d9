"""Depth-frequency curves with their confidence limits, after Figure S3 of the StormGen paper."""

import math

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, StrMethodFormatter

from stormgen.errors import StormGenError
from stormgen.plurals import format_count

MAX_PANELS = 24
DDF_PANELS_PER_BASIN = 3
_MAXIMA_LABEL = "Observed annual maxima"
_LABEL_AND_COLOUR_BY_METHOD = {
    "sst": ("Stochastic storm transposition", "#5e35b1"),
    "pot": ("At-site peaks over threshold", "#8c510a"),
    "generated": ("Transposed storm variants", "#00796b"),
}


def check_panel_count(panel_count: int) -> None:
    """Raise StormGenError if one figure cannot hold `panel_count` panels."""
    if panel_count > MAX_PANELS:
        raise StormGenError(
            f"A figure holds {MAX_PANELS} curves, not {panel_count}; request fewer basins or durations."
        )


def plot_frequency_curves(*tables: pd.DataFrame | None, annual_maxima: pd.DataFrame | None = None) -> Figure:
    """Plot a panel for each basin and duration in the frequency `tables`, with a curve for each method."""
    panels = pd.concat(tables).groupby(["basin", "duration_h"], sort=False)
    check_panel_count(len(panels))
    column_count = 2 if len(panels) == 4 else min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((5.2 * column_count, 4 * row_count), layout="constrained")
    for position, ((basin, hours), rows) in enumerate(panels, 1):
        ax = figure.add_subplot(row_count, column_count, position)
        for method, curve in rows.sort_values("return_period_years").groupby("method"):
            _draw_curve(ax, curve, *_LABEL_AND_COLOUR_BY_METHOD[method])
        if annual_maxima is not None:
            maxima = annual_maxima[(annual_maxima["basin"] == basin) & (annual_maxima["duration_h"] == hours)]
            ax.plot(maxima["return_period_years"], maxima["depth_mm"], "k+", ms=5, label=_MAXIMA_LABEL)

        first_row = rows.iloc[0]
        record = _describe_record(first_row)
        ax.set_title(
            f"{format_count(hours, 'hour')} over {basin or 'the basin'}\n{record}",
            fontsize=10,
            parse_math=False,
        )
        _format_frequency_axes(ax, rows)
    return figure


def plot_ddf_curves(table: pd.DataFrame, annual_maxima: pd.DataFrame | None = None) -> Figure:
    """Plot each basin's DDF curves, IDF curves and depth by return period, with observed annual maxima."""
    basins = table.groupby("basin", sort=False)
    check_panel_count(len(basins) * DDF_PANELS_PER_BASIN)
    figure = Figure((5 * DDF_PANELS_PER_BASIN, 4.6 * len(basins)), layout="constrained")
    subfigures = figure.subfigures(len(basins), squeeze=False)[:, 0]
    for subfigure, (basin, rows) in zip(subfigures, basins, strict=True):
        rows = rows.sort_values(["duration_h", "return_period_years"])
        maxima = rows[:0] if annual_maxima is None else annual_maxima[annual_maxima["basin"] == basin]
        maxima = maxima.assign(intensity_mm_h=maxima["depth_mm"] / maxima["duration_h"])
        subfigure.suptitle(f"{basin or 'The basin'}: {_describe_record(rows.iloc[0])}", parse_math=False)
        depth_ax, intensity_ax, frequency_ax = subfigure.subplots(1, DDF_PANELS_PER_BASIN)

        _draw_duration_curves(depth_ax, rows, maxima, "depth_mm")
        depth_ax.set(title="Depth-duration-frequency (DDF)", ylabel="Basin depth, mm", ylim=(0, None))
        _draw_duration_curves(intensity_ax, rows, maxima, "intensity_mm_h")
        intensity_ax.set(title="Intensity-duration-frequency (IDF)", ylabel="Intensity, mm/h", yscale="log")
        intensity_ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        intensity_ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        intensity_ax.minorticks_off()
        intensity_ax.legend(frameon=False, loc="lower left", fontsize=8, reverse=True)

        curves = rows.groupby("duration_h")
        for (hours, curve), colour in zip(curves, _select_colours("plasma", len(curves)), strict=True):
            periods = curve["return_period_years"]
            frequency_ax.fill_between(
                periods, curve["lower_mm"], curve["upper_mm"], color=colour, alpha=0.12, lw=0
            )
            frequency_ax.plot(periods, curve["depth_mm"], color=colour, label=f"{hours} h")
            observed = maxima[maxima["duration_h"] == hours]
            frequency_ax.plot(observed["return_period_years"], observed["depth_mm"], "+", color=colour, ms=5)
        frequency_ax.set_title(
            "Frequency curves" if maxima.empty else "Curves and observed annual maxima (+)"
        )
        _format_frequency_axes(frequency_ax, rows)
    return figure


def _draw_duration_curves(ax: Axes, rows: pd.DataFrame, maxima: pd.DataFrame, column: str) -> None:
    if not maxima.empty:
        ax.plot(maxima["duration_h"], maxima[column], "+", color="0.4", ms=5, label=_MAXIMA_LABEL)
    curves = rows.groupby("return_period_years")
    for (years, curve), colour in zip(curves, _select_colours("viridis", len(curves)), strict=True):
        label = f"{years:g}-year ({100 * curve['aep'].iloc[0]:.3g}% AEP)"
        ax.plot(curve["duration_h"], curve[column], "o-", color=colour, ms=3, label=label)
    _format_log_axis(ax, "Duration, hours", rows["duration_h"])


def _select_colours(colormap_name: str, colour_count: int) -> np.ndarray:
    return colormaps[colormap_name](np.linspace(0.8, 0, colour_count))


def _describe_record(row: pd.Series) -> str:
    warming = f", {row['warming_c']:g} °C of warming" if row.get("warming_c") else ""
    return f"{row['years']:.1f} years, {row['season']}{warming}"


def _format_frequency_axes(ax: Axes, rows: pd.DataFrame) -> None:
    series = "annual maxima" if rows["series"].iloc[0] == "annual" else "partial duration"
    _format_log_axis(ax, f"Return period, years ({series})", rows["return_period_years"])
    ax.set(ylabel="Basin depth, mm, with 90% confidence limits", ylim=(0, None))
    ax.legend(frameon=False, loc="upper left", fontsize=9)


def _format_log_axis(ax: Axes, label: str, values: pd.Series) -> None:
    """Give `ax` a logarithmic x axis with a tick at each of `values`."""
    ticks = values.unique()
    ax.set(xscale="log", xlabel=label)
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.grid(alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)


def _draw_curve(ax: Axes, curve: pd.DataFrame, label: str, colour: str) -> None:
    return_periods = curve["return_period_years"]
    if "shape" in curve and curve["shape"].notna().any():
        label += ", generalized Pareto"
    ax.fill_between(return_periods, curve["lower_mm"], curve["upper_mm"], color=colour, alpha=0.17, lw=0)
    ax.plot(return_periods, curve["depth_mm"], "o-", color=colour, ms=4, label=label)
    if "simulated_mm" in curve and curve["simulated_mm"].notna().any():
        lines = ax.plot(return_periods, curve[["simulated_low_mm", "simulated_high_mm"]], ":", color=colour)
        lines[0].set_label("Middle 90% of realizations")
    dominated = curve[curve["top_storm_share"] > 0.5]
    if len(dominated):
        ax.plot(
            dominated["return_period_years"],
            dominated["depth_mm"],
            "o",
            color=colour,
            mfc="white",
            label="One storm gives over half the exceedance rate",
        )
