"""Figures with a marker for each storm, after Figures 1f, 1g, 2c, 3a and S4 of the StormGen paper."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stormgen.plotting.common import (
    METRIC_LABELS,
    PAGE_WIDTH_INCHES,
    REFERENCE_COLOUR,
    Colours,
    add_legend,
    create_panels,
    hide_axes,
    set_log_scale,
)
from stormgen.plotting.lifecycle import GENERATED_COLOUR
from stormgen.storms.descriptors import DESCRIPTORS, WET_THRESHOLD_MM
from stormgen.verification.cases import OBSERVED
from stormgen.verification.results import Scores
from stormgen.verification.severity import PROPERTY_FLOORS, SEVERITY_CLASSES, TOLERANCE, select_most_severe
from stormgen.verification.tables import Tables

type Boundary = tuple[np.ndarray, np.ndarray]
"""The line beyond which storms were withheld from training: spans in hours, and peaks in mm/h."""

_COLOUR_BY_RAREST_PERCENT = {100: "#bbbbbb", 10: "#f2b134", 4: "#e2571e", 2: "#7a0177"}
_COLOUR_BY_CLASS = dict(zip(SEVERITY_CLASSES, ("#4690c8", "#2a9d8f", "#f08c2e", "#b2182b"), strict=True))
_MAX_STORM_LINES = 400
_MAX_DISTANCE_FACTOR = 10


def _get_storm_tables(tables: Tables) -> dict[str, pd.DataFrame]:
    """Return the table of observed cases, followed by each set's table of members."""
    members_by_set = {str(name): rows for name, rows in tables["members"].groupby("set", sort=False)}
    return {OBSERVED: tables["cases"]} | members_by_set


def _add_jitter(spans_h: pd.Series) -> np.ndarray:
    """Shift whole hours by up to a third of an hour, so that markers do not hide each other."""
    return spans_h.to_numpy() + np.random.default_rng(0).uniform(-1 / 3, 1 / 3, len(spans_h))


def plot_controls(scores: Scores, colours: Colours) -> Figure:
    """Plot the delivered against the requested value of each control that was used."""
    requested = np.concatenate([set_scores.members["requested"] for set_scores in scores.sets.values()])
    control_indices = np.flatnonzero(np.isfinite(requested).any(0))
    figure, axes = create_panels(math.ceil(len(control_indices) / 3), min(len(control_indices), 3))
    for ax, index in zip(axes.flat, control_indices, strict=False):
        for name, set_scores in reversed(scores.sets.items()):
            members = set_scores.members
            ax.plot(
                members["requested"][:, index],
                members["delivered"][:, index],
                ".",
                color=colours[name],
                alpha=0.5,
            )
        ax.axline((0, 0), slope=1, color=REFERENCE_COLOUR, lw=0.8, zorder=0)
        ax.set(title=METRIC_LABELS[DESCRIPTORS[index]], xlabel="Requested", ylabel="Delivered")
    hide_axes(axes.flat[len(control_indices) :])
    return add_legend(figure, colours, include_observed=False)


def plot_span_and_peak(tables: Tables) -> Figure:
    """Plot the joint distribution of span and peak in a panel for each set, coloured by severity."""
    storm_tables = _get_storm_tables(tables)
    column_count = min(len(storm_tables), 4)
    row_count = math.ceil(len(storm_tables) / column_count)
    figure, axes = create_panels(row_count, column_count, sharex=True, sharey=True)
    for ax, (name, table) in zip(axes.flat, storm_tables.items(), strict=False):
        spans_h = _add_jitter(table["span_h"])
        peaks_mm_h = table["peak_mm_h"].clip(WET_THRESHOLD_MM).to_numpy()
        for percent, colour in _COLOUR_BY_RAREST_PERCENT.items():
            is_selected = select_most_severe(table["severity"].to_numpy(), percent)
            label = "Others" if percent == 100 else f"Rarest {percent}%"
            ax.plot(
                spans_h[is_selected], peaks_mm_h[is_selected], "o", color=colour, ms=3.5, mew=0, label=label
            )
        ax.set_title(f"{name} ({len(table):,})", parse_math=False, fontsize="medium")
    hide_axes(axes.flat[len(storm_tables) :])
    set_log_scale(axes[0, 0], "y")
    axes[0, 0].set_ylabel(METRIC_LABELS["peak_mm_h"])
    axes[-1, 0].set_xlabel(METRIC_LABELS["span_h"])
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_novelty(tables: Tables, colours: Colours) -> Figure:
    """Plot each storm's distance to the training rain against that to observed storms, with marginals."""
    figure, ((top_ax, corner_ax), (ax, right_ax)) = create_panels(
        2, 2, 2.7, sharex="col", sharey="row", width_ratios=(4, 1), height_ratios=(1, 4)
    )
    corner_ax.set_visible(False)
    marginals = (
        (top_ax, "vertical", "training_distance", np.linspace(0, 1.2, 37)),
        (right_ax, "horizontal", "observed_factor", np.geomspace(1, _MAX_DISTANCE_FACTOR, 31)),
    )
    for name, table in reversed(_get_storm_tables(tables).items()):
        style = (
            {"ms": 5, "mec": "white", "mew": 0.5} if name == OBSERVED else {"ms": 3, "mew": 0, "alpha": 0.5}
        )
        table = table.assign(observed_factor=table["observed_factor"].clip(upper=_MAX_DISTANCE_FACTOR))
        ax.plot(table["training_distance"], table["observed_factor"], "o", color=colours[name], **style)
        for marginal_ax, orientation, column, edges in marginals:
            values = table[column].dropna()
            frequencies = np.histogram(values, edges)[0] / max(len(values), 1)
            marginal_ax.stairs(frequencies, edges, orientation=orientation, color=colours[name])
    ax.set_ylim(0.95, 1.05 * _MAX_DISTANCE_FACTOR)
    set_log_scale(ax, "y")
    top_ax.set_yticks([])
    right_ax.set_xticks([])
    ax.set_xlabel("Distance to the nearest training rain (0 is a copy)")
    ax.set_ylabel("Factor to the nearest independent observed case")
    return add_legend(figure, colours)


def plot_severity_classes(tables: Tables) -> Figure:
    """Plot six properties of the observed cases and the first set in parallel coordinates, by class."""
    (_, observed), (primary_name, members), *_ = _get_storm_tables(tables).items()
    properties = list(PROPERTY_FLOORS)
    log_values = np.log1p(pd.concat([observed[properties], members[properties]]))
    log_minimum = log_values.min()
    log_range = (log_values.max() - log_minimum).replace(0, 1)

    def normalise_properties(table: pd.DataFrame) -> np.ndarray:
        return ((np.log1p(table[properties]) - log_minimum) / log_range).to_numpy().T

    figure, ((ax,),) = create_panels(1, 1, 4.6)
    figure.set_figwidth(PAGE_WIDTH_INCHES)
    medians = tables["classes"]
    for severity_class, colour in _COLOUR_BY_CLASS.items():
        populations = (OBSERVED, observed, "-o", colour), (primary_name, members, "--o", "white")
        for name, table, line_style, face_colour in populations:
            sample = table.iloc[:: len(table) // _MAX_STORM_LINES + 1]
            storms = sample[sample["class"] == severity_class]
            ax.plot(normalise_properties(storms), color=colour, lw=0.4, alpha=0.15, zorder=1)
            median = medians[(medians["set"] == name) & (medians["class"] == severity_class)]
            label = f"{severity_class.title()}: {name} ({median['storms'].item():,})".replace("$", r"\$")
            ax.plot(
                normalise_properties(median), line_style, color=colour, mfc=face_colour, lw=2.2, label=label
            )
    ax.set_xticks(range(len(properties)), [METRIC_LABELS[name] for name in properties])
    ax.set_ylabel("log(1 + value), from minimum to maximum")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_withheld_tail(tables: Tables, colours: Colours, boundary: Boundary) -> Figure:
    """Plot span and peak against the `boundary`, and the fraction of members near each observed case."""
    figure, ((scatter_ax,), (bar_ax,)) = create_panels(2, 1, 3, height_ratios=(3, 1))
    figure.set_figwidth(10)
    storm_tables = _get_storm_tables(tables)
    cases = storm_tables.pop(OBSERVED).sort_values("severity")
    for name, table in reversed(storm_tables.items()):
        spans_h = _add_jitter(table["span_h"])
        scatter_ax.plot(spans_h, table["peak_mm_h"], "o", color=colours[name], ms=3, mew=0, alpha=0.45)
    scatter_ax.plot(cases["span_h"], cases["peak_mm_h"], "o", mec=colours[OBSERVED], mfc="none", mew=1.3)
    # Fix the limits first, so that the boundary does not extend them.
    scatter_ax.set(
        xlabel=METRIC_LABELS["span_h"],
        ylabel=METRIC_LABELS["peak_mm_h"],
        xlim=scatter_ax.get_xlim(),
        ylim=(0, scatter_ax.get_ylim()[1]),
    )
    scatter_ax.plot(*boundary, "--", color="#222222")

    bar_ax.bar(np.arange(1, len(cases) + 1), cases["within_factor"], color=GENERATED_COLOUR)
    bar_ax.axhline(cases["within_factor"].mean(), color="#222222", lw=0.8)
    bar_ax.xaxis.get_major_locator().set_params(integer=True)
    bar_ax.set(
        xlabel="Observed cases, by increasing severity",
        ylabel=f"Fraction within\na factor {TOLERANCE}",
        ylim=(0, 1),
    )
    return add_legend(figure, colours)
