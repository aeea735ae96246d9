"""Select transposed storms over the basin, as storm sets for a flood model."""

from pathlib import Path

import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.return_curve import convert_rates_to_periods
from stormgen.frequency.curves import create_curve_options
from stormgen.frequency.realizations import simulate_series
from stormgen.frequency.result import FrequencyResult
from stormgen.frequency.sampling import sample_pairs
from stormgen.frequency.scenario_rain import ScenarioBuilder
from stormgen.frequency.settings import MAX_SEED, FrequencySettings, validate_integers
from stormgen.frequency.variants import fit_variants
from stormgen.runtime import Progress
from stormgen.storms.schema import NoRates

DEFAULT_SCENARIO_COUNT = 2000
MIN_SCENARIO_COUNT = 100
MAX_SCENARIO_COUNT = 100_000


def scenarios(
    frequency: FrequencyResult,
    count: int = DEFAULT_SCENARIO_COUNT,
    *,
    hours: int | None = None,
    name: str | None = None,
    antecedent_days: float = 5,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Sample transposed storms over the basin, with occurrence rates that reproduce the frequency curve.

    Rare depths are sampled most densely. A member contains only its storm's own hours, so that no rain is
    counted twice, and is dry after them. Gaps within those hours stay missing. With the generated method,
    storms in the tail are variants: their rain is multiplied by the coordinate `intensity_factor`.

    Parameters
    ----------
    frequency : FrequencyResult
        The result of `rainfall_frequency`.
    count : int
        The maximum number of storms, from 100 to 100,000.
    hours : int, optional
        The duration whose storms are sampled; by default the longest that was analysed.
    name : str, optional
        The basin, if the analysis has several.
    antecedent_days : float
        The period before each storm over which `antecedent_mm` is totalled, up to 60 days.
    seed : int
        The random seed of the sample.
    out : path, optional
        A .nc or .zarr path to which the storms are streamed. By default they are held in memory.
    progress : callable, optional
        Called as `progress(done, total, note="")`.

    Returns
    -------
    xarray.DataArray
        A storm set (member, time, y, x) in mm. Its member coordinates include `parent`, `rate_per_year`,
        `weight`, `basin_depth_mm`, `return_period_years` and `antecedent_mm`.

    Raises
    ------
    StormGenError
        If `name` or `hours` was not analysed, or the result pools several satellite members.

    Examples
    --------
    >>> result = stormgen.rainfall_frequency(rain, "basin.shp", 24)
    >>> storms = stormgen.scenarios(result, 2000, out="storms.nc")
    """
    validate_scenario_count(count)
    validate_integers("seed", [seed], 0, MAX_SEED)
    basin_result, duration = frequency.select_basin(name, hours)
    builder = ScenarioBuilder(frequency, basin_result, duration, antecedent_days)
    weighted = basin_result.weighted[duration]
    variants = fit_variants(weighted, basin_result.target.settings)
    pairs = sample_pairs(weighted, int(count), int(seed), variants)
    if variants is not None:
        pairs = pairs.assign(**variants.compute_limit_ratios(pairs["depth_mm"].to_numpy()))
    exceedance_rate_by_depth = pairs.groupby("depth_mm")["rate_per_year"].sum()[::-1].cumsum()
    exceedance_rates = exceedance_rate_by_depth[pairs["depth_mm"]].to_numpy()
    curve_options = create_curve_options(basin_result.target.settings, weighted.duration_h)
    pairs = pairs.assign(
        return_period_years=convert_rates_to_periods(exceedance_rates, weighted.events, curve_options),
        weight=pairs["rate_per_year"] / pairs["rate_per_year"].sum(),
    )
    return builder.build_storm_set(pairs, builder.occurrence_rates, seed, out, progress)


def simulated_storms(
    frequency: FrequencyResult,
    return_threshold: float = 1,
    *,
    hours: int | None = None,
    name: str | None = None,
    antecedent_days: float = 5,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Return RainyDay's scenarios: the storms of the annual or partial series of each realization.

    Parameters
    ----------
    frequency : FrequencyResult
        A result whose settings request `realizations`.
    return_threshold : float
        The shortest return period to include, in years.
    hours, name, antecedent_days, out, progress
        As for `scenarios`.

    Returns
    -------
    xarray.DataArray
        A storm set like that of `scenarios`, with `realization` and `year` coordinates. It has no occurrence
        rates, because a year's largest flood need not come from its largest rain.

    Examples
    --------
    >>> settings = stormgen.FrequencySettings(realizations=10)
    >>> simulated_storms(stormgen.rainfall_frequency(rain, "basin.shp", 24, settings), 10, out="years.nc")
    """
    basin_result, duration = frequency.select_basin(name, hours)
    settings = basin_result.target.settings
    validate_return_threshold(settings, return_threshold)
    builder = ScenarioBuilder(frequency, basin_result, duration, antecedent_days)
    weighted = basin_result.weighted[duration]
    variants = fit_variants(weighted, settings)
    selected_series = []
    for realization_index in range(settings.realizations):
        series = simulate_series(weighted, settings, realization_index, variants)
        selected_series.append(series[series["return_period_years"] >= return_threshold])
    pairs = pd.concat(selected_series)
    pairs = pairs.assign(weight=1 / len(pairs))
    return builder.build_storm_set(pairs, NoRates.NOT_ESTIMATED, settings.seed, out, progress)


def validate_scenario_count(count: int) -> None:
    """Raise unless `count` is valid for `scenarios`."""
    validate_integers("count", [count], MIN_SCENARIO_COUNT, MAX_SCENARIO_COUNT)


def validate_return_threshold(settings: FrequencySettings, return_threshold: float) -> None:
    """Raise unless `simulated_storms` can write the realizations of `settings` from `return_threshold` up."""
    if not settings.realizations:
        raise StormGenError(t"There are no simulated years to write; give {Parameter('realizations')}.")
    min_threshold = max(1, settings.realizations * settings.simulated_years / MAX_SCENARIO_COUNT)
    if not min_threshold <= return_threshold <= settings.simulated_years:
        raise StormGenError(
            t"{Parameter('return_threshold')} is {return_threshold:g}; expected {min_threshold:g} to "
            t"{settings.simulated_years:,} years, since at most {MAX_SCENARIO_COUNT:,} storms are written."
        )
