"""The step `gauge`: gauged annual peaks and PeakFQ's curve, as an independent check on the flood curve."""

from dataclasses import dataclass
from typing import Any

from stormgen.flood import read_annual_peaks, read_peakfq
from stormgen.runtime import write_csv
from stormgen.study.fingerprints import InputFile
from stormgen.study.step_cache import StepContext
from stormgen.study_results.step_results import GaugeResult


@dataclass(frozen=True)
class GaugeInputs:
    annual_peaks: InputFile | None
    peakfq: InputFile | None


def run_gauge_step(site: str | None, inputs: GaugeInputs, context: StepContext) -> GaugeResult:
    attributes: dict[str, Any] = {}
    for name, file, read_table in (
        ("annual_peaks", inputs.annual_peaks, read_annual_peaks),
        ("peakfq", inputs.peakfq, read_peakfq),
    ):
        if file:
            table = read_table(file.path, site)
            attributes |= {key: value for key, value in table.attrs.items() if value}
            write_csv(table, context.directory / f"{name}.csv")
    return GaugeResult(site=str(attributes.get("site", "")), site_name=str(attributes.get("site_name", "")))
