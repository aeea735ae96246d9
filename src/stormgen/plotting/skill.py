"""Figures of scores over all cases: bias, ranks, and those after Figures 2 and S5 of the StormGen paper."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stormgen.plotting.common import (
    LEAD_TIME_LABEL,
    METRIC_LABELS,
    PAGE_WIDTH_INCHES,
    REFERENCE_COLOUR,
    Colours,
    add_legend,
    create_panels,
    draw_lines,
    draw_points,
    draw_reference_line,
    hide_axes,
    set_log_scale,
)
from stormgen.verification.ensembles import FSS_THRESHOLD_MM, RANK_BIN_COUNT
from stormgen.verification.severity import SEVERE_PERCENT, TOLERANCE
from stormgen.verification.summary import NOWCAST_HOURS
from stormgen.verification.tables import Tables

_MAX_RATIO = 3  # An axis that included larger ratios would compress those near 1.
_BIAS_LABELS = {
    "depth_ratio": "Depth",
    "span_ratio": "Span",
    "active_ratio": "Active\nhours",
    "first_storm_ratio": "First\nstorm",
    "peak_ratio": "Hourly\npeak",
    "cell_total_ratio": "Largest\ncell total",
    "wet_area_ratio": "Wet\narea",
    "power_2_4_ratio": "Power,\n2 to 4 cells",
    "power_8_16_ratio": "Power,\n8 to 16 cells",
    "correlation_ratio": "Correlation",
    "speed_ratio": "Speed",
}


def plot_bias(tables: Tables, colours: Colours) -> Figure:
    """Plot each set's ratios to the observed rain."""
    figure, ((ax,),) = create_panels(1, 1)
    figure.set_figwidth(PAGE_WIDTH_INCHES)
    summary = tables["summary"]
    ratios = summary[summary["measure"].isin(_BIAS_LABELS)]
    draw_points(ax, ratios, "measure", colours, _BIAS_LABELS.values(), max_value=_MAX_RATIO)
    draw_reference_line(ax, 1)
    ax.set(ylabel="Ratio to observed", ylim=(0, None))
    return add_legend(figure, colours, include_observed=False)


def plot_crps(tables: Tables, colours: Colours) -> Figure:
    """Plot the plain and the fair CRPS against lead time."""
    figure, (axes,) = create_panels(1, 2, sharey=True)
    for ax, (form, rows) in zip(axes, tables["crps"].groupby("form", sort=False), strict=True):
        draw_lines(ax, rows, "hour", colours)
        ax.set(xlabel=LEAD_TIME_LABEL, title=f"{str(form).title()} form")
    axes[0].set(ylabel="CRPS, mm/h", ylim=(0, None))
    return add_legend(figure, colours, include_observed=False)


def plot_spectra(tables: Tables, colours: Colours) -> Figure:
    """Plot the spatial spectra, and their ratios to the observed spectrum."""
    figure, ((spectrum_ax, ratio_ax),) = create_panels(1, 2)
    draw_lines(spectrum_ax, tables["spectra"], "wavelength_km", colours, shade_interval=False)
    draw_lines(ratio_ax, tables["spectra_ratio"], "wavelength_km", colours)
    for ax in (spectrum_ax, ratio_ax):
        set_log_scale(ax, "x")
        ax.set_xlabel("Wavelength, km")
        ax.invert_xaxis()
    spectrum_ax.set_ylabel("Variance of √rain per half octave, mm")
    set_log_scale(spectrum_ax, "y")
    ratio_ax.set_ylabel("Ratio to observed")
    draw_reference_line(ratio_ax, 1)
    _, upper = ratio_ax.get_ylim()
    ratio_ax.set_ylim(0, min(max(upper, 1.5), _MAX_RATIO))
    return add_legend(figure, colours)


def plot_coverage(tables: Tables, colours: Colours) -> Figure:
    """Plot the fraction of observed cases with a counterpart, against severity and against tolerance."""
    figure, ((severity_ax, tolerance_ax),) = create_panels(1, 2, sharey=True)
    table = tables["coverage"]
    rows = table[table["tolerance"] == TOLERANCE]
    severity_groups = rows.drop_duplicates("rarest_percent")
    labels = [f"{group.rarest_percent}%\nn = {group.cases}" for group in severity_groups.itertuples()]
    draw_points(severity_ax, rows, "rarest_percent", colours, labels)
    severity_ax.set(
        title=f"Within a factor {TOLERANCE}",
        xlabel="Most severe observed cases",
        ylabel="Fraction with a counterpart",
        ylim=(-0.03, 1.03),
    )
    draw_lines(tolerance_ax, table[table["rarest_percent"] == SEVERE_PERCENT], "tolerance", colours)
    tolerance_ax.axvline(TOLERANCE, color=REFERENCE_COLOUR, lw=0.8)
    tolerance_ax.set(xlabel="Tolerance factor", title=f"The most severe {SEVERE_PERCENT}%")
    return add_legend(figure, colours, include_observed=False)


def plot_fractions_skill(tables: Tables, colours: Colours) -> Figure:
    """Plot the fractions skill score at each scale against lead time."""
    figure, (axes,) = create_panels(1, 2, sharey=True)
    for ax, (scale_km, rows) in zip(axes, tables["fss"].groupby("scale_km"), strict=True):
        draw_lines(ax, rows, "hour", colours)
        ax.axvline(NOWCAST_HOURS, color=REFERENCE_COLOUR, lw=0.8)
        ax.set(xlabel=LEAD_TIME_LABEL, title=f"{scale_km} km", ylim=(0, 1.02))
    axes[0].set_ylabel(f"Fractions skill score, {FSS_THRESHOLD_MM:g} mm/h")
    return add_legend(figure, colours, include_observed=False)


def plot_error_trends(tables: Tables, colours: Colours) -> Figure:
    """Plot the growth of errors with lead time, and the error in the time at which the first storm ends."""
    figure, ((trend_ax, ending_ax),) = create_panels(1, 2, width_ratios=(3, 1))
    error_labels = ("CRPS", "Grid mean", "Wet area", "Wet mean", "Peak", "Centroid")
    draw_points(trend_ax, tables["error_trends"], "error", colours, error_labels)
    draw_reference_line(trend_ax, 0)
    trend_ax.set(ylabel="% of the 95th percentile per hour", title=f"Error growth after hour {NOWCAST_HOURS}")
    draw_points(ending_ax, tables["ending"], "cases", colours, ("Uncensored", "All cases"))
    ending_ax.set(ylabel="Mean absolute error, h", title="Storm end time", ylim=(0, None))
    return add_legend(figure, colours, include_observed=False)


def _draw_rank_histogram(ax: Axes, rows: pd.DataFrame, colours: Colours, title: str) -> None:
    """Draw the first set as bars and the baselines as lines."""
    primary_name = rows["set"].iloc[0]
    is_primary = rows["set"] == primary_name
    primary = rows[is_primary]
    colour = colours[primary_name]
    ax.bar(primary["percentile"], primary["estimate"], width=9, color=colour, alpha=0.45)
    ax.vlines(primary["percentile"], primary["lower"], primary["upper"], color=colour, lw=1)
    draw_lines(ax, rows[~is_primary], "percentile", colours)
    draw_reference_line(ax, 1 / RANK_BIN_COUNT)
    ax.set_title(title, fontsize="medium")


def plot_ranks(tables: Tables, colours: Colours) -> Figure:
    """Plot rank histograms of depth, span and peak, and below them those of totals over squares."""
    metrics = tables["ranks"].groupby("quantity", sort=False)
    panel_rows = [[(METRIC_LABELS[str(metric)], rows) for metric, rows in metrics]]
    if "square_ranks" in tables:
        for area_km2, table in tables["square_ranks"].groupby("area_km2"):
            panel_rows.append(
                [(f"{area_km2:,.0f} km², {hours} h", rows) for hours, rows in table.groupby("hours")]
            )
    figure, axes = create_panels(len(panel_rows), 3, 2.1, sharex=True, sharey="row")
    for row_axes, panels in zip(axes, panel_rows, strict=True):
        row_axes[0].set_ylabel("Relative frequency")
        for ax, (title, rows) in zip(row_axes, panels, strict=False):
            _draw_rank_histogram(ax, rows, colours, title)
        hide_axes(row_axes[len(panels) :])
    axes[-1, 0].set_xlabel("Rank of the observation among members, %")
    return add_legend(figure, colours, include_observed=False)


def plot_square_bias(tables: Tables, colours: Colours) -> Figure:
    """Plot the bias of the largest total over squares, for each area and duration."""
    table = tables["square_bias"]
    table = table.assign(label=[f"{row.area_km2:,.0f}\n{row.hours} h" for row in table.itertuples()])
    figure, (axes,) = create_panels(1, 2, sharey=True)
    figure.set_figwidth(PAGE_WIDTH_INCHES)
    for ax, (square, rows) in zip(axes, table.groupby("square"), strict=True):
        draw_points(ax, rows, "label", colours, max_value=_MAX_RATIO)
        draw_reference_line(ax, 1)
        ax.set(title=f"The {square} square", xlabel="Area in km², and duration")
    axes[0].set(ylabel="Ratio to observed", ylim=(0, None))
    return add_legend(figure, colours, include_observed=False)


def plot_motion(tables: Tables, colours: Colours) -> Figure:
    """Plot the temporal autocorrelation and the mean storm velocity."""
    figure, ((correlation_ax, velocity_ax),) = create_panels(1, 2)
    draw_lines(correlation_ax, tables["correlation"], "lag_h", colours)
    correlation_ax.set(xlabel="Lag, h", ylabel="Autocorrelation of √rain")
    draw_points(velocity_ax, tables["motion"], "km_h", colours, ("Speed", "Northward", "Eastward"))
    draw_reference_line(velocity_ax, 0)
    velocity_ax.set_ylabel("Mean velocity, km/h")
    return add_legend(figure, colours)
