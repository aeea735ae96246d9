"""Score the generated method, transposition and a blind lognormal factor on short records.

Usage: python benchmarks/frequency_subsets.py LONG_RECORDS [SUBSETS [SEED]]

A real record's subsets are random years, and its reference is the transposed curve of all its years, which
include the subset. The synthetic climates are those of frequency_climate.py, whose true levels are known.
Overlap with the reference inflates coverage, so "corrected limits" applies the finite population correction.
Errors are in the logarithm of depth. Each record is searched once, and subsets select rows of its depths.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import shapely
from frequency_climate import CLIMATES, compute_true_levels, simulate_record
from scipy import special

from stormgen import FrequencySettings, StormGenWarning, open_rain, rainfall_frequency, read_rainyday
from stormgen.extremes.rates import compute_exceedance_rates
from stormgen.frequency import WeightedStorms, return_levels
from stormgen.rainfall import Basin, Grid

RETURN_PERIODS = (10, 100, 500)
SUBSET_YEARS = (5, 10)
RESAMPLE_COUNT = 200  # A fifth of the default, which only adds noise to the confidence limits.
BLIND_LOG_STDS = (0.2, 0.3)
SST_SETTINGS = FrequencySettings(method="sst", return_periods=RETURN_PERIODS)
GENERATED_SETTINGS = replace(SST_SETTINGS, method="generated")


class Case(NamedTuple):
    """`draw_record(year_count, rng)` returns a short record, whose depths should be `reference_mm`.

    `reference_years` is the length of the whole record, and infinite for a synthetic climate.
    """

    name: str
    reference_mm: np.ndarray
    draw_record: Callable[[int, np.random.Generator], WeightedStorms]
    reference_years: float = np.inf


def load_real_records(directory: Path) -> Iterator[tuple[str, WeightedStorms]]:
    """Yield RainyDay's two examples with its exclusions, and a basin of 400 km² in central Piedmont."""
    for name, durations in (("madison", [1, 24]), ("front_range", [1, 24, 72])):
        job = read_rainyday(directory / name / "rainyday_settings.sst")
        settings = replace(job.settings, series="annual", counts="poisson", realizations=0)
        result = rainfall_frequency(open_rain(job.rain), job.basin, durations, settings, domain=job.domain)
        yield from ((f"{name}, {hours} h", storms) for (_, hours), storms in result.weighted.items())
    rain = open_rain(directory / "piedmont")
    grid = Grid.from_rain(rain)
    box = shapely.box(grid.x_edges[11], grid.y_edges[13], grid.x_edges[15], grid.y_edges[17])
    result = rainfall_frequency(rain, Basin((box,), grid.crs), [24, 72], SST_SETTINGS)
    yield from ((f"piedmont, {hours} h", storms) for (_, hours), storms in result.weighted.items())


def draw_subset(storms: WeightedStorms, year_count: int, rng: np.random.Generator) -> WeightedStorms:
    """Return the storms of `year_count` complete years, drawn without replacement."""
    year_indices, year_lengths = storms.events.get_year_assignment()
    selected_years = rng.choice(np.flatnonzero(year_lengths > 0.9), year_count, replace=False)
    is_selected = np.isin(year_indices, selected_years)
    return WeightedStorms(
        depth_mm=storms.depth_mm[is_selected],
        rate_per_year=np.full(is_selected.sum(), 1 / year_count),
        position_share=storms.position_share,
        parent=storms.parent[is_selected],
        years=year_count,
        duration_h=storms.duration_h,
    )


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name, storms in load_real_records(directory):
        reference_mm = return_levels(storms, SST_SETTINGS)["depth_mm"].to_numpy()
        yield Case(name, reference_mm, partial(draw_subset, storms), storms.years)
    for name, storm_types in CLIMATES.items():
        yield Case(
            name, compute_true_levels(storm_types, RETURN_PERIODS), partial(simulate_record, storm_types)
        )


def estimate_blind_levels(storms: WeightedStorms) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the depths after multiplying each by a lognormal factor whose mean logarithm is −1.5 σ²."""
    levels_mm, (curve,) = storms.events.compute_group_curves(np.zeros(len(storms.parent), np.intp), 1)
    log_centres = np.log((levels_mm[1:] + levels_mm[:-1]) / 2)
    log_depths = log_centres[-1] + np.linspace(1, -2.5, 60)
    log_target_rates = np.log(compute_exceedance_rates(RETURN_PERIODS))
    for log_std in BLIND_LOG_STDS:
        probabilities = special.ndtr((log_centres - 1.5 * log_std**2 - log_depths[:, None]) / log_std)
        log_rates = np.log(probabilities @ -np.diff(curve))
        yield f"blind {log_std}", np.exp(np.interp(log_target_rates, log_rates, log_depths))


@patch("stormgen.extremes.bootstrap.RESAMPLE_COUNT", RESAMPLE_COUNT)
@patch("stormgen.extremes.return_curve.RESAMPLE_COUNT", RESAMPLE_COUNT)
def score_case(case: Case, year_count: int, subset_count: int, seed: int) -> pd.DataFrame:
    """Return each method's bias and RMSE, and the percentage of generated limits that miss on each side."""
    rng = np.random.default_rng([seed, year_count])
    estimates = []
    for _ in range(subset_count):
        storms = case.draw_record(year_count, rng)
        table = return_levels(storms, GENERATED_SETTINGS)
        estimates.append(
            {"sst": table["sst_depth_mm"], **dict(estimate_blind_levels(storms))}
            | {"generated": table["depth_mm"], "lower": table["lower_mm"], "upper": table["upper_mm"]}
        )
    errors = {
        name: np.log(np.array([row[name] for row in estimates]) / case.reference_mm) for name in estimates[0]
    }
    lower_offsets = errors.pop("lower") - errors["generated"]
    upper_offsets = errors.pop("upper") - errors["generated"]
    population_correction = np.sqrt(1 - year_count / case.reference_years)
    scores = {}
    for label, width_factor in (("limits", 1), ("corrected limits", population_correction)):
        scores[label, "too high"] = 100 * (errors["generated"] + width_factor * lower_offsets > 0).mean(0)
        scores[label, "too low"] = 100 * (errors["generated"] + width_factor * upper_offsets < 0).mean(0)
    for method, method_errors in errors.items():
        scores[method, "bias"] = method_errors.mean(0)
        scores[method, "rmse"] = np.sqrt((method_errors**2).mean(0))
    scores["generated", "ratio"] = scores["generated", "rmse"] / scores["sst", "rmse"]
    return pd.DataFrame(scores, index=RETURN_PERIODS)


def main(directory: Path, subset_count: int = 100, seed: int = 1) -> None:
    warnings.simplefilter("ignore", StormGenWarning)
    for case in iterate_cases(directory):
        scores = {year_count: score_case(case, year_count, subset_count, seed) for year_count in SUBSET_YEARS}
        print(f"\n{case.name}: reference depths {case.reference_mm.round(1)} mm")
        print(pd.concat(scores, names=["years", "period"]).round(2).to_string(), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
