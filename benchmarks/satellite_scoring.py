"""Scoring for satellite.py: score methods on several tiles, cache the baselines, and tabulate the targets."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.rainfall import Grid
from stormgen.report.enhanced import write_enhanced_report
from stormgen.rivals import perturbed
from stormgen.rivals.refiner import Refiner
from stormgen.runtime import write_csv, write_file_atomically
from stormgen.verification.cases import OBSERVED
from stormgen.verification.enhanced_scoring import (
    BlockSums,
    WettestTile,
    combine_statistics,
    score_enhanced_rain,
)
from stormgen.verification.enhanced_tables import build_enhanced_tables
from stormgen.verification.ensembles import compute_crps


@dataclass(frozen=True)
class TileCase:
    """One tile's input rain and radar, in memory. `is_nested` means the input is the radar's block means."""

    conditioning: xr.DataArray
    radar: xr.DataArray
    is_nested: bool = False


type Method = Callable[[TileCase, int], xr.DataArray]
"""Returns an ensemble, given a case and a seed. The seed is the index of the case."""
type CaseLoader = Callable[[], Sequence[TileCase]]
type TargetRow = dict[str, Any]


def score_method(name: str, method: Method, cases: Sequence[TileCase]) -> tuple[BlockSums, WettestTile]:
    """Return the sums over all `cases`, and the maps of the wettest case."""
    case_sums = []
    wettest_tiles = []
    for seed, case in enumerate(cases):
        coarse = case.conditioning if case.is_nested else None
        sums, wettest_tile = score_enhanced_rain({name: method(case, seed)}, case.radar, coarse)
        if wettest_tile:
            case_sums.append(sums)
            wettest_tiles.append(wettest_tile)
    wettest_tile = max(wettest_tiles, key=lambda tile: np.nansum(tile.maps[OBSERVED][:, 1]))
    return reduce(_combine_sums, case_sums), wettest_tile


def _combine_sums(left: BlockSums, right: BlockSums) -> BlockSums:
    return {
        name: {key: combine_statistics(key, value, right[name][key]) for key, value in statistics.items()}
        for name, statistics in left.items()
    }


class ComparisonRunner:
    """Writes results to `output_directory`, and caches baselines in its subdirectory `work`.

    Delete that subdirectory after changing a baseline.
    """

    def __init__(self, output_directory: Path, split: str) -> None:
        self.output_directory = output_directory
        self.split = split
        self.cache_directory = output_directory / "work"
        self.cache_directory.mkdir(parents=True, exist_ok=True)

    def tune_baseline(
        self,
        name: str,
        create_baseline: Callable[..., Refiner],
        candidates: Iterable[dict],
        load_cases: CaseLoader,
        hour_stride: int,
    ) -> Refiner:
        """Return the baseline with the options of least fair CRPS on every `hour_stride`-th hour."""
        cache_path = self.cache_directory / f"{name}.json"
        if not cache_path.exists():
            pairs = [
                (case.conditioning.values[::hour_stride], case.radar.values[::hour_stride])
                for case in load_cases()
            ]
            trials = [
                {"crps": _compute_total_crps(create_baseline(**options), pairs), "options": options}
                for options in candidates
            ]
            cache_path.write_text(json.dumps(sorted(trials, key=lambda trial: trial["crps"]), indent=1))
        best_options = json.loads(cache_path.read_text())[0]["options"]
        print(f"{name}: {best_options}")
        return create_baseline(**best_options)

    def tune_rainfarm(self, name: str, factor: int, load_cases: CaseLoader, hour_stride: int) -> Refiner:
        alphas = (None, 2, 2.25, 2.5, 2.75, 3, 3.5)
        candidates = [
            {"alpha": alpha, "kernel": kernel, "fusion": fusion}
            for alpha, kernel, fusion in product(alphas, ("gaussian", "tophat"), (False, True))
        ]
        candidates.append({"alpha": None, "kernel": None})  # The defaults of pysteps.
        create_rainfarm = partial(perturbed.create_rainfarm, factor)
        return self.tune_baseline(f"RainFARM {name}", create_rainfarm, candidates, load_cases, hour_stride)

    def compare_methods(
        self,
        title: str,
        cases: Sequence[TileCase],
        models: Mapping[str, Method],
        baselines: Mapping[str, Method],
    ) -> pd.DataFrame:
        """Write the tables and the report, and return the summary indexed by (set, measure).

        The first of `models` is the subject of the report.
        """
        sums = {}
        maps = {}
        for name, method in models.items():
            model_sums, wettest_tile = score_method(name, method, cases)
            sums |= model_sums
            maps |= wettest_tile.maps
        for name, method in baselines.items():
            sums[name] = self._load_baseline_scores(title, name, method, cases)
            maps[name] = sums[name].pop("maps")
        if any(
            not np.array_equal(statistics["cells"], sums[OBSERVED]["cells"]) for statistics in sums.values()
        ):
            raise SystemExit(
                f"{title}: the sets were scored on different cells. Delete {self.cache_directory}."
            )

        grid = Grid.from_rain(cases[0].radar)
        tables = build_enhanced_tables(sums, grid.cell_km)
        directory = self.output_directory / self.split / title
        directory.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            write_csv(table, directory / f"{name}.csv")
        member_counts = {name: int(sums[name]["members"].max()) for name in (*models, *baselines)}
        notes = [f"{title}: {len(cases)} tiles of {grid}, on the {self.split} hours."]
        write_enhanced_report(directory, tables, member_counts, replace(wettest_tile, maps=maps), notes)

        summary = tables["summary"]
        absolute_measures = summary[~summary.measure.str.contains("_to_")]
        estimates = absolute_measures.pivot_table("estimate", "measure", "set", sort=False)
        print(f"\n{title}\n{estimates.to_string(na_rep='', float_format='{:.3g}'.format)}\n", flush=True)
        return summary.set_index(["set", "measure"])

    def _load_baseline_scores(
        self, title: str, name: str, method: Method, cases: Sequence[TileCase]
    ) -> dict[str, np.ndarray]:
        """Return a baseline's sums and its `maps`, computing them only if they are not cached."""
        cache_path = self.cache_directory / f"{title} {self.split} {name}.npz"
        if not cache_path.exists():
            sums, wettest_tile = score_method(name, method, cases)
            with write_file_atomically(cache_path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, **sums[name], maps=wettest_tile.maps[name])
        with np.load(cache_path) as arrays:
            return dict(arrays)


def _compute_total_crps(baseline: Refiner, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return the fair CRPS summed over all cells. The seed is fixed, so all candidates get the same noise."""
    rng = np.random.default_rng(0)
    total_crps = 0.0
    for conditioning_mm, radar_mm in pairs:
        members_mm = np.stack([baseline.generate_member(conditioning_mm, rng) for _ in range(2)])
        is_valid = np.isfinite(members_mm[0] + radar_mm)
        fair_crps = compute_crps(members_mm[:, is_valid], radar_mm[is_valid], np.full(2, 0.5))[1]
        total_crps += fair_crps.sum(dtype=float)
    return total_crps


class TargetChecker:
    """Builds rows of the target table for the set `set_name`, from one comparison's `summary`."""

    def __init__(self, title: str, summary: pd.DataFrame, set_name: str) -> None:
        self.title = title
        self.summary = summary
        self.set_name = set_name

    def get_estimate(self, measure: str, set_name: str | None = None) -> float:
        return self.summary["estimate"].get((set_name or self.set_name, measure), np.nan)

    def build_row(
        self, measure: str, target: str = "", is_met: bool | None = None, comparison: str = ""
    ) -> TargetRow:
        estimate, lower, upper = self.summary.reindex([(self.set_name, measure)]).iloc[0]
        has_verdict = is_met is not None and not np.isnan(estimate)
        verdict = "yes" if is_met else "NO"
        return {
            "experiment": self.title,
            "measure": measure,
            "target": target,
            "result": f"{estimate:.3g}",
            "90% interval": f"{lower:.3g} to {upper:.3g}" if np.isfinite(lower) else "",
            "met": verdict if has_verdict else "",
            "beside": comparison,
        }

    def check_maximum(self, measure: str, limit: float, comparison: str = "") -> TargetRow:
        return self.build_row(measure, f"at most {limit:g}", self.get_estimate(measure) <= limit, comparison)

    def check_unit_ratio(self, measure: str, tolerance: float, baseline: str | None = None) -> TargetRow:
        """Check that a ratio is within `tolerance` of 1, or no further from 1 than that of `baseline`."""
        deviation = abs(self.get_estimate(measure) - 1)
        is_met = deviation <= tolerance
        targets = [f"within {tolerance:.0%}"] if tolerance else []
        comparison = ""
        if baseline:
            baseline_ratio = self.get_estimate(measure, baseline)
            is_met = is_met or deviation <= abs(baseline_ratio - 1)
            targets.append(f"as near 1 as {baseline}")
            comparison = f"{baseline} {baseline_ratio:.3g}"
        return self.build_row(measure, ", or ".join(targets), is_met, comparison)

    def format_ratios(self, measure: str, reference: str, set_names: Iterable[str]) -> str:
        """Return the ratio of each set's `measure` to that of `reference`, as text."""
        reference_value = self.get_estimate(measure, reference)
        return ", ".join(
            f"{name} {self.get_estimate(measure, name) / reference_value:.3g}" for name in set_names
        )
