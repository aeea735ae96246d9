"""Figures of one case, after Figures 1c to 1e, 3b to 3d and S5b to S5d of the StormGen paper."""

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from stormgen.plotting.common import (
    LEAD_TIME_LABEL,
    PAGE_WIDTH_INCHES,
    REFERENCE_COLOUR,
    Colours,
    add_legend,
    create_panels,
    set_log_scale,
)
from stormgen.plotting.lifecycle import GENERATED_COLOUR, HISTORY_COLOUR, draw_bands
from stormgen.plotting.maps import MISSING_COLOUR, add_colorbar, draw_map_rows, draw_rain
from stormgen.plurals import format_count
from stormgen.rainfall import Basin, Grid
from stormgen.storms.descriptors import WET_THRESHOLD_MM, compute_hourly_curves
from stormgen.verification.arrays import count_leading_true, divide_or_nan
from stormgen.verification.cases import OBSERVED
from stormgen.verification.example import HEAVY_RAIN_MM, ExampleCase
from stormgen.verification.results import Scores
from stormgen.verification.summary import ACCUMULATION_HOURS

_MAX_MEMBER_LINES = 24
_MIN_TRACKED_MEAN_MM = 0.01  # With a smaller grid mean, the centroid is erratic.
_MAPPED_LEAD_HOURS = (1, 2, 3, 6, 12, 18, 24)
_LABELLED_LEAD_HOURS = (1, 6, 12, 24)


def _select_hourly_metric(scores: Scores, example: ExampleCase, metric: str) -> dict[str, np.ndarray]:
    """Return `metric` (member, hour, ...) in the scored hours, for the observed rain and each set."""
    return {
        name: set_scores.members[metric][set_scores.members["case"] == example.case_index, : example.hours]
        for name, set_scores in scores.sets_with_observed.items()
    }


def _draw_probability(ax: Axes, probability: np.ndarray) -> AxesImage:
    ax.set(xticks=[], yticks=[], facecolor=MISSING_COLOUR)
    return ax.imshow(probability, "Purples", vmin=0, vmax=1, origin="lower", interpolation="nearest")


def _draw_basin(ax: Axes, basin: Basin, grid: Grid) -> None:
    for ring in shapely.get_rings(shapely.get_parts(basin.shapes)):
        x, y = shapely.get_coordinates(ring).T
        columns, rows = grid.locate_points(x, y, basin.crs)
        ax.plot(columns - 0.5, rows - 0.5, color="#111111", lw=0.9)


def plot_lifecycle_bands(scores: Scores, example: ExampleCase, colours: Colours) -> Figure:
    """Plot the hourly grid mean, wet fraction and peak of each set against those observed."""
    figure, (axes,) = create_panels(1, 3)
    curves_by_set = _select_hourly_metric(scores, example, "curves")
    (observed_continuation,) = curves_by_set.pop(OBSERVED)
    observed_curves = np.concatenate([compute_hourly_curves(example.history), observed_continuation])
    hours = np.arange(len(observed_curves)) + 1 - len(example.history)
    lead_hours = hours[hours > 0]
    labels = ("Grid mean, mm/h", f"Fraction of the area over {WET_THRESHOLD_MM} mm", "Wettest cell, mm/h")
    for index, (ax, label) in enumerate(zip(axes, labels, strict=True)):
        ax.axvspan(hours[0], 0, color=HISTORY_COLOUR)
        for name, curves in curves_by_set.items():
            if name == scores.primary_name:
                draw_bands(ax, lead_hours, curves[..., index])
            else:
                median_curve = np.median(curves[..., index], axis=0)
                ax.plot(lead_hours, median_curve, color=colours[name], lw=1)
        ax.plot(hours, observed_curves[:, index], "--", color=colours[OBSERVED], lw=2)
        ax.set(xlabel=LEAD_TIME_LABEL, ylabel=label, xlim=(hours[0], hours[-1]), ylim=(0, None))
    return add_legend(figure, colours)


def plot_medoids(example: ExampleCase) -> Figure:
    """Map the observed storm and each set's medoid, above the probability of heavy rain."""
    lead_hours = [hour for hour in _MAPPED_LEAD_HOURS if hour <= example.hours]
    time_indices = np.subtract(lead_hours, 1)
    rows = {name: rain[time_indices] for name, rain in example.storms.items()}
    height_cells, width_cells = example.grid.shape
    row_height_inches = max(1.6 * min(height_cells / width_cells, 2), 1)
    size_inches = 1.6 * len(lead_hours) + 1.5, row_height_inches * (len(rows) + 1) + 0.3
    figure = Figure(size_inches, layout="constrained")
    subfigures = figure.subfigures(2, squeeze=False, height_ratios=(len(rows) + 0.2, 1))
    rain_figure, probability_figure = subfigures.flat
    draw_map_rows(rain_figure, rows, [f"+{hour} h" for hour in lead_hours])
    (axes,) = probability_figure.subplots(1, len(lead_hours), squeeze=False)
    for ax, time_index in zip(axes, time_indices, strict=True):
        image = _draw_probability(ax, example.heavy_rain_probability[time_index])
    axes[0].set_ylabel(f"{HEAVY_RAIN_MM:g} mm or more")
    probability_figure.colorbar(image, ax=axes, label="Probability", fraction=0.03, pad=0.01)
    return figure


def plot_tracks(scores: Scores, example: ExampleCase, colours: Colours) -> Figure:
    """Plot the track of each set's rain centroid, and its path in wet area and wet mean."""
    figure, ((track_ax, lifecycle_ax),) = create_panels(1, 2, 4.6)
    centroids_by_set = _select_hourly_metric(scores, example, "centroid_km")
    for name, curves in reversed(_select_hourly_metric(scores, example, "curves").items()):
        grid_mean, wet_fraction, _, wet_rain = np.moveaxis(curves, -1, 0)
        is_tracked = grid_mean[..., None] >= _MIN_TRACKED_MEAN_MM
        centroids_xy_km = centroids_by_set[name][..., ::-1]
        tracks_km = np.where(is_tracked, centroids_xy_km, np.nan)
        lifecycles = np.stack([100 * wet_fraction, divide_or_nan(wet_rain, wet_fraction)], -1)
        for ax, paths in ((track_ax, tracks_km), (lifecycle_ax, lifecycles)):
            if name == scores.primary_name:
                ax.plot(*paths[:_MAX_MEMBER_LINES].T, color=GENERATED_COLOUR, lw=0.5, alpha=0.25)
            _draw_median_path(ax, paths, colours[name], is_emphasised=name in (OBSERVED, scores.primary_name))
    width_km, height_km = np.multiply(example.grid.sides_km, example.grid.shape[::-1])
    track_ax.set(xlim=(0, width_km), ylim=(0, height_km), aspect=1, xlabel="km east", ylabel="km north")
    track_ax.set_title("Rain centroid")
    lifecycle_ax.set(
        xlabel=f"Area over {WET_THRESHOLD_MM} mm, %", ylabel="Mean of wet cells, mm/h", title="Lifecycle"
    )
    return add_legend(figure, colours)


def _draw_median_path(ax: Axes, paths: np.ndarray, colour: str, *, is_emphasised: bool) -> None:
    """Draw the median of `paths` (member, hour, 2). An emphasised path is bold, with labelled hours."""
    median = np.ma.median(np.ma.masked_invalid(paths), axis=0).filled(np.nan)
    if not is_emphasised:
        ax.plot(*median.T, ".-", color=colour, lw=0.8, ms=2)
        return
    ax.plot(*median.T, ".-", color=colour, lw=2, ms=6)
    for hour in _LABELLED_LEAD_HOURS:
        if hour <= len(median) and np.isfinite(median[hour - 1]).all():
            ax.annotate(
                f"{hour} h",
                median[hour - 1],
                xytext=(4, 4),
                textcoords="offset points",
                color=colour,
                fontsize="small",
            )


def plot_totals(example: ExampleCase, basin: Basin | None, colours: Colours) -> Figure:
    """Map the first day's total and the probabilities of exceeding two depths, with a depth-area curve."""
    observed = example.observed_total
    totals = example.member_totals
    is_valid = np.isfinite(observed)
    order = totals[:, is_valid].sum(1).argsort()
    median_member, p90_member = (totals[order[round(quantile * (len(order) - 1))]] for quantile in (0.5, 0.9))
    mapped_totals = np.stack([observed, median_member, p90_member])
    valid_totals_mm = mapped_totals[:, is_valid]
    max_depth_mm = max(np.percentile(valid_totals_mm, 99.9), 1)
    levels_mm = [float(f"{level:.2g}") for level in max_depth_mm * np.geomspace(0.02, 1, 10)]

    figure, (total_axes, (*probability_axes, curve_ax)) = create_panels(2, 3, 3.8)
    titles = ("Observed", "Member at the median depth", "Member at the 90th percentile")
    for ax, total, title in zip(total_axes, mapped_totals, titles, strict=True):
        image = draw_rain(ax, total, levels_mm)
        ax.set_title(title, fontsize="medium")
    add_colorbar(
        figure, image, total_axes, f"mm in {format_count(min(ACCUMULATION_HOURS, example.hours), 'hour')}"
    )

    round_depths_mm = MaxNLocator(6).tick_values(0, max_depth_mm)
    thresholds_mm = round_depths_mm[1], round_depths_mm[len(round_depths_mm) // 2]
    for ax, threshold_mm in zip(probability_axes, thresholds_mm, strict=True):
        probability = np.tensordot(example.weights, totals >= threshold_mm, 1)
        image = _draw_probability(ax, np.where(is_valid, probability, np.nan))
        if min(observed.shape) > 1 and np.nanmin(observed) < threshold_mm < np.nanmax(observed):
            ax.contour(observed, [threshold_mm], colors=colours[OBSERVED], linewidths=0.8)
        ax.set_title(f"Probability of {threshold_mm:g} mm or more", fontsize="medium")
    figure.colorbar(image, cax=probability_axes[-1].inset_axes((1.02, 0, 0.04, 1)))
    for ax in (*total_axes, *probability_axes):
        ax.spines[:].set(visible=True, color=REFERENCE_COLOUR)
        if basin is not None:
            _draw_basin(ax, basin, example.grid)

    max_curve_depth_mm = max(np.nanmax(observed), np.nanmax(p90_member), 1)
    _draw_depth_area_curves(curve_ax, example, max_curve_depth_mm, colours[OBSERVED])
    return figure


def _draw_depth_area_curves(
    ax: Axes, example: ExampleCase, max_depth_mm: float, observed_colour: str
) -> None:
    depths_mm = np.linspace(0, max_depth_mm, 80)[1:]
    cell_areas_km2 = example.grid.compute_cell_areas_km2()

    def compute_areas_km2(total: np.ndarray) -> list[float]:
        return [cell_areas_km2[total >= depth_mm].sum() for depth_mm in depths_mm]

    draw_bands(ax, depths_mm, np.array([compute_areas_km2(total) for total in example.member_totals]))
    observed_areas_km2 = compute_areas_km2(example.observed_total)
    ax.plot(depths_mm, observed_areas_km2, "--", color=observed_colour, lw=2, label="Observed")
    ax.set(
        xlabel="Depth, mm",
        ylabel="Area with at least that depth, km²",
        ylim=(cell_areas_km2.mean() / 2, None),
    )
    set_log_scale(ax, "y")
    ax.legend(frameon=False, fontsize="small")


def plot_basin_rain(scores: Scores, example: ExampleCase, colours: Colours) -> Figure:
    """Plot the basin hyetographs of the observed storm and the first set, and their first day's totals."""
    series_by_set = _select_hourly_metric(scores, example, "basin_mm")
    observed = series_by_set[OBSERVED]
    members = series_by_set[scores.primary_name]
    members = members[np.nansum(members, 1).argsort()]
    figure = Figure((PAGE_WIDTH_INCHES, 4.6), layout="constrained")
    axes = figure.subplot_mosaic(
        [["observed", "totals"], ["members", "totals"]], height_ratios=(1, 9), width_ratios=(2, 1)
    )
    max_depth_mm = max(np.nanpercentile(np.vstack([observed, members]), 99.5), 1)
    for ax, series in ((axes["observed"], observed), (axes["members"], members)):
        ax.set_facecolor(MISSING_COLOUR)
        image = ax.imshow(
            series,
            "YlGnBu",
            aspect="auto",
            vmin=0,
            vmax=max_depth_mm,
            extent=(0, series.shape[1], 0.5, len(series) + 0.5),
            interpolation="nearest",
            origin="lower",
        )
    axes["observed"].set(xticks=[], yticks=[1], yticklabels=["Observed"])
    axes["members"].set(xlabel=LEAD_TIME_LABEL, ylabel="Members, from the driest")
    axes["members"].yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_colorbar(figure, image, np.array([axes["observed"], axes["members"]]), "Basin mean, mm/h")
    _draw_basin_totals(axes["totals"], observed[0], members, colours[OBSERVED])
    return figure


def _draw_basin_totals(ax: Axes, observed: np.ndarray, members: np.ndarray, observed_colour: str) -> None:
    """Draw a histogram of the totals of `members` (member, hour), up to the first missing observed hour."""
    hours = min(count_leading_true(np.isfinite(observed)), ACCUMULATION_HOURS)
    totals_mm = members[:, :hours].sum(1)
    observed_mm = observed[:hours].sum()
    median_mm = np.median(totals_mm)
    max_total_mm = max(totals_mm.max(), observed_mm, 1)
    ax.hist(totals_mm, 20, range=(0, 1.05 * max_total_mm), color=GENERATED_COLOUR, alpha=0.5)
    ax.axvline(median_mm, color=GENERATED_COLOUR, lw=2, label=f"Median, {median_mm:.3g} mm")
    ax.axvline(observed_mm, color=observed_colour, lw=2, label=f"Observed, {observed_mm:.3g} mm")
    ax.set(xlabel=f"Basin depth in the first {format_count(hours, 'hour')}, mm", ylabel="Members")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend()
