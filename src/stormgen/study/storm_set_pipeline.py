"""Run a study's storm sets through its alternatives: create, route and summarize each set."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from stormgen.design.hyetograph import DEFAULT_STEP_MINUTES
from stormgen.flood import FloodModel
from stormgen.flood.rain import select_rain_step_minutes
from stormgen.runtime import make_safe_names
from stormgen.study import design_step, flood_steps, storm_set_steps
from stormgen.study.config import DesignConfig
from stormgen.study.frequency_steps import TargetEvent
from stormgen.study.inputs import StudyInputs
from stormgen.study.rain_record import RainRecord
from stormgen.study.step_cache import CompletedStep, StepCache
from stormgen.study.storm_set_config import DESIGN_KEYS, NamedSetConfig
from stormgen.study.storm_set_steps import StoredStorms
from stormgen.study.summary_step import SummaryConfig, SummaryInputs, run_summary_step
from stormgen.study_results.step_results import FloodResult

type FloodStepRunner = Callable[[str, flood_steps.FloodFrequencyConfig], CompletedStep[FloodResult]]
"""Runs the flood step of one storm set, under a step name and for one model."""

_STEP_BY_ORIGIN = {
    "observed": storm_set_steps.run_observed_set_step,
    "transposed": storm_set_steps.run_transposed_set_step,
}


class StormSetPipeline:
    """Runs the steps that are named after a storm set, such as `storms.Harvey` and `flood.Harvey.Large`."""

    def __init__(self, inputs: StudyInputs, cache: StepCache) -> None:
        self.inputs = inputs
        self.cache = cache
        self.depth_table = design_step.DepthTable(None, False, inputs.file.settings.series, None)
        self.config = inputs.config
        self.target = TargetEvent(self.config.return_period_years, inputs.storm_hours)
        self._set_names = [options.name for options in self.config.storm_sets]
        self.set_name_by_label: dict[str, str] = {}

    def build_flood_config(self, model: FloodModel) -> flood_steps.FloodFrequencyConfig:
        flood = self.config.flood
        routing = flood_steps.RoutingConfig(
            model, self.inputs.basin, flood.fill_gaps_h, flood.tail_hours, flood.junctions
        )
        return_periods = [years for years in self.inputs.file.settings.return_periods if years > 1]
        return flood_steps.FloodFrequencyConfig(routing, return_periods, self.config.seed)

    def build_design_config(self, design: DesignConfig, target: TargetEvent) -> design_step.DesignStormConfig:
        model = self.inputs.model
        return design_step.DesignStormConfig(
            design,
            target,
            self.inputs.area_km2,
            self.inputs.get_input_file(design.temporal),
            model_step_minutes=select_rain_step_minutes(model) if model else DEFAULT_STEP_MINUTES,
        )

    def run_named_set(self, options: NamedSetConfig) -> StoredStorms:
        """Create and evaluate one of [[storm_sets]], and return its storms."""
        storms = self._create_storms(options)
        steps = self.evaluate_storms(
            options.name,
            storms,
            is_sampled=options.origin == "generated" or options.placement == "random",
            is_supplied=options.file is not None,
        )
        self.size_storage(options.name, steps[0])
        return storms

    def size_storage(self, name: str, flood: CompletedStep[Any]) -> None:
        """Compute the storage that limits the storm set `name` to the allowable outflow, if there is one."""
        if self.config.flood.outflow_m3s is not None:
            storage = flood_steps.StorageConfig(
                self.config.flood.outflow_m3s, self.config.return_period_years
            )
            self.cache.run_step(
                f"storage.{self.get_label(name)}", flood_steps.run_storage_step, storage, flood
            )

    def evaluate_storms(
        self,
        name: str,
        storms: StoredStorms | RainRecord,
        base_flood: CompletedStep[Any] | None = None,
        run_flood_step: FloodStepRunner | None = None,
        *,
        is_sampled: bool = False,
        is_supplied: bool = False,
    ) -> list[CompletedStep[Any]]:
        """Route `storms` through each alternative, summarize the floods, and return the flood steps.

        `base_flood` has routed them through the model without its alternatives. `run_flood_step` is required
        for a record. `is_sampled` and `is_supplied` are those of `SummaryConfig`.
        """
        alternatives = self.inputs.alternatives
        label = self.get_label(name)
        if base_flood and not self.inputs.has_alternatives:
            steps = [base_flood]
        else:
            steps = []
            for model, suffix in zip(alternatives.values(), make_safe_names(alternatives), strict=True):
                step_name = f"flood.{label}.{suffix}" if self.inputs.has_alternatives else f"flood.{label}"
                config = self.build_flood_config(model)
                if run_flood_step:
                    steps.append(run_flood_step(step_name, config))
                else:
                    assert isinstance(storms, StoredStorms)
                    steps.append(
                        self.cache.run_step(step_name, flood_steps.run_storm_flood_step, config, storms)
                    )
        summary_config = SummaryConfig(
            name=name,
            alternatives=list(alternatives.items()),
            target=self.target,
            basin=self.inputs.basin,
            allowable_outflow_m3s=self.config.flood.outflow_m3s,
            depth_table=self.depth_table if self.depth_table.file else None,
            is_sampled=is_sampled,
            is_supplied=is_supplied,
        )
        self.cache.run_step(
            f"summary.{label}", run_summary_step, summary_config, SummaryInputs(storms, steps)
        )
        return steps

    def select_unused_name(self, name: str) -> str:
        """Register a set that the study creates by itself, under a name that [[storm_sets]] lacks."""
        while name in self._set_names:
            name += "*"
        self._set_names.append(name)
        return name

    def get_label(self, name: str) -> str:
        """Return the part of a step's name that identifies the storm set `name`."""
        label = make_safe_names(self._set_names)[self._set_names.index(name)]
        self.set_name_by_label[label] = name
        return label

    def _create_storms(self, options: NamedSetConfig) -> StoredStorms:
        if file := self.inputs.get_input_file(options.file):
            return StoredStorms(file, restore=options.restore or ())
        step_name = f"storms.{self.get_label(options.name)}"
        if options.origin == "design":
            step = self.cache.run_step(
                step_name, design_step.run_design_set_step, self._build_design_set(options), self.depth_table
            )
            return StoredStorms(step.get_output_file(storm_set_steps.HYETOGRAPH_FILE_NAME), is_gridded=False)
        config = self._build_gridded_set(options)
        if options.origin == "generated":
            step = self.cache.run_step(step_name, storm_set_steps.run_generated_set_step, config, None)
        else:
            record = self.inputs.open_source_record(
                self.config.get_rain_config(options), is_storm_source=True
            )
            step = self.cache.run_step(step_name, _STEP_BY_ORIGIN[str(options.origin)], config, record)
        return StoredStorms(step.get_output_file(storm_set_steps.GRIDDED_FILE_NAME))

    def _build_design_set(self, options: NamedSetConfig) -> design_step.DesignStormConfig:
        overrides = {key: getattr(options, key) for key in DESIGN_KEYS if getattr(options, key) is not None}
        if options.temporal or options.pattern:  # Either one replaces the temporal distribution of [design].
            overrides = {"pattern": None, "temporal": None, "quartile": "all", "percent": 50} | overrides
        if options.return_period_years or options.hours:  # The depth in [design] is for another event.
            overrides = {"depth_mm": None} | overrides
        design = replace(self.config.design, **overrides) if self.config.design else DesignConfig(**overrides)
        target = TargetEvent(
            options.return_period_years or self.target.return_period_years,
            options.hours or self.target.storm_hours,
        )
        return replace(self.build_design_config(design, target), all_curves=bool(options.all_curves))

    def _build_gridded_set(self, options: NamedSetConfig) -> storm_set_steps.GriddedSetConfig:
        # Paths are replaced by their content, so that a moved study keeps its cached steps.
        resolved = replace(options, name="storms", files=None, domain=None, model=None)
        if options.at_design_depth:
            depth_mm = self.cache.get_result("design").depth_mm
            resolved = replace(resolved, at_design_depth=None, basin_depth_mm=depth_mm)
        if options.has_target_depth and options.hours is None:
            resolved = replace(resolved, hours=self.target.storm_hours)
        if options.reads_rain and options.restore is None and not options.files:
            resolved = replace(resolved, restore=self.config.frequency.restore)
        if options.origin != "observed" and options.seed is None:
            resolved = replace(resolved, seed=self.config.seed)
        return storm_set_steps.GriddedSetConfig(
            options=resolved,
            basin=self.inputs.require_basin(),
            domain=self.inputs.open_polygons(options.domain),
            model=self.inputs.get_input_file(options.model),
            fill_gaps_h=self.config.flood.fill_gaps_h,
        )
