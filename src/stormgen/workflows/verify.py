"""Verify storm sets, or corrected and downscaled rain, against observed rain."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from stormgen.catalog import Catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.plotting.populations import Boundary
from stormgen.rainfall import Basin, Grid, as_rain, get_source_files
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.rainfall.record import format_time, is_enhanced
from stormgen.report.enhanced import write_enhanced_report
from stormgen.report.verification import write_verification_report
from stormgen.runtime import PathLike, Progress, write_csv, write_directory_atomically
from stormgen.runtime.display import Displayable, DisplayParts, plot
from stormgen.verification.bootstrap import MIN_CLUSTER_COUNT
from stormgen.verification.cases import OBSERVED, GroupedStormSet
from stormgen.verification.enhanced_scoring import score_enhanced_rain
from stormgen.verification.enhanced_tables import build_enhanced_tables
from stormgen.verification.example import build_example_case
from stormgen.verification.largest_storms import analyze_largest_storms
from stormgen.verification.novelty import TrainingRecord
from stormgen.verification.observations import Observations, as_hourly_record
from stormgen.verification.scoring import score_storm_sets
from stormgen.verification.tables import Tables, build_tables
from stormgen.workflows.enhanced_inputs import align_enhanced_inputs


@dataclass(frozen=True, repr=False)
class Verification(Displayable):
    """The result of `verify`.

    Attributes
    ----------
    tables : dict of str to pandas.DataFrame
        The tables by name. "summary" has the columns set, measure, estimate, lower and upper, where the last
        two are 90% confidence limits.
    notes : list of str
        What was scored and what was excluded.
    clusters : int
        The number of independent groups of cases, or blocks of time, that the confidence intervals resample.
    """

    tables: dict[str, pd.DataFrame] = field(repr=False)
    notes: list[str]
    clusters: int

    plot = plot

    def get_display_parts(self) -> DisplayParts:
        return [self.tables["summary"], *self.notes]

    def __str__(self) -> str:
        summary = self.tables["summary"].to_string(index=False, na_rep="", float_format="{:.3g}".format)
        return "\n".join([summary, *self.notes])


def verify(
    storms: xr.DataArray | Mapping[str, xr.DataArray],
    against: xr.DataArray | Catalog,
    *,
    out: PathLike | None = None,
    training: xr.DataArray | Catalog | None = None,
    basin: BasinLike | None = None,
    boundary: tuple[ArrayLike, ArrayLike] | None = None,
    given: xr.DataArray | None = None,
    rainfarm: bool = False,
    progress: Progress | None = None,
) -> Verification:
    """Score storm sets, or corrected or downscaled rain, against observed rain of the same hours and area.

    Only the cases, hours and cells that have data in every set and in `against` are scored. Rain from
    `correct` or `downscale`, and any rain for which `given` is supplied, is scored as one long record with
    the measures of that task; `training`, `basin` and `boundary` do not apply to it.

    Parameters
    ----------
    storms : xarray.DataArray or mapping of str to xarray.DataArray
        Hourly rain (member, time, y, x) in mm. In a mapping, the first set is under test and the others are
        baselines on the same cases. No set may be named "observed".
    against : xarray.DataArray or Catalog
        The observed hourly record. A catalog's excluded episodes count as missing.
    out : path, optional
        A directory that receives each table as CSV, the figures and `report.html`.
    training : xarray.DataArray or Catalog, optional
        The rain against which novelty is measured: a catalog's train split, or a whole record. The default is
        `against` if that is a catalog.
    basin : Basin, path or shapely geometry, optional
        One polygon. Basin totals are added for the cases whose tile contains it.
    boundary : (array-like, array-like), optional
        The line beyond which storms were withheld from training, as spans in hours and peaks in mm/h. It adds
        the withheld-tail figure.
    given : xarray.DataArray, optional
        The satellite or coarse rain from which `storms` was made. Baselines are computed from it.
    rainfarm : bool, default False
        Whether to add RainFARM to those baselines. It requires the `steps` extra.
    progress : callable, optional
        Called with the number of completed steps and the total.

    Returns
    -------
    Verification
        The `tables`, `notes` on what was scored, and the number of bootstrap `clusters`.

    Raises
    ------
    StormGenError
        If the rain is not hourly, or the sets and `against` have no hours and cells in common.

    Notes
    -----
    A case is the members that share `history_end`, `x_offset` and `y_offset`. Cases count equally, and
    members count by their `weight`. Besides `summary`, a verification of storms has these tables:

    - `cases`, `members`: the descriptors, severity, novelty and nearest observed storm of each.
    - `controls`: each descriptor over its requested value.
    - `crps`: plain and fair CRPS by hour.
    - `spectra`, `spectra_ratio`: the variance of √rain in rings that are half an octave wide.
    - `coverage`, `classes`: counterparts by severity and tolerance, and median properties by class.
    - `fss`: fractions skill at 2 mm/h, in squares of about 8 and 32 km.
    - `error_trends`: the slope of each error after hour 3, in percent of its 95th percentile per hour.
    - `ending`: the mean absolute error in the first storm's last hour, which is a lower bound.
    - `basin`: the observed basin depth beside the members' 10th, 50th and 90th percentiles.
    - `ranks`: rank histograms of depth, span and peak, which are flat for a calibrated ensemble.
    - `square_bias`, `square_ranks`: the wettest 1, 6 and 24 hours over about 100, 1,000 and 10,000 km².
    - `correlation`, `motion`: correlation at lags of 1 to 6 hours, and mean speed and velocity.

    Corrected or downscaled rain has `errors`, `spectra`, `spectra_ratio`, `extremes`, `correlation` and
    `ranks`. For the `water_error` of a chain, `given` must be the corrected rain.

    Examples
    --------
    >>> sets = {"model": stormgen.open_rain("model.nc"), "transposed": stormgen.open_rain("transposed.nc")}
    >>> result = stormgen.verify(sets, stormgen.open_catalog("catalog"), out="check")
    >>> result.tables["summary"]
    """
    named_sets = storms if isinstance(storms, Mapping) else {"storms": storms}
    sets = {str(name): rain for name, rain in named_sets.items()}
    if not sets or OBSERVED in sets:
        raise StormGenError(f"verify needs one or more storm sets, none of them named '{OBSERVED}'.")

    primary = next(iter(sets.values()))
    if given is not None or rainfarm or is_enhanced(primary):
        for name, value in {"training": training, "basin": basin, "boundary": boundary}.items():
            if value is not None:
                raise StormGenError(
                    t"{Parameter(name)} is for storm sets, not for corrected or downscaled rain; omit it."
                )
        return _verify_enhanced_rain(sets, against, given, rainfarm, out, progress)

    if training is None and isinstance(against, Catalog):
        training = against
    return _verify_storm_sets(
        sets,
        against,
        training,
        basin=None if basin is None else as_basin(basin),
        boundary=None if boundary is None else _parse_boundary(boundary),
        out=out,
        progress=progress,
    )


def _verify_storm_sets(
    sets: Mapping[str, xr.DataArray],
    against: xr.DataArray | Catalog,
    training: xr.DataArray | Catalog | None,
    basin: Basin | None,
    boundary: Boundary | None,
    out: PathLike | None,
    progress: Progress | None,
) -> Verification:
    storm_sets = [GroupedStormSet(name, storms) for name, storms in sets.items()]
    observations = Observations(against)
    training_record = None if training is None else TrainingRecord.from_source(training)
    input_paths = _get_input_paths(*sets.values(), against, training)
    if basin is not None:
        input_paths.append(Path(basin.label))

    with _open_output_directory(out, input_paths) as output_directory:
        scores = score_storm_sets(storm_sets, observations, training_record, basin, progress)
        largest_storms = analyze_largest_storms(scores, storm_sets, observations)
        tables = build_tables(scores, largest_storms)
        if output_directory is not None:
            _write_tables(tables, output_directory)
            example = build_example_case(scores, storm_sets, observations)
            write_verification_report(
                output_directory, scores, tables, example, largest_storms, basin, boundary
            )
    return Verification(tables, scores.notes, scores.bootstrap.cluster_count)


def _verify_enhanced_rain(
    sets: Mapping[str, xr.DataArray],
    against: xr.DataArray | Catalog,
    given: xr.DataArray | None,
    rainfarm: bool,
    out: PathLike | None,
    progress: Progress | None,
) -> Verification:
    radar = as_hourly_record(against, "against")
    sets = {name: as_rain(rain) for name, rain in sets.items()}
    if given is not None:
        given = as_rain(given)

    with _open_output_directory(out, _get_input_paths(*sets.values(), against, given)) as output_directory:
        inputs = align_enhanced_inputs(sets, radar, given, rainfarm)
        sums, wettest_tile = score_enhanced_rain(inputs.sets, inputs.observed, inputs.coarse, progress)
        if wettest_tile is None:
            raise StormGenError(
                "No cell has data in the same hour in every record; inspect each with `stormgen info`."
            )
        cell_counts = sums[OBSERVED]["cells"]
        block_count = int(np.count_nonzero(cell_counts))
        notes = [
            _describe_scored_extent(inputs.observed, cell_counts.sum()),
            _describe_blocks(block_count),
            *inputs.notes,
        ]
        tables = build_enhanced_tables(sums, Grid.from_rain(inputs.observed).cell_km)
        if output_directory is not None:
            _write_tables(tables, output_directory)
            member_counts = {name: rain.sizes.get("member", 1) for name, rain in inputs.sets.items()}
            write_enhanced_report(output_directory, tables, member_counts, wettest_tile, notes)
    return Verification(tables, notes, block_count)


def _describe_scored_extent(observed: xr.DataArray, scored_value_count: float) -> str:
    times = observed["time"].values
    return (
        f"Scored {format_time(times[0])} to {format_time(times[-1])} on {Grid.from_rain(observed)}, where "
        f"{scored_value_count / observed.size:.1%} of values have data in every set and the radar."
    )


def _describe_blocks(block_count: int) -> str:
    noun = "block" if block_count == 1 else "blocks"
    caveat = ", too few for them to be reliable" if block_count < MIN_CLUSTER_COUNT else ""
    return f"Confidence intervals resample {block_count} {noun} of time{caveat}."


def _open_output_directory(
    out: PathLike | None, input_paths: list[Path]
) -> AbstractContextManager[Path | None]:
    return nullcontext() if out is None else write_directory_atomically(out, input_paths)


def _get_input_paths(*sources: xr.DataArray | Catalog | None) -> list[Path]:
    """Return the files and directories behind `sources`, which the output must not replace."""
    paths = []
    for source in sources:
        if isinstance(source, Catalog):
            paths.append(source.path)
        elif source is not None:
            paths.extend(get_source_files(source))
    return paths


def _write_tables(tables: Tables, output_directory: Path) -> None:
    for name, table in tables.items():
        write_csv(table, output_directory / f"{name}.csv")


def _parse_boundary(boundary: tuple[ArrayLike, ArrayLike]) -> Boundary:
    try:
        spans_h, peaks_mm_h = np.array(boundary, float)
    except (TypeError, ValueError) as error:
        raise StormGenError(
            t"{Parameter('boundary')} is not a line; expected (spans, peaks) of equal length."
        ) from error
    return np.ravel(spans_h), np.ravel(peaks_mm_h)
