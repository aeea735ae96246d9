"""Maps of radar artefacts, by which a user decides whether each is false."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, SubFigure

from stormgen.plotting.common import PAGE_WIDTH_INCHES
from stormgen.plotting.maps import draw_rain
from stormgen.rainfall import Grid, get_step_hours
from stormgen.rainfall.artefacts.detection import FlaggedCells
from stormgen.rainfall.artefacts.listing import Artefacts
from stormgen.rainfall.record import format_time

ARTEFACTS_PER_FIGURE = 12
_COLUMN_COUNT = 2
_LEVELS_MM = (0.2, 1, 3, 6, 12, 25, 50, 75, 100, 150)
_MIN_HALF_WIDTH_CELLS = 10


def plot_artefacts(artefacts: Artefacts, start_index: int = 0) -> Figure:
    """Map twelve artefacts from `start_index` of their table, each between the steps before and after it."""
    table = artefacts.table[start_index : start_index + ARTEFACTS_PER_FIGURE]
    row_count = math.ceil(len(table) / _COLUMN_COUNT)
    figure = Figure((PAGE_WIDTH_INCHES, 2.6 * row_count + 0.9), layout="constrained")
    if table.empty:
        figure.text(0.5, 0.5, str(artefacts), ha="center", va="center")
        return figure
    maps_figure, legend_figure = figure.subfigures(
        2, 1, squeeze=False, height_ratios=[2.6 * row_count, 0.9]
    ).flat
    subfigures = maps_figure.subfigures(row_count, _COLUMN_COUNT, squeeze=False, wspace=0.04)
    for subfigure, (index, row) in zip(subfigures.flat, table.iterrows(), strict=False):
        _draw_artefact(subfigure, artefacts, artefacts.groups[index], row)
    legend_figure.colorbar(
        subfigures[0, 0].axes[0].images[0],
        cax=legend_figure.add_axes((0.3, 0.62, 0.4, 0.18)),
        orientation="horizontal",
        extend="max",
        format="%g",
        label=f"Depth in {get_step_hours(artefacts.rain):g} h, mm. Outlined cells are treated as missing.",
    )
    return figure


def _draw_artefact(figure: SubFigure, artefacts: Artefacts, cells: FlaggedCells, row: pd.Series) -> None:
    rain = artefacts.rain
    step = int(cells["step"][cells["depth_mm"].argmax()])
    cells = cells[cells["step"] == step]
    half_width = _MIN_HALF_WIDTH_CELLS + int(0.6 * max(np.ptp(cells["row"]), np.ptp(cells["column"])))
    rows, columns = (
        slice(max(centre - half_width, 0), centre + half_width + 1)
        for centre in (int(cells[name].min() + cells[name].max()) // 2 for name in ("row", "column"))
    )
    first_step = max(step - 1, 0)
    fields = rain.variable[first_step : step + 2, rows, columns].values
    fields = np.pad(
        fields, [(int(step == 0), int(step == len(rain) - 1)), (0, 0), (0, 0)], constant_values=np.nan
    )
    side_x_km, side_y_km = Grid.from_rain(rain).sides_km
    axes = figure.subplots(1, 3)
    labels = "Step before", f"{fields.shape[2] * side_x_km:.0f} km across", "Step after"
    for ax, field, label in zip(axes, fields, labels, strict=True):
        draw_rain(ax, field, _LEVELS_MM)
        ax.set_aspect(side_y_km / side_x_km)
        ax.set_xlabel(label, fontsize="small")

    # The mask is refined and padded, so that its contour follows the cell edges and closes at the border.
    mask = np.zeros(fields.shape[1:])
    mask[cells["row"] - rows.start, cells["column"] - columns.start] = 1
    y, x = (np.arange(-1, 4 * size + 1) / 4 - 0.375 for size in fields.shape[1:])
    axes[1].autoscale(False)
    axes[1].contour(x, y, np.pad(np.kron(mask, np.ones((4, 4))), 1), [0.5], colors="black", linewidths=1)
    recurrence = f" (largest of {row['step_count']:,})" if row["step_count"] > 1 else ""
    figure.suptitle(
        f"{row['kind'].capitalize()}: {row['depth_mm']:.0f} mm{recurrence}, "
        f"{format_time(row['time'])}, at {row['lon']:.4f},{row['lat']:.4f}",
        fontsize="medium",
    )
