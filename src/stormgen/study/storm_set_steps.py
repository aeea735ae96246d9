"""The steps `storms.NAME`, which create a study's named storm sets: one function for each origin."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from stormgen.design import scale_storms
from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall import NO_SCREENING, Basin, remove_artefacts, write_rain
from stormgen.rainfall.record import format_time, parse_time
from stormgen.readers import open_rain
from stormgen.storms.schema import get_provenance
from stormgen.study.fingerprints import InputFile
from stormgen.study.rain_record import SourceRecord, StudyArea
from stormgen.study.step_cache import StepContext
from stormgen.study.storm_set_config import NamedSetConfig
from stormgen.transposition import transpose_storms

GRIDDED_FILE_NAME = "storms.nc"
HYETOGRAPH_FILE_NAME = "hyetographs.nc"
DEFAULT_MEMBER_COUNT = 50
_MAP_MARGIN_KM = 30


@dataclass(frozen=True)
class GriddedSetConfig:
    """`options` has its duration, depth and seed resolved. `model` is None for the shipped generator."""

    options: NamedSetConfig
    basin: Basin
    domain: Basin | None
    model: InputFile | None
    fill_gaps_h: float


@dataclass(frozen=True)
class StoredStorms:
    """A storm set or a record in a file: gridded or, for design storms, as basin hyetographs.

    `restore` applies to a record, and by default treats it as already screened.
    """

    file: InputFile
    is_gridded: bool = True
    restore: Sequence[str] = NO_SCREENING

    @property
    def rain(self) -> xr.DataArray:
        if self.is_gridded:
            return open_rain(self.file.path, keep_step=True)
        return xr.load_dataarray(self.file.path, decode_timedelta=True)


def run_observed_set_step(config: GriddedSetConfig, record: SourceRecord, context: StepContext) -> None:
    """Write the observed rain around the basin, or its wettest hours scaled to a depth."""
    options = config.options
    area = StudyArea(config.basin, None, uses_transposition=False)

    def select_storm(rain: xr.DataArray) -> xr.DataArray:
        return area.crop_rain(_select_period(rain, options), _MAP_MARGIN_KM)

    rain = select_storm(remove_artefacts(record.rain, options.restore or (), select_storm))
    path = context.directory / GRIDDED_FILE_NAME
    if options.basin_depth_mm is None:
        write_rain(rain, path, progress=context.progress)
        return
    scaling = _omit_unset(hours=options.hours, max_factor=options.max_factor)
    scale_storms(
        rain, config.basin, options.basin_depth_mm, **scaling, restore=NO_SCREENING, out=path
    ).close()


def run_transposed_set_step(config: GriddedSetConfig, record: SourceRecord, context: StepContext) -> None:
    options = config.options
    arguments = _omit_unset(
        start=options.start,
        end=options.end,
        hours=options.hours,
        placement=options.placement,
        members=options.members,
        rotation_degrees=options.rotate,
        basin_depth_mm=options.basin_depth_mm,
        max_factor=options.max_factor,
        domain=config.domain,
        restore=options.restore,
        seed=options.seed,
    )
    transpose_storms(
        record.rain,
        config.basin,
        **arguments,
        fill_gaps_h=config.fill_gaps_h,
        out=context.directory / GRIDDED_FILE_NAME,
        progress=context.progress,
    ).close()


def run_generated_set_step(config: GriddedSetConfig, inputs: None, context: StepContext) -> None:
    from stormgen.generation.ensemble import generate  # It imports torch, which other storm sets do not need.

    options = config.options
    arguments = _omit_unset(
        hours=options.hours,
        seed=options.seed,
        model=config.model.path if config.model else None,
        shape=(options.size, options.size) if options.size else None,
    )
    generate(
        basin=config.basin,
        basin_depth_mm=options.basin_depth_mm,
        members=DEFAULT_MEMBER_COUNT if options.members is None else options.members,
        **arguments,
        out=context.directory / GRIDDED_FILE_NAME,
        progress=context.progress,
    ).close()


def reissue_stored_warnings(storms: xr.DataArray) -> None:
    """Issue the warnings that were stored with a storm set when it was created outside the study."""
    for message in get_provenance(storms).warnings:
        warnings.warn(message, StormGenWarning, stacklevel=1)


def _select_period(rain: xr.DataArray, options: NamedSetConfig) -> xr.DataArray:
    """Return the steps of a record that lie between `start` and `end`."""
    if "member" in rain.dims:
        raise StormGenError("`files` holds a storm set, and not observed rain; use `file`, with no origin.")
    end_times = rain["time"].values
    first_time = end_times[0] - rain["step"].values
    start_time = parse_time(options.start, "start") if options.start else first_time
    end_time = parse_time(options.end, "end") if options.end else end_times[-1]
    if not first_time <= start_time < end_time <= end_times[-1]:
        raise StormGenError(
            f"`start` and `end` are {format_time(start_time)} and {format_time(end_time)}; expected a period "
            f"within the rain, {format_time(first_time)} to {format_time(end_times[-1])}."
        )
    return rain.isel(time=slice(*end_times.searchsorted([start_time, end_time], "right")))


def _omit_unset(**arguments: Any) -> dict[str, Any]:
    """Return the arguments that are not None, so that the library's defaults apply to the others."""
    return {name: value for name, value in arguments.items() if value is not None}
