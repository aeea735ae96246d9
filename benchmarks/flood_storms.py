"""Score a generator on storms that cause floods.

Usage: python benchmarks/flood_storms.py DATA CATALOGS OUT EXPERIMENT... [--split validation] [--model FILE]

CATALOGS is the directory that `storm_catalogs.py` builds. Each experiment prints its scores and writes
a figure to OUT.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter, uniform_filter

import stormgen
from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.verification.flood_storm_measures import (
    compute_flood_storm_measures,
    compute_max_square_total_mm,
)

EXPERIMENT_NAMES = ["depth", "extreme", "houston", "variants", "harvey"]
CELL_KM = 3
TILE_CELLS = 128
PAPER_TILE_BBOX = (-97.46, 28.42, -93.42, 31.92)
HARVEY_WETTEST_DAY = "2017-08-27T02:00"


class Storm(NamedTuple):
    """A held-out storm: `rain` is the history followed by up to 24 hours, on its wettest tile."""

    kind: str
    rain: xr.DataArray

    @property
    def observed_mm(self) -> np.ndarray:
        return self.rain.values[HISTORY_HOURS:]

    @property
    def label(self) -> str:
        return f"{self.kind} {str(self.rain['time'].values[HISTORY_HOURS])[:10]}"


def cut_storm(kind: str, rain: xr.DataArray) -> Storm:
    """Return the day, after a full history, and the tile of `rain` that hold the most rain."""
    cumulative_mm = np.nancumsum(rain.values, 0)
    candidates = []
    for start in range(HISTORY_HOURS, max(len(rain) - 24, HISTORY_HOURS) + 1, 3):
        total_mm = cumulative_mm[min(start + 23, len(rain) - 1)] - cumulative_mm[start - 1]
        half = TILE_CELLS // 2
        means_mm = uniform_filter(total_mm, TILE_CELLS)[half : 1 - half, half : 1 - half]
        candidates.append((means_mm.max(), start, *np.unravel_index(means_mm.argmax(), means_mm.shape)))
    _, start, top, left = max(candidates)
    return Storm(
        kind, rain[start - HISTORY_HOURS : start + 24, top : top + TILE_CELLS, left : left + TILE_CELLS]
    )


def save_totals(rows: dict[str, list[np.ndarray]], path: Path, first_title: str = "Observed") -> None:
    """Draw each row's storm totals (y, x) on one colour scale. The first of a row has `first_title`."""
    column_count = max(map(len, rows.values()))
    figure = Figure(figsize=(2.3 * column_count + 0.7, 2.4 * len(rows)), layout="constrained")
    for axes, (label, totals_mm) in zip(
        figure.subplots(len(rows), column_count, squeeze=False), rows.items(), strict=True
    ):
        max_mm = max(np.nanmax(total_mm) for total_mm in totals_mm)
        for index, (axis, total_mm) in enumerate(zip(axes, totals_mm, strict=True)):
            image = axis.imshow(total_mm, origin="lower", cmap="YlGnBu", vmin=0, vmax=max_mm)
            title = f"Member {index}" if index else first_title
            axis.set(xticks=[], yticks=[], title=f"{title}: {np.nanmax(total_mm):.0f} mm")
        axes[0].set_ylabel(label)
        figure.colorbar(image, ax=axes, label="Storm total (mm)")
    figure.savefig(path, dpi=80)


@dataclass
class Experiments:
    """Each `run_NAME` method runs one of EXPERIMENT_NAMES."""

    data_directory: Path
    catalog_directory: Path
    output_directory: Path
    split: str
    model_path: Path | None
    storm_stride: int = 1

    def run_depth(self) -> None:
        """Four members of each held-out storm, given six hours of history and the observed depth."""
        scores = []
        totals_by_kind = {}
        for storm in self.storms:
            depth_mm = float(np.nansum(np.nanmean(storm.observed_mm, (1, 2))))
            members_mm = self._continue_storm(storm, members=4, depth_mm=depth_mm)
            measures = compute_flood_storm_measures(members_mm, storm.observed_mm, CELL_KM)
            scores.append({"kind": storm.kind, **measures})
            totals_by_kind[storm.kind] = storm.label, [storm.observed_mm.sum(0), *members_mm.sum(1)]
        log_scores = np.log(pd.DataFrame(scores).set_index("kind"))
        table = np.exp(log_scores.groupby("kind").mean()).assign(storms=log_scores.index.value_counts())
        table.loc["all"] = [*np.exp(log_scores.mean()), len(log_scores)]
        print(table.round(2))
        save_totals(dict(totals_by_kind.values()), self.output_directory / "depth.png")

    def run_extreme(self) -> None:
        """The rank of the largest observed 1,000 km² total among twelve members of the extreme regime."""
        ranks = []
        for storm in self.storms:
            members_mm = self._continue_storm(storm, members=12, extreme=True)
            observed_mm = compute_max_square_total_mm(storm.observed_mm, 1000, CELL_KM)
            ranks.append(np.mean(compute_max_square_total_mm(members_mm, 1000, CELL_KM) < observed_mm))
        inside_fraction = np.mean([0 < rank < 1 for rank in ranks])
        print(f"In the members: {inside_fraction:.0%} of {len(ranks)} storms; mean rank {np.mean(ranks):.2f}")

    def run_houston(self) -> None:
        """Fifty storms of 429 mm in 24 hours on Greens Bayou."""
        storms = self._generate(basin=self.basin, basin_depth_mm=429, members=50)
        rain_mm = storms.values
        hyetographs_mm = stormgen.basin_rain(storms, self.basin).values.reshape(len(rain_mm), 24)
        surroundings_mm = rain_mm[:, :, 46:81, 46:81]  # 11,025 km².
        is_heavy = surroundings_mm.mean((2, 3)) > 5
        heavy_fields_mm = surroundings_mm[is_heavy]
        variations = heavy_fields_mm.std((1, 2)) / heavy_fields_mm.mean((1, 2))
        peaks_mm = rain_mm.max((1, 2, 3))
        quartiles = hyetographs_mm.reshape(-1, 4, 6).sum(2).argmax(1)
        print(f"Basin depth: {hyetographs_mm.sum(1).min():.1f} to {hyetographs_mm.sum(1).max():.1f} mm")
        print(f"Heavy hours with a coefficient of variation under 0.3: {np.mean(variations < 0.3):.1%}")
        ratios = np.quantile(surroundings_mm.sum(1).mean((1, 2)) / 429, [0, 0.5, 1])
        print(f"Surrounding depth over the basin's (least, median, greatest): {ratios.round(2)}")
        print(f"Wettest cell-hour (median, 90%, greatest): {np.quantile(peaks_mm, [0.5, 0.9, 1]).round()} mm")
        print(f"Storms by wettest quartile: {np.bincount(quartiles, minlength=4)}")
        rows = {
            f"Storms {5 * row + 1} to {5 * row + 5}": list(rain_mm[5 * row : 5 * row + 5].sum(1))
            for row in range(2)
        }
        save_totals(rows, self.output_directory / "houston.png", first_title="Member 0")

    def run_variants(self) -> None:
        """Fifty variants of Harvey's wettest day."""
        variants = self._generate(
            self.harvey, at=HARVEY_WETTEST_DAY, bbox=PAPER_TILE_BBOX, variants=True, members=50
        )
        variants_mm = variants.values
        parent_mm = self._read_harvey_like(variants).values
        for area_km2 in (80, 1000, 10_000):
            parent_total_mm = compute_max_square_total_mm(parent_mm, area_km2, CELL_KM)
            ratios = compute_max_square_total_mm(variants_mm, area_km2, CELL_KM) / parent_total_mm
            print(
                f"{area_km2} km²: median {np.median(ratios):.2f} of the parent's, spread {ratios.std():.0%}"
            )
        parent_detail, *details = (
            (fields_mm - gaussian_filter(fields_mm, (0, 2, 2))).ravel()
            for fields_mm in np.nan_to_num([parent_mm, *variants_mm[:10]])
        )
        print(f"Correlation of fine detail: {np.corrcoef(parent_detail, details)[0, 1:].mean():.2f}")
        rows = {"Harvey, 27 August 2017": [parent_mm.sum(0), *variants_mm[:4].sum(1)]}
        save_totals(rows, self.output_directory / "variants.png")

    def run_harvey(self) -> None:
        """Harvey's wettest day given its history and depth, and its four days from one hour of history."""
        options = {"at": HARVEY_WETTEST_DAY, "bbox": PAPER_TILE_BBOX}
        observed_mm = self._read_harvey_like(self._generate(self.harvey, members=1, **options)).values
        depth_mm = float(np.nanmean(observed_mm, (1, 2)).sum())
        members_mm = self._generate(self.harvey, members=8, depth_mm=depth_mm, **options).values
        totals_mm = np.array([observed_mm.sum(0), *members_mm.sum(1)])
        observed_km2, *members_km2 = CELL_KM**2 * (totals_mm > 300).sum((1, 2))
        print(f"Area over 300 mm: observed {observed_km2} km², members {np.sort(members_km2)}")
        save_totals({"Harvey, 27 August 2017": list(totals_mm[:5])}, self.output_directory / "harvey.png")

        options["at"] = "2017-08-26T02:00"
        storms = self._generate(self.harvey, history_hours=1, hours=96, members=64, extreme=True, **options)
        observed_depth_mm = float(stormgen.basin_rain(self._read_harvey_like(storms), self.basin).sum())
        depths_mm = stormgen.basin_rain(storms, self.basin).sum("time").values
        print(
            f"Greens Bayou in 96 hours: observed {observed_depth_mm:.0f} mm; members (10%, median, 90%, "
            f"greatest) {np.quantile(depths_mm, [0.1, 0.5, 0.9, 1]).round()}"
        )

    @cached_property
    def storms(self) -> list[Storm]:
        """Every picked storm of the split."""
        storms = []
        for group, split in (("training", self.split), (self.split, "train")):
            for directory in sorted((self.catalog_directory / group).iterdir()):
                catalog = stormgen.open_catalog(directory)
                kind = directory.name.split("_20")[0].removesuffix("_stage4")
                if catalog.selected:
                    storms += [
                        cut_storm(kind, catalog.rain[start:stop].load())
                        for start, stop in catalog.runs(split)
                    ]
        return storms[:: self.storm_stride]

    @cached_property
    def harvey(self) -> xr.DataArray:
        return stormgen.open_rain(self.data_directory / "harvey_2017/mrms_4km")

    @cached_property
    def basin(self) -> object:
        return stormgen.open_basin(self.data_directory / "basins/P_Greens_Bayou_Watershed.shp")

    def _generate(self, history: xr.DataArray | None = None, **options: object) -> xr.DataArray:
        return stormgen.generate(history, model=self.model_path, **options)

    def _continue_storm(self, storm: Storm, **options: object) -> np.ndarray:
        """Return members (member, time, y, x) that are missing wherever the observed storm is."""
        members = self._generate(storm.rain[:HISTORY_HOURS], hours=len(storm.observed_mm), **options)
        return np.where(np.isnan(storm.observed_mm), np.nan, members.values)

    def _read_harvey_like(self, storms: xr.DataArray) -> xr.DataArray:
        return stormgen.regrid(self.harvey.sel(time=storms["time"].values), stormgen.Grid.from_rain(storms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "catalogs", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENT_NAMES)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--stride", type=int, default=1, help="score only every Nth storm, for a slow model")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    arguments.out.mkdir(parents=True, exist_ok=True)
    experiments = Experiments(
        arguments.data, arguments.catalogs, arguments.out, arguments.split, arguments.model, arguments.stride
    )
    for name in arguments.experiments:
        print(f"== {name}")
        getattr(experiments, f"run_{name}")()


if __name__ == "__main__":
    main()
