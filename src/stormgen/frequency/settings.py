"""The settings of a rainfall frequency analysis."""

import datetime
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.rates import DEFAULT_RETURN_PERIODS
from stormgen.extremes.scaling import DEFAULT_PERCENT_PER_DEGREE, compute_warming_factor
from stormgen.runtime.config import (
    Boolean,
    Integer,
    ListOf,
    Number,
    NumberList,
    config_dataclass,
    require_above,
    require_minimum,
    require_range,
)

MAX_DURATION_HOURS = 720
MAX_SIMULATED_YEARS = 1_000_000
MAX_SEED = 2**63 - 1
_MAX_RETURN_PERIOD_YEARS = 1e6
_MIN_PARTIAL_RETURN_PERIOD_YEARS = 0.1


def _format_period(period: object) -> str:
    return period.isoformat() if isinstance(period, datetime.date) else str(period)


@config_dataclass
class FrequencySettings:
    """Settings for `rainfall_frequency`. Each is also the option of `stormgen frequency` with its name.

    Parameters
    ----------
    method : {"generated", "sst", "pot"}
        Transposition of intensity variants of the observed storms, stochastic storm transposition as in
        RainyDay, or at-site peaks over threshold.
    return_periods : sequence of float
        The return periods to estimate, in years.
    series : {"annual", "partial"}
        The annual maximum series or the partial duration series.
    counts : {"poisson", "observed"}
        The distribution of the number of storms in a year.
    placement : {"uniform", "density"}
        The weight of each transposed position. "density" favours positions whose density of storm centres
        is similar to the basin's.
    tail : {"none", "pareto"}
        "pareto" fits a generalized Pareto tail to transposed storms by unconstrained L-moments. It replaces
        the tail of "generated", whose shape has a prior. "pot" always has a tail.
    exceedances_per_year : float
        The largest rate of threshold exceedances in a fitted tail.
    resample : {"storms", "years"}
        The unit that the bootstrap resamples for the confidence limits.
    storms : int, optional
        The total number of storms to retain. It overrides `storms_per_year`.
    storms_per_year : float
        The number of storms to retain for each observed year.
    separation_hours : int
        The minimum time from the end of one storm's peak window to the start of the next storm.
    duration_correction : bool
        Whether each position takes its own wettest window within a storm, or all use the same hours.
    exclude : sequence of str
        UTC dates, hour-ending times or periods "FIRST/LAST" to exclude from the record.
    exclude_months : sequence of int
        Calendar months to exclude, from 1 to 12.
    years : sequence of int
        The calendar years to use. Empty means all. For a storm catalog that does not list the years that
        were searched, this states them.
    seed : int
        The random seed for confidence limits, simulated years and variants.
    realizations : int
        The number of records to simulate in addition to the exact curve, as RainyDay does.
    simulated_years : int
        The length of each simulated record.
    fit : {"prior", "l-moments"}
        For "pot": estimate the tail with a prior on its shape, or by unconstrained L-moments.
    exclude_storms : sequence of int
        The numbers of the storms to exclude from a storm catalog, counted from 1 as in RainyDay.
    picked : bool, optional
        Whether the rain is a catalog of picked storms. By default its metadata and its gaps decide.
    interval_correction : bool
        Whether to apply the fixed-interval correction to a record with steps longer than an hour.
    warming_c : float
        The climate warming for which depths and scenarios are scaled, in °C. The option is `--warming`.
    percent_per_degree : float
        The compounding increase in depth for each degree of warming.
    restore : sequence of str
        Radar artefacts to accept as real rain: UTC times, dates or periods as in `exclude`, cells "LON,LAT",
        or "all", which disables screening. The others are treated as missing.

    Raises
    ------
    StormGenError
        If a value is out of range or two settings conflict.

    Examples
    --------
    >>> settings = stormgen.FrequencySettings(series="partial", exclude=["2017-08-25/2017-08-31"])
    >>> result = stormgen.rainfall_frequency(rain, "basin.shp", 24, settings)
    """

    method: Literal["generated", "sst", "pot"] = "generated"
    return_periods: NumberList[Number] = DEFAULT_RETURN_PERIODS
    series: Literal["annual", "partial"] = "annual"
    counts: Literal["poisson", "observed"] = "poisson"
    placement: Literal["uniform", "density"] = "uniform"
    tail: Literal["none", "pareto"] = "none"
    exceedances_per_year: Annotated[Number, require_above(0)] = 3
    resample: Literal["storms", "years"] = "storms"
    storms: Annotated[Integer, require_range(1, 1_000_000)] | None = None
    storms_per_year: Annotated[Number, require_minimum(1)] = 50
    separation_hours: Annotated[Integer, require_range(0, MAX_DURATION_HOURS)] = 0
    duration_correction: Boolean = True
    exclude: ListOf[Annotated[str, BeforeValidator(_format_period)]] = ()
    exclude_months: NumberList[Annotated[Integer, require_range(1, 12)]] = ()
    years: NumberList[Annotated[Integer, require_range(1, 9999)]] = ()
    seed: Annotated[Integer, require_range(0, MAX_SEED)] = 0
    realizations: Annotated[Integer, require_range(0, 1000)] = 0
    simulated_years: Integer = 1000
    fit: Literal["prior", "l-moments"] = "prior"
    exclude_storms: NumberList[Annotated[Integer, require_minimum(1)]] = ()
    picked: Boolean | None = None
    interval_correction: Boolean = True
    warming_c: Number = 0
    percent_per_degree: Number = DEFAULT_PERCENT_PER_DEGREE
    restore: ListOf[Annotated[str, BeforeValidator(_format_period)]] = ()

    @property
    def warming_factor(self) -> float:
        """The multiplier on depths for `warming_c`."""
        return compute_warming_factor(self.warming_c, self.percent_per_degree)

    def __post_init__(self) -> None:
        compute_warming_factor(self.warming_c, self.percent_per_degree)  # Raises if either is out of range.
        self._validate_return_periods()
        max_years_each = MAX_SIMULATED_YEARS // max(1, self.realizations)
        validate_integers("simulated_years", [self.simulated_years], 10, max_years_each)
        if self.method == "pot" and self.placement != "uniform":
            raise create_transposition_error(Parameter("placement"))
        if self.method == "pot" and self.realizations:
            raise create_transposition_error(Parameter("realizations"))

    def _validate_return_periods(self) -> None:
        periods = self.return_periods
        if self.series == "partial":
            is_above_minimum = all(period >= _MIN_PARTIAL_RETURN_PERIOD_YEARS for period in periods)
            minimum_text = t"from {_MIN_PARTIAL_RETURN_PERIOD_YEARS}"
        else:
            is_above_minimum = all(period > 1 for period in periods)
            minimum_text = (
                t"over 1 (from {_MIN_PARTIAL_RETURN_PERIOD_YEARS} with {Parameter('series', 'partial')})"
            )
        if not (periods and is_above_minimum and max(periods) <= _MAX_RETURN_PERIOD_YEARS):
            raise StormGenError(
                t"{Parameter('return_periods')} is {list(periods)}; "
                t"expected years {minimum_text}, up to a million."
            )


def create_transposition_error(subject: Parameter | str) -> StormGenError:
    """Return the error for a transposition parameter that was combined with the at-site method."""
    return StormGenError(
        t"{subject} applies to transposed storms, and {Parameter('method', 'pot')} does "
        t"not transpose; omit one of them."
    )


def validate_integers(parameter_name: str, values: Iterable[float], minimum: int, maximum: int) -> None:
    """Raise, naming the Python parameter, unless all `values` are integers from `minimum` to `maximum`."""
    for value in values:
        if not minimum <= value <= maximum or value != int(value):
            raise StormGenError(
                t"{Parameter(parameter_name)} is {value:g}; "
                t"expected a whole number from {minimum} to {maximum:,}."
            )


def normalize_durations(hours: float | Iterable[float]) -> list[int]:
    """Return one duration or several as a validated, ascending list without duplicates."""
    durations = list(hours) if isinstance(hours, Iterable) else [hours]
    validate_integers("hours", durations or [0], 1, MAX_DURATION_HOURS)
    return sorted({int(duration) for duration in durations})
