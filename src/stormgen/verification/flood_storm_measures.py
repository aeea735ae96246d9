"""Four measures of whether an ensemble concentrates its rain as an observed flood-producing storm did."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from stormgen.errors import Parameter, StormGenError
from stormgen.verification.arrays import divide_or_nan
from stormgen.verification.ensembles import compute_crps
from stormgen.verification.storm_metrics import MIN_SQUARE_COVERAGE

SQUARE_SIDE_KM = 33
SQUARE_AREA_KM2 = SQUARE_SIDE_KM**2
FLOOD_STORM_MEASURES = ("concentration", "crps", "variation", "peak")


def compute_flood_storm_measures(
    members_mm: np.ndarray, observed_mm: np.ndarray, cell_km: float, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Compare an ensemble with one observed storm.

    A cell-hour that is missing in the observation or in any member is excluded from all of them, as is an
    hour with no cell left. Squares are those of `compute_sliding_square_totals_mm`, about 33 km on a side.

    Parameters
    ----------
    members_mm : numpy.ndarray
        Hourly depths (member, time, y, x), with NaN for missing.
    observed_mm : numpy.ndarray
        Hourly depths (time, y, x) of the same hours and cells.
    cell_km : float
        The side of a cell.
    weights : numpy.ndarray, optional
        The members' positive weights. They are equal by default.

    Returns
    -------
    dict of str to float
        "concentration" is the median member's largest storm total over a square, divided by the observed.
        "crps" is the fair CRPS of the storm totals of all squares, divided by the mean absolute error of
        spreading the observed depth evenly; lower is better. "variation" is the sum of the hours' spatial
        standard deviations over the sum of their means: the median of the members that have rain, divided by
        the observed. "peak" is the median member's wettest cell-hour, divided by the observed. A measure is
        NaN if its denominator is zero, or if it needs a square and none has enough data.

    Raises
    ------
    StormGenError
        If there is no member, or the shapes do not match.
    """
    if members_mm.ndim != 4 or not len(members_mm) or members_mm.shape[1:] != observed_mm.shape:
        raise StormGenError(
            t"{Parameter('members_mm')} has shape {members_mm.shape} and {Parameter('observed_mm')} has "
            t"{observed_mm.shape}; expected (member, time, y, x) and the same (time, y, x)."
        )
    is_valid = np.isfinite(observed_mm) & np.isfinite(members_mm).all(0)
    has_data = is_valid.any((1, 2))
    if not has_data.any():
        return dict.fromkeys(FLOOD_STORM_MEASURES, np.nan)
    return score_masked_storms(
        (np.where(is_valid, member_mm, np.nan)[has_data] for member_mm in members_mm),
        np.where(is_valid, observed_mm, np.nan)[has_data],
        cell_km,
        np.ones(len(members_mm)) if weights is None else weights,
    )


def score_masked_storms(
    members_mm: Iterable[np.ndarray], observed_mm: np.ndarray, cell_km: float, weights: np.ndarray
) -> dict[str, float]:
    """Return `compute_flood_storm_measures` of members that are read one at a time.

    Each member (time, y, x) must have the same missing cells as `observed_mm`, and every hour needs data.
    """
    weights = weights / weights.sum()
    observed_totals_mm, observed_statistics = _measure_storm(observed_mm, cell_km)
    member_totals_mm, member_statistics = zip(
        *(_measure_storm(member_mm, cell_km) for member_mm in members_mm), strict=True
    )
    medians = [_compute_weighted_median(values, weights) for values in np.transpose(member_statistics)]
    concentration, variation, peak = divide_or_nan(np.array(medians), observed_statistics)

    crps = np.nan
    if observed_totals_mm.size:
        _, fair_crps_mm = compute_crps(np.array(member_totals_mm), observed_totals_mm, weights)
        depth_mm = np.nanmean(observed_mm, (1, 2), dtype=float).sum()
        even_error_mm = np.abs(observed_totals_mm - depth_mm).mean()
        if even_error_mm > 1e-6 * depth_mm:  # A smaller error is the rounding error of a uniform storm.
            crps = max(fair_crps_mm.mean(dtype=float), 0) / even_error_mm
    return dict(zip(FLOOD_STORM_MEASURES, map(float, (concentration, crps, variation, peak)), strict=True))


def compute_max_square_total_mm(rain_mm: np.ndarray, area_km2: float, cell_km: float) -> np.ndarray:
    """Return the largest storm total of `rain_mm` (..., time, y, x) over any square of `area_km2`: (...).

    Squares are those of `compute_sliding_square_totals_mm`. The result is NaN if none has a total, and a
    lower bound if only some have. To compare storms, give them the same missing cells.
    """
    totals_mm = compute_sliding_square_totals_mm(rain_mm, area_km2, cell_km)
    return np.fmax.reduce(totals_mm, (-2, -1), initial=np.nan)


def compute_sliding_square_totals_mm(rain_mm: np.ndarray, area_km2: float, cell_km: float) -> np.ndarray:
    """Return the storm total of `rain_mm` (..., time, y, x) over each square in the grid: (..., row, column).

    The side is the whole number of cells nearest to that of `area_km2`, and squares are one cell apart. Each
    hour is averaged over the square's cells that have data. The total is NaN if, in any hour, under 90% do.
    """
    side_cells = max(round(area_km2**0.5 / cell_km), 1)
    is_valid = np.isfinite(rain_mm)
    if (is_valid == is_valid[..., :1, :, :]).all():
        # With the same cells in every hour, the sum over time commutes with the mean over a square.
        rain_mm = rain_mm.sum(-3, dtype=float, keepdims=True)
        is_valid = is_valid[..., :1, :, :]
    coverage = _average_squares(is_valid, side_cells)
    coverage[coverage < MIN_SQUARE_COVERAGE - 1e-9] = np.nan
    return (_average_squares(np.where(is_valid, rain_mm, 0), side_cells) / coverage).sum(-3)


def _average_squares(fields: np.ndarray, side_cells: int) -> np.ndarray:
    """Return the mean of non-negative `fields` (..., y, x) over each square that lies inside the grid."""
    means = ndimage.uniform_filter(fields.astype(float), side_cells, origin=-(side_cells // 2), axes=(-2, -1))
    row_count, column_count = (max(size - side_cells + 1, 0) for size in fields.shape[-2:])
    return np.maximum(means[..., :row_count, :column_count], 0)


def _measure_storm(rain_mm: np.ndarray, cell_km: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the totals of the squares that have one, and the storm's (largest total, variation, peak)."""
    totals_mm = compute_sliding_square_totals_mm(rain_mm, SQUARE_AREA_KM2, cell_km)
    totals_mm = totals_mm[np.isfinite(totals_mm)]
    is_valid = np.isfinite(rain_mm)
    cell_mask = True if is_valid.all() else is_valid
    variation = divide_or_nan(
        rain_mm.std((1, 2), float, where=cell_mask).sum(), rain_mm.mean((1, 2), float, where=cell_mask).sum()
    )
    statistics = [np.fmax.reduce(totals_mm, initial=np.nan), variation, np.fmax.reduce(rain_mm, None)]
    return totals_mm.astype(np.float32), np.array(statistics)


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the median of the finite `values`. With equal `weights`, this is `numpy.median`."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.nan
    quantiles = [0.5 - 1e-9, 0.5 + 1e-9]
    return np.quantile(values[is_finite], quantiles, weights=weights[is_finite], method="inverted_cdf").mean()
