"""Decide which steps a study needs, and build the arguments of each from the study file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stormgen.errors import StormGenError
from stormgen.exporters import FORMATS
from stormgen.extremes.exposure import MIN_RECORD_YEARS, require_record_years
from stormgen.flood import FloodModel
from stormgen.flood.record import MAX_FLOOD_DURATION_DAYS
from stormgen.study import (
    design_step,
    flood_steps,
    frequency_steps,
    gauge_step,
    record_steps,
    satellite_steps,
    selection_steps,
    storm_steps,
    warming_steps,
)
from stormgen.study.config import DesignConfig, ExportConfig, RainConfig, SatelliteConfig
from stormgen.study.fingerprints import InputFile
from stormgen.study.inputs import StudyInputs
from stormgen.study.rain_record import DerivedRecord, RainRecord, ScreenedRecord, StudyArea, TimeFilter
from stormgen.study.selection_history import SelectionHistory
from stormgen.study.step_cache import CompletedStep, StepCache
from stormgen.study.storm_set_pipeline import StormSetPipeline
from stormgen.study.storm_set_steps import HYETOGRAPH_FILE_NAME, StoredStorms
from stormgen.study_results.step_results import FloodResult, RainfallCurves, RecordChecks

# A nested design storm reduces each of these durations by its own areal factor.
_NESTED_DURATIONS_H = (1, 3, 6, 12)


class StudyPipeline:
    """Runs the steps of one study through `cache`, which holds their results afterwards."""

    def __init__(self, inputs: StudyInputs, cache: StepCache) -> None:
        self.inputs = inputs
        self.cache = cache
        self.selection_history = SelectionHistory(
            cache.output_directory,
            cache.read_previous_result_data("selection"),
            cache.read_previous_result_data("own-model"),
        )
        self.config = inputs.config
        # Every step is for the present climate, except those whose names end in "-warmer".
        self.warming = warming_steps.WarmingConfig(
            inputs.file.settings.warming_c, inputs.file.settings.warming_factor
        )
        self.settings = replace(inputs.file.settings, warming_c=0)
        self.time_filter = TimeFilter.from_settings(self.settings)
        self.target = frequency_steps.TargetEvent(self.config.return_period_years, inputs.storm_hours)
        self.storm_sets = StormSetPipeline(inputs, cache)
        self.main_set_label = ""

    @cached_property
    def area(self) -> StudyArea:
        return StudyArea(self.inputs.require_basin(), self.inputs.domain, self.settings.method != "pot")

    def run_steps(self) -> None:
        config = self.config
        if config.flood.gauged_peaks or config.flood.peakfq:
            files = map(self.inputs.get_input_file, (config.flood.gauged_peaks, config.flood.peakfq))
            self.cache.run_step(
                "gauge", gauge_step.run_gauge_step, config.flood.site, gauge_step.GaugeInputs(*files)
            )
        if config.rain:
            self._run_record_steps(config.rain)
        else:
            self._run_design_steps(None)
            if self.inputs.model and config.storms.file:
                self._run_flood_steps(self.inputs.model, self.inputs.get_input_file(config.storms.file))
        for options in config.storm_sets:
            storms = self.storm_sets.run_named_set(options)
            if config.export:
                suffix = f".{self.storm_sets.get_label(options.name)}"
                self._export_storms(config.export, selection_steps.ExportInputs(None, storms), suffix)

    def _run_record_steps(self, rain: RainConfig) -> None:
        config = self.config
        model = self.inputs.model
        record = self._prepare_record(rain)
        checks = self.cache.run_step("checks", record_steps.run_checks_step, self.checks_config, record)
        if model and checks.result.step_hours > 1 and not config.storms.file:
            raise StormGenError(
                f"Flood routing needs hourly rain, and [rain] has {checks.result.step_hours}-hour steps; "
                "set run = false in [flood] for a study of the rain alone."
            )
        records = self._enhance_record(record, config.satellite) if config.satellite else [record]

        frequency = None
        storms = None
        if checks.result.observed_years >= MIN_RECORD_YEARS:
            frequency, storms = self._analyse_records(records)
            if self.warming.warming_c:
                self.cache.run_step(
                    "frequency-warmer", warming_steps.run_warmer_frequency_step, self.warming, frequency
                )
        elif not (model or config.design):  # No other step can produce a result.
            require_record_years(checks.result.observed_years, "The rain")
        self._run_design_steps(frequency)
        if model:
            basin_series = InputFile.from_path(checks.directory / "basin_rain.nc")
            record = records[0]
            if not config.satellite:
                record = ScreenedRecord(record, checks.get_output_file(record_steps.ARTEFACT_CELLS_FILE_NAME))
            continuous_rain = flood_steps.ContinuousRain(record, self.time_filter, basin_series)
            self._run_flood_steps(model, self._select_storm_file(storms, checks.result), continuous_rain)

    def _prepare_record(self, rain: RainConfig) -> RainRecord:
        record = self.inputs.open_source_record(rain)
        config = record.config
        if config.bbox is None and config.cell_km is None:
            return record
        record_config = record_steps.RecordConfig(config.cell_km, config.bbox, self.settings.restore)
        step = self.cache.run_step("record", record_steps.run_record_step, record_config, record)
        return DerivedRecord(step.get_output_file("rain.nc"))

    @cached_property
    def checks_config(self) -> record_steps.ChecksConfig:
        return record_steps.ChecksConfig(
            self.area,
            self.time_filter,
            self.inputs.storm_hours,
            corrects_satellite_rain=self.config.satellite is not None,
            restore=self.settings.restore,
        )

    def _enhance_record(self, record: RainRecord, satellite: SatelliteConfig) -> list[RainRecord]:
        """Correct and downscale the record, and return one record per ensemble member."""
        correction = satellite_steps.CorrectionConfig(
            self.area,
            satellite.members,
            self.config.seed,
            self.inputs.get_input_file(satellite.corrector),
            self.inputs.get_input_file(satellite.gauges),
            satellite.gauge_shift_hours,
        )
        corrected = self.cache.run_step("corrected", satellite_steps.run_correction_step, correction, record)
        downscaling = satellite_steps.DownscalingConfig(
            correction, satellite.factor, self.inputs.get_input_file(satellite.downscaler)
        )
        corrected_record = DerivedRecord(corrected.get_output_file("rain.nc"))
        downscaled = self.cache.run_step(
            "downscaled", satellite_steps.run_downscaling_step, downscaling, corrected_record
        )
        file = downscaled.get_output_file("rain.nc")
        self.cache.run_step(
            "member-depths", record_steps.run_member_depths_step, self.checks_config, DerivedRecord(file)
        )
        return [DerivedRecord(file, member) for member in range(satellite.members)]

    def _analyse_records(
        self, records: Sequence[RainRecord]
    ) -> tuple[CompletedStep[RainfallCurves], InputFile | None]:
        """Return the step `frequency` and, if one is sampled, the storm set. Satellite members are pooled."""
        if len(records) == 1:
            return self._analyse_record(records[0], "")
        members = [self._analyse_record(record, f"-{index}") for index, record in enumerate(records)]
        member_steps = [step for step, _ in members]
        frequency = self.cache.run_step(
            "frequency", frequency_steps.run_curve_pooling_step, None, member_steps
        )
        storm_config = self._build_storm_config()
        if not storm_config:
            return frequency, None
        inputs = storm_steps.StormPoolingInputs([file for _, file in members if file], frequency)
        storms = self.cache.run_step("storms", storm_steps.run_storm_pooling_step, storm_config, inputs)
        return frequency, storms.get_output_file("storms.nc")

    def _analyse_record(
        self, record: RainRecord, name_suffix: str
    ) -> tuple[CompletedStep[RainfallCurves], InputFile | None]:
        name = f"frequency{name_suffix}"
        analysis = self._build_analysis(record, name)
        frequency = self.cache.run_step(name, frequency_steps.run_frequency_step, self.target, analysis)
        threshold_years = self.inputs.scenario_threshold_years
        if threshold_years is not None:
            self.cache.run_step("scenarios", storm_steps.run_simulated_storms_step, threshold_years, analysis)
        storm_config = self._build_storm_config()
        if not storm_config:
            return frequency, None
        inputs = storm_steps.StormSetInputs(analysis, frequency)
        storms = self.cache.run_step(
            f"storms{name_suffix}", storm_steps.run_storms_step, storm_config, inputs
        )
        return frequency, storms.get_output_file("storms.nc")

    def _build_analysis(self, record: RainRecord, step_name: str) -> frequency_steps.FrequencyAnalysis:
        config = self.config
        computes_areal_factors = config.design is not None and config.design.reduction == "record"
        durations_h = set(self.inputs.durations_h)
        if computes_areal_factors:
            durations_h.update(hours for hours in _NESTED_DURATIONS_H if hours < self.inputs.storm_hours)
        return frequency_steps.FrequencyAnalysis(
            record=record,
            area=self.area,
            durations_h=sorted(durations_h),
            settings=self.settings,
            rescale=self.inputs.get_input_file(config.frequency.rescale),
            computes_areal_factors=computes_areal_factors,
            checkpoint_path=self.cache.get_checkpoint_path(record),
            progress=self.cache.create_progress(step_name),
        )

    def _build_storm_config(self) -> storm_steps.StormSetConfig | None:
        """Return None if nothing is routed, or if the user supplies the storm set."""
        if self.inputs.model is None or self.config.storms.file:
            return None
        return storm_steps.StormSetConfig(
            storm_count=self.config.storms.count,
            storm_hours=self.inputs.storm_hours,
            antecedent_days=self.inputs.model.antecedent_days,
            series=self.settings.series,
            seed=self.config.seed,
        )

    def _run_design_steps(self, frequency: CompletedStep[RainfallCurves] | None) -> None:
        """Run the step `design`. Its storm is evaluated unless [[storm_sets]] lists design storms."""
        design = self.config.design
        table = self._build_depth_table(design, frequency)
        self.storm_sets.depth_table = table
        if design is None:
            return
        model = self.inputs.model
        if any(options.origin == "design" for options in self.config.storm_sets):
            model = None
        config = design_step.DesignStepConfig(
            storm=self.storm_sets.build_design_config(design, self.target),
            return_periods=self.settings.return_periods,
            durations_h=self.inputs.durations_h,
            basin=self.inputs.basin,
            flood=self.storm_sets.build_flood_config(model) if model else None,
        )
        step = self.cache.run_step("design", design_step.run_design_step, config, table)
        storms = StoredStorms(step.get_output_file(HYETOGRAPH_FILE_NAME), is_gridded=False)
        if model:
            name = self.storm_sets.select_unused_name("Design storm")
            self.storm_sets.evaluate_storms(name, storms, step)
            if not (self.config.rain or self.config.storms.file):  # Otherwise those storms size the storage.
                self.storm_sets.size_storage(name, step)
                if self.config.export:
                    suffix = f".{self.storm_sets.get_label(name)}"
                    self._export_storms(
                        self.config.export, selection_steps.ExportInputs(None, storms), suffix
                    )

    def _build_depth_table(
        self, design: DesignConfig | None, frequency: CompletedStep[RainfallCurves] | None
    ) -> design_step.DepthTable:
        if design is None:
            return self.storm_sets.depth_table
        reduction: InputFile | str | None = design.reduction
        if design.reduction == "record":
            if frequency is None:
                raise StormGenError('reduction = "record" in [design] needs five years of rain; give "tp40".')
            reduction = frequency.get_output_file("areal.csv")
        elif design.reduction and self.inputs.file.resolve_path(design.reduction).is_file():
            reduction = self.inputs.get_input_file(design.reduction)
        file = self.inputs.get_input_file(design.table_name)
        return design_step.DepthTable(file, bool(design.atlas14), self.settings.series, reduction)

    def _select_storm_file(self, sampled_storms: InputFile | None, checks: RecordChecks) -> InputFile | None:
        """Return the storm set to route, or None to route the continuous record."""
        if self.config.storms.file:
            return self.inputs.get_input_file(self.config.storms.file)
        if sampled_storms:
            return sampled_storms
        is_one_storm = checks.hour_count <= 24 * MAX_FLOOD_DURATION_DAYS and not checks.excluded_hours
        if self.config.satellite and is_one_storm:  # Each member is a version of that storm.
            return self.cache.completed["downscaled"].get_output_file("rain.nc")
        return None

    def _run_flood_steps(
        self,
        model: FloodModel,
        storm_file: InputFile | None,
        continuous_rain: flood_steps.ContinuousRain | None = None,
    ) -> None:
        """Route the storm set in `storm_file` or, if that is None, the continuous record."""
        options = self.config.flood
        config = self.storm_sets.build_flood_config(model)
        storms: StoredStorms | RainRecord
        if storm_file:
            storms = StoredStorms(storm_file, restore=())
        else:
            assert continuous_rain is not None
            storms = continuous_rain.record

        def run_flood_step(name: str, config: flood_steps.FloodFrequencyConfig) -> CompletedStep[FloodResult]:
            if isinstance(storms, StoredStorms):
                return self.cache.run_step(name, flood_steps.run_storm_flood_step, config, storms)
            assert continuous_rain is not None
            return self.cache.run_step(name, flood_steps.run_record_flood_step, config, continuous_rain)

        flood = run_flood_step("flood", config)
        is_sampled = "storms" in self.cache.completed
        name = "Frequency storms" if is_sampled else "Satellite members" if storm_file else "Observed record"
        if self.config.storms.file:
            name = Path(self.config.storms.file).name
        name = self.storm_sets.select_unused_name(name)
        self.main_set_label = self.storm_sets.get_label(name)
        self.storm_sets.evaluate_storms(
            name,
            storms,
            flood,
            run_flood_step,
            is_sampled=is_sampled and self.settings.method != "pot",
            is_supplied=bool(self.config.storms.file),
        )
        warmer_flood = None
        if self.warming.warming_c:
            warmer_flood = run_flood_step(
                "flood-warmer", replace(config, warming_factor=self.warming.warming_factor)
            )

        checks = self.cache.get_result("checks")
        is_continuous = checks and checks.catalog_storm_count is None and checks.step_hours == 1
        is_checked = storm_file and is_continuous and options.check_record and flood.result.curve is not None
        if continuous_rain and is_checked:
            check_config = replace(config, return_periods=flood_steps.CHECKED_RETURN_PERIODS)
            self.cache.run_step("observed", flood_steps.run_observed_step, check_config, continuous_rain)
        if options.outflow_m3s is not None:
            storage = flood_steps.StorageConfig(options.outflow_m3s, self.config.return_period_years)
            self.cache.run_step("storage", flood_steps.run_storage_step, storage, flood)
            if warmer_flood:
                self.cache.run_step("storage-warmer", flood_steps.run_storage_step, storage, warmer_flood)
        if options.select is not None or self.config.export:
            self._run_selection_steps(flood, storm_file, storms)

    def _run_selection_steps(
        self,
        flood: CompletedStep[FloodResult],
        storm_file: InputFile | None,
        storms: StoredStorms | RainRecord,
    ) -> None:
        options = self.config.flood
        selection = self.cache.run_step(
            "selection",
            selection_steps.run_selection_step,
            options.select or None,
            selection_steps.SelectionInputs(flood, storm_file),
        )
        self.selection_history.add_selection(selection.result.storms_checksum)
        if self.config.export:
            selected_file = selection.get_output_file("selected.nc")
            selected = StoredStorms(selected_file) if selected_file.path.exists() else storms
            self._export_storms(self.config.export, selection_steps.ExportInputs(selection, selected))
        peaks = self.inputs.get_input_file(options.peaks)
        if peaks:
            inputs = selection_steps.ExternalModelInputs(selection, peaks)
            if self.selection_history.verify_peaks(inputs):
                self.cache.run_step("own-model", selection_steps.run_external_model_step, None, inputs)
            else:
                self.cache.run_step("own-unverified", selection_steps.run_unverified_peaks_step, None, peaks)

    def _export_storms(
        self, export: ExportConfig, inputs: selection_steps.ExportInputs, name_suffix: str = ""
    ) -> None:
        series_basin = self.inputs.open_export_basin()
        to_crs: str | InputFile | None = export.to_crs
        if export.to_crs and export.to_crs.lower().endswith(".prj"):
            to_crs = InputFile.from_path(self.inputs.file.resolve_existing_path(export.to_crs))

        for format_name in dict.fromkeys(name.lower() for name in export.format):
            export_format = FORMATS[format_name]
            is_gridded = export_format.grid_requirements is not None
            config = selection_steps.ExportFormatConfig(
                format_name=format_name,
                basin=series_basin if export_format.supports_series else self.inputs.basin,
                to_crs=to_crs if is_gridded else None,
                cell_km=export.cell_km if is_gridded else None,
                shift_to=export.shift_to,
                fill_gaps_h=self.config.flood.fill_gaps_h,
                output_units=export.output_units,
                basin_model=self.inputs.get_input_file(self.config.hms_basin_name)
                if format_name == "hms"
                else None,
            )
            step_name = f"export-{format_name}{name_suffix}"
            self.cache.run_step(step_name, selection_steps.run_export_step, config, inputs)
            if self.warming.warming_c and not name_suffix:
                warmer_config = replace(
                    config,
                    warming_c=self.warming.warming_c,
                    percent_per_degree=self.settings.percent_per_degree,
                )
                self.cache.run_step(
                    f"{step_name}-warmer", selection_steps.run_export_step, warmer_config, inputs
                )
