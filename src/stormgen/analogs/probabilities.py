"""Compute one case's exceedance probabilities from each arm, and score them.

An arm is one forecast method under comparison: retrieval from one library, a baseline, or NBM.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.analogs.basin_cells import BasinCells
from stormgen.analogs.library import OBSERVED, TRANSPOSED, StormLibrary
from stormgen.analogs.retrieval import retrieve_analogs
from stormgen.analogs.settings import AnalogSettings
from stormgen.extremes.bootstrap import draw_cluster_weights

NBM_ARM = "nbm"
CLIMATOLOGY_ARM = "climatology"
LOCAL_ARM = "opening+climatology"
REGIONAL_ARM = "opening+regional"
GROUP_RESAMPLE_COUNT = 500
CONFIDENCE_QUANTILES = (0.025, 0.975)


class ArmEnsemble(NamedTuple):
    """Equally likely 24-hour totals (storm, source cell). Analogs also have weather group indices."""

    totals_mm: np.ndarray
    group_indices: np.ndarray | None = None


class _ArmForecast(NamedTuple):
    """`probabilities` (1 + resample of weather groups, threshold, target cell), and other table columns."""

    name: str
    probabilities: np.ndarray
    columns: dict[str, object]


def split_library_by_arm(library: StormLibrary, added_origins: Sequence[str]) -> dict[str, StormLibrary]:
    """Return the library of each retrieval arm: the observed storms alone, and with each added origin."""
    libraries = {OBSERVED: library.filter_by_origin(OBSERVED)}
    for origin in added_origins:
        libraries[f"{OBSERVED}+{origin}"] = library.filter_by_origin(OBSERVED, origin)
    return libraries


def build_ensembles(
    case: StormLibrary, libraries: Mapping[str, StormLibrary], basin: BasinCells, settings: AnalogSettings
) -> tuple[dict[str, ArmEnsemble], pd.DataFrame]:
    """Return each arm's ensemble for the one storm in `case`, and a table of the analogs.

    An analog's total is the case's own first six hours plus the analog's next 18, including any later storms.
    The baselines use no retrieval. A library with no analog of the case falls back to `LOCAL_ARM`.
    """
    (case_opening_mm,) = case.opening_cell_mm
    local_storms = libraries[OBSERVED].filter_by_opening(settings.least_opening_mm)
    baselines = {
        CLIMATOLOGY_ARM: ArmEnsemble(local_storms.total_cell_mm),
        LOCAL_ARM: ArmEnsemble(case_opening_mm + local_storms.later_cell_mm),
    }
    regional_library = libraries.get(f"{OBSERVED}+{TRANSPOSED}")
    if regional_library is not None:
        regional_storms = regional_library.filter_by_opening(settings.least_opening_mm)
        baselines[REGIONAL_ARM] = ArmEnsemble(case_opening_mm + regional_storms.later_cell_mm)

    ensembles = {}
    analog_tables = []
    for arm, library in libraries.items():
        indices, distances = retrieve_analogs(case.hyetographs[0], library, basin.width_cells, settings)
        analogs = library[indices]
        if len(analogs):
            group_indices, _ = pd.factorize(analogs.table["group"])
            ensembles[arm] = ArmEnsemble(case_opening_mm + analogs.later_cell_mm, group_indices)
        else:
            ensembles[arm] = baselines[LOCAL_ARM]
        later_mm = analogs.later_cell_mm @ basin.source_weights
        analog_tables.append(
            analogs.table.assign(
                arm=arm, distance=distances, opening_mm=analogs.opening_mm, later_mm=later_mm
            )
        )
    return ensembles | baselines, pd.concat(analog_tables)


def score_case(
    case: StormLibrary,
    ensembles: Mapping[str, ArmEnsemble],
    nbm_probabilities: np.ndarray | None,
    basin: BasinCells,
    settings: AnalogSettings,
) -> tuple[pd.DataFrame, xr.Dataset]:
    """Return a row for each mapping, arm and threshold, and each cell's probabilities under the main mapping.

    Depths are regridded before they are compared with a threshold, and differences are squared before they
    are averaged (equation S17). Scores are NaN where the observed total or `nbm_probabilities` (threshold,
    target cell) is missing.
    """
    thresholds_mm = np.array(settings.thresholds_mm)
    observed_mm_by_mapping = {
        mapping: matrix @ case.total_cell_mm[0] for mapping, matrix in basin.mappings.items()
    }
    main_mapping = next(iter(basin.mappings))
    tables = []
    cell_probabilities = {}
    for mapping, observed_mm in observed_mm_by_mapping.items():
        outcomes = _detect_exceedances(observed_mm[None], thresholds_mm)[0].astype(float)
        if np.isnan(observed_mm).any():
            outcomes[:] = np.nan
        for forecast in _iterate_forecasts(ensembles, nbm_probabilities, basin, mapping, settings):
            measures = {
                "probability": forecast.probabilities,
                "brier": (forecast.probabilities - outcomes) ** 2,
            }
            if nbm_probabilities is not None and forecast.name != NBM_ARM:
                measures["nbm_difference"] = (forecast.probabilities - nbm_probabilities) ** 2
            columns = {
                "mapping": mapping,
                "arm": forecast.name,
                "threshold_mm": thresholds_mm,
                **_average_over_cells(measures, basin.target_weights),
                **forecast.columns,
                "share_exceeded": outcomes @ basin.target_weights,
            }
            tables.append(pd.DataFrame(columns))
            if mapping == main_mapping:
                cell_probabilities[forecast.name] = forecast.probabilities[0].astype(np.float32)

    cells = xr.Dataset(
        {
            "depth_mm": ("cell", observed_mm_by_mapping[main_mapping]),
            "probability": (("arm", "threshold_mm", "cell"), np.stack(list(cell_probabilities.values()))),
        },
        coords={
            "arm": list(cell_probabilities),
            "threshold_mm": thresholds_mm,
            "lon": ("cell", basin.lon),
            "lat": ("cell", basin.lat),
            "weight": ("cell", basin.target_weights),
        },
    )
    return pd.concat(tables), cells


def _average_over_cells(measures: Mapping[str, np.ndarray], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return the basin mean of each measure by threshold, with confidence limits if it has resamples."""
    columns = {}
    for name, values in measures.items():
        means = values @ weights
        columns[name] = means[0]
        if len(means) > 1:
            columns[f"{name}_lower"], columns[f"{name}_upper"] = np.quantile(
                means[1:], CONFIDENCE_QUANTILES, 0
            )
    return columns


def _iterate_forecasts(
    ensembles: Mapping[str, ArmEnsemble],
    nbm_probabilities: np.ndarray | None,
    basin: BasinCells,
    mapping: str,
    settings: AnalogSettings,
) -> Iterator[_ArmForecast]:
    thresholds_mm = np.array(settings.thresholds_mm)
    for arm, (totals_mm, group_indices) in ensembles.items():
        exceedances = _detect_exceedances(totals_mm @ basin.mappings[mapping].T, thresholds_mm)
        analog_count = 0 if group_indices is None else len(group_indices)
        group_count = 0 if group_indices is None else group_indices.max() + 1
        if group_count > 1:
            weights = draw_cluster_weights(group_count, settings.seed, GROUP_RESAMPLE_COUNT)[:, group_indices]
            probabilities = np.tensordot(weights, exceedances, 1) / weights.sum(1)[:, None, None]
        else:
            probabilities = exceedances.mean(0)[None]
        basin_exceedances = _detect_exceedances(totals_mm @ basin.source_weights[:, None], thresholds_mm)
        columns = {
            "basin_mean_probability": basin_exceedances.mean(0)[:, 0],
            "analogs": analog_count,
            "groups": group_count,
        }
        yield _ArmForecast(arm, probabilities, columns)
    if nbm_probabilities is not None:
        yield _ArmForecast(NBM_ARM, nbm_probabilities[None], {"analogs": 0, "groups": 0})


def _detect_exceedances(depths_mm: np.ndarray, thresholds_mm: np.ndarray) -> np.ndarray:
    """Return (storm, threshold, cell). A depth within rounding error of a threshold does not exceed it."""
    return depths_mm[:, None] > thresholds_mm[:, None] * (1 + 1e-6)
