"""Forecast exceedance probabilities by analogs, from a catalog and a basin, and score them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.analogs.basin_cells import BasinCells, locate_basins
from stormgen.analogs.cases import select_current_cases, select_split_cases
from stormgen.analogs.detection import (
    Interval,
    detect_generated_storms,
    detect_record_storms,
    select_usable_members,
)
from stormgen.analogs.forecasts import read_nbm_forecast
from stormgen.analogs.library import GENERATED, OBSERVED, TRANSPOSED, StormLibrary
from stormgen.analogs.probabilities import LOCAL_ARM, build_ensembles, score_case, split_library_by_arm
from stormgen.analogs.result import AnalogResult
from stormgen.analogs.scores import assign_clusters, build_score_tables
from stormgen.analogs.settings import AnalogSettings
from stormgen.catalog import Catalog, open_catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.plurals import format_count
from stormgen.rainfall import Grid
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.rainfall.record import find_true_runs, format_time
from stormgen.readers.nbm import NbmArchive
from stormgen.runtime import PathLike, Progress

MIN_RELIABLE_CLUSTER_COUNT = 20


class _CaseResult(NamedTuple):
    """One case's rows of three tables, and its probabilities by cell."""

    case: pd.DataFrame
    probabilities: pd.DataFrame
    analogs: pd.DataFrame
    cells: xr.Dataset


def find_analogs(
    catalog: Catalog | PathLike,
    basin: BasinLike,
    *,
    split: str | None = None,
    rain: xr.DataArray | None = None,
    at: Any = None,
    generated: xr.DataArray | None = None,
    nbm: NbmArchive | None = None,
    settings: AnalogSettings | None = None,
    progress: Progress | None = None,
) -> AnalogResult:
    """Estimate, six hours into a storm, the probability that its 24-hour total exceeds each threshold.

    Analogs are retrieved from the basin's observed storms, from those plus transposed storms, and from those
    plus any generated storms. A storm with missing rain is neither a case nor an analog.

    Parameters
    ----------
    catalog : Catalog or path
        A catalog of a continuous hourly record.
    basin : Basin, path or shapely geometry
        The basin, or several named sub-basins. Probabilities are computed for each cell.
    split : {"validation", "test"}, optional
        Score every storm of this split, with analogs from the training split. The default is "test", unless
        `rain` or `at` is given.
    rain : xarray.DataArray, optional
        Hourly rain in mm that contains one storm to forecast; by default, the catalog's. Its analogs come
        from all earlier hours of the catalog.
    at : str or datetime, optional
        The end of that storm's sixth hour, in UTC; by default, the last time of `rain`.
    generated : xarray.DataArray, optional
        A storm set from `augment`, of at least 30 hours, that supplies further analogs.
    nbm : NbmArchive, optional
        Forecasts from `open_nbm`. Probabilities are then computed on NBM's cells, and compared with NBM's.
    settings : AnalogSettings, optional
        The thresholds in mm, and the retrieval options.
    progress : callable, optional
        Called as `progress(done, total, note="")`.

    Returns
    -------
    AnalogResult
        `tables` has the cases, probabilities and analogs, and for a split also the Brier scores.

    Raises
    ------
    StormGenError
        If there is no storm to forecast, or no earlier observed storm on a basin.

    Notes
    -----
    An arm with no analogs takes the probabilities of "opening+climatology". Generated members that continue
    rain after the training period are omitted, and their weights are not used.

    An NBM forecast is not used if it is missing over the basin, if its probabilities rise with the threshold
    by over one point, or if two messages for one threshold disagree. Depths are mapped to NBM's cells both
    conservatively and by nearest cell. A change in agreement is "insensitive" to that mapping if, in the
    estimate and in 90% of resamples, it is within ±0.0025 under both mappings, or has one sign and differs
    by less than the larger of 0.0025 and the conservative change.

    Examples
    --------
    >>> scores = stormgen.find_analogs("catalog", "basin.shp")
    >>> scores.tables["brier"]
    >>> stormgen.find_analogs("catalog", "basin.shp", at="2017-08-26T06:00")
    """
    if not isinstance(catalog, Catalog):
        catalog = open_catalog(catalog)
    settings = settings or AnalogSettings()
    is_single_storm = rain is not None or at is not None
    if catalog.selected:
        raise StormGenError(
            f"{catalog.path} contains selected storms, which overstate every probability; "
            "give a catalog of a continuous record."
        )
    if is_single_storm and split:
        raise StormGenError(
            t"{Parameter('split')} scores many storms, and {Parameter('rain')} or {Parameter('at')} selects "
            t"one; omit one of them."
        )

    all_basins = locate_basins(as_basin(basin), Grid.from_rain(catalog.rain), nbm.grid if nbm else None)
    times = catalog.rain["time"].values
    if is_single_storm:
        all_cases = select_current_cases(catalog, rain, at, all_basins)
        onset = next(cases for cases in all_cases if len(cases)).table["onset"].to_numpy()[0]
        intervals = find_true_runs(catalog.rain["present"].values & (times <= onset))
    else:
        all_cases = select_split_cases(catalog, split or "test", all_basins, settings, progress)
        intervals = catalog.runs("train")
    if not intervals:
        raise StormGenError(f"{catalog.path} has no rain from before the storm; catalog an earlier record.")
    first_time = times[intervals[0][0]]
    last_time = times[intervals[-1][1] - 1]
    notes = [f"Analogs come from {format_time(first_time)} to {format_time(last_time)}."]

    cases_by_basin = {cells: cases for cells, cases in zip(all_basins, all_cases, strict=True) if len(cases)}
    skipped_names = [cells.name for cells in all_basins if cells not in cases_by_basin]
    if skipped_names:
        notes.append(f"No storm to forecast on: {', '.join(skipped_names)}.")
    libraries, library_notes = _build_libraries(
        catalog, intervals, list(cases_by_basin), generated, settings, progress
    )
    added_origins = [TRANSPOSED] if settings.candidates else []
    if generated is not None:
        added_origins.append(GENERATED)

    case_count = sum(map(len, cases_by_basin.values()))
    case_results: list[_CaseResult] = []
    for basin_cells, cases in cases_by_basin.items():
        arm_libraries = split_library_by_arm(libraries[basin_cells], added_origins)
        for row in range(len(cases)):
            case = cases[np.array([row])]
            case_results.append(
                _evaluate_case(len(case_results), case, arm_libraries, basin_cells, nbm, settings)
            )
            if progress:
                progress(len(case_results), case_count, "retrieving analogs")

    tables = _concatenate_case_tables(case_results)
    tables["candidates"] = _count_candidates(libraries, [OBSERVED, *added_origins])
    if not is_single_storm:
        tables |= build_score_tables(tables["probabilities"], settings.seed)
    notes += library_notes
    if nbm:
        notes += nbm.notes
    notes += _describe_limitations(tables, settings)
    return AnalogResult(tables, xr.concat([result.cells for result in case_results], "cell"), settings, notes)


def _build_libraries(
    catalog: Catalog,
    intervals: Sequence[Interval],
    basins: Sequence[BasinCells],
    generated: xr.DataArray | None,
    settings: AnalogSettings,
    progress: Progress | None,
) -> tuple[dict[BasinCells, StormLibrary], list[str]]:
    """Return each basin's candidate storms of all origins, and notes about any that were excluded."""
    last_time = catalog.rain["time"].values[intervals[-1][1] - 1]
    # The generated set is validated first, because the search of the record is slow.
    members = None if generated is None else select_usable_members(generated, catalog.cell_km, last_time)
    record_libraries = detect_record_storms(
        catalog, intervals, basins, settings, transpose=True, progress=progress
    )
    libraries = dict(zip(basins, record_libraries, strict=True))
    for basin, library in libraries.items():
        if not len(library.filter_by_origin(OBSERVED).filter_by_opening(settings.least_opening_mm)):
            raise StormGenError(
                f"{catalog.path} has no completely observed storm on {basin.name} up to "
                f"{format_time(last_time)}; give a longer record, or omit that basin."
            )
    if generated is None or members is None:
        return libraries, []

    generated_libraries = detect_generated_storms(generated, members, basins, settings, progress)
    for basin, generated_library in zip(basins, generated_libraries, strict=True):
        libraries[basin] = StormLibrary.concatenate([libraries[basin], generated_library])
    excluded_count = len(generated) - len(members)
    if not excluded_count:
        return libraries, []
    note = f"{excluded_count:,} of {len(generated):,} generated members continue later rain and are excluded."
    return libraries, [note]


def _evaluate_case(
    case_index: int,
    case: StormLibrary,
    arm_libraries: Mapping[str, StormLibrary],
    basin: BasinCells,
    nbm: NbmArchive | None,
    settings: AnalogSettings,
) -> _CaseResult:
    onset = case.table["onset"].iloc[0]
    case_columns = {
        "case": case_index,
        "basin": basin.name,
        "onset": onset,
        "opening_mm": case.opening_mm,
        "depth_mm": case.total_cell_mm @ basin.source_weights,
    }
    nbm_probabilities = None
    if nbm:
        nbm_probabilities, nbm_columns = read_nbm_forecast(
            nbm, onset, basin, np.array(settings.thresholds_mm)
        )
        case_columns |= nbm_columns
    ensembles, analogs = build_ensembles(case, arm_libraries, basin, settings)
    probabilities, cells = score_case(case, ensembles, nbm_probabilities, basin, settings)
    return _CaseResult(
        case=pd.DataFrame(case_columns),
        probabilities=probabilities.assign(case=case_index),
        analogs=analogs.assign(case=case_index).set_index(["case", "arm"]).reset_index(),
        cells=cells.assign_coords(case=("cell", np.full(cells.sizes["cell"], case_index))),
    )


def _concatenate_case_tables(results: Sequence[_CaseResult]) -> dict[str, pd.DataFrame]:
    cases = pd.concat([result.case for result in results], ignore_index=True)
    cases.insert(2, "cluster", assign_clusters(cases["onset"].to_numpy()))
    probabilities = pd.concat([result.probabilities for result in results], ignore_index=True)
    return {
        "cases": cases,
        "probabilities": cases[["case", "basin", "cluster", "onset"]].merge(probabilities),
        "analogs": pd.concat([result.analogs for result in results], ignore_index=True),
    }


def _count_candidates(libraries: Mapping[BasinCells, StormLibrary], origins: Sequence[str]) -> pd.DataFrame:
    rows = []
    for basin, library in libraries.items():
        counts = {origin: (library.table["origin"] == origin).sum() for origin in origins}
        rows.append({"basin": basin.name, **counts})
    return pd.DataFrame(rows)


def _describe_limitations(tables: Mapping[str, pd.DataFrame], settings: AnalogSettings) -> Iterator[str]:
    cases = tables["cases"]
    if "brier" in tables:
        cluster_count = cases["cluster"].nunique()
        note = f"{format_count(len(cases), 'case')} in {cluster_count:,} clusters of storms"
        if cluster_count < MIN_RELIABLE_CLUSTER_COUNT:
            note += ", too few for reliable confidence intervals"
        yield f"{note}."
    for arm, rows in tables["probabilities"].groupby("arm", sort=False):
        analog_counts = rows.groupby("case")["analogs"].first()
        short_case_count = (analog_counts < settings.analogs).sum()
        if not (str(arm).startswith(OBSERVED) and short_case_count):
            continue
        note = (
            f"{arm}: {short_case_count:,} cases have under {settings.analogs} analogs "
            f"(median {analog_counts.median():g})"
        )
        empty_case_count = (analog_counts == 0).sum()
        if empty_case_count:
            note += f"; {empty_case_count:,} have none, and use {LOCAL_ARM}"
        yield f"{note}."
    if "nbm" in cases:
        statuses = [f"{count:,} {status}" for status, count in cases["nbm"].value_counts().items()]
        yield f"NBM, in cases: {'; '.join(statuses)}."
