"""Write the text files through which a HEC-HMS 4 project uses the exported DSS files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.exporters.dss import format_grid_pathname, format_series_pathname
from stormgen.flood.hms.blocks import read_blocks
from stormgen.flood.hms.project import Project
from stormgen.rainfall import Grid
from stormgen.runtime import PathLike, make_safe_names

PROJECT_NAME = "stormgen"
DEFAULT_TAIL_HOURS = 48
DEFAULT_SUBBASIN_NAME = "Subbasin-1"  # The name that HEC-HMS gives a model's first sub-basin.
_MAX_TAIL_HOURS = 8760
_VERSION = "Version: 4.13"
_PATH_SEPARATOR = "Filepath Separator: \\"
_UNUSED_MET_METHODS = (
    "Air Temperature",
    "Atmospheric Pressure",
    "Dew Point",
    "Wind Speed",
    "Shortwave Radiation",
    "Longwave Radiation",
    "Snowmelt",
)


@dataclass(frozen=True)
class BasinModel:
    """The name of a HEC-HMS basin model, and the names of its sub-basins if they are known.

    `interval_minutes` is the time interval of its project's runs, if control specifications are beside it.
    """

    name: str
    subbasin_names: tuple[str, ...] = ()
    interval_minutes: float | None = None

    @classmethod
    def from_argument(cls, basin_model: PathLike) -> Self:
        """Read a .basin file. Any other text is the model's name."""
        if not str(basin_model).lower().endswith(".basin"):
            return cls(str(basin_model))
        if not Path(basin_model).is_file():
            raise StormGenError(t"{Parameter('basin_model')} is {basin_model}, which does not exist.")
        blocks = read_blocks(Path(basin_model))
        subbasin_names = tuple(block.name for block in blocks if block.kind == "Subbasin")
        if not subbasin_names or blocks[0].kind != "Basin":
            raise StormGenError(f"{basin_model} is not a HEC-HMS basin file with sub-basins; check the path.")
        intervals = Project(Path(basin_model), None).list_time_intervals(blocks[0].name)
        return cls(
            blocks[0].name, subbasin_names, next((minutes for minutes in intervals if minutes > 0), None)
        )


@dataclass(frozen=True)
class HmsProject:
    """The settings that all storms of a project share.

    `series_names` are the sub-basins that have their own series, and `has_gages` is whether the storms are
    applied as gages. Runs continue for `tail_h` hours after the rain.
    """

    series_names: tuple[str, ...]
    has_gages: bool
    basin_model: BasinModel | None
    output_units: str
    tail_h: float

    def __post_init__(self) -> None:
        if not 0 <= self.tail_h <= _MAX_TAIL_HOURS:
            raise StormGenError(
                t"{Parameter('tail_h')} is {self.tail_h:g}; expected 0 to {_MAX_TAIL_HOURS:,}."
            )
        for name in (*self.series_names, self.basin_model.name if self.basin_model else PROJECT_NAME):
            if not name.strip() or not name.isprintable():
                raise StormGenError(f"The name {name!r} is empty or has a control character; rename it.")
        model_names = self.basin_model.subbasin_names if self.basin_model else ()
        unmatched_names = [name for name in model_names if name not in self.series_names]
        if self.series_names and unmatched_names:
            raise StormGenError(
                t"The basin model's sub-basin {unmatched_names[0]!r} has no rain; give {Parameter('by')} the "
                t"field that holds the model's names."
            )

    @property
    def has_placeholder_subbasin(self) -> bool:
        """True if a gage is assigned to `DEFAULT_SUBBASIN_NAME`, because no real name is known."""
        return self.has_gages and not self._subbasin_names

    @property
    def _subbasin_names(self) -> tuple[str, ...]:
        return (self.basin_model.subbasin_names if self.basin_model else ()) or self.series_names

    def _select_interval(self, rain_step: pd.Timedelta) -> pd.Timedelta:
        """Return the time interval of the model's project if it divides `rain_step`, or else that step."""
        if self.basin_model and self.basin_model.interval_minutes:
            interval = pd.Timedelta(minutes=self.basin_model.interval_minutes)
            if not rain_step % interval:
                return interval
        return rain_step

    def write_files(self, directory: Path, listing: pd.DataFrame, grid: Grid | None) -> None:
        """Write the files for the storms in `listing`. `grid` is None if their DSS files have only series."""
        label_by_name = dict(zip(self.series_names, make_safe_names(self.series_names), strict=True))
        project = [
            _format_block(
                "Project",
                PROJECT_NAME,
                _VERSION,
                _PATH_SEPARATOR,
                f"DSS File Name: {PROJECT_NAME}.dss",
                "Time Zone ID: UTC",
            )
        ]
        gages = [_format_manager("Gage")]
        grids = [_format_manager("Grid")]
        runs = []
        for storm in listing.to_dict("records"):
            name = Path(storm["file"]).stem
            step = pd.Timedelta(minutes=storm["step_minutes"]).round("s")
            met_by_name = {}
            if self.has_gages:
                for label in label_by_name.values() or ["BASIN"]:
                    gages.append(self._format_gage(name, label, storm["start"] + step, storm["end"], step))
                gage_by_subbasin = {
                    subbasin: [f"Gage: {name} {label_by_name.get(subbasin, 'BASIN')}"]
                    for subbasin in self._subbasin_names or [DEFAULT_SUBBASIN_NAME]
                }
                met_by_name[name] = self._format_met(
                    name, "Specified Average", ["Allow Depth Override: No"], gage_by_subbasin
                )
            if grid is not None:
                grids.append(_format_grid(name, grid))
                met_name = f"{name}_grid" if self.has_gages else name
                parameters = [f"Precip Grid Name: {name}", "Time Shift Method: NONE"]
                empty_entries: dict[str, list[str]] = {subbasin: [] for subbasin in self._subbasin_names}
                met_by_name[met_name] = self._format_met(
                    met_name, "Gridded Precipitation", parameters, empty_entries
                )
            for met_name, blocks in met_by_name.items():
                _write_blocks(directory / f"{met_name}.met", blocks)
                project.append(_format_block("Precipitation", met_name, f"Filename: {met_name}.met"))
            run_end = storm["end"] + pd.Timedelta(hours=self.tail_h).ceil(step)
            _write_blocks(
                directory / f"{name}.control",
                [_format_control(name, storm["start"], run_end, self._select_interval(step))],
            )
            project.append(_format_block("Control", name, f"FileName: {name}.control"))
            if self.basin_model:
                runs.append(_format_run(name, self.basin_model.name))

        _write_blocks(directory / f"{PROJECT_NAME}.hms", project)
        for suffix, blocks, is_used in (
            ("gage", gages, self.has_gages),
            ("grid", grids, grid is not None),
            ("run", runs, bool(runs)),
        ):
            if is_used:
                _write_blocks(directory / f"{PROJECT_NAME}.{suffix}", blocks)

    def _format_gage(
        self,
        storm_name: str,
        label: str,
        first_time: pd.Timestamp,
        last_time: pd.Timestamp,
        step: pd.Timedelta,
    ) -> str:
        height_units, height = ("Feet", 32.808) if self.output_units == "in" else ("Meters", 10.0)
        return _format_block(
            "Gage",
            f"{storm_name} {label}",
            f"Gage: {storm_name} {label}",
            "Gage Type: Precipitation",
            *_format_modification_time(),
            f"Reference Height Units: {height_units}",
            f"Reference Height: {height}",
            "Data Source Type: External DSS",
            f"Filename: {storm_name}.dss",
            f"Pathname: {format_series_pathname(label, step)}",
            "Variant: Variant-1",
            f"  Start Time: {_format_date(first_time)}, {first_time:%H:%M}",
            f"  End Time: {_format_date(last_time)}, {last_time:%H:%M}",
            "End Variant: Variant-1",
        )

    def _format_met(
        self, name: str, method: str, parameters: Sequence[str], entries_by_subbasin: dict[str, list[str]]
    ) -> list[str]:
        modification_time = _format_modification_time()
        header = _format_block(
            "Meteorology",
            name,
            *modification_time,
            _VERSION,
            f"Unit System: {'English' if self.output_units == 'in' else 'Metric'}",
            # This makes the recession dry. Storms with missing rain of their own are refused for that reason.
            "Set Missing Data to Default: Yes",
            f"Precipitation Method: {method}",
            *(f"{quantity} Method: None" for quantity in _UNUSED_MET_METHODS),
            "Evapotranspiration Method: No Evapotranspiration",
            *([f"Use Basin Model: {self.basin_model.name}"] if self.basin_model else []),
        )
        return [
            header,
            _format_block("Precip Method Parameters", method, *modification_time, *parameters),
            *(
                _format_block("Subbasin", subbasin, *modification_time, *entries)
                for subbasin, entries in entries_by_subbasin.items()
            ),
        ]


def _format_block(kind: str, name: str, *entries: str) -> str:
    return "\n     ".join([f"{kind}: {name}", *entries]) + "\nEnd:\n"


def _write_blocks(path: Path, blocks: Iterable[str]) -> None:
    path.write_text("\n".join(blocks), "utf-8")


def _format_date(time: pd.Timestamp) -> str:
    return f"{time.day} {time.month_name()} {time.year}"  # Unlike %B, `month_name` ignores the locale.


def _format_modification_time() -> list[str]:
    now = pd.Timestamp.now("UTC")
    return [f"Last Modified Date: {_format_date(now)}", f"Last Modified Time: {now:%H:%M:%S}"]


def _format_manager(kind: str) -> str:
    return _format_block(
        f"{kind} Manager", PROJECT_NAME, f"{kind} Manager: {PROJECT_NAME}", _VERSION, _PATH_SEPARATOR
    )


def _format_grid(storm_name: str, grid: Grid) -> str:
    return _format_block(
        "Grid",
        storm_name,
        f"Grid: {storm_name}",
        "Grid Type: Precipitation",
        *_format_modification_time(),
        "Data Source Type: External DSS",
        f"Filename: {storm_name}.dss",
        f"Pathname: {format_grid_pathname(grid)}",
    )


def _format_control(name: str, start: pd.Timestamp, end: pd.Timestamp, step: pd.Timedelta) -> str:
    period = []
    for label, time in (("Start", start), ("End", end)):
        is_midnight = time == time.normalize()  # HEC writes midnight as 24:00 of the previous day.
        period.append(f"{label} Date: {_format_date(time - pd.Timedelta(days=int(is_midnight)))}")
        period.append(f"{label} Time: {'24:00' if is_midnight else format(time, '%H:%M')}")
    return _format_block(
        "Control",
        name,
        *_format_modification_time(),
        _VERSION,
        "Time Zone ID: UTC",
        "Time Zone GMT Offset: 0",
        *period,
        f"Time Interval: {step // pd.Timedelta(minutes=1)}",
    )


def _format_run(name: str, basin_model_name: str) -> str:
    return _format_block(
        "Run",
        name,
        f"Log File: {name}.log",
        f"DSS File: {name}_results.dss",
        *_format_modification_time(),
        f"Basin: {basin_model_name}",
        f"Precip: {name}",
        f"Control: {name}",
        "Time-Series Output: Save All",
    )
