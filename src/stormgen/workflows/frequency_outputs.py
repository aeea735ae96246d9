"""The output files of `stormgen frequency`: validated before the analysis, and written after it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stormgen.errors import Parameter, StormGenError
from stormgen.frequency import FrequencyResult, FrequencySettings, scenarios, simulated_storms
from stormgen.frequency.scenario_sets import (
    DEFAULT_SCENARIO_COUNT,
    validate_return_threshold,
    validate_scenario_count,
)
from stormgen.runtime import PathLike, Progress, check_output, write_csv, write_file_atomically
from stormgen.runtime.checkpoints import get_checkpoint_path
from stormgen.workflows.artefact_outputs import validate_artefact_paths, write_artefacts

_CSV_DECIMALS = 4
_FIGURE_DPI = 150
_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class FrequencyOutputs:
    """The path of each requested output.

    `scenario_count` is the maximum number of `scenarios`, or None for the default. `return_threshold` is the
    shortest return period of the `simulated` storms, in years. Each of `ddf` is a figure if it has an image
    suffix, and otherwise a table.
    """

    table: Path
    storms: Path | None = None
    areal: Path | None = None
    figure: Path | None = None
    scenarios: Path | None = None
    simulated: Path | None = None
    scenario_count: int | None = None
    return_threshold: float = 1
    ddf: tuple[Path, ...] = ()
    idf: Path | None = None
    artefacts: tuple[Path, ...] = ()

    @property
    def ddf_figures(self) -> list[Path]:
        return [path for path in self.ddf if path.suffix.lower() in _FIGURE_SUFFIXES]

    @property
    def figure_paths(self) -> list[Path]:
        return [path for path in (self.figure, *self.ddf_figures) if path]

    @property
    def checkpoint(self) -> Path:
        return get_checkpoint_path(self.table)

    @property
    def _table_and_figure_paths(self) -> list[Path]:
        return [
            path
            for path in (
                self.table,
                self.storms,
                self.areal,
                self.figure,
                *self.ddf,
                self.idf,
                *self.artefacts,
            )
            if path
        ]

    @property
    def _storm_set_paths(self) -> list[Path]:
        return [path for path in (self.scenarios, self.simulated) if path]

    def validate_request(self, settings: FrequencySettings, basin_count: int, duration_count: int) -> None:
        """Raise if these outputs could not be written for `settings`, whatever the rain."""
        if self.scenario_count is not None:
            if not self.scenarios:
                raise StormGenError(
                    t"{Parameter('count')} sets the size of a file that was not requested; "
                    t"give {Parameter('scenarios_out')}."
                )
            validate_scenario_count(self.scenario_count)
        if self.simulated:
            validate_return_threshold(settings, self.return_threshold)
        for path in self._storm_set_paths:
            if path.suffix.lower() not in (".nc", ".zarr"):
                raise StormGenError(f"{path}: storms are written as NetCDF or Zarr; end it in .nc or .zarr.")
            if basin_count > 1:
                raise StormGenError(t"The storms in {path} cover the whole basin; omit {Parameter('by')}.")
        paths = [*self._table_and_figure_paths, *self._storm_set_paths, self.checkpoint]
        if len({path.resolve() for path in paths}) < len(paths):
            raise StormGenError("Two outputs have the same path; give each its own.")
        for path in self.ddf:
            if path.suffix.lower() not in (".csv", *_FIGURE_SUFFIXES):
                raise StormGenError(
                    t"{Parameter('ddf_out', str(path))} is neither a table nor an image; "
                    t"end it in .csv, .png, .svg or .pdf."
                )
        validate_artefact_paths(self.artefacts)
        if self.idf and self.idf.suffix.lower() in _FIGURE_SUFFIXES:
            raise StormGenError(
                t"{Parameter('idf_out')} is a CSV table; "
                t"for the IDF plot, give the image to {Parameter('ddf_out')}."
            )
        if self.ddf_figures:
            from stormgen.plotting.frequency import DDF_PANELS_PER_BASIN, check_panel_count

            check_panel_count(basin_count * DDF_PANELS_PER_BASIN)
        if self.figure:
            from stormgen.plotting.frequency import check_panel_count  # Matplotlib is slow to import.

            check_panel_count(basin_count * duration_count)
            if self.figure.suffix.lower() not in _FIGURE_SUFFIXES:
                raise StormGenError(
                    t"{Parameter('figure', str(self.figure))} is not an image file; "
                    t"end it in .png, .svg or .pdf."
                )

    @contextmanager
    def stage_files(self, inputs: Sequence[PathLike]) -> Iterator[dict[Path, Path]]:
        """Yield a temporary path for each table and figure, which replaces its output if the block succeeds.

        No output may be one of `inputs`. Storm sets are only checked here, because their writer is atomic.
        """
        for path in self._storm_set_paths:
            check_output(path, inputs, is_directory=path.suffix.lower() == ".zarr")
        with ExitStack() as stack:
            yield {
                path: stack.enter_context(write_file_atomically(path, inputs))
                for path in self._table_and_figure_paths
            }


def write_outputs(
    result: FrequencyResult,
    outputs: FrequencyOutputs,
    temporary_paths: Mapping[Path, Path],
    seed: int,
    progress: Progress | None = None,
) -> None:
    """Write all requested `outputs`. `temporary_paths` comes from `FrequencyOutputs.stage_files`."""
    for path, table in [
        (outputs.table, result.table),
        (outputs.storms, result.storms),
        (outputs.areal, result.areal),
        (outputs.idf, result.build_ddf_table(intensity=True)),
        *((path, result.build_ddf_table()) for path in outputs.ddf if path not in outputs.ddf_figures),
    ]:
        if path and table is not None:
            rounded_columns = table.select_dtypes("floating").astype(float).round(_CSV_DECIMALS)
            if "aep" in table:  # Four decimals would round the AEP of a rare depth to zero.
                rounded_columns["aep"] = table["aep"].round(2 * _CSV_DECIMALS)
            write_csv(table.assign(**rounded_columns), temporary_paths[path])
    if outputs.figure:
        from stormgen.plotting.frequency import plot_frequency_curves  # Matplotlib is slow to import.

        figure = plot_frequency_curves(result.table, result.observed, annual_maxima=result.annual_maxima)
        figure.savefig(temporary_paths[outputs.figure], dpi=_FIGURE_DPI)
    for path in outputs.ddf_figures:
        from stormgen.plotting.frequency import plot_ddf_curves

        plot_ddf_curves(result.table, result.annual_maxima).savefig(temporary_paths[path], dpi=_FIGURE_DPI)
    for path in outputs.artefacts:
        write_artefacts(result.artefacts, temporary_paths[path])
    if outputs.scenarios:
        count = outputs.scenario_count or DEFAULT_SCENARIO_COUNT
        scenarios(result, count, seed=seed, out=outputs.scenarios, progress=progress)
    if outputs.simulated:
        simulated_storms(result, outputs.return_threshold, out=outputs.simulated, progress=progress)
