"""A study's maps, as distances from the basin's centre with north up, whatever the rain's projection."""

import math
from typing import Any

import numpy as np
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from stormgen.plotting.floods import GREY
from stormgen.plotting.maps import RAIN_COLORMAP, join_rings
from stormgen.plotting.study_curves import FIGURE_WIDTH_IN
from stormgen.plurals import format_count
from stormgen.rainfall import Basin, Grid
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_percent, format_timestamp

MAX_STORM_MARKERS = 6


class MapProjection:
    """An equal-area projection centred on the basin, in the report's unit of distance."""

    def __init__(self, results: StudyResults) -> None:
        assert results.basin is not None
        self.units = results.units
        self.basin = results.basin
        self.crs = results.basin.to_equal_area().crs
        self.units_per_metre = self.units.convert(1e-3, "km")

    def project_shapes(self, basin: Basin) -> np.ndarray:
        """Return the polygons in map coordinates, simplified to keep the SVG small."""
        densified = basin.to_equal_area()
        transform = get_transformer(densified.crs, self.crs).transform
        shapes = shapely.transform(
            densified.shapes, lambda points: self.units_per_metre * np.transpose(transform(*points.T))
        )
        return shapely.simplify(shapes, np.sqrt(shapely.area(shapes).sum()) / 500)

    def project_point(self, longitude: float, latitude: float) -> np.ndarray:
        point_m = get_transformer(LONLAT, self.crs).transform(longitude, latitude)
        return self.units_per_metre * np.array(point_m)

    def draw_polygons(self, ax: Axes, basin: Basin, offset: np.ndarray | float = 0, **style: Any) -> None:
        points = join_rings(self.project_shapes(basin))
        marker = "+" if basin.areas_km2.sum() < 1e-3 else ""  # A point would otherwise be invisible.
        ax.plot(*(points + offset).T, marker=marker, **style)

    def draw_scale_and_north(self, ax: Axes, map_width: float) -> None:
        """Draw a scale bar of about a quarter of `map_width`, and a north arrow."""
        length = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, map_width)[1] / 2
        label = f"{length:g} {self.units.get_label('km')}"
        bar = AnchoredSizeBar(
            ax.transData, length, label, "lower left", size_vertical=map_width / 250, sep=4, borderpad=0.6
        )
        bar.patch.set(edgecolor="none", alpha=0.8)
        ax.add_artist(bar)
        ax.annotate(
            "N",
            (0.95, 0.97),
            (0, -38),
            xycoords="axes fraction",
            textcoords="offset points",
            ha="center",
            weight="bold",
            arrowprops={"arrowstyle": "-|>", "color": "black", "lw": 1.5},
        )

    def draw_depths(self, ax: Axes, depths_mm: xr.DataArray, **style: Any) -> QuadMesh:
        x_m, y_m = Grid.from_rain(depths_mm).compute_corners(self.crs)
        x = self.units_per_metre * x_m
        y = self.units_per_metre * y_m
        ax.set(aspect="equal", xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
        ax.spines[:].set_color(GREY)
        ax.tick_params(labelsize=8, color=GREY)
        return ax.pcolormesh(x, y, self.units.convert(depths_mm.values, "mm"), rasterized=True, **style)


def plot_domain(results: StudyResults) -> Figure:
    """Map the record's mean rain, with the basin and the transposition domain."""
    assert results.checks is not None
    projection = MapProjection(results)
    units = results.units
    mean_mm = xr.load_dataarray(results.directory / "checks/mean_rain.nc")
    period = "year"
    if results.checks.hour_count < 360 * 24 or results.is_seasonal:
        period = "day"
        mean_mm = mean_mm * 24 / HOURS_PER_YEAR
    # A colour range of at least ±25% keeps sampling noise from looking like a climatic gradient.
    median_mm = float(mean_mm.median())
    low_mm, high_mm = np.nanpercentile(mean_mm, [0.5, 99.5])
    colour_scale = {
        "cmap": "YlGnBu",
        "vmin": units.convert(min(low_mm, 0.75 * median_mm), "mm"),
        "vmax": units.convert(max(high_mm, 1.25 * median_mm), "mm"),
    }

    figure = Figure((FIGURE_WIDTH_IN, 4.6), layout="compressed")
    domain_ax = figure.add_subplot()
    mesh = projection.draw_depths(domain_ax, mean_mm, **colour_scale)
    label = f"Mean rain, {units.get_label('mm')} per {period}"
    figure.colorbar(mesh, ax=domain_ax, label=label, shrink=0.8, pad=0.02)
    if results.domain:
        projection.draw_polygons(domain_ax, results.domain, color="black", lw=1.2, ls="--")
    projection.draw_polygons(domain_ax, projection.basin, color="black", lw=1.6)
    _draw_storm_markers(domain_ax, projection, results)
    projection.draw_scale_and_north(domain_ax, float(np.ptp(domain_ax.get_xlim())))
    domain_ax.set(xlabel=f"East, {units.get_label('km')}", ylabel=f"North, {units.get_label('km')}")
    return figure


def plot_contributing_storms(results: StudyResults) -> Figure:
    """Map each main contributing storm, with the basin at its actual location and at its wettest position."""
    projection = MapProjection(results)
    step_name = results.contributing_storms_step
    totals_mm = xr.load_dataarray(results.directory / step_name / "tail.nc")
    storms = results.tables[f"{step_name}/tail"]

    grid = Grid.from_rain(totals_mm)
    height_km, width_km = np.multiply(grid.shape, grid.sides_km[::-1])
    panel_height_in = 3 * float(np.clip(height_km / width_km, 0.5, 1.2)) + 0.45
    column_count = min(len(totals_mm), 3)
    row_count = math.ceil(len(totals_mm) / column_count)
    figure = Figure((FIGURE_WIDTH_IN, row_count * panel_height_in), layout="constrained")

    colour_count = RAIN_COLORMAP.N
    max_depth = results.units.convert(float(totals_mm.max()), "mm")
    level_step = MaxNLocator(colour_count, steps=[1, 2, 2.5, 5, 10]).tick_values(0, max_depth)[1]
    levels = level_step * np.append(0.2, np.arange(1, colour_count + 1))
    basin_centre = shapely.get_coordinates(shapely.centroid(projection.project_shapes(projection.basin)))[0]
    for rank, (total_mm, storm) in enumerate(zip(totals_mm, storms.itertuples(), strict=False), 1):
        ax = figure.add_subplot(row_count, column_count, rank)
        mesh = projection.draw_depths(
            ax, total_mm, cmap=RAIN_COLORMAP, norm=BoundaryNorm(levels, colour_count)
        )
        projection.draw_polygons(ax, projection.basin, color=GREY, lw=0.8)
        offset = projection.project_point(storm.lon, storm.lat) - basin_centre
        projection.draw_polygons(ax, projection.basin, offset, color="black", lw=1.4)
        title = f"{rank}. {format_timestamp(storm.end)}"
        if storm.share > 0:
            title += f" · {format_percent(storm.share)}"
        ax.set_title(title, loc="left", fontsize=10)
        ax.set(xticks=[], yticks=[])
    label = f"{results.units.get_label('mm')} in {format_count(results.storm_hours, 'hour')}"
    figure.colorbar(mesh, ax=figure.axes, label=label, format="%g", fraction=0.03, pad=0.015)
    return figure


def _draw_storm_markers(ax: Axes, projection: MapProjection, results: StudyResults) -> None:
    """Mark the wettest position of each main contributing storm with its rank."""
    storms = results.tables.get(f"{results.contributing_storms_step}/tail")
    if storms is None or not results.uses_transposition:
        return
    circle = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": GREY}
    for rank, storm in enumerate(storms.head(MAX_STORM_MARKERS).itertuples(), 1):
        x, y = projection.project_point(storm.lon, storm.lat)
        ax.text(x, y, str(rank), size=8, ha="center", va="center", bbox=circle)
