"""A study's site map: sub-basins, drainage network and ponds. Without polygons it is a schematic."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from stormgen.flood import FloodModel
from stormgen.plotting.floods import GREY
from stormgen.plotting.study_curves import FIGURE_WIDTH_IN, RAIN_COLOUR, add_shared_legend
from stormgen.plotting.study_maps import MapProjection
from stormgen.study_results import StudyResults

MAX_ELEMENT_LABELS = 24
MAX_POND_LABELS = 12
POND_COLOUR = "#b0265f"
_MAX_LABEL_LENGTH = 28

type Positions = Mapping[str, np.ndarray]
"""The (x, y) of each element of a flood model."""


def has_mapped_network(results: StudyResults) -> bool:
    """Return True if the flood model has several sub-basins, each with a polygon."""
    return bool(results.model and results.model.basin and len(results.model.subbasins) > 1)


def plot_site(results: StudyResults) -> Figure:
    """Map the basin and, if the flood model has polygons, its sub-basins, network and ponds."""
    assert results.basin is not None
    projection = MapProjection(results)
    shapes = projection.project_shapes(results.basin)
    west, south, east, north = shapely.total_bounds(shapes)
    size = max(east - west, north - south, results.units.convert(0.1, "km"))
    height_in = 6.4 if has_mapped_network(results) else 3.6
    figure = Figure((FIGURE_WIDTH_IN, height_in), layout="constrained")
    ax = figure.add_subplot()
    for polygon in shapely.get_parts(shapes):
        if isinstance(polygon, shapely.Polygon):
            ax.fill(*polygon.exterior.xy, color="#eef3ee", lw=0)
    projection.draw_polygons(ax, results.basin, color="black", lw=1.4, label="Basin boundary")
    model = results.model
    if model and model.basin and has_mapped_network(results):
        projection.draw_polygons(ax, model.basin, color="#9aa5ae", lw=0.5, label="Sub-basins")
        centres = shapely.get_coordinates(shapely.point_on_surface(projection.project_shapes(model.basin)))
        positions = _locate_elements(model, dict(zip(model.basin.names or (), centres, strict=True)))
        _draw_network(ax, results, model, positions, [subbasin.name for subbasin in model.subbasins])
    ax.update_datalim([(west - 0.03 * size, south - 0.06 * size), (east + 0.03 * size, north + 0.03 * size)])
    ax.set_aspect("equal", "datalim")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color(GREY)
    projection.draw_scale_and_north(ax, size)
    return add_shared_legend(figure, [ax], column_count=5)


def plot_network_schematic(results: StudyResults) -> Figure:
    """Draw the flood model's elements as a tree that drains from left to right."""
    model = results.model
    assert model is not None
    upstream_names = _list_upstream_names(model)
    positions: dict[str, np.ndarray] = {}
    row_count = 0
    # A depth-first order keeps the branches from crossing.
    stack = [(model.elements[-1].name, 0, False)]
    while stack:
        name, column, is_expanded = stack.pop()
        if upstream_names[name] and not is_expanded:
            stack += [(name, column, True), *((child, column - 1, False) for child in upstream_names[name])]
        elif upstream_names[name]:
            positions[name] = np.array(
                [column, np.mean([positions[child][1] for child in upstream_names[name]])]
            )
        else:
            positions[name] = np.array([column, row_count])
            row_count += 1
    figure = Figure((FIGURE_WIDTH_IN, min(1.6 + 0.45 * row_count, 9)), layout="constrained")
    ax = figure.add_subplot()
    centres = np.array([positions[subbasin.name] for subbasin in model.subbasins])
    ax.plot(*centres.T, "o", color="#5b8f5b", zorder=3, label="Sub-basins")
    _draw_network(ax, results, model, positions, list(positions))
    ax.margins(0.08, 0.2)
    ax.set_axis_off()
    return add_shared_legend(figure, [ax], column_count=5)


def _list_upstream_names(model: FloodModel) -> dict[str, list[str]]:
    upstream_names = defaultdict(list)
    for element in model.elements:
        upstream_names[element.downstream].append(element.name)
    return upstream_names


def _locate_elements(model: FloodModel, subbasin_positions: Positions) -> Positions:
    """Put each reach and junction, which has no polygon, among the elements that drain to it."""
    positions = dict(subbasin_positions)
    upstream_names = _list_upstream_names(model)
    for element in model.elements:
        upstream_positions = [positions[name] for name in upstream_names[element.name] if name in positions]
        if element.name not in positions and upstream_positions:
            positions[element.name] = np.mean(upstream_positions, 0)
    return positions


def _draw_network(
    ax: Axes, results: StudyResults, model: FloodModel, positions: Positions, labelled_names: list[str]
) -> None:
    areas_km2 = defaultdict(float, {subbasin.name: subbasin.area_km2 for subbasin in model.subbasins})
    total_km2 = model.areas_km2.sum()
    for element in model.elements:
        areas_km2[element.downstream] += areas_km2[element.name]
        if element.name in positions and element.downstream in positions:
            link = np.transpose([positions[element.name], positions[element.downstream]])
            line_width = 0.5 + 2.6 * (areas_km2[element.name] / total_km2) ** 0.5
            ax.plot(*link, color=RAIN_COLOUR, lw=line_width, solid_capstyle="round")
    ax.add_line(Line2D([], [], color=RAIN_COLOUR, lw=1.5, label="Drainage network"))
    outlet_name = model.elements[-1].name
    ax.plot(*positions[outlet_name], "v", color="black", ms=9, zorder=4, label="Outlet")
    if len(labelled_names) <= MAX_ELEMENT_LABELS:
        for name in labelled_names:
            _draw_label(ax, name, positions[name], 7, size=8)

    names_by_location: dict[str, dict[str, None]] = defaultdict(dict)
    for alternative in results.alternatives.values():
        for pond in alternative.ponds:
            names_by_location[pond.at or outlet_name][pond.name] = None
    for location, names in names_by_location.items():
        ax.plot(*positions[location], "s", color=POND_COLOUR, mec="white", ms=9, zorder=3, label="Pond")
        if len(names_by_location) <= MAX_POND_LABELS:
            _draw_label(
                ax, ", ".join(names), positions[location], -17, size=10, color=POND_COLOUR, weight="bold"
            )


def _draw_label(ax: Axes, text: str, position: np.ndarray, offset_points: float, **style: Any) -> None:
    ax.annotate(
        text[:_MAX_LABEL_LENGTH],
        (position[0], position[1]),
        (0, offset_points),
        textcoords="offset points",
        ha="center",
        parse_math=False,
        path_effects=[withStroke(linewidth=2.5, foreground="white")],
        zorder=5,
        **style,
    )
