"""Open and normalize any rain that can be exported."""

import os
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.flood import read_hyetograph
from stormgen.rainfall import as_rain
from stormgen.rainfall.record import infer_time_step
from stormgen.readers import open_rain
from stormgen.runtime import PathLike

SELECTION_TABLE_FILE = "selected.csv"
SELECTED_STORMS_FILE = "selected.nc"
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def open_storms(sources: PathLike | Iterable[PathLike], **read_options: str | None) -> xr.DataArray:
    """Open gridded rain, a CSV file from `design` or `basin-rain`, or a directory from `flood --select`.

    Steps shorter than an hour are kept. `read_options` are passed to `open_rain`.
    """
    source_list = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    paths = [Path(source) for source in source_list]
    if len(paths) == 1:
        selected_storms_path = _find_selected_storms(paths[0])
        if selected_storms_path is not None:
            return open_rain(selected_storms_path, keep_step=True, **read_options)  # type: ignore[arg-type]
    if not paths or paths[0].suffix.lower() not in _TEXT_SUFFIXES:
        # Pass the original strings, because Path would corrupt a URL.
        return open_rain(source_list, keep_step=True, **read_options)  # type: ignore[arg-type]
    if len(paths) > 1 or any(read_options.values()):
        raise StormGenError(
            f"{paths[0]}: give one CSV file, with times at step ends and the unit in its header."
        )
    rain = read_hyetograph(paths[0])
    rain.encoding["sources"] = (paths[0].absolute(),)
    return rain


def _find_selected_storms(path: Path) -> Path | None:
    """Return the storm file of a flood selection at `path`, or None if `path` is not a results directory."""
    directory = path.parent if path.name == SELECTION_TABLE_FILE else path
    if (directory / "checks/step.json").is_file():
        raise StormGenError(
            f"{directory} is a whole study; give its subdirectory `selection` or `storms`, "
            "or add [export] to it."
        )
    if (directory / SELECTED_STORMS_FILE).is_file():
        return directory / SELECTED_STORMS_FILE
    if (directory / SELECTION_TABLE_FILE).is_file():
        raise StormGenError(
            t"{directory} lists floods but contains no rain; export the rain that was routed, "
            t"with {Parameter('selected', str(directory))}."
        )
    if (directory / "floods.nc").is_file():
        raise StormGenError(
            f"{directory} contains floods but no storms; run `flood` again and select storms."
        )
    return None


def normalize_rain(rain: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Return gridded rain as `as_rain` does, or basin rain as ([member,] time [, basin]) with `step`."""
    is_basin_rain = isinstance(rain, xr.DataArray) and set(rain.dims) <= {"member", "time", "basin"}
    if isinstance(rain, xr.Dataset) or not is_basin_rain:
        return as_rain(rain, keep_step=True)  # type: ignore[arg-type]
    if "time" not in rain.coords or (rain < 0).any():
        raise StormGenError(
            "Basin rain requires a `time` coordinate, and NaN for missing data; see `basin_rain`."
        )
    if "step" not in rain.coords:
        rain = rain.assign_coords(step=infer_time_step(rain["time"].values))
    if "member" in rain.dims:
        rain = rain.assign_coords(member=rain["member"].values)
    return rain.transpose("member", "time", "basin", missing_dims="ignore")
