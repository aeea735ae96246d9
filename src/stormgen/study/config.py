"""The schema of the study file. Each field is a TOML key, which its class's docstring documents."""

from dataclasses import field, fields, replace
from typing import Annotated, Any

from stormgen.errors import StormGenError
from stormgen.exporters import FORMATS
from stormgen.extremes.rates import compute_exceedance_rates
from stormgen.flood.selection import MAX_SELECTED_STORMS, MIN_SELECTED_STORMS
from stormgen.frequency.scenario_sets import DEFAULT_SCENARIO_COUNT, MAX_SCENARIO_COUNT, MIN_SCENARIO_COUNT
from stormgen.frequency.settings import FrequencySettings
from stormgen.rainfall.record import parse_time
from stormgen.runtime.config import (
    Boolean,
    Integer,
    ListOf,
    Number,
    NumberList,
    RelativePath,
    config_dataclass,
    require_range,
)
from stormgen.study.storm_set_config import READER_KEYS, DurationHours, NamedSetConfig, Seed, Text
from stormgen.workflows.generated_frequency import warn_if_model_given

FORMAT_VERSION = 1
MAX_SATELLITE_MEMBERS = 50
HMS_BASIN_SUFFIX = ".basin"


@config_dataclass
class RainConfig:
    """The rainfall record or storm catalog. Return periods need five years.

    Parameters
    ----------
    files : path or list of paths
        Files, directories or patterns.
    variable, units, crs, stamp : str, optional
        Metadata that the files lack, as for the options of those names.
    bbox : list of float, optional
        West, south, east and north, in degrees, to which the record is cropped once.
    cell_km : float, optional
        The cell size to which it is regridded once.
    """

    files: ListOf[RelativePath]
    variable: str | None = None
    units: str | None = None
    crs: str | None = None
    stamp: str | None = None
    bbox: NumberList[Number] | None = None
    cell_km: Number | None = None


@config_dataclass
class BasinConfig:
    """The basin. By default it is the flood model's, with which it must share 90% of its area.

    Parameters
    ----------
    file : path, optional
        A polygon file, in any projection.
    box : list of float, optional
        West, south, east and north, in degrees.
    point : list of float, optional
        The longitude and latitude of one cell.
    area_km2 : float, optional
        The area alone, which is enough for design storms.
    """

    file: RelativePath | None = None
    area_km2: Number | None = None
    point: NumberList[Number] | None = None
    box: NumberList[Number] | None = None

    def __post_init__(self) -> None:
        if self.point is not None and len(self.point) != 2:
            raise StormGenError(
                f"point in [basin] is {list(self.point)}; expected [longitude, latitude] in degrees."
            )
        _check_bbox(self.box, "box in [basin]")


@config_dataclass
class SatelliteConfig:
    """Correction and downscaling of satellite rain. Crop it to 100 km around the basin and the domain.

    Parameters
    ----------
    members : int
        The number of versions of the record. Each requires one pass over it.
    factor : int
        Fine cells along a coarse cell's side: 3 takes IMERG to about 3 km, and 10 to about 1 km.
    corrector, downscaler : path, optional
        Model files to use instead of the shipped ones.
    gauges : path, optional
        A CSV file of rain-gauge totals to merge into the members.
    gauge_shift_hours : float, optional
        The hours to add to the gauges' times.
    """

    members: Annotated[Integer, require_range(2, MAX_SATELLITE_MEMBERS)] = 4
    factor: Annotated[Integer, require_range(2, 12)] = 3
    corrector: RelativePath | None = None
    downscaler: RelativePath | None = None
    gauges: RelativePath | None = None
    gauge_shift_hours: Number | None = None


@config_dataclass
class FrequencyConfig(FrequencySettings):
    """The rainfall frequency analysis. `warming_c` adds results for a warmer climate.

    Parameters
    ----------
    hours : list of int
        The durations.
    domain, bbox : path or list of float, optional
        The transposition domain, as a polygon file or as west, south, east and north in degrees.
    rescale : path, optional
        A raster of design depths by which transposed storms are rescaled.
    seed : int, optional
        The random seed; by default the study's.
    model, children : optional
        Ignored, with a warning.
    """

    hours: NumberList[DurationHours] = (24,)
    domain: RelativePath | None = None
    bbox: NumberList[Number] | None = None
    rescale: RelativePath | None = None
    model: RelativePath | None = None
    children: Integer | None = None
    seed: Seed | None = None  # type: ignore[assignment]  # None takes the study's seed.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hours:
            raise StormGenError("hours in [frequency] is empty; give at least one duration.")
        if self.domain and self.bbox:
            raise StormGenError("domain and bbox in [frequency] both set the domain; remove one.")
        _check_bbox(self.bbox, "bbox in [frequency]")
        warn_if_model_given(self.model, self.children)


@config_dataclass
class StormsConfig:
    """The weighted storms that are sampled from the record and routed.

    Parameters
    ----------
    count : int
        The maximum number of storms.
    hours : int, optional
        The duration of the storms, the headline result and the design storm. The default is 24, or 72 for a
        flood model of 2,000 km² or more. If [frequency] does not list that duration, its first is used,
        raised to the default when floods are routed.
    file : path, optional
        A storm set to route instead.
    """

    count: Annotated[Integer, require_range(MIN_SCENARIO_COUNT, MAX_SCENARIO_COUNT)] = DEFAULT_SCENARIO_COUNT
    hours: DurationHours | None = None
    file: RelativePath | None = None


@config_dataclass
class DesignConfig:
    """A design storm, and a depth table against which storm sets are checked.

    Parameters
    ----------
    atlas14, ddf : path, optional
        NOAA Atlas 14's CSV file, or any agency's depth-duration-frequency table.
    depth_mm : float, optional
        The basin depth. With a table too, the table is used only for checks.
    pattern : str, optional
        "nested" (the default), "nrcs-i", "nrcs-ia", "nrcs-ii", "nrcs-iii", "quartile" or "uniform".
    step_minutes : int, optional
        The time step. By default it is 60 or, if a time of concentration is under five hours, as short as
        the depth table and the model's routing step allow, down to 5.
    reduction : str or path, optional
        The areal reduction factors: "tp40", "none", a CSV file, or "record" to measure them in [rain].
    temporal, quartile, percent : optional
        Atlas 14's file of temporal distributions, and the table and curve to use from it.
    warming_c : float
        The climate warming for which depths are scaled, in °C.
    """

    atlas14: RelativePath | None = None
    ddf: RelativePath | None = None
    depth_mm: Number | None = None
    pattern: str | None = None
    step_minutes: Integer | None = None
    reduction: RelativePath | None = None
    temporal: RelativePath | None = None
    quartile: Text = "all"
    percent: Number = 50
    warming_c: Number = 0

    def __post_init__(self) -> None:
        if self.atlas14 and self.ddf:
            raise StormGenError("atlas14 and ddf in [design] both give the depth table; remove one.")
        if not self.table_name and self.depth_mm is None:
            raise StormGenError("a design storm has no depth; add atlas14, ddf or depth_mm to [design].")

    @property
    def table_name(self) -> str | None:
        return self.atlas14 or self.ddf


@config_dataclass
class FloodConfig:
    """The flood model and what is computed with it. The default is one basin with uncalibrated parameters.

    Parameters
    ----------
    run : bool
        Whether to route floods.
    model : path, optional
        A flood model file, or a HEC-HMS .basin file.
    runoff : table, optional
        The parameters of a single basin, instead of `model`.
    ponds, alternatives : list of tables, optional
        As in a flood model file. They add to `runoff` or to a HEC-HMS model.
    junctions : list of str
        The elements whose flow is also reported.
    outflow_m3s : float, optional
        The allowable outflow, for which storage is sized.
    select : int, optional
        The number of weighted storms to select for an external model: 30 to 200, or 0 for the fewest.
    peaks : path, optional
        That model's peaks, in a copy of selection/peaks_template.csv. A file without the column `selection`
        is used only if it is newer than the selection.
    fill_gaps_h : float
        The longest gap in the rain to interpolate.
    tail_hours : float
        The minimum duration of the hydrographs after the rain.
    check_record : bool
        Whether to route the basin's own record too, as a check of the 2- and 5-year peaks.
    gauged_peaks, peakfq : path, optional
        USGS annual peaks, and PeakFQ's .EXP file, which are drawn on the flood curve.
    site : str, optional
        The gauge to use, if those files have several.
    """

    run: Boolean = True
    model: RelativePath | None = None
    runoff: dict[str, Any] | None = None
    ponds: list[Any] | None = None
    alternatives: list[Any] | None = None
    junctions: ListOf[Text] = ()
    outflow_m3s: Number | None = None
    select: Integer | None = None
    peaks: RelativePath | None = None
    fill_gaps_h: Number = 3
    tail_hours: Number = 24
    check_record: Boolean = True
    gauged_peaks: RelativePath | None = None
    peakfq: RelativePath | None = None
    site: str | None = None

    def __post_init__(self) -> None:
        if self.model and (self.runoff if self.has_hms_model else self.model_tables):
            raise StormGenError(
                f"[flood] has both a model file and {next(iter(self.model_tables))}; move that table into "
                "the model file."
            )
        if self.site and not (self.gauged_peaks or self.peakfq):
            raise StormGenError("site in [flood] selects a gauge; add gauged_peaks or peakfq.")
        if self.select and not MIN_SELECTED_STORMS <= self.select <= MAX_SELECTED_STORMS:
            raise StormGenError(
                f"select in [flood] is {self.select}; expected 0, or a value from {MIN_SELECTED_STORMS} to "
                f"{MAX_SELECTED_STORMS}."
            )
        if not self.run and (self.outflow_m3s or self.select is not None):
            raise StormGenError("outflow_m3s and select in [flood] need flood routing; remove run = false.")

    @property
    def has_hms_model(self) -> bool:
        return str(self.model).lower().endswith(HMS_BASIN_SUFFIX)

    @property
    def model_tables(self) -> dict[str, Any]:
        """The tables of a flood model file that are written under [flood]."""
        tables = {"runoff": self.runoff, "ponds": self.ponds, "alternatives": self.alternatives}
        return {name: table for name, table in tables.items() if table}


@config_dataclass
class ExportConfig:
    """Input for an external model: the selected storms, and every member of each named set.

    Parameters
    ----------
    format : str or list of str
        Any of "dss", "hms", "ras", "swmm", "sfincs", "geotiff" and "csv".
    by : str, optional
        The field of the basin's file that names the sub-basins.
    to_crs : str or path, optional
        The projection of the grids, as a code or a .prj file.
    cell_km : float, optional
        The cell size of the grids.
    shift_to : str, optional
        A common start time for all storms.
    output_units : str
        "mm" for metric units, or "in" for US customary ones.
    """

    format: ListOf[str]
    by: str | None = None
    to_crs: RelativePath | None = None
    cell_km: Number | None = None
    shift_to: str | None = None
    output_units: str = "mm"

    def __post_init__(self) -> None:
        if self.shift_to is not None:
            parse_time(self.shift_to, "shift_to in [export]")
        if not self.format or any(name.lower() not in FORMATS for name in self.format):
            raise StormGenError(
                f"format in [export] is {list(self.format)}; expected any of {', '.join(FORMATS)}."
            )


@config_dataclass
class StudyConfig:
    """The top level of the study file. It needs [rain], [design] or [[storm_sets]].

    Parameters
    ----------
    title, note : str
        The report's title, and a line under it.
    prepared_by, checked_by : str
        The names in the report's sign-off block.
    return_period_years : float
        The target return period.
    report_units : str
        "metric", or "us" for a report in inches, cfs and acre-feet. Keys and CSV files stay metric.
    seed : int
        The random seed.
    format : int
        The version of the file format.
    model : table, optional
        The content of a flood model file, instead of `model` in [flood].
    rain, basin, satellite, frequency, storms, storm_sets, design, flood, export : tables
        The other tables of the file.
    """

    rain: RainConfig | None = None
    basin: BasinConfig = field(default_factory=BasinConfig)
    satellite: SatelliteConfig | None = None
    frequency: FrequencyConfig = field(default_factory=FrequencyConfig)
    storms: StormsConfig = field(default_factory=StormsConfig)
    storm_sets: list[NamedSetConfig] = field(default_factory=list)
    design: DesignConfig | None = None
    model: dict[str, Any] | None = None
    flood: FloodConfig = field(default_factory=FloodConfig)
    export: ExportConfig | None = None
    format: Integer = FORMAT_VERSION
    title: str = "Flood study"
    note: str = ""
    prepared_by: str = ""
    checked_by: str = ""
    return_period_years: Number = 100
    report_units: str = "metric"
    seed: Seed = 0

    def __post_init__(self) -> None:
        if self.report_units.lower() not in ("metric", "us"):
            raise StormGenError(f'report_units is {self.report_units!r}; expected "metric" or "us".')
        if self.flood.peaks and self.flood.select is None and not self.export:
            raise StormGenError("peaks in [flood] holds the peaks of selected storms; add select.")
        if self.export and not self.flood.run:
            raise StormGenError("[export] writes the storms that [flood] selects; remove run = false.")
        if self.model is not None and (self.flood.model or self.flood.model_tables):
            raise StormGenError("[model] and [flood] both define the flood model; keep its tables in one.")
        self._check_storm_sets()
        if self.rain is None:
            self._check_keys_without_rain()

    @property
    def hms_basin_name(self) -> str | None:
        """The path of the HEC-HMS basin file that [flood] or [model] names, if any."""
        return self.flood.model if self.flood.has_hms_model else (self.model or {}).get("hms_basin")

    def get_rain_config(self, options: NamedSetConfig) -> RainConfig:
        """Return the rain that an observed or transposed set reads: its own `files`, or those in [rain]."""
        reader_options = {key: value for key in READER_KEYS if (value := getattr(options, key))}
        if options.files:
            return RainConfig(options.files, **reader_options)
        if self.rain is None:
            raise StormGenError(f"{options.label} has no rain; add files to it.")
        return replace(self.rain, **reader_options, bbox=None, cell_km=None)

    def list_rain_configs(self) -> list[RainConfig]:
        configs = [self.get_rain_config(options) for options in self.storm_sets if options.reads_rain]
        return [self.rain, *configs] if self.rain else configs

    def _check_storm_sets(self) -> None:
        names = [options.name for options in self.storm_sets]
        for options in self.storm_sets:
            if names.count(options.name) > 1:
                raise StormGenError(f"two [[storm_sets]] are named {options.name!r}; rename one.")
            if options.at_design_depth and not self.design:
                raise StormGenError(f"at_design_depth in {options.label} needs the table [design]; add it.")
        if names and not self.flood.run:
            raise StormGenError("[[storm_sets]] are routed by the flood model; remove run = false.")
        self.list_rain_configs()

    def _check_keys_without_rain(self) -> None:
        if not (self.storm_sets or self.design or self.storms.file):
            raise StormGenError("required table [rain] is missing; add it, or [design] or [[storm_sets]].")
        requires_rain = {
            "[satellite]": self.satellite is not None,
            "[frequency]": self.frequency != FrequencyConfig(),
            "select in [flood]": self.flood.select is not None and not self.storms.file,
            "peaks in [flood]": self.flood.peaks is not None and not self.storms.file,
        }
        for name, is_present in requires_rain.items():
            if is_present:
                raise StormGenError(f"{name} applies to a rainfall record; add [rain], or remove it.")

    def build_frequency_settings(self) -> FrequencySettings:
        """Return the settings in [frequency], with the study's return period and, by default, its seed."""
        compute_exceedance_rates(self.return_period_years)  # Raises unless it is more than one year.
        values = {item.name: getattr(self.frequency, item.name) for item in fields(FrequencySettings)}
        values["return_periods"] = tuple(sorted({*self.frequency.return_periods, self.return_period_years}))
        values["seed"] = self.seed if self.frequency.seed is None else self.frequency.seed
        return FrequencySettings(**values)


def _check_bbox(bbox: NumberList[Number] | None, key_name: str) -> None:
    if bbox is not None and len(bbox) != 4:
        raise StormGenError(f"{key_name} is {list(bbox)}; expected [west, south, east, north] in degrees.")
