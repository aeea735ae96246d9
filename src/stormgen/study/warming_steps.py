"""The step `frequency-warmer`: the rainfall frequency curves of a warmer climate."""

from dataclasses import dataclass

from stormgen.frequency.ddf import add_derived_columns
from stormgen.runtime import write_csv
from stormgen.study.step_cache import CompletedStep, StepContext
from stormgen.study_results.step_results import RainfallCurves


@dataclass(frozen=True)
class WarmingConfig:
    warming_c: float
    warming_factor: float


def run_warmer_frequency_step(
    config: WarmingConfig, frequency: CompletedStep[RainfallCurves], context: StepContext
) -> None:
    """Write the present climate's curves with every depth multiplied by the warming factor."""
    depths = frequency.result.depths
    scaled_columns = depths.filter(regex="_mm$").astype(float) * config.warming_factor
    depths = depths.assign(**scaled_columns, warming_c=config.warming_c, warming_factor=config.warming_factor)
    write_csv(add_derived_columns(depths), context.directory / "depths.csv")
