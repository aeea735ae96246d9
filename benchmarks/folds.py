"""Cross-validate the fast preset's hourly curves on temporal folds that exclude the test period.

Usage: python benchmarks/folds.py CATALOG

The curves determine depth, duration, peak and wet area, so no network is needed. The hours before the test
period are divided into folds, and each is scored with a climatology fitted to the others, with no controls.
"""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd

import stormgen
from stormgen.catalog import Catalog
from stormgen.catalog.cases import ContinuationCase, cases
from stormgen.generation.controls import Controls
from stormgen.generation.fast.climatology import Climatology
from stormgen.generation.fast.climatology_fit import fit_climatology
from stormgen.generation.fast.hourly_statistics import MEAN, PEAK, WET_FRACTION
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.solar_time import compute_solar_time_h
from stormgen.generation.training_data import RainBlock
from stormgen.rainfall import Grid
from stormgen.storms.descriptors import describe_curves

FOLD_COUNT = 5
MEMBER_COUNT = 29
SCORED_DESCRIPTORS = ["depth_mm", "span_h", "active_h", "peak_mm_h", "wet_fraction"]


def score_case(
    climatology: Climatology, case: ContinuationCase, solar_time_h: float, rng: np.random.Generator
) -> dict[str, float]:
    """Return the ensemble-mean and observed descriptors, and whether the depth is in the 80% interval."""
    request = GenerationRequest(case.history, case.hours, Controls(), solar_time_h=solar_time_h)
    sampler = SeriesSampler(climatology, request)
    curves = np.array([sampler.draw_series(rng)[0] for _ in range(MEMBER_COUNT)])
    generated = describe_curves(curves[..., [MEAN, WET_FRACTION, PEAK, MEAN]])
    observed = case.descriptors
    lower_mm, upper_mm = np.sort(generated["depth_mm"])[[2, -3]]  # 24 of the 30 ranks lie between these.
    return {
        "is_in_interval": lower_mm <= observed["depth_mm"] <= upper_mm,
        **{name: generated[name].mean() for name in SCORED_DESCRIPTORS},
        **{f"observed_{name}": observed[name] for name in SCORED_DESCRIPTORS},
    }


def cross_validate(catalog: Catalog) -> pd.DataFrame:
    """Return one row of scores for each case that lies within a fold."""
    rng = np.random.default_rng(0)
    all_cases = cases(catalog, "train") + cases(catalog, "validation")
    _, stop_index = catalog.runs("validation")[-1]
    fold_ranges = list(pairwise(np.linspace(0, stop_index, FOLD_COUNT + 1).astype(int)))
    first_solar_time_h = compute_solar_time_h(catalog.rain["time"].values[0], Grid.from_rain(catalog.rain))
    blocks = [
        RainBlock(catalog.fields(start, stop).astype(np.float16), solar_time_h=first_solar_time_h + start)
        for start, stop in fold_ranges
    ]
    rows = []
    for fold_index, (start, stop) in enumerate(fold_ranges):
        climatology = fit_climatology(blocks[:fold_index] + blocks[fold_index + 1 :], sample_hours=3e4)
        for case in all_cases:
            if start <= case.first_index <= stop - case.hours:
                scores = score_case(climatology, case, first_solar_time_h + case.first_index - 1, rng)
                rows.append({"fold": str(fold_index + 1), **scores})
    return pd.DataFrame(rows)


def main(catalog_path: str) -> None:
    scores = cross_validate(stormgen.open_catalog(catalog_path))
    groups = pd.concat([scores, scores.assign(fold="all")]).groupby("fold")
    means = groups.mean()
    ratios = {f"{name} ratio": means[name] / means[f"observed_{name}"] for name in SCORED_DESCRIPTORS}
    summary = pd.DataFrame({"cases": groups.size(), **ratios, "depth in band": means["is_in_interval"]})
    print(summary.round(2).to_string())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
