"""Figures of analog forecasts: Brier skill, and Figures S1 and S2 of the StormGen paper."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from stormgen.analogs.basin_cells import CONSERVATIVE, NEAREST
from stormgen.analogs.settings import MAIN_THRESHOLDS_MM
from stormgen.plotting.common import (
    REFERENCE_COLOUR,
    add_legend,
    create_panels,
    draw_points,
    draw_reference_line,
)
from stormgen.plotting.lifecycle import GENERATED_COLOUR, OBSERVED_COLOUR
from stormgen.plurals import format_count

MAX_BASIN_PANELS = 6
ARM_COLOURS = {
    "observed": OBSERVED_COLOUR,
    "observed+transposed": "#5e35b1",
    "observed+generated": GENERATED_COLOUR,
    "opening+climatology": "#aaaaaa",
    "opening+regional": "#444444",
    "nbm": "#e69f00",
}
_MAPPING_COLOURS = {CONSERVATIVE: "#1f6fd0", NEAREST: "#c2185b"}


def plot_brier_skill(brier: pd.DataFrame) -> Figure:
    """Plot each arm's Brier skill against climatology by threshold, over all basins."""
    # The last basin of the table is the total over all basins.
    is_total = brier["basin"] == brier["basin"].iloc[-1]
    is_first_mapping = brier["mapping"] == brier["mapping"].iloc[0]
    rows = brier[is_total & is_first_mapping & (brier["arm"] != "climatology")]
    estimates = _rename_to_estimates(rows, "skill", "arm")
    colours = {arm: ARM_COLOURS[arm] for arm in estimates["set"].unique()}

    figure, ((ax,),) = create_panels(1, 1, 4.2)
    figure.set_figwidth(11)
    draw_points(ax, estimates, "threshold_mm", colours)
    draw_reference_line(ax, 0)
    ax.set(xlabel="24-hour depth, mm", ylabel="Brier skill against climatology")
    lower, upper = ax.get_ylim()
    ax.set_ylim(max(lower, -1), min(upper, 1.05))
    return add_legend(figure, colours)


def plot_nbm_agreement(agreement: pd.DataFrame) -> Figure:
    """Plot Figure S1, with a row of panels for each added catalog and a column for each basin."""
    agreement = agreement[agreement["arm"].str.startswith("observed+")]
    arms = agreement["arm"].unique()
    basins = agreement["basin"].unique()
    if len(basins) > MAX_BASIN_PANELS:
        basins = basins[-1:]
    figure, axes = create_panels(len(arms), len(basins), sharey=True)
    for (row, column), ax in np.ndenumerate(axes):
        rows = agreement[(agreement["arm"] == arms[row]) & (agreement["basin"] == basins[column])]
        draw_points(ax, _rename_to_estimates(rows, "change", "mapping"), "threshold_mm", _MAPPING_COLOURS)
        draw_reference_line(ax, 0)
        for position in np.flatnonzero(np.isin(rows["threshold_mm"].unique(), MAIN_THRESHOLDS_MM)):
            ax.axvspan(position - 0.5, position + 0.5, color="#f0f0f0", lw=0, zorder=-1)
        ax.set_title(
            f"{basins[column]}, {format_count(rows['cases'].max(), 'case')}", fontsize=10, parse_math=False
        )
        ax.set_xlabel("24-hour depth, mm")
        if column == 0:
            ax.set_ylabel(f"Change in D, {arms[row]}")
    return add_legend(figure, _MAPPING_COLOURS)


def plot_mapping_sensitivity(probabilities: pd.DataFrame) -> Figure:
    """Plot Figure S2: each case's change in agreement under one mapping against that under the other."""
    index_columns = ["basin", "case", "threshold_mm", "mapping"]
    differences = probabilities.pivot_table("nbm_difference", index_columns, "arm", sort=False)
    changes = differences.filter(like="observed+").sub(differences["observed"], axis=0)
    basins = changes.index.unique("basin")
    if len(basins) <= MAX_BASIN_PANELS:
        changes_by_basin = {basin: changes.loc[[basin]] for basin in basins}
    else:
        changes_by_basin = {"All": changes}
    thresholds_mm = changes.index.unique("threshold_mm").sort_values()
    palette = colormaps["viridis"](np.linspace(0, 0.95, len(thresholds_mm)))
    colour_by_threshold = dict(zip(thresholds_mm, palette, strict=True))

    figure, axes = create_panels(len(changes.columns), len(changes_by_basin), 4)
    for (row, column), ax in np.ndenumerate(axes):
        basin = list(changes_by_basin)[column]
        arm = changes.columns[row]
        points = changes_by_basin[basin][arm].unstack("mapping")
        colours = [
            colour_by_threshold[threshold] for threshold in points.index.get_level_values("threshold_mm")
        ]
        ax.scatter(points[CONSERVATIVE], points[NEAREST], s=16, c=colours)
        ax.axline((0, 0), slope=1, color=REFERENCE_COLOUR, ls="--", lw=0.8, zorder=0)
        ax.set_title(f"{basin}, {arm}", fontsize=10, parse_math=False)
        ax.set(xlabel="Change in D, conservative", ylabel="Change in D, nearest cell")
        ax.set_aspect("equal", "datalim")
    return add_legend(
        figure, {f"{threshold:g} mm": colour for threshold, colour in colour_by_threshold.items()}
    )


def _rename_to_estimates(rows: pd.DataFrame, measure: str, group_column: str) -> pd.DataFrame:
    """Rename the columns of `rows` to those that `draw_points` reads, and sort by threshold."""
    columns = {
        measure: "estimate",
        f"{measure}_lower": "lower",
        f"{measure}_upper": "upper",
        group_column: "set",
    }
    return rows.rename(columns=columns).sort_values("threshold_mm", kind="stable")
