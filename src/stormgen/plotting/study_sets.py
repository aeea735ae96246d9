"""Figures that compare a study's storm sets and alternatives: peaks, storms, hydrographs and pond levels."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from stormgen.plotting.common import escape_math
from stormgen.plotting.floods import GREY, PEAK_COLOURS
from stormgen.plotting.maps import RAIN_COLORMAP
from stormgen.plotting.study_curves import (
    ALTERNATIVE_COLOURS,
    FIGURE_WIDTH_IN,
    RAIN_COLOUR,
    FloodEvent,
    add_shared_legend,
    apply_axes_style,
    draw_allowable_outflow,
    find_active_hours,
)
from stormgen.plotting.study_maps import MapProjection
from stormgen.rainfall.record import HOUR
from stormgen.study_results import StudyResults
from stormgen.study_results.storm_sets import StormSetSummary

MAX_STORM_COLUMNS = 4
MAX_POND_PANELS = 9
MAX_PLOTTED_STORMS = 400
WITHOUT_PROJECT_LABEL = "Without the project"
_SET_COLOURS = ("#222222", "#e08a00", "#8c510a", "#5e35b1", "#14808a", "#c2185b", "#6b8e23", "#1f6fd0")


def plot_peak_spread(results: StudyResults) -> Figure:
    """Plot every storm's peak by alternative and, without the project, its timing and its distribution."""
    units = results.units
    figure = Figure((FIGURE_WIDTH_IN, 6), layout=ConstrainedLayoutEngine(hspace=0.07, wspace=0.04))
    axes = figure.subplot_mosaic([["strips", "strips"], ["timing", "fractions"]], sharey=True)
    has_project = results.has_project
    categories = [WITHOUT_PROJECT_LABEL] * has_project + list(results.alternatives)
    storm_sets = results.event_sets
    for set_index, (summary, colour) in enumerate(zip(storm_sets, cycle(_SET_COLOURS))):
        tables = [
            results.tables[f"{name}/peaks"].dropna(subset="peak_m3s") for name in summary.flood_step_names
        ]
        existing = _get_existing_peaks(tables[0])
        columns = [existing["peak_m3s"]] * has_project + [table["peak_m3s"] for table in tables]
        offset = 0.8 * ((set_index + 0.5) / len(storm_sets) - 0.5)
        style: dict[str, Any] = {"color": colour, "ls": "", "marker": "o", "ms": 3.2, "alpha": 0.6, "mew": 0}
        if not summary.is_ensemble:
            style |= {"marker": "D", "ms": 7, "alpha": 1, "zorder": 3}
        stride = math.ceil(len(existing) / MAX_PLOTTED_STORMS)
        for position, peaks_m3s in enumerate(columns):
            peaks = units.convert(peaks_m3s.to_numpy(), "m3s")
            peaks = peaks[::stride] if summary.is_ensemble else peaks.max(keepdims=True)
            jitter = np.linspace(-0.25, 0.25, len(peaks) + 2)[1:-1] / len(storm_sets)
            axes["strips"].plot(position + offset + jitter, peaks, **style)
        legend_style: dict[str, Any] = style | {"ms": 6, "alpha": 1}
        axes["strips"].plot([], [], **legend_style, label=escape_math(summary.name))
        existing_peaks = units.convert(existing["peak_m3s"], "m3s")
        if not summary.period:  # The start of a flood in a record is not comparable with that of a storm.
            axes["timing"].plot(existing["peak_hour"][::stride], existing_peaks[::stride], **style)
        if summary.is_ensemble:
            medians_m3s = [summary.alternatives["peak_without_m3s"][0]] * has_project
            medians = units.convert(np.array([*medians_m3s, *summary.alternatives["peak_m3s"]]), "m3s")
            centres = np.arange(len(medians)) + offset
            half_width = 0.36 / len(storm_sets)
            axes["strips"].hlines(medians, centres - half_width, centres + half_width, color=colour, lw=2.2)
            weights = tables[0].get("weight", pd.Series(1.0, existing.index)).fillna(1).to_numpy()
            axes["fractions"].ecdf(
                existing_peaks, weights, complementary=True, orientation="horizontal", color=colour, lw=1.8
            )
        else:
            axes["fractions"].axhline(existing_peaks.max(), color=colour, lw=1.2)
    condition = ", without the project" if has_project else ""
    labels = [escape_math(textwrap.fill(name, 110 // len(categories))) for name in categories]
    axes["strips"].set_xticks(range(len(categories)), labels)
    axes["strips"].set(xlim=(-0.5, len(categories) - 0.5))
    axes["timing"].set(xlabel="Hours from the storm's start to the peak")
    axes["fractions"].set(xlabel="Fraction of storms exceeding (not a probability)", xlim=(0, 1))
    axes["fractions"].xaxis.set_major_formatter(PercentFormatter(1))
    titles = (
        "(a) Peak flow of each storm",
        f"(b) Peak and timing{condition}",
        f"(c) Distribution{condition}",
    )
    for ax, title in zip(axes.values(), titles, strict=True):
        ax.set_title(title, loc="left", fontsize=11)
        draw_allowable_outflow(ax, results)
        apply_axes_style(ax)
    axes["strips"].grid(False, axis="x")
    max_flow = 1.08 * max(ax.dataLim.ymax for ax in axes.values())  # Leaves room for the highest marker.
    for name in ("strips", "timing"):
        axes[name].set(ylabel=f"Peak flow, {units.get_label('m3s')}", ylim=(0, max_flow or None))
    return add_shared_legend(figure, list(axes.values()), column_count=3)


def plot_example_storms(results: StudyResults) -> Figure:
    """Map the total depth of each set's example storms with the basin on it, above their hyetographs."""
    units = results.units
    examples = list(_iterate_examples(results))
    row_count = math.ceil(len(examples) / MAX_STORM_COLUMNS)
    column_count = math.ceil(len(examples) / row_count)
    has_maps = any(totals is not None for _, _, totals in examples)
    figure = Figure((FIGURE_WIDTH_IN, row_count * (4 if has_maps else 2.4)), layout="constrained")
    height_ratios = [1.8, 1] if has_maps else [1]
    grid = figure.add_gridspec(
        len(height_ratios) * row_count, column_count, height_ratios=height_ratios * row_count
    )
    basin_depths_mm = [row.rain_mm for _, row, _ in examples]
    max_cell_mm = max(row.rain_mm if totals is None else float(totals.max()) for _, row, totals in examples)
    # One very large storm must not compress the others into a few colours.
    max_mm = max(1, min(max_cell_mm, max(1.05 * max(basin_depths_mm), 2 * median(basin_depths_mm))))
    level_step = MaxNLocator(RAIN_COLORMAP.N, steps=[1, 1.5, 2, 2.5, 5, 10]).tick_values(
        0, units.convert(max_mm, "mm")
    )[1]
    norm = BoundaryNorm(level_step * np.append(0.1, np.arange(1, RAIN_COLORMAP.N + 1)), RAIN_COLORMAP.N)
    rain_axes: list[Axes] = []
    for index, (summary, example, totals_mm) in enumerate(examples):
        row_index, column_index = divmod(index, column_count)
        rain_ax = figure.add_subplot(grid[len(height_ratios) * (row_index + 1) - 1, column_index])
        title_ax = rain_ax
        if has_maps:
            title_ax = figure.add_subplot(grid[2 * row_index, column_index])
            _draw_storm_map(title_ax, results, example.rain_mm, totals_mm, norm)
        role = f", {example.role} peak" if summary.storm_count > 1 and not summary.period else ""
        name = textwrap.shorten(summary.name, 120 // column_count, placeholder="…")
        title = f"{name}\n{units.format_quantity(example.rain_mm, 'mm')}{role}"
        title_ax.set_title(title, loc="left", fontsize=10, parse_math=False)
        depths_mm = load_hyetograph(results, summary.flood_step_names[0], example)
        end_hours = depths_mm.index.to_numpy()
        intensities = units.convert(depths_mm.to_numpy() / end_hours[0], "mm")
        rain_ax.stairs(intensities, np.append(0, end_hours), fill=True, color=RAIN_COLOUR)
        rain_ax.set(xlabel="Hours", xlim=(0, end_hours[-1]))
        if not column_index:
            rain_ax.set_ylabel(f"Basin mean, {units.get_label('mm_h')}")
        apply_axes_style(rain_ax)
        rain_axes.append(rain_ax)
    max_intensity = max(ax.get_ylim()[1] for ax in rain_axes)
    for ax in rain_axes:
        ax.set_ylim(0, max_intensity)
    if has_maps:
        label = f"Storm total, {units.get_label('mm')}"
        colours = ScalarMappable(norm, RAIN_COLORMAP)
        figure.colorbar(
            colours,
            ax=figure.axes,
            label=label,
            format="%g",
            extend="max",
            fraction=0.025,
            pad=0.015,
            panchor=False,  # Otherwise each map moves to the right of its hyetograph.
            aspect=30,
        )
    return figure


def plot_set_hydrographs(results: StudyResults) -> Figure:
    """Plot each set's outlet hydrograph by alternative, over the spread of the set without the project."""
    units = results.units
    storm_sets = results.event_sets
    figure, axes = _create_panel_grid(len(storm_sets), 2.7, sharey=True)
    for ax, summary in zip(axes, storm_sets, strict=True):
        example = next(summary.examples.itertuples())
        for index, (name, step_name, colour) in enumerate(
            zip(results.alternatives, summary.flood_step_names, cycle(ALTERNATIVE_COLOURS))
        ):
            with xr.open_dataset(results.directory / step_name / "floods.nc") as floods:
                if not index:
                    existing_m3s = floods.get("flow_without_m3s", floods["flow_m3s"]).load()
                flows_m3s = floods["flow_m3s"].sel(member=example.member).load()
            label = escape_math(name)
            ax.plot(flows_m3s["hour"], units.convert(flows_m3s, "m3s"), color=colour, lw=1.6, label=label)
        existing_colour = PEAK_COLOURS["peak_without_m3s"]
        example_m3s = existing_m3s.sel(member=example.member)
        envelope_m3s = example_m3s
        if results.has_project:
            flows = units.convert(example_m3s, "m3s")
            ax.plot(
                flows["hour"], flows, color=existing_colour, lw=3, zorder=1.5, label=WITHOUT_PROJECT_LABEL
            )
        if summary.is_ensemble:
            for fraction, alpha in ((0.5, 0.2), (0.8, 0.12)):
                lower_m3s, envelope_m3s = existing_m3s.quantile(
                    [0.5 - fraction / 2, 0.5 + fraction / 2], "member"
                )
                limits = units.convert(np.array([lower_m3s, envelope_m3s]), "m3s")
                label = f"Central {fraction:.0%} of the storms"
                ax.fill_between(
                    existing_m3s["hour"], *limits, color=existing_colour, alpha=alpha, lw=0, label=label
                )
        depths_mm = load_hyetograph(results, summary.flood_step_names[0], example)
        start_h, end_h = find_active_hours(
            FloodEvent("", example_m3s.to_dataset(), depths_mm), [envelope_m3s.values]
        )
        ax.set(
            xlim=(0 if summary.is_ensemble else start_h, min(1.15 * end_h, float(example_m3s["hour"].max())))
        )
        ax.set_title(f"{summary.name} ({summary.origin_label})", loc="left", fontsize=10, parse_math=False)
        draw_allowable_outflow(ax, results)
    axes[0].set_ylim(0, None)
    figure.supylabel(f"Flow at the outlet, {units.get_label('m3s')}", fontsize=10)
    return add_shared_legend(figure, axes, column_count=4)


def plot_pond_levels(results: StudyResults) -> Figure | None:
    """Plot the stage of each pond, or its storage if it has no stages, in the largest storm of each set."""
    units = results.units
    panels = [
        (index, name, pond)
        for index, (name, model) in enumerate(results.alternatives.items())
        for pond in model.ponds
    ][:MAX_POND_PANELS]
    if not panels:
        return None
    figure, axes = _create_panel_grid(len(panels), 2.4)
    for ax, (alternative_index, alternative_name, pond) in zip(axes, panels, strict=True):
        if pond.stage_m is None:
            variable, unit, quantity, top = "storage_hydrograph_m3", "m3", "Storage", pond.storage_m3[-1]
        else:
            variable, unit, quantity, top = "stage_hydrograph_m", "m", "Stage", pond.stage_m[-1]
        for summary, colour in zip(results.event_sets, cycle(_SET_COLOURS)):
            step_name = summary.flood_step_names[alternative_index]
            with xr.open_dataset(results.directory / step_name / "floods.nc") as floods:
                if variable in floods:
                    levels = floods[variable].sel(pond=pond.name, member=summary.examples["member"].iloc[-1])
                    label = escape_math(summary.name)
                    ax.plot(
                        levels["hour"], units.convert(levels.values, unit), color=colour, lw=1.5, label=label
                    )
        ax.axhline(units.convert(top, unit), color=GREY, lw=1, ls="--", label="Embankment crest")
        title = f"{alternative_name}: {pond.name}" if results.has_alternatives else pond.name
        ax.set_title(textwrap.shorten(title, 50, placeholder="…"), loc="left", fontsize=10, parse_math=False)
        ax.set(ylabel=f"{quantity}, {units.get_label(unit)}", xlim=(0, None))
        if pond.stage_m is None:
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return add_shared_legend(figure, axes)


def load_hyetograph(results: StudyResults, step_name: str, flood: Any) -> pd.Series:
    """Return the basin-mean depths of the row `flood`, indexed by each step's end in elapsed hours."""
    with xr.open_dataarray(results.directory / step_name / "basin_rain.nc") as rain:
        step = rain["time"].values[1] - rain["time"].values[0] if rain.sizes["time"] > 1 else HOUR
        if "member" in rain.dims:
            depths_mm = rain.sel(member=flood.member).values
        else:  # The flood is a window of a record.
            start_time = pd.Timestamp(flood.start).tz_localize(None)
            end_time = start_time + pd.Timedelta(hours=max(flood.rain_end_hour, 1))
            depths_mm = rain.sel(time=slice(start_time + step, end_time)).values
    return pd.Series(depths_mm, index=np.arange(1, len(depths_mm) + 1) * (step / HOUR))


def _iterate_examples(results: StudyResults) -> Iterator[tuple[StormSetSummary, Any, xr.DataArray | None]]:
    """Yield each example storm with its set and its total depths, which are None if it is not gridded."""
    for label, summary in results.storm_sets.items():
        path = results.directory / f"summary.{label}" / "totals.nc"
        totals_mm = xr.load_dataarray(path) if path.exists() else None
        for index, example in enumerate(summary.examples.itertuples()):
            yield summary, example, None if totals_mm is None else totals_mm[index]


def _draw_storm_map(
    ax: Axes, results: StudyResults, basin_depth_mm: float, totals_mm: xr.DataArray | None, norm: BoundaryNorm
) -> None:
    assert results.basin is not None
    projection = MapProjection(results)
    shapes = projection.project_shapes(results.basin)
    if totals_mm is None:
        colour = RAIN_COLORMAP(norm(results.units.convert(basin_depth_mm, "mm")))
        for polygon in shapely.get_parts(shapes):
            ax.fill(*polygon.exterior.xy, color=colour, lw=0)
    else:
        projection.draw_depths(ax, totals_mm, cmap=RAIN_COLORMAP, norm=norm)
    projection.draw_polygons(ax, results.basin, color="black", lw=1.2)
    half_width = max(1.3 * np.abs(shapely.total_bounds(shapes)).max(), results.units.convert(5, "km"))
    ax.set(aspect="equal", xticks=[], yticks=[], xlim=(-half_width, half_width))
    ax.set(ylim=(-0.85 * half_width, 0.85 * half_width))
    ax.spines[:].set_color(GREY)


def _get_existing_peaks(peaks: pd.DataFrame) -> pd.DataFrame:
    """Return `peak_m3s` and `peak_hour` without the project."""
    suffix = "_without" if "peak_without_m3s" in peaks else ""
    return pd.DataFrame({"peak_m3s": peaks[f"peak{suffix}_m3s"], "peak_hour": peaks[f"peak{suffix}_hour"]})


def _create_panel_grid(
    panel_count: int, row_height_in: float, **options: Any
) -> tuple[Figure, Sequence[Axes]]:
    column_count = min(panel_count, 2 if panel_count == 4 else 3)
    row_count = math.ceil(panel_count / column_count)
    figure = Figure((FIGURE_WIDTH_IN, row_count * row_height_in + 0.7), layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False, **options).flat)
    for ax in axes[panel_count:]:
        ax.remove()
    for ax in axes[:panel_count]:
        ax.set_xlabel("Hours from the storm's start")
        apply_axes_style(ax)
    return figure, axes[:panel_count]
