"""Additive statistics of corrected or downscaled rain, over one tile and up to one day."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from stormgen.rainfall.record import find_true_runs
from stormgen.storms.descriptors import is_wet
from stormgen.verification.arrays import Arrays
from stormgen.verification.ensembles import compute_crps, compute_rank_histogram
from stormgen.verification.texture import TextureAnalyzer

HOURS_PER_DAY = 24
POWER_BANDS_CELLS = ((2, 4), (4, 10), (2, 8))
WAVELENGTHS_CELLS = 2 * 2 ** ((np.arange(10) + 0.5) / 2)
"""The centres of spectral rings half an octave wide, from 2 to 64 cells."""
_DEPTH_BIN_RATIO = 1.01
DEPTH_EDGES_MM = 0.01 * _DEPTH_BIN_RATIO ** np.arange(1320)
"""Depths are counted in bins 1% wide, after one bin for anything less, so percentiles need no sorting."""
_POSITIVE_ERROR_EDGES_MM = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, np.inf])
ERROR_EDGES_MM = np.concatenate([-_POSITIVE_ERROR_EDGES_MM[::-1], _POSITIVE_ERROR_EDGES_MM])
SSIM_WINDOW_CELLS = 7
MIN_SSIM_RANGE_MM = 1.0
MIN_CONSERVATION_DEPTH_MM = 0.001  # The floor on the denominator of the relative conservation error.
_MAX_RANKED_CELLS = 20_000


def reshape_to_blocks(fine: np.ndarray, factor: int) -> np.ndarray:
    """Reshape (..., y, x) to (..., coarse y, factor, coarse x, factor)."""
    return fine.reshape(*fine.shape[:-2], -1, factor, fine.shape[-1] // factor, factor)


def compute_block_means(fine: np.ndarray, factor: int) -> np.ndarray:
    """Average over squares of `factor` cells a side. A square with a missing cell is missing."""
    return reshape_to_blocks(fine, factor).sum(-3).sum(-1) / factor**2


def compute_ssim(
    first: np.ndarray, second: np.ndarray, is_valid: np.ndarray, data_ranges: np.ndarray
) -> np.ndarray:
    """Return the SSIM (Wang et al., 2004) of each 7 × 7 window of (time, y, x) whose cells are all valid.

    `data_ranges` holds each hour's dynamic range. The constants are those of scikit-image.
    """

    def compute_window_means(values: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(values, SSIM_WINDOW_CELLS, axes=(1, 2))

    first = first / data_ranges[:, None, None]
    second = second / data_ranges[:, None, None]
    first_mean = compute_window_means(first)
    second_mean = compute_window_means(second)
    mean_product = first_mean * second_mean
    squared_means = first_mean * first_mean + second_mean * second_mean
    bessel_correction = SSIM_WINDOW_CELLS**2 / (SSIM_WINDOW_CELLS**2 - 1)
    covariance = bessel_correction * (compute_window_means(first * second) - mean_product)
    variance_sum = bessel_correction * (compute_window_means(first * first + second * second) - squared_means)
    c1 = 0.01**2
    c2 = 0.03**2
    ssim = (2 * mean_product + c1) * (2 * covariance + c2) / (squared_means + c1) / (variance_sum + c2)
    is_complete = ndimage.minimum_filter(is_valid, SSIM_WINDOW_CELLS, mode="constant", axes=(1, 2))
    return ssim[is_complete]


@lru_cache(maxsize=8)
def _get_texture_analyzer(shape: tuple[int, int]) -> TextureAnalyzer:
    return TextureAnalyzer(shape, POWER_BANDS_CELLS)


def _sum_texture(rain: np.ndarray, is_valid: np.ndarray) -> Arrays:
    """Return the texture statistics of consecutive hours that all have data, weighted by cell count."""
    analyzer = _get_texture_analyzer(rain.shape[1:])
    texture = analyzer.compute_texture(rain, is_valid)
    ring_power, band_power = np.split(texture.power * rain.size, [len(analyzer.wavelengths_cells)])
    spectrum = np.zeros(len(WAVELENGTHS_CELLS))
    for wavelength, power in zip(analyzer.wavelengths_cells, ring_power, strict=True):
        spectrum[np.isclose(WAVELENGTHS_CELLS, wavelength)] += power
    return {"spectrum": spectrum, "bands": band_power, "lagged": texture.lagged_sums}


class TileScorer:
    """Scores members against the `observed` rain (time, y, x; mm) of one tile, on the cells in `is_valid`.

    `coarse` (member, time, y, x) is the rain that was downscaled. Its cells cover the tile exactly.
    """

    def __init__(self, observed: np.ndarray, is_valid: np.ndarray, coarse: np.ndarray | None = None) -> None:
        self.observed = np.where(is_valid, observed, 0)
        self.is_valid = is_valid
        self.coarse = coarse
        self._has_complete_day = np.asarray(is_valid.all(0)) & (len(is_valid) == HOURS_PER_DAY)
        self._observed_peaks_mm = self.observed.max((1, 2))

    def compute_statistics(self, members: np.ndarray) -> Arrays:
        """Return sums over the tile, averaged over `members` (member, time, y, x).

        The keys that start with "total_" are statistics of the 24-hour totals.
        """
        rain = np.where(self.is_valid, members, 0)
        member_count = len(rain)
        statistics = _sum_cell_statistics(rain, self.observed, self.is_valid)
        daily_statistics = _sum_cell_statistics(rain.sum(1), self.observed.sum(0), self._has_complete_day)
        statistics |= {f"total_{key}": value for key, value in daily_statistics.items()}
        statistics |= self._average_texture(rain)
        statistics["ssim"] = self._sum_ssim(rain[0])
        statistics["members"] = np.array(member_count)
        statistics["peaks"] = rain.max((2, 3)).sum(dtype=float) / member_count
        if self.coarse is not None:
            factor = rain.shape[-1] // self.coarse.shape[-1]
            coarse = self.coarse[np.arange(member_count) % len(self.coarse)]
            errors = abs(compute_block_means(members, factor) - coarse) / coarse.clip(
                MIN_CONSERVATION_DEPTH_MM
            )
            statistics["max_water_error"] = np.fmax.reduce(errors, None, initial=0)
            statistics["steps"] = self._sum_cell_differences(rain, factor)
        return statistics

    def _average_texture(self, rain: np.ndarray) -> Arrays:
        """Sum the texture statistics over each run of hours with data, and average them over members."""
        periods = [
            slice(*index_range) for index_range in find_true_runs(np.asarray(self.is_valid.any((1, 2))))
        ]
        sums = [_sum_texture(member[period], self.is_valid[period]) for member in rain for period in periods]
        return {key: np.sum([period_sums[key] for period_sums in sums], 0) / len(rain) for key in sums[0]}

    def _sum_ssim(self, member: np.ndarray) -> np.ndarray:
        """Return the sum of SSIM and the number of windows, over the hours with observed rain."""
        is_wet_hour = is_wet(self._observed_peaks_mm)
        data_ranges = self._observed_peaks_mm[is_wet_hour].clip(MIN_SSIM_RANGE_MM)
        ssim = compute_ssim(
            member[is_wet_hour], self.observed[is_wet_hour], self.is_valid[is_wet_hour], data_ranges
        )
        return np.array([ssim.sum(dtype=float), ssim.size])

    def _sum_cell_differences(self, rain: np.ndarray, factor: int) -> np.ndarray:
        """Return the summed absolute difference in √rain between adjacent cells, and the number of pairs.

        The first two values are for pairs across the edges of coarse cells, and the last two for all pairs.
        """
        root_rain = np.sqrt(rain)
        sums = np.zeros(4)
        for axis, other_axes in ((-1, (0, 1)), (-2, (0, 2))):
            is_valid_pair = np.delete(self.is_valid, 0, axis) & np.delete(self.is_valid, -1, axis)
            differences = abs(np.diff(root_rain, axis=axis)).mean(0) * is_valid_pair
            sums_by_position = np.stack(
                [differences.sum(other_axes, dtype=float), is_valid_pair.sum(other_axes)]
            )
            edge_sums = sums_by_position[:, factor - 1 :: factor].sum(1)
            sums += np.concatenate([edge_sums, sums_by_position.sum(1)])
        return sums


def _sum_cell_statistics(members: np.ndarray, observed: np.ndarray, is_valid: np.ndarray) -> Arrays:
    """Return the sums that do not depend on a cell's position. Cells with no rain add only to counts."""
    member_count = len(members)
    cell_count = np.count_nonzero(is_valid)
    rain_indices = np.flatnonzero(is_valid & (members.any(0) | (observed > 0)))
    member_mm = members.reshape(member_count, -1).take(rain_indices, 1)
    observed_mm = observed.take(rain_indices)
    errors_mm = member_mm - observed_mm
    weights = np.full(member_count, 1 / member_count)
    is_member_wet = is_wet(member_mm)
    is_observed_wet = is_wet(observed_mm)

    sums_over_members = {
        "rain": member_mm.sum(dtype=float),
        "squares": np.square(member_mm).sum(dtype=float),
        "products": (member_mm * observed_mm).sum(dtype=float),
        "absolute": abs(errors_mm).sum(dtype=float),
        "squared": np.square(errors_mm).sum(dtype=float),
        "wet": np.count_nonzero(is_member_wet),
        "depths": _count_depths(member_mm, int(member_count * cell_count)),
        "errors": np.histogram(errors_mm[is_member_wet | is_observed_wet], ERROR_EDGES_MM)[0],
    }
    statistics = {key: np.asarray(value / member_count) for key, value in sums_over_members.items()}
    _, fair_crps = compute_crps(member_mm, observed_mm, weights)
    statistics["cells"] = np.array(cell_count)
    statistics["crps"] = fair_crps.sum(dtype=float)
    if member_count == 1:
        return statistics

    # Radar rounds drizzle to zero, so all values below the wet threshold are ranked as ties.
    wet_indices = np.flatnonzero(is_member_wet.any(0) | is_observed_wet)
    sample = wet_indices[:: len(wet_indices) // _MAX_RANKED_CELLS + 1]
    histograms = compute_rank_histogram(
        member_mm[:, sample] * is_member_wet[:, sample],
        observed_mm[sample] * is_observed_wet[sample],
        weights,
    )
    statistics["ranks"] = histograms.sum(0) * len(wet_indices) / max(len(sample), 1)
    # With this factor, the variance of a calibrated ensemble of any size equals its mean's squared error.
    statistics["variance"] = member_mm.var(0, ddof=1).sum(dtype=float) * (member_count + 1) / member_count
    statistics["mean_squared"] = np.square(errors_mm.mean(0)).sum(dtype=float)
    return statistics


def _count_depths(depths_mm: np.ndarray, total_count: int) -> np.ndarray:
    """Count `depths_mm` in the bins of `DEPTH_EDGES_MM`. The first bin takes the rest of `total_count`."""
    min_depth_mm = DEPTH_EDGES_MM[0]
    bin_count = len(DEPTH_EDGES_MM) - 1
    bin_positions = np.log(depths_mm[depths_mm >= min_depth_mm] / min_depth_mm) / np.log(_DEPTH_BIN_RATIO)
    counts = np.bincount(bin_positions.astype(int).clip(max=bin_count - 1), minlength=bin_count)
    return np.append(total_count - counts.sum(), counts)
