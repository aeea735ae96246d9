"""Overview figures of a basin, a catalog, an Atlas 14 table and an analog forecast."""

import shapely
import xarray as xr
from matplotlib.figure import Figure

from stormgen.analogs import AnalogResult
from stormgen.catalog import Catalog
from stormgen.plotting.analogs import ARM_COLOURS, MAX_BASIN_PANELS
from stormgen.plotting.common import add_legend, create_panels, set_log_scale
from stormgen.plotting.lifecycle import GENERATED_COLOUR, OBSERVED_COLOUR
from stormgen.plotting.rain import set_date_axis
from stormgen.rainfall import Basin

MAX_POLYGON_LABELS = 12
_SPLIT_COLOURS = {
    "train": OBSERVED_COLOUR,
    "validation": "#5e35b1",
    "test": GENERATED_COLOUR,
    "buffer": "#999999",
}


def plot_basin(basin: Basin) -> Figure:
    """Plot the basin's polygons, and label them if there are at most MAX_POLYGON_LABELS."""
    figure, ((ax,),) = create_panels(1, 1, 4.6)
    shapes_km = shapely.transform(basin.to_equal_area().shapes, lambda coordinates_m: coordinates_m / 1000)
    for ring in shapely.get_rings(shapely.get_parts(shapes_km)):
        ax.plot(*shapely.get_coordinates(ring).T, color=GENERATED_COLOUR, lw=1)
    if basin.names and len(shapes_km) <= MAX_POLYGON_LABELS:
        for name, shape in zip(basin.names, shapes_km, strict=True):
            ax.annotate(name, shape.representative_point().coords[0], ha="center", parse_math=False)
    ax.set(aspect="equal", xlabel="km east", ylabel="km north", title=f"{basin.areas_km2.sum():,.1f} km²")
    return figure


def plot_episodes(catalog: Catalog) -> Figure:
    """Plot the episodes in use, by split: depth against date, and peak intensity against duration."""
    figure, ((date_ax, duration_ax),) = create_panels(1, 2, width_ratios=(3, 2))
    episodes = catalog.episodes[catalog.episodes["use"]]
    for split, rows in episodes.groupby("split"):
        date_ax.plot(rows["start"], rows["depth_mm"], "o", color=_SPLIT_COLOURS[split], ms=4)
        duration_ax.plot(rows["span_h"], rows["peak_mm_h"], "o", color=_SPLIT_COLOURS[split], ms=4)
    set_date_axis(date_ax)
    date_ax.set(xlabel="Start, UTC", ylabel="Tile-mean depth, mm", ylim=(0, None))
    duration_ax.set(xlabel="Duration, h", ylabel="Peak intensity, mm/h", ylim=(0, None))
    plotted_splits = set(episodes["split"])
    colours = {split: colour for split, colour in _SPLIT_COLOURS.items() if split in plotted_splits}
    return add_legend(figure, colours)


def plot_atlas_depths(atlas: xr.Dataset) -> Figure:
    """Plot depth-duration-frequency curves: point depth by duration, with a line for each return period."""
    figure, ((ax,),) = create_panels(1, 1, 4.2)
    for period_years in atlas["years"].values[::-1]:
        ax.plot(atlas["hours"], atlas["depth_mm"].sel(years=period_years), ".-", label=f"{period_years:g}")
    ax.set(xlabel="Duration, h", ylabel="Point depth, mm")
    set_log_scale(ax, "x")
    set_log_scale(ax, "y")
    figure.legend(title="Years", loc="outside right center", frameon=False)
    return figure


def plot_exceedance_probabilities(result: AnalogResult) -> Figure:
    """Plot one storm's exceedance probability by depth, for each arm, in each of the first basins."""
    table = result.summary_table
    basin_names = table["basin"].unique()[:MAX_BASIN_PANELS]
    figure, (axes,) = create_panels(1, len(basin_names), sharey=True)
    colours = {arm: ARM_COLOURS.get(arm, "#1f6fd0") for arm in table["arm"].unique()}
    for ax, basin_name in zip(axes, basin_names, strict=True):
        rows = table[table["basin"] == basin_name].drop(columns="basin").set_index("arm")
        for arm, probabilities in rows.iterrows():
            ax.plot(probabilities.index.str.removesuffix(" mm"), probabilities, ".-", color=colours[arm])
        ax.set_title(basin_name, fontsize="medium", parse_math=False)
        ax.set(xlabel="24-hour depth, mm", ylim=(0, 1.02))
    axes[0].set_ylabel("Exceedance probability in a cell")
    figure.set_figwidth(max(figure.get_figwidth(), 10))
    return add_legend(figure, colours)
