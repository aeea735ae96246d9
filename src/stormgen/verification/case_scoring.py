"""Score the ensembles of one case."""

import numpy as np
import xarray as xr

from stormgen.rainfall import BasinWeights
from stormgen.verification.arrays import Arrays, pad_to_hours
from stormgen.verification.cases import MAX_CACHED_VALUES
from stormgen.verification.ensembles import (
    FSS_SCALES_KM,
    RANK_BIN_COUNT,
    compute_crps,
    compute_exceedance_fractions,
    compute_fss_terms,
    compute_rank_histogram,
)
from stormgen.verification.flood_storm_measures import score_masked_storms
from stormgen.verification.storm_metrics import StormAnalyzer


class CaseScorer:
    """Scores ensembles against one case's `observed` rain (time, y, x; mm), on the cells in `is_valid`."""

    def __init__(
        self,
        observed: np.ndarray,
        is_valid: np.ndarray,
        analyzer: StormAnalyzer,
        basin_weights: BasinWeights | None,
    ) -> None:
        self.is_valid = is_valid
        self.analyzer = analyzer
        self.basin_weights = basin_weights
        self.observed = self.mask_fields(observed)
        self._observed_square_totals = analyzer.compute_square_totals(self.observed)
        self._fss_window_cells = [max(round(km / analyzer.grid.cell_km), 1) for km in FSS_SCALES_KM]
        self._observed_fractions = [
            compute_exceedance_fractions(self.observed, window_cells)
            for window_cells in self._fss_window_cells
        ]

    def mask_fields(self, fields: np.ndarray) -> np.ndarray:
        """Truncate `fields` to the scored hours, and set the cells that are not scored to NaN."""
        return np.where(self.is_valid, fields[: len(self.is_valid)], np.nan)

    def measure_storm(self, fields: np.ndarray) -> Arrays:
        """Return the metrics of masked `fields`, with `basin_mm`, the hourly basin mean (NaN if no basin)."""
        basin_mm = np.empty(0)
        basin = self.basin_weights
        if basin is not None:
            basin_mm = basin.compute_mean(fields[:, basin.rows, basin.columns])[:, 0]
        return self.analyzer.measure_storm(fields) | {"basin_mm": pad_to_hours(basin_mm, self.analyzer.hours)}

    def score_ensemble(self, members: xr.Variable, weights: np.ndarray) -> tuple[list[Arrays], Arrays]:
        """Return the metrics of each of `members` (member, time, y, x), and the scores of the ensemble."""
        member_metrics = []
        square_totals = []
        fss_terms = np.zeros((len(self.observed), len(FSS_SCALES_KM), 2))
        for member, weight in zip(members, weights, strict=True):
            fields = self.mask_fields(member.values)
            member_metrics.append(self.measure_storm(fields))
            square_totals.append(self.analyzer.compute_square_totals(fields))
            for scale_index, window_cells in enumerate(self._fss_window_cells):
                fractions = compute_exceedance_fractions(fields, window_cells)
                observed_fractions = self._observed_fractions[scale_index]
                fss_terms[:, scale_index] += weight * compute_fss_terms(fractions, observed_fractions)
        masked_members = (self.mask_fields(member.values) for member in members)
        measures = score_masked_storms(masked_members, self.observed, self.analyzer.grid.cell_km, weights)
        ensemble_scores = {
            "flood_storm_measures": np.array(list(measures.values())),
            "crps": pad_to_hours(self._compute_hourly_crps(members, weights), self.analyzer.hours),
            "fss": pad_to_hours(fss_terms, self.analyzer.hours),
            **self._score_squares(square_totals, weights),
        }
        return member_metrics, ensemble_scores

    def _compute_hourly_crps(self, members: xr.Variable, weights: np.ndarray) -> np.ndarray:
        """Return the mean over cells of the plain and the fair CRPS: (time, 2)."""
        scores = np.empty((len(self.observed), 2))
        chunk_hours = max(MAX_CACHED_VALUES // members[:, 0].size, 1)
        for hour, (observed, is_valid) in enumerate(zip(self.observed, self.is_valid, strict=True)):
            if hour % chunk_hours == 0:
                chunk = members[:, hour : hour + chunk_hours].values
            fields = chunk[:, hour % chunk_hours].reshape(len(weights), -1)
            # A cell that is dry in the observation and in every member scores 0.
            has_rain = fields.any(0) | (observed.ravel() != 0)
            cell_indices = np.flatnonzero(is_valid.ravel() & has_rain)
            crps_forms = compute_crps(fields.take(cell_indices, 1), observed.take(cell_indices), weights)
            scores[hour] = np.sum(crps_forms, 1, dtype=float) / np.count_nonzero(is_valid)
        return scores

    def _score_squares(self, member_totals: list[list[np.ndarray]], weights: np.ndarray) -> Arrays:
        """Compare the members' totals over squares with the observed totals.

        Both results start with the axes (square size, duration). `square_totals` continues with (mean or
        wettest square, members or observed), and `square_ranks` with the bins of the rank histogram.
        """
        shape = len(self._observed_square_totals), len(self.analyzer.durations_h)
        square_totals = np.full((*shape, 2, 2), np.nan)
        square_ranks = np.full((*shape, RANK_BIN_COUNT), np.nan)
        storms = [*member_totals, self._observed_square_totals]
        for size_index, duration_index in np.ndindex(shape):
            # The axes are (storm, square), and the observed storm is the last.
            totals = np.array([storm[size_index][duration_index] for storm in storms])
            totals = totals[:, np.isfinite(totals[-1])]
            if totals.size:
                mean_and_max = np.stack([totals.mean(1), totals.max(1)])
                ensemble_mean = mean_and_max[:, :-1] @ weights
                square_totals[size_index, duration_index] = np.stack([ensemble_mean, mean_and_max[:, -1]], -1)
            wet_totals = totals[:, totals.any(0)]
            if wet_totals.size:
                histograms = compute_rank_histogram(wet_totals[:-1], wet_totals[-1], weights)
                square_ranks[size_index, duration_index] = histograms.mean(0)
        return {"square_totals": square_totals, "square_ranks": square_ranks}
