"""Rain maps on one colour scale: single maps and rows of maps."""

from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import FigureBase
from matplotlib.image import AxesImage

from stormgen.rainfall import Basin, Grid

HOURLY_LEVELS_MM = (0.1, 0.3, 0.6, 1, 2, 4, 7, 12, 20, 35)
MISSING_COLOUR = "#c8c8c8"
RAIN_COLORMAP = ListedColormap(
    ["#dcebf5", "#b0d2ea", "#7bb4dc", "#4690c8", "#2a9d8f", "#8cc751", "#f4d03f", "#f08c2e", "#d7301f"]
).with_extremes(under="white", over="#7a0177", bad=MISSING_COLOUR)


def draw_rain(ax: Axes, field: np.ndarray, levels_mm: Sequence[float] = HOURLY_LEVELS_MM) -> AxesImage:
    """Draw a field (y, x) in mm, north up, with ten colour `levels_mm`. Dry is white and missing is grey."""
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color("#999999")
    norm = BoundaryNorm(levels_mm, RAIN_COLORMAP.N)
    return ax.imshow(field, RAIN_COLORMAP, norm, origin="lower", interpolation="nearest")


def join_rings(shapes: Sequence[shapely.Geometry] | np.ndarray) -> np.ndarray:
    """Return the (x, y) vertices of all rings of `shapes`. A NaN row after each ring breaks the line."""
    rings = shapely.get_rings(shapely.get_parts(shapes))
    return np.concatenate([[*shapely.get_coordinates(ring), (np.nan, np.nan)] for ring in rings])


def draw_basin_boundary(ax: Axes, grid: Grid, basin: Basin) -> None:
    """Draw `basin` over an image of `draw_rain` on `grid`, whose cell centres are at whole numbers."""
    densified = basin.to_equal_area()
    x_m, y_m = join_rings(densified.shapes).T
    columns, rows = grid.locate_points(x_m, y_m, densified.crs)
    line_width = 1.2 if len(basin.shapes) == 1 else 0.5
    ax.plot(columns - 0.5, rows - 0.5, color="black", lw=line_width, scalex=False, scaley=False)


def add_colorbar(
    figure: FigureBase, image: AxesImage, axes: np.ndarray, label: str = "Hourly depth, mm"
) -> None:
    """Add the colour bar of `image` beside `axes`."""
    figure.colorbar(image, ax=axes, label=label, extend="max", format="%g", fraction=0.03, pad=0.01)


def draw_map_rows(figure: FigureBase, rows: Mapping[str, np.ndarray], titles: Sequence[str]) -> np.ndarray:
    """Draw a row of maps for each named array (column, y, x) under the column `titles`; return the axes."""
    axes = figure.subplots(len(rows), len(titles), squeeze=False)
    for row_axes, (name, fields) in zip(axes, rows.items(), strict=True):
        row_axes[0].set_ylabel(name, parse_math=False)
        for ax, field in zip(row_axes, fields, strict=True):
            image = draw_rain(ax, field)
    for ax, title in zip(axes[0], titles, strict=True):
        ax.set_title(title, fontsize="medium")
    add_colorbar(figure, image, axes)
    return axes
