"""What the figures share: panels, legends, a colour for each set, and estimates with confidence intervals."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from stormgen.plotting.lifecycle import GENERATED_COLOUR, OBSERVED_COLOUR
from stormgen.verification.cases import OBSERVED

type Colours = Mapping[str, str]
"""A colour for each name in a legend."""

PAGE_WIDTH_INCHES = 13
REFERENCE_COLOUR = "#999999"
_BASELINE_COLOURS = ("#c2185b", "#5e35b1", "#e69f00", "#1f6fd0", "#6b8e23", "#777777", "#e377c2", "#222222")
METRIC_LABELS = {
    "depth_mm": "Depth, mm",
    "peak_mm_h": "Peak intensity, mm/h",
    "span_h": "Span, h",
    "active_h": "Active hours",
    "wet_mean_mm_h": "Wet mean, mm/h",
    "wet_fraction": "Wet fraction",
    "speed_km_h": "Speed, km/h",
}
LEAD_TIME_LABEL = "Lead time, h"


def assign_colours(set_names: Iterable[str]) -> Colours:
    """Assign brown to the observed rain, teal to the first set, and other colours to the baselines."""
    primary_name, *baseline_names = set_names
    colours = {OBSERVED: OBSERVED_COLOUR, primary_name: GENERATED_COLOUR}
    for index, name in enumerate(baseline_names):
        colours[name] = _BASELINE_COLOURS[index % len(_BASELINE_COLOURS)]
    return colours


def create_panels(
    row_count: int, column_count: int, row_height_inches: float = 3.4, **subplot_options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure no wider than the page, and its axes (row, column)."""
    width_inches = min(4.4 * column_count + 1.5, PAGE_WIDTH_INCHES)
    figure = Figure((width_inches, row_height_inches * row_count + 0.4), layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False, **subplot_options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(figure: Figure, colours: Colours, *, include_observed: bool = True) -> Figure:
    """Add a legend of the names in `colours` below `figure`, and return the figure."""
    names = [name for name in colours if include_observed or name != OBSERVED]
    handles = [Line2D([], [], color=colours[name], lw=3) for name in names]
    legend = figure.legend(
        handles, names, loc="outside lower center", ncols=min(len(names), 6), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def escape_math(text: str) -> str:
    """Return a user's text as a label. Matplotlib typesets $...$, and omits a label that starts with _."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def set_log_scale(ax: Axes, axis_name: str) -> None:
    """Make the axis "x" or "y" logarithmic, with plain-number ticks. Call this after drawing the data."""
    is_x = axis_name == "x"
    data_max = ax.dataLim.xmax if is_x else ax.dataLim.ymax
    if data_max <= 0:
        return
    ax.set(**{f"{axis_name}scale": "log"})
    axis = ax.xaxis if is_x else ax.yaxis
    lower, upper = sorted(axis.get_view_interval())
    if upper < 5 * lower:
        tick_multiples = list(range(1, 10))
    elif upper < 300 * lower:
        tick_multiples = [1, 2, 5]
    else:
        tick_multiples = [1]
    axis.set_major_locator(LogLocator(subs=tick_multiples))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_lines(
    ax: Axes, table: pd.DataFrame, x_column: str, colours: Colours, *, shade_interval: bool = True
) -> None:
    """Draw each set's estimates against `x_column`. Only the first set's confidence interval is shaded."""
    for name, rows in table.groupby("set", sort=False):
        style: dict[str, Any] = {"ls": "--", "lw": 2, "zorder": 3} if name == OBSERVED else {}
        marker = "." if len(rows) < 8 else ""
        ax.plot(rows[x_column], rows["estimate"], color=colours[name], marker=marker, **style)
        if shade_interval and colours[name] == GENERATED_COLOUR:
            ax.fill_between(
                rows[x_column], rows["lower"], rows["upper"], color=GENERATED_COLOUR, alpha=0.15, lw=0
            )


def draw_points(
    ax: Axes,
    table: pd.DataFrame,
    x_column: str,
    colours: Colours,
    tick_labels: Iterable[str] = (),
    max_value: float = np.inf,
) -> None:
    """Draw the sets' estimates and confidence intervals side by side at each value of `x_column`.

    An estimate above `max_value` is drawn there as a triangle.
    """
    categories = table[x_column].unique()
    groups = table.groupby("set", sort=False)
    for index, (name, rows) in enumerate(groups):
        offset = 0.6 * ((index + 0.5) / groups.ngroups - 0.5)
        positions = np.arange(len(categories)) + offset
        clipped = rows[["estimate", "lower", "upper"]].clip(upper=max_value)
        ax.vlines(positions, clipped["lower"], clipped["upper"], color=colours[name], lw=1.2)
        for marker, mask in (("o", rows["estimate"] <= max_value), ("^", rows["estimate"] > max_value)):
            ax.plot(positions[mask], clipped["estimate"][mask], marker, color=colours[name], ms=5)
    ax.set_xticks(range(len(categories)), list(tick_labels) or [str(category) for category in categories])
    ax.set_xlim(-0.5, len(categories) - 0.5)


def draw_reference_line(ax: Axes, value: float) -> None:
    """Draw a horizontal line at a reference `value`, such as the score of a perfect set."""
    ax.axhline(value, color=REFERENCE_COLOUR, lw=0.8, zorder=0)


def hide_axes(axes: Iterable[Axes]) -> None:
    for ax in axes:
        ax.set_visible(False)
