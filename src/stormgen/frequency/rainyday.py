"""Read a RainyDay parameter file as a frequency job."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.extremes.rates import DEFAULT_RETURN_PERIODS
from stormgen.frequency.analysis import rainfall_frequency
from stormgen.frequency.polygons import box_outline, point_outline
from stormgen.frequency.rainyday_files import RainyDayFiles
from stormgen.frequency.result import FrequencyResult
from stormgen.frequency.scenario_sets import simulated_storms, validate_return_threshold
from stormgen.frequency.settings import FrequencySettings, normalize_durations
from stormgen.frequency.targets import CORRECTION_HOURS
from stormgen.rainfall import Basin
from stormgen.readers import open_rain
from stormgen.readers.rainyday_parameters import (
    DISABLED_VALUES,
    Parameters,
    parse_parameters,
    pop_number_list,
)
from stormgen.runtime import PathLike, Progress, read_text
from stormgen.runtime.number_lists import parse_numbers

MAX_FILE_BYTES = 1_000_000
# Keys that only name files or tune RainyDay's performance, or that belong to an unselected option.
_IGNORED_KEYS = {
    "ACCELERATOR",
    "BASEFIELD",
    "BASEMAP",
    "AREA_EXTENT",
    "BOX_XMAX",
    "BOX_XMIN",
    "BOX_YMAX",
    "BOX_YMIN",
    "CATALOGACCELERATOR",
    "CATALOGNAME",
    "DOMAINSHP",
    "FREQANALYSIS",
    "LATITUDE_MAX",
    "LATITUDE_MIN",
    "LONGITUDE_MAX",
    "LONGITUDE_MIN",
    "POINTLAT",
    "POINTLON",
    "RAINDISTRIBUTIONFILE",
    "RAINPATH",
    "RAINTYPE",
    "RETURNTHRESHOLD",
    "SCENARIONAME",
    "SHAPEPROJECTION",
    "TIMERESOLUTION",
    "WATERSHEDSHP",
}
_REASON_BY_UNSUPPORTED_KEY = {
    "UNCERTAINTY": "the band of realizations is always their middle 90%",
    "NPERYEAR": "only each year's largest storm is written",
    "PADSCENARIOS": "a scenario contains only its storm's own hours",
    "DIAGNOSTICPLOTS": "no storm is plotted",
    "EXCLUDESTORMS": "storm numbers apply only to an existing catalog; exclude those storms by date",
    "ENHANCEDSST": "RainyDay's distribution files are not read; rescale by a raster of design depths",
    "ROTATIONANGLE": "storms are not rotated",
    "INTENSDISTR": "storms keep their observed depths",
    "SEASONALSAMPLING": "storms are equally likely, whatever their date",
}
_CURRENT_KEY_BY_OLD_KEY = {
    "SCENARIO": "SCENARIONAME",
    "RESAMPLER": "TRANSPOSITION",
    "COUNTSAMPLE": "RESAMPLING",
}
# The values of unsupported keys that request what StormGen does anyway.
_EQUIVALENT_VALUES = {"UNCERTAINTY": "90", "NPERYEAR": "1"}


@dataclass(frozen=True)
class RainyDayJob:
    """The analysis that a RainyDay parameter file requests.

    Attributes
    ----------
    rain, variable
        The path or pattern of the rainfall files or storm catalog, and the name of the rainfall variable.
    basin, domain, hours, settings
        The arguments for `rainfall_frequency`. A `domain` of None is the catalog's own.
    not_honoured
        The reason for each key that is ignored or treated differently.
    return_threshold
        The shortest return period of the requested scenarios, in years; None if there are none.
    """

    rain: str
    variable: str | None
    basin: Basin
    domain: Basin | None
    hours: int
    settings: FrequencySettings
    not_honoured: Mapping[str, str]
    return_threshold: float | None = None

    def run(
        self, progress: Progress | None = None, *, scenarios_out: str | Path | None = None
    ) -> FrequencyResult:
        """Warn about each key that is not honoured, and run the analysis.

        If the job requests scenarios and `scenarios_out` is given, they are written to that path.
        """
        not_honoured = dict(self.not_honoured)
        scenario_threshold = self.return_threshold if scenarios_out else None
        if scenario_threshold is not None:
            validate_return_threshold(self.settings, scenario_threshold)
            not_honoured.pop("SCENARIOS", None)
        for key, reason in not_honoured.items():
            warnings.warn(f"RainyDay's {key} is not honoured: {reason}.", StormGenWarning, stacklevel=2)
        rain = open_rain(self.rain, variable=self.variable, read_ahead=True)
        result = rainfall_frequency(
            rain, self.basin, self.hours, self.settings, domain=self.domain, progress=progress
        )
        if scenario_threshold is not None:
            simulated_storms(result, scenario_threshold, out=scenarios_out, progress=progress)
        return result


def read_rainyday(path: PathLike) -> RainyDayJob:
    """Read a RainyDay parameter file, in JSON or in the older .sst format.

    Parameters
    ----------
    path : path
        The parameter file. Absent keys take RainyDay's defaults, and relative paths in it start at MAINPATH.
        If CREATECATALOG is false, the job reads the catalog that CATALOGNAME names.

    Returns
    -------
    RainyDayJob
        `run()` performs the analysis, and `not_honoured` explains each key that is treated differently.

    Raises
    ------
    StormGenError
        If the file is not valid, lacks a required key or selects an unsupported method.

    Examples
    --------
    >>> job = stormgen.read_rainyday("job.json")
    >>> print(job.not_honoured)
    >>> result = job.run()
    """
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise StormGenError(f"{path} is not a file of under 1 MB; give RainyDay's parameter file.")
    text = read_text(path, "UTF-8")
    try:
        parameters = {
            _CURRENT_KEY_BY_OLD_KEY.get(key, key): value for key, value in parse_parameters(text).items()
        }
        return _parse_job(parameters, RainyDayFiles(path.parent, parameters.pop("MAINPATH", "")))
    except KeyError as error:
        raise StormGenError(f"{path} has no {error.args[0]}; add it.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise StormGenError(f"{path} is not a RainyDay parameter file ({error}); correct it.") from error
    except StormGenError as error:
        raise StormGenError(t"{path}: {error}") from error


def _parse_job(parameters: Parameters, files: RainyDayFiles) -> RainyDayJob:
    """Return the job. Each parser removes the keys that it handles from `parameters`."""
    creates_catalog = _pop_choice(parameters, "CREATECATALOG", true=True, false=False)
    catalog = None if creates_catalog else files.find_catalog(parameters)
    basin = _parse_basin(parameters, files)
    domain = _parse_domain(parameters, files, has_catalog=catalog is not None)
    (hours,) = normalize_durations(float(parameters.pop("DURATION")))

    return_threshold = None
    if _pop_choice(parameters, "SCENARIOS", false=False, true=True):
        return_threshold = float(parameters.get("RETURNTHRESHOLD", 1))
    else:  # These keys affect only the scenarios.
        parameters.pop("NPERYEAR", None)
        parameters.pop("PADSCENARIOS", None)
    settings = _parse_settings(parameters, has_scenarios=return_threshold is not None)

    not_honoured = {}
    requested_periods = parameters.pop("RETURNLEVELS", "all")
    if str(requested_periods).lower() == "all":
        return_periods: tuple[float, ...] = DEFAULT_RETURN_PERIODS
        not_honoured["RETURNLEVELS"] = "'all' is taken as 2 to 500 years"
    else:
        return_periods = parse_numbers("RETURNLEVELS", requested_periods)
    if settings.series == "annual" and 1 in return_periods:
        return_periods = tuple(years for years in return_periods if years != 1)
        not_honoured["RETURNLEVELS"] = "annual maxima have no 1-year depth"
    settings = replace(settings, return_periods=return_periods)

    if catalog:
        settings = replace(settings, exclude_storms=pop_number_list(parameters, "EXCLUDESTORMS"))
    if settings.exclude_storms:  # The file's author has screened the catalog, and expects RainyDay's curve.
        settings = replace(settings, restore=["all"])

    if settings.duration_correction and not catalog:
        not_honoured["DURATIONCORRECTION"] = (
            f"it is applied, but a storm extends to the next driest hour and not for a fixed "
            f"{CORRECTION_HOURS} hours or three durations"
        )
    if settings.placement == "density":
        not_honoured["TRANSPOSITION"] = "positions are weighted by density, but by StormGen's own formula"
    if return_threshold is not None:
        not_honoured["SCENARIOS"] = "the storms of simulated years are written only if an output is requested"
    if not (creates_catalog or catalog):
        not_honoured["CREATECATALOG"] = "the catalog was not found, so storms are detected in RAINPATH"
    rain = catalog or str(files.main_directory / parameters["RAINPATH"])
    variable_names = parameters.pop("VARIABLES", {})
    variable = None if catalog else variable_names.get("RAINNAME")
    not_honoured |= files.substitutions | _explain_unsupported_keys(parameters)
    return RainyDayJob(rain, variable, basin, domain, hours, settings, not_honoured, return_threshold)


def _parse_basin(parameters: Parameters, files: RainyDayFiles) -> Basin:
    if "POINTAREA" not in parameters:
        raise KeyError("POINTAREA")
    geometry_type = _pop_choice(
        parameters,
        "POINTAREA",
        watershed="file",
        basin="file",
        point="point",
        grid="point",
        box="box",
        rectangle="box",
    )
    match geometry_type:
        case "point":
            return point_outline(float(parameters["POINTLON"]), float(parameters["POINTLAT"]))
        case "box":
            return box_outline(
                [float(parameters[f"BOX_{side}"]) for side in ("XMIN", "YMIN", "XMAX", "YMAX")]
            )
        case _:
            return files.open_polygon(parameters, "WATERSHEDSHP")


def _parse_domain(parameters: Parameters, files: RainyDayFiles, *, has_catalog: bool) -> Basin | None:
    is_polygon = _pop_choice(parameters, "DOMAINTYPE", rectangular=False, irregular=True)
    domain_keys = {"DOMAINSHP"} if is_polygon else {"LATITUDE_MIN", "AREA_EXTENT"}
    if has_catalog and domain_keys.isdisjoint(parameters):
        return None
    if is_polygon:
        return files.open_polygon(parameters, "DOMAINSHP")
    extent = parameters if "LATITUDE_MIN" in parameters else parameters["AREA_EXTENT"]
    sides = ("LONGITUDE_MIN", "LATITUDE_MIN", "LONGITUDE_MAX", "LATITUDE_MAX")
    return box_outline([float(extent[side]) for side in sides])


def _parse_settings(parameters: Parameters, *, has_scenarios: bool) -> FrequencySettings:
    """Return all settings but the return periods."""
    simulates_years = has_scenarios or "NYEARS" in parameters or "NREALIZATIONS" in parameters
    series_by_name = {"ams": "annual", "annmax": "annual", "pds": "partial", "partialduration": "partial"}
    return FrequencySettings(
        method="sst",
        realizations=int(parameters.pop("NREALIZATIONS", 1 if simulates_years else 0)),
        simulated_years=int(parameters.pop("NYEARS", 100 if simulates_years else 1000)),
        series=_pop_choice(parameters, "CALCTYPE", **series_by_name),
        counts=_pop_choice(parameters, "RESAMPLING", poisson="poisson", empirical="observed"),
        placement=_pop_choice(
            parameters, "TRANSPOSITION", uniform="uniform", nonuniform="density", kernel="density"
        ),
        storms=int(parameters.pop("NSTORMS")) if "NSTORMS" in parameters else None,
        storms_per_year=20,
        separation_hours=max(0, round(float(parameters.pop("TIMESEPARATION", 0)))),
        duration_correction=_pop_choice(parameters, "DURATIONCORRECTION", false=False, true=True),
        exclude_months=pop_number_list(parameters, "EXCLUDEMONTHS"),
        years=pop_number_list(parameters, "INCLUDEYEARS"),
    )


def _pop_choice(parameters: Parameters, key: str, **value_by_choice: Any) -> Any:
    """Remove `key`, and return the value for its choice. The first choice is the default."""
    default_choice = next(iter(value_by_choice))
    choice = str(parameters.pop(key, default_choice)).strip().lower()
    if choice not in value_by_choice:
        raise StormGenError(f"{key} {choice!r} cannot be honoured; give {' or '.join(value_by_choice)}.")
    return value_by_choice[choice]


def _explain_unsupported_keys(parameters: Parameters) -> dict[str, str]:
    """Return a reason for each remaining key that would change RainyDay's result."""
    reasons = {}
    for key, value in parameters.items():
        text = str(value).lower()
        if key not in _IGNORED_KEYS and text not in DISABLED_VALUES and text != _EQUIVALENT_VALUES.get(key):
            reasons[key] = _REASON_BY_UNSUPPORTED_KEY.get(key, "StormGen has no such setting")
    return reasons
