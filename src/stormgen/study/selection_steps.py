"""The steps `selection`, `export-FORMAT` and `own-model`: storms for an external model, and its results."""

import json
import shutil
import warnings
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import xarray as xr

from stormgen.errors import StormGenWarning
from stormgen.exporters import export
from stormgen.flood import final_curve, select_storms
from stormgen.flood.results import write_selection
from stormgen.rainfall import NO_SCREENING, Basin
from stormgen.readers import open_rain
from stormgen.runtime import write_csv
from stormgen.runtime.cache_key import compute_checksum
from stormgen.study.fingerprints import InputFile
from stormgen.study.rain_record import RainRecord
from stormgen.study.step_cache import CompletedStep, StepContext
from stormgen.study.storm_set_steps import StoredStorms
from stormgen.study_results.step_results import ExportResult, FloodResult, SelectionResult

PEAKS_TEMPLATE_NAME = "peaks_template.csv"
SELECTION_ID_COLUMN = "selection"


@dataclass(frozen=True)
class SelectionInputs:
    """`storms` is None if the floods come from the continuous record."""

    flood: CompletedStep[FloodResult]
    storms: InputFile | None


@dataclass(frozen=True)
class ExportFormatConfig:
    """The options of `export` for one format. `to_crs` is a CRS definition or a .prj file."""

    format_name: str
    basin: Basin | None
    to_crs: str | InputFile | None
    cell_km: float | None
    shift_to: str | None
    fill_gaps_h: float
    output_units: str
    basin_model: InputFile | None
    warming_c: float = 0
    percent_per_degree: float = 7


@dataclass(frozen=True)
class ExportInputs:
    """`storms` is selected.nc, the record that the selected storms are windows of, or a whole named set."""

    selection: CompletedStep[SelectionResult] | None
    storms: StoredStorms | RainRecord


@dataclass(frozen=True)
class ExternalModelInputs:
    selection: CompletedStep[SelectionResult]
    peaks: InputFile


@dataclass(frozen=True)
class ExternalModelChecksums:
    """The result of `own-model`: checksums of the file of `peaks`, and of the `storms` that it was read for.

    They are compared with those in an existing output directory, so the field names and the checksum
    formula are part of the file format.
    """

    peaks: str
    storms: str

    @classmethod
    def from_inputs(cls, inputs: ExternalModelInputs) -> Self:
        return cls(_compute_json_checksum(inputs.peaks.fingerprints), inputs.selection.result.storms_checksum)


def run_selection_step(
    storm_count: int | None, inputs: SelectionInputs, context: StepContext
) -> SelectionResult:
    """Select weighted storms that reproduce the flood curve. None selects as few as are sufficient."""
    selected = select_storms(xr.load_dataset(inputs.flood.directory / "floods.nc"), storm_count)
    if inputs.storms:
        write_selection(selected, open_rain(inputs.storms.path), context.directory)
    else:
        write_selection(selected, xr.DataArray(), context.directory)
        # Export reads this table to end each flood where the next one begins.
        shutil.copy(inputs.flood.directory / "peaks.csv", context.directory)
    # The checksum covers the external model's input, so it is unchanged if only the weights change.
    identifiers = selected.filter(["source_member", "start", "parent"]).join(selected["rain_mm"].round(2))
    checksum = _compute_json_checksum(identifiers.to_numpy().tolist())
    template = {
        "member": selected.index,
        SELECTION_ID_COLUMN: format_selection_id(checksum),
        "peak_m3s": None,
    }
    write_csv(pd.DataFrame(template), context.directory / PEAKS_TEMPLATE_NAME)
    return SelectionResult(len(selected), selected.attrs["curve_error"], checksum)


def run_export_step(config: ExportFormatConfig, inputs: ExportInputs, context: StepContext) -> ExportResult:
    to_crs = str(config.to_crs.path) if isinstance(config.to_crs, InputFile) else config.to_crs
    table = export(
        inputs.storms.rain,
        context.directory,
        config.format_name,
        config.basin,
        to_crs=to_crs,
        cell_km=config.cell_km,
        selected=inputs.selection.directory if inputs.selection else None,
        shift_to=config.shift_to,
        fill_gaps_h=config.fill_gaps_h,
        restore=inputs.storms.restore if isinstance(inputs.storms, StoredStorms) else NO_SCREENING,
        output_units=config.output_units,
        basin_model=config.basin_model.path if config.basin_model else None,
        warming_c=config.warming_c,
        percent_per_degree=config.percent_per_degree,
        progress=context.progress,
    )
    return ExportResult(len(table), table.attrs.get("grid"))


def run_external_model_step(
    config: None, inputs: ExternalModelInputs, context: StepContext
) -> ExternalModelChecksums:
    """Write the frequency curve of the peaks that the user's model computed for the selected storms."""
    curve = final_curve(inputs.selection.directory / "selected.csv", inputs.peaks.path)
    write_csv(curve, context.directory / "frequency.csv")
    return ExternalModelChecksums.from_inputs(inputs)


def run_unverified_peaks_step(config: None, peaks: InputFile, context: StepContext) -> None:
    """Take the place of `own-model` for peaks that may belong to other storms."""
    warnings.warn(
        f"{peaks.path.name} was not used, because it is older than this selection of storms and does not "
        f"name it; if it is for the same storms, add the column `{SELECTION_ID_COLUMN}` of "
        f"selection/{PEAKS_TEMPLATE_NAME} to it.",
        StormGenWarning,
        stacklevel=1,
    )


def format_selection_id(storms_checksum: str) -> str:
    """The prefix stops a spreadsheet from reading the hexadecimal digits as a number."""
    return f"storms-{storms_checksum[:12]}"


def _compute_json_checksum(value: Any) -> str:
    return compute_checksum(json.dumps(value, default=str).encode())
