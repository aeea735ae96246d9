"""The verification tables of corrected or downscaled rain. `docs/measures.md` defines each measure."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stormgen.verification.arrays import Arrays, divide_or_nan
from stormgen.verification.bootstrap import Bootstrap, Estimate
from stormgen.verification.cases import OBSERVED
from stormgen.verification.enhanced_scoring import BlockSums
from stormgen.verification.tables import RANK_BIN_CENTRES_PERCENT, build_long_table
from stormgen.verification.texture import LAGS_H
from stormgen.verification.tile_statistics import (
    DEPTH_EDGES_MM,
    ERROR_EDGES_MM,
    POWER_BANDS_CELLS,
    WAVELENGTHS_CELLS,
)

EXCEEDANCE_PROBABILITIES = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
_KEY_PREFIX_BY_PERIOD = {"hours": "", "24-hour totals": "total_"}


def build_enhanced_tables(sums: BlockSums, cell_km: float) -> dict[str, pd.DataFrame]:
    """Return the summary and every other table that has rows, by name."""
    sums = _select_blocks_with_data(sums)
    observed = sums[OBSERVED]
    bootstrap = Bootstrap(np.arange(len(observed["cells"])))
    set_names = [name for name in sums if name != OBSERVED]
    ensemble_names = [name for name in set_names if "ranks" in sums[name]]
    wavelengths_km = WAVELENGTHS_CELLS * cell_km

    def tabulate_sets(
        estimator: Callable[[Arrays], Estimate], names: Iterable[str], **axes: Any
    ) -> pd.DataFrame:
        return build_long_table({name: estimator(sums[name]) for name in names}, **axes)

    def estimate_histogram(key: str, set_sums: Arrays) -> Estimate:
        return bootstrap.estimate_ratio(set_sums[key], set_sums[key].sum(1, keepdims=True))

    def estimate_extremes(key: str, set_sums: Arrays) -> Estimate:
        statistic = partial(_compute_exceeded_depths, probabilities=EXCEEDANCE_PROBABILITIES)
        return bootstrap.estimate_statistic(statistic, set_sums[key])

    errors = tabulate_sets(partial(estimate_histogram, "errors"), set_names, from_mm=ERROR_EDGES_MM[:-1])
    errors.insert(2, "to_mm", np.tile(ERROR_EDGES_MM[1:], len(set_names)))
    tables = {
        "errors": errors,
        "spectra": tabulate_sets(
            lambda set_sums: bootstrap.estimate_ratio(set_sums["spectrum"], set_sums["cells"][:, None]),
            sums,
            wavelength_km=wavelengths_km,
        ).query("estimate > 0"),
        "spectra_ratio": tabulate_sets(
            lambda set_sums: bootstrap.estimate_ratio(set_sums["spectrum"], observed["spectrum"]),
            set_names,
            wavelength_km=wavelengths_km,
        ),
        "correlation": tabulate_sets(
            lambda set_sums: bootstrap.estimate_ratio(set_sums["lagged"][..., 0], set_sums["lagged"][..., 1]),
            sums,
            lag_h=LAGS_H,
        ),
        "extremes": pd.concat(
            tabulate_sets(
                partial(estimate_extremes, f"{prefix}depths"),
                sums,
                period=[period],
                share=EXCEEDANCE_PROBABILITIES,
            )
            for period, prefix in _KEY_PREFIX_BY_PERIOD.items()
        ),
    }
    if ensemble_names:
        tables["ranks"] = pd.concat(
            tabulate_sets(
                partial(estimate_histogram, f"{prefix}ranks"),
                ensemble_names,
                period=[period],
                rank_percent=RANK_BIN_CENTRES_PERCENT,
            )
            for period, prefix in _KEY_PREFIX_BY_PERIOD.items()
        )
    tables = {name: table.dropna(subset="estimate").reset_index(drop=True) for name, table in tables.items()}
    tables = {name: table for name, table in tables.items() if len(table)}
    return {"summary": _build_summary_table(sums, bootstrap)} | tables


def _select_blocks_with_data(sums: BlockSums) -> BlockSums:
    """Drop blocks without data. Statistics of 24-hour totals become NaN where no cell has a complete day."""
    has_data = sums[OBSERVED]["cells"] > 0
    has_complete_day = sums[OBSERVED]["total_cells"][has_data] > 0
    selected: BlockSums = {}
    for name, set_sums in sums.items():
        selected[name] = {}
        for key, values in set_sums.items():
            values = values[has_data]
            if key.startswith("total_"):
                values = np.where(has_complete_day, values.T, np.nan).T
            selected[name][key] = values
    return selected


def _build_summary_table(sums: BlockSums, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return a row for each set and measure. The first set is also compared with each of the others."""
    observed = sums[OBSERVED]
    set_names = [name for name in sums if name != OBSERVED]
    primary_name, *baseline_names = set_names
    estimates = []
    for name in set_names:
        for measure, estimate in _estimate_measures(sums[name], observed, bootstrap):
            estimates.append((name, measure, estimate))
    if "steps" in observed:
        estimates.append((OBSERVED, "edge_step", _estimate_edge_step(observed, bootstrap)))

    primary = sums[primary_name]
    for name in baseline_names:
        baseline = sums[name]
        ratios = {
            "rmse": bootstrap.estimate_statistic(
                _compute_root_ratio, primary["squared"], baseline["squared"]
            ),
            "mae": bootstrap.estimate_ratio(primary["absolute"], baseline["absolute"]),
            "crps": bootstrap.estimate_ratio(primary["crps"], baseline["crps"]),
            "crps_24h": bootstrap.estimate_ratio(primary["total_crps"], baseline["total_crps"]),
        }
        estimates += [
            (primary_name, f"{measure}_ratio_to_{name}", ratio) for measure, ratio in ratios.items()
        ]

    rows = [
        (name, measure, *(np.asarray(value).item() for value in estimate))
        for name, measure, estimate in estimates
    ]
    return pd.DataFrame(rows, columns=["set", "measure", *Estimate._fields])


def _estimate_measures(
    sums: Arrays, observed: Arrays, bootstrap: Bootstrap
) -> Iterator[tuple[str, Estimate]]:
    cell_counts = sums["cells"]
    moments = sums["rain"], observed["rain"], sums["squares"], observed["squares"], sums["products"]
    yield "rmse", bootstrap.estimate_statistic(_compute_root_ratio, sums["squared"], cell_counts)
    yield "mae", bootstrap.estimate_ratio(sums["absolute"], cell_counts)
    yield "correlation", bootstrap.estimate_statistic(_compute_pearson_correlation, cell_counts, *moments)
    yield "ssim", bootstrap.estimate_ratio(*sums["ssim"].T)
    yield "crps", bootstrap.estimate_ratio(sums["crps"], cell_counts)
    yield "crps_24h", bootstrap.estimate_ratio(sums["total_crps"], sums["total_cells"])

    for measure, key in (("volume_ratio", "rain"), ("wet_area_ratio", "wet"), ("peak_ratio", "peaks")):
        yield measure, bootstrap.estimate_ratio(sums[key], observed[key])
    for measure, key in (("p999_ratio", "depths"), ("p999_24h_ratio", "total_depths")):
        yield measure, bootstrap.estimate_statistic(_compute_p999_ratio, sums[key], observed[key])
    for index, (shortest, longest) in enumerate(POWER_BANDS_CELLS):
        ratio = bootstrap.estimate_ratio(sums["bands"][:, index], observed["bands"][:, index])
        yield f"power_{shortest}_{longest}_ratio", ratio
    one_hour_terms = sums["lagged"][:, 0], observed["lagged"][:, 0]
    yield "correlation_ratio", bootstrap.estimate_statistic(_compute_autocorrelation_ratio, *one_hour_terms)

    if "steps" in sums:
        yield "edge_step", _estimate_edge_step(sums, bootstrap)
        yield "water_error", Estimate(sums["max_water_error"].max(), np.array(np.nan), np.array(np.nan))
    if "variance" in sums:
        for measure, prefix in (("spread_ratio", ""), ("spread_24h_ratio", "total_")):
            terms = sums[f"{prefix}variance"], sums[f"{prefix}mean_squared"]
            yield measure, bootstrap.estimate_statistic(_compute_root_ratio, *terms)


def _estimate_edge_step(sums: Arrays, bootstrap: Bootstrap) -> Estimate:
    """Estimate the mean difference across the edges of coarse cells, relative to that of all cell pairs."""

    def compute_ratio(
        edge_sum: np.ndarray, edge_count: np.ndarray, pair_sum: np.ndarray, pair_count: np.ndarray
    ) -> np.ndarray:
        return divide_or_nan(edge_sum * pair_count, pair_sum * edge_count)

    return bootstrap.estimate_statistic(compute_ratio, *sums["steps"].T)


def _compute_exceeded_depths(counts: np.ndarray, probabilities: tuple[float, ...]) -> np.ndarray:
    """Return the depth (resample, probability) that is exceeded, from histogram `counts` (resample, bin)."""
    distributions = divide_or_nan(counts.cumsum(1), counts.sum(1, keepdims=True))
    quantiles = 1 - np.array(probabilities)
    return np.array(
        [np.interp(quantiles, cumulative, DEPTH_EDGES_MM, left=0) for cumulative in distributions]
    )


def _compute_p999_ratio(counts: np.ndarray, observed_counts: np.ndarray) -> np.ndarray:
    depths_mm = _compute_exceeded_depths(counts, (0.001,))
    return divide_or_nan(depths_mm, _compute_exceeded_depths(observed_counts, (0.001,)))


def _compute_autocorrelation_ratio(terms: np.ndarray, observed_terms: np.ndarray) -> np.ndarray:
    """Both arguments are (resample, 2): the numerator and the denominator of an autocorrelation."""
    autocorrelation = divide_or_nan(terms[:, :1], terms[:, 1:])
    return divide_or_nan(autocorrelation, divide_or_nan(observed_terms[:, :1], observed_terms[:, 1:]))


def _compute_root_ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.sqrt(divide_or_nan(numerator, denominator))


def _compute_pearson_correlation(cell_counts: np.ndarray, *sums: np.ndarray) -> np.ndarray:
    """`sums` are those of x, y, x², y² and xy."""
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (total / cell_counts for total in sums)
    variance_product = (mean_xx - mean_x * mean_x) * (mean_yy - mean_y * mean_y)
    return divide_or_nan(mean_xy - mean_x * mean_y, np.sqrt(variance_product.clip(0)))
