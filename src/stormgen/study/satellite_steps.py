"""The steps `corrected` and `downscaled`: an ensemble of equally likely versions of a satellite record.

The satellite package is imported inside the steps, because no other step needs torch.
"""

from dataclasses import dataclass

from stormgen.rainfall import Grid
from stormgen.study.fingerprints import InputFile
from stormgen.study.rain_record import RainRecord, StudyArea
from stormgen.study.step_cache import StepContext
from stormgen.study_results.step_results import DownscalingResult

CORRECTION_MARGIN_KM = 100  # Correction displaces rain by about this distance, and conserves it on the grid.


@dataclass(frozen=True)
class CorrectionConfig:
    """`corrector` is None for the shipped model."""

    area: StudyArea
    member_count: int
    seed: int
    corrector: InputFile | None
    gauges: InputFile | None
    gauge_shift_hours: float | None


@dataclass(frozen=True)
class DownscalingConfig:
    """`downscaler` is None for the shipped model."""

    correction: CorrectionConfig
    factor: int
    downscaler: InputFile | None


def run_correction_step(config: CorrectionConfig, record: RainRecord, context: StepContext) -> None:
    from stormgen.satellite.ensemble import correct

    corrected = correct(
        config.area.crop_rain(record.rain, CORRECTION_MARGIN_KM),
        gauges=config.gauges.path if config.gauges else None,
        gauge_shift_hours=config.gauge_shift_hours,
        members=config.member_count,
        seed=config.seed,
        model=config.corrector.path if config.corrector else None,
        out=context.directory / "rain.nc",
        progress=context.progress,
    )
    corrected.close()


def run_downscaling_step(
    config: DownscalingConfig, corrected: RainRecord, context: StepContext
) -> DownscalingResult:
    from stormgen.satellite.ensemble import downscale

    correction = config.correction
    downscaled = downscale(
        correction.area.crop_rain(corrected.rain),
        factor=config.factor,
        members=correction.member_count,
        seed=correction.seed,
        model=config.downscaler.path if config.downscaler else None,
        out=context.directory / "rain.nc",
        progress=context.progress,
    )
    downscaled.close()
    return DownscalingResult(
        grid=str(Grid.from_rain(downscaled)),
        member_count=correction.member_count,
        factor=config.factor,
        uses_shipped_corrector=correction.corrector is None,
        gauge_count=int(corrected.rain.attrs.get("gauge_count", 0)),
    )
