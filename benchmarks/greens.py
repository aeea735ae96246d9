"""Figure 4 of the StormGen paper: floods on Greens and Halls Bayous from storms of one depth.

Usage: python benchmarks/greens.py DATA [FIGURE]

DATA holds basins/ and germany_2019/. The rain patterns are German and the channel network is conceptual, so
this demonstrates the method and supports no conclusion about Houston's floods.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from scipy import signal

import stormgen
from stormgen.catalog import Catalog
from stormgen.catalog.cases import ContinuationCase, StormSource, cases
from stormgen.design.nrcs import NRCS_DISTRIBUTIONS
from stormgen.flood import FloodModel, Pond, SubBasin, build_peak_table, conceptual_network
from stormgen.generation.source import model_source
from stormgen.plotting.maps import add_colorbar, draw_rain
from stormgen.rainfall import Grid, compute_basin_weights, create_rain_array
from stormgen.rainfall.polygons import read_features
from stormgen.verification.flood_coverage import response_coverage

DEPTH_MM = 429
DURATION_H = 24
CHANNEL_CAPACITY_M3S = 450
TOTAL_STORAGE_M3 = 6e6
# Each pond's sub-basin, and its fraction of the storage and of the channel capacity.
PONDS = {"Upper Greens": ("P100K", 0.45), "Halls": ("P118E", 0.55)}
PARENT_COUNT = 39
CHILDREN_PER_PARENT = 8
CATALOG_SIZES = (3, 6, 12, 24, 39)
# The default limit of 4 would require a 107 mm day on 546 km², which this German summer does not have.
MAX_SCALE_FACTOR = 20
MAX_ATTEMPTS = 200
TIMES = pd.date_range("2000-01-01T01:00", periods=DURATION_H, freq="h")
SET_COLORS = {
    "design": "#222222",
    "observed": "#8c510a",
    "generated": "#14808a",
    "transposed": "#5e35b1",
    "withheld": "#555555",
}
HIGHLIGHT_COLOR = "#c2185b"
MAPPED_SETS = ("design", "observed", "generated")

type LabeledStorm = tuple[str, np.ndarray]  # The parent's name, and rain (time, y, x) in mm.


def build_flood_model(path: Path) -> tuple[FloodModel, dict[str, str]]:
    """Return a model with wet antecedent moisture and default lags, and each sub-basin's watershed name.

    The two main channels are assumed to follow the alphabetical order of their sub-basins.
    """
    basin = stormgen.open_basin(path, "SUBBASIN").to_equal_area()
    attributes = read_features(path)[1]
    watershed_names = dict(zip(attributes["SUBBASIN"], attributes["WTSHNAME"], strict=True))
    greens_channel = [f"P100{letter}" for letter in ascii_uppercase[:23]]
    halls_channel = [f"P118{letter}" for letter in ascii_uppercase[:7]]
    channel_links = dict([*pairwise([*greens_channel, ""]), *pairwise([*halls_channel, "P100S"])])
    downstream_names = conceptual_network(basin, channel_links, watershed_names)
    subbasins = [
        SubBasin(name, float(area_km2), downstream_names[name], wetness="wet")
        for name, area_km2 in zip(basin.names, basin.areas_km2, strict=True)
    ]
    # Off-line ponds that start to fill at their fraction of channel capacity, and drain in about two days.
    ponds = []
    for name, (subbasin_name, fraction) in PONDS.items():
        pond = Pond.from_orifice(name, fraction * TOTAL_STORAGE_M3, fraction * 70)
        ponds.append(replace(pond, at=subbasin_name, bypass_m3s=fraction * CHANNEL_CAPACITY_M3S))
    return FloodModel(tuple(subbasins), tuple(ponds), basin, "SUBBASIN"), watershed_names


class BasinWindow:
    """The basin's bounding box on 3 km cells, which is cut out of a tile's rain at any offset."""

    def __init__(self, model: FloodModel):
        self.basin = replace(model.basin, shapes=(shapely.union_all(model.basin.shapes),), names=None)
        enclosing_grid = Grid.create_centred((40, 40), 3, model.basin.crs)
        weights = compute_basin_weights(enclosing_grid, self.basin)
        self.grid = enclosing_grid.select_window(weights.rows, weights.columns)
        self.area_fractions = weights.area_fractions.toarray().reshape(self.grid.shape)

    def find_placements(self, rain: np.ndarray) -> list[np.ndarray]:
        """Return complete windows of `rain` that MAX_SCALE_FACTOR can scale to DEPTH_MM, wettest first."""
        height, width = self.grid.shape
        total_mm = rain.sum(0)
        depths_mm = signal.correlate(np.nan_to_num(total_mm), self.area_fractions, "valid")
        missing_counts = signal.correlate(np.isnan(total_mm).astype(float), np.ones((height, width)), "valid")
        depths_mm[missing_counts > 0.5] = 0
        placement_count = (depths_mm > 1.001 * DEPTH_MM / MAX_SCALE_FACTOR).sum()
        tops, lefts = np.unravel_index(np.argsort(-depths_mm, None)[:placement_count], depths_mm.shape)
        return [
            rain[:, top : top + height, left : left + width] for top, left in zip(tops, lefts, strict=True)
        ]

    def scale_to_design_depth(self, storms: list[LabeledStorm]) -> xr.DataArray:
        parents, fields = zip(*storms, strict=True)
        rain = create_rain_array(np.stack(fields), TIMES, self.grid)
        rain = rain.assign_coords(parent=("member", list(parents)))
        return stormgen.scale_storms(rain, self.basin, DEPTH_MM, DURATION_H, max_factor=MAX_SCALE_FACTOR)


def find_scalable_cases(
    catalog: Catalog, split: str, window: BasinWindow
) -> list[tuple[ContinuationCase, np.ndarray]]:
    """Return each tile-day of `split` that has a placement, with its wettest one."""
    scalable = []
    for case in cases(catalog, split, DURATION_H, stride=DURATION_H):
        if placements := window.find_placements(case.observed):
            scalable.append((case, placements[0]))
    return scalable


def iterate_transposed_children(
    case: ContinuationCase, window: BasinWindow, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Shift the parent in space and by up to half a day, so that the baseline's peaks also vary in time."""
    _, training_stop_index = case.catalog.runs("train")[-1]
    shifted_indices = case.first_index + rng.integers(-12, 13, MAX_ATTEMPTS)
    for first_index in shifted_indices.clip(0, training_stop_index - DURATION_H):
        if placements := window.find_placements(replace(case, first_index=first_index).observed):
            yield placements[rng.integers(len(placements))]


def iterate_generated_children(
    case: ContinuationCase, window: BasinWindow, source: StormSource
) -> Iterator[np.ndarray]:
    """Yield the wettest placement of each generated continuation, conditioned on the parent's depth."""
    descriptors = {"depth_mm": case.descriptors["depth_mm"]}
    for member_index in range(MAX_ATTEMPTS):
        ((rain, _),) = source(case, DURATION_H, descriptors, case.derive_seed(0), [member_index])
        if placements := window.find_placements(rain):
            yield placements[0]


def build_storm_sets(catalog: Catalog, window: BasinWindow) -> dict[str, xr.DataArray]:
    """Return the observed, generated, transposed, withheld and design storms, scaled to DEPTH_MM."""
    rng = np.random.default_rng(0)
    source = model_source()
    training_cases = find_scalable_cases(catalog, "train", window)
    withheld_cases = [
        scalable
        for split in ("validation", "test")
        for scalable in find_scalable_cases(catalog, split, window)
    ]
    storms: dict[str, list[LabeledStorm]] = {"observed": [], "generated": [], "transposed": []}
    for index in sorted(rng.choice(len(training_cases), PARENT_COUNT, replace=False)):
        case, wettest_placement = training_cases[index]
        parent = str(index)
        storms["observed"].append((parent, wettest_placement))
        for rain in islice(iterate_transposed_children(case, window, rng), CHILDREN_PER_PARENT):
            storms["transposed"].append((parent, rain))
        for rain in islice(iterate_generated_children(case, window, source), CHILDREN_PER_PARENT):
            storms["generated"].append((parent, rain))
    # Simultaneous tiles are correlated, so withheld floods are resampled by date.
    storms["withheld"] = [(str(case.history_end)[:10], rain) for case, rain in withheld_cases]
    hyetograph_mm = np.diff(NRCS_DISTRIBUTIONS["nrcs-iii"][::10]) * DEPTH_MM
    storms["design"] = [("design", hyetograph_mm[:, None, None] * np.ones(window.grid.shape, np.float32))]
    print(
        f"{len(training_cases)} earlier and {len(withheld_cases)} later tile-days "
        "can be scaled within the cap"
    )
    return {name: window.scale_to_design_depth(members) for name, members in storms.items()}


def summarize_floods(storms: xr.DataArray, floods: xr.Dataset, window: BasinWindow) -> dict[str, float]:
    peaks = build_peak_table(floods)
    max_hourly_depths_mm = stormgen.basin_rain(storms, window.basin).max("time")
    return {
        "storms": len(peaks),
        "parents": peaks.parent.nunique(),
        **{f"peak {quantile:.0%}": peaks.peak_m3s.quantile(quantile) for quantile in (0.1, 0.5, 0.9)},
        "% cut by ponds": 100 * (1 - peaks.peak_m3s / peaks.peak_without_m3s).median(),
        "% over capacity": 100 * (peaks.peak_m3s > CHANNEL_CAPACITY_M3S).mean(),
        "% overtopping": 100 * floods.pond_overtopped.all("pond").mean().item(),
        "median factor": peaks.scale_factor.median(),
        "median wettest hour, mm": max_hourly_depths_mm.median().item(),
    }


def draw_network(axes: Axes, model: FloodModel, watershed_names: dict[str, str]) -> None:
    shapes = dict(zip(model.basin.names, model.basin.shapes, strict=True))
    centroids = {name: shapely.get_coordinates(shape.centroid)[0] for name, shape in shapes.items()}
    for subbasin in model.subbasins:
        fill_color = "#f3dfb8" if "HALLS" in watershed_names[subbasin.name] else "#d5e8d4"
        for polygon in shapely.get_parts(shapes[subbasin.name]):
            axes.fill(*polygon.exterior.xy, fc=fill_color, ec="w", lw=0.6)
        if subbasin.downstream:
            reach = [centroids[subbasin.name], centroids[subbasin.downstream]]
            axes.plot(*np.transpose(reach), color="#1f6fd0", lw=0.8)
    for pond in model.ponds:
        axes.plot(*centroids[pond.at], "s", color=HIGHLIGHT_COLOR)
        label = f"{pond.name}, {pond.storage_m3[-1] / 1e6:g} million m³"
        axes.annotate(
            label, centroids[pond.at], (-6, -13), textcoords="offset points", ha="right", fontsize=9
        )
    axes.plot(*centroids[model.subbasins[-1].name], "kv")
    axes.set(aspect="equal", title="(a) A conceptual network, and 6 million m³ of storage")
    axes.axis("off")


def draw_median_storms(
    panel: SubFigure, window: BasinWindow, storms: dict[str, xr.DataArray], floods: dict[str, xr.Dataset]
) -> None:
    panel.suptitle("(b) 429 mm in 24 hours: the storm with each set's median peak. The patterns are German.")
    all_axes = panel.subplots(1, 3)
    for name, axes in zip(MAPPED_SETS, all_axes, strict=True):
        peak_order = np.argsort(floods[name].peak_m3s.values)
        median_index = int(peak_order[len(peak_order) // 2])
        total_mm = np.where(window.area_fractions > 0, storms[name][median_index].values.sum(0), 0)
        image = draw_rain(axes, total_mm, (1, 100, 200, 300, 400, 500, 600, 800, 1000, 1300))
        axes.set_title(name.title())
    add_colorbar(panel, image, all_axes, "mm")


def draw_hydrographs(panel: SubFigure, floods: dict[str, xr.Dataset]) -> None:
    all_axes = panel.subplots(1, 3, sharey=True)
    for name, axes in zip(MAPPED_SETS, all_axes, strict=True):
        flows_m3s = floods[name].flow_m3s.sel(hour=slice(48))
        for quantile in (0.1, 0.25):
            lower, upper = flows_m3s.quantile([quantile, 1 - quantile], "member")
            axes.fill_between(flows_m3s.hour, lower, upper, color=SET_COLORS[name], alpha=0.2, lw=0)
        axes.plot(flows_m3s.hour, flows_m3s.median("member"), color=SET_COLORS[name], lw=2)
        axes.axhline(CHANNEL_CAPACITY_M3S, color=HIGHLIGHT_COLOR, ls="--", lw=1, label="450 m³/s capacity")
        title = name.title()
        if len(flows_m3s) > 1:
            title += f", {len(flows_m3s)} storms: median, central 50% and 80%"
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("Hours")
    all_axes[0].set_ylabel("Outlet flow, m³/s")
    all_axes[0].legend(frameon=False, loc="upper left")


def draw_peaks(timing_axes: Axes, exceedance_axes: Axes, floods: dict[str, xr.Dataset]) -> None:
    marker_styles = {
        "generated": {"marker": "o", "ms": 3},
        "observed": {"marker": "o", "ms": 5},
        "withheld": {"marker": "o", "ms": 5, "mfc": "none"},
        "design": {"marker": "*", "ms": 15},
    }
    for name, style in marker_styles.items():
        peaks_m3s = floods[name].peak_m3s.values
        timing_axes.plot(
            floods[name].peak_hour, peaks_m3s, ls="", color=SET_COLORS[name], label=name, **style
        )
        line_style = ":" if name == "withheld" else "-"
        exceedance_axes.ecdf(peaks_m3s, complementary=True, color=SET_COLORS[name], ls=line_style)
    timing_axes.set(
        title="(c) Peak and timing", xlabel="Hour of the peak", ylabel="Peak, m³/s", ylim=(0, None)
    )
    timing_axes.legend(fontsize=9, framealpha=0.7)
    exceedance_axes.axvline(CHANNEL_CAPACITY_M3S, color=HIGHLIGHT_COLOR, ls="--", lw=1)
    exceedance_axes.set(
        title="Fractions of storms, not return periods", xlabel="Peak, m³/s", ylabel="Fraction exceeding"
    )


def draw_coverage(axes: Axes, coverage: pd.DataFrame) -> None:
    for name, rows in coverage.groupby("catalog", sort=False):
        color = SET_COLORS[name.split("+")[-1]]
        axes.plot(rows.parents, 100 * rows.coverage, "o-", color=color, label=name, ms=4)
        axes.fill_between(
            rows.parents, 100 * rows.coverage_lower, 100 * rows.coverage_upper, color=color, alpha=0.15, lw=0
        )
    axes.set(title="(d) Withheld floods covered", xlabel="Observed storms", ylabel="%")
    axes.set(xticks=CATALOG_SIZES, ylim=(0, 102))
    axes.legend(fontsize=9, framealpha=0.7)


def main(data_directory: str, figure_path: str = "docs/images/greens.png") -> None:
    # The summary table reports the scale factors and the overtopping that these warnings are about.
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    model, watershed_names = build_flood_model(Path(data_directory) / "basins/P_Greens_Bayou_Catchment.shp")
    window = BasinWindow(model)
    with tempfile.TemporaryDirectory() as catalog_directory:
        rain = stormgen.open_rain(Path(data_directory) / "germany_2019")
        storms = build_storm_sets(stormgen.build_catalog(rain, catalog_directory, tile=64), window)
    floods = {name: stormgen.route_flood(storm_set, model, tail_h=24) for name, storm_set in storms.items()}
    peaks = {name: build_peak_table(flood_set) for name, flood_set in floods.items()}
    coverage = response_coverage(
        peaks["withheld"],
        peaks["observed"],
        CATALOG_SIZES,
        added={name: peaks[name] for name in ("transposed", "generated")},
        fixed={"design": peaks["design"]},
    )
    summary = pd.DataFrame({name: summarize_floods(storms[name], floods[name], window) for name in storms})
    print(summary.round(1).to_string())
    print(coverage.round(3).to_string(index=False))

    figure = Figure((13, 12), layout="constrained")
    top_panel, middle_panel, bottom_panel = figure.subfigures(3, 1, height_ratios=[1, 1, 1.1])
    network_panel, storm_panel = top_panel.subfigures(1, 2, width_ratios=[1, 1.7])
    timing_axes, exceedance_axes, coverage_axes = bottom_panel.subplots(1, 3)
    draw_network(network_panel.subplots(), model, watershed_names)
    draw_median_storms(storm_panel, window, storms, floods)
    draw_hydrographs(middle_panel, floods)
    draw_peaks(timing_axes, exceedance_axes, floods)
    draw_coverage(coverage_axes, coverage)
    for axes in (*middle_panel.axes, *bottom_panel.axes):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(figure_path, dpi=80)
    print(f"Wrote {figure_path} in {time.process_time():.0f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
