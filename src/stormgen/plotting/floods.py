"""Figures of floods: hydrographs, a flood frequency curve, and a calibration."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stormgen.flood.calibration import Calibration
from stormgen.plotting.common import add_legend, create_panels, set_log_scale

MAX_HYDROGRAPHS = 10
MAX_PANELS_PER_SPLIT = 2
GREY = "#566370"
PEAK_COLOURS = {"peak_without_m3s": "#c4551c", "peak_m3s": "#0f6a73"}
_FLOW_LABEL = "Flow, m³/s"


def plot_hydrographs(floods: xr.Dataset) -> Figure:
    """Plot the hydrographs with the highest peaks, with and without the project."""
    if "member" not in floods.dims:
        floods = floods.expand_dims("member")
    labels = _get_peak_labels(floods)
    ranking_column = next(iter(labels))
    largest = floods.isel(member=np.argsort(-floods[ranking_column].values)[:MAX_HYDROGRAPHS])
    figure, ((ax,),) = create_panels(1, 1, 4)
    figure.set_figwidth(10)
    for column in labels:
        flows_m3s = largest[column.replace("peak", "flow")].transpose("hour", "member")
        ax.plot(floods["hour"], flows_m3s, color=PEAK_COLOURS[column], lw=1.2)
    flood_count = floods.sizes["member"]
    if flood_count > MAX_HYDROGRAPHS:
        ax.set_title(f"The {MAX_HYDROGRAPHS} largest of {flood_count:,} floods", fontsize="medium")
    ax.set(xlabel="Hours from the storm's start", ylabel=_FLOW_LABEL, xlim=(0, None), ylim=(0, None))
    return add_legend(figure, {label: PEAK_COLOURS[column] for column, label in labels.items()})


def plot_peak_frequency(
    table: pd.DataFrame, gauged_peaks: pd.DataFrame | None = None, peakfq: pd.DataFrame | None = None
) -> Figure:
    """Plot the table of `flood_frequency` or `final_curve`, with its confidence limits if it has them.

    `gauged_peaks` and `peakfq` are the results of `read_annual_peaks` and `read_peakfq`.
    """
    figure, ((ax,),) = create_panels(1, 1, 4)
    periods_years = table["return_period_years"]
    labels = _get_peak_labels(table)
    for column in labels:
        colour = PEAK_COLOURS[column]
        ax.plot(periods_years, table[column], "o-", color=colour, ms=4, label=labels[column])
        lower_column = column.replace("peak", "lower")
        upper_column = column.replace("peak", "upper")
        if lower_column in table:
            ax.fill_between(
                periods_years, table[lower_column], table[upper_column], color=colour, alpha=0.15, lw=0
            )
    draw_gauged_frequency(ax, gauged_peaks, peakfq, (periods_years.min(), periods_years.max()))
    x_label = "Return period, years"
    if "season" in table:
        x_label += f" ({table['season'].iloc[0]})"
    y_label = "Peak flow, m³/s"
    if "lower_m3s" in table:
        y_label += ", with 90% confidence limits"
    ax.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
    set_log_scale(ax, "x")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def draw_gauged_frequency(
    ax: Axes,
    gauged_peaks: pd.DataFrame | None,
    peakfq: pd.DataFrame | None,
    period_range_years: tuple[float, float],
    units_per_m3s: float = 1,
) -> None:
    """Draw gauged annual peaks at their plotting positions, and PeakFQ's curve with its confidence limits."""
    if gauged_peaks is not None:
        peaks = gauged_peaks[
            gauged_peaks["return_period_years"].between(period_range_years[0] / 1.15, np.inf)
        ]
        flows = units_per_m3s * peaks["peak_m3s"]
        ax.plot(
            peaks["return_period_years"],
            flows,
            "o",
            color="black",
            mfc="none",
            ms=5,
            label="Gauged annual peaks",
        )
    if peakfq is not None:
        curve = peakfq[
            peakfq["return_period_years"].between(0.99 * period_range_years[0], 1.01 * period_range_years[1])
        ]
        periods_years = curve["return_period_years"]
        ax.plot(
            periods_years,
            units_per_m3s * curve["peak_m3s"],
            "-.",
            color="black",
            lw=1.4,
            label="PeakFQ, with its limits",
        )
        ax.plot(periods_years, units_per_m3s * curve[["lower_m3s", "upper_m3s"]], ":", color="black", lw=0.9)


def plot_calibration(calibration: Calibration) -> Figure:
    """Plot gauged and simulated hydrographs for the largest floods of calibration and of test."""
    scores_by_peak = calibration.scores.sort_values("gauged_peak_m3s")
    largest = scores_by_peak.groupby("split").tail(MAX_PANELS_PER_SPLIT).sort_values("start")
    colours = {"gauged": "#111111", "fitted": PEAK_COLOURS["peak_m3s"], "unfitted": "#b8c0c8"}
    figure, (axes,) = create_panels(1, len(largest), sharey=True)
    for ax, flood in zip(axes, largest.itertuples(), strict=True):
        flows = calibration.flows[calibration.flows["start"] == flood.start]
        hours = (flows["time"] - flood.start) / pd.Timedelta(hours=1)
        for name, colour in reversed(colours.items()):
            ax.plot(hours, flows[f"{name}_m3s"], color=colour, lw=1.3)
        ax.set_title(f"{flood.split.title()}: NSE {flood.nse:.2f}", fontsize="medium", color=GREY)
        ax.set_xlabel(f"Hours from {flood.start:%Y-%m-%d %H:%M}")
    axes[0].set(ylabel=_FLOW_LABEL, ylim=(0, None))
    return add_legend(figure, colours)


def _get_peak_labels(result: xr.Dataset | pd.DataFrame) -> dict[str, str]:
    if "peak_without_m3s" in result:
        return {"peak_without_m3s": "Without the project", "peak_m3s": "With the project"}
    return {"peak_m3s": "At the outlet"}
