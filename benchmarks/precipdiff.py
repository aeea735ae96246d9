"""Give Tables 1 to 3 of the PrecipDiff paper for both presets.

DATA contains germany_2019 and harvey_2017. The `paper` models take several seconds a field without a GPU,
so give --max-hours there. Each table is printed, and written to OUT with its report.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import xarray as xr
from satellite import (
    HARVEY_SPLITS,
    MRMS_4_KM_POINTS,
    Experiments,
    coarsen_rain,
    create_interpolation_baselines,
)
from satellite_scoring import Method, TileCase

import stormgen
from stormgen.rivals.refiner import create_interpolation
from stormgen.satellite.model import Enhancer
from stormgen.satellite.pairing import pair_records

MEMBER_COUNT = 2


class PaperTables:
    """Each `score_*` method is one table. Table 2 has the `fast` preset only if --maxima is given."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.experiments = Experiments(options)

    def load_models(self, task: str, fast: Path | str | None, paper: Path | None) -> dict[str, Enhancer]:
        sources = {"paper": paper, "fast": fast}
        return {
            preset: stormgen.load_enhancer(task, sources[preset])
            for preset in self.options.presets
            if sources[preset]
        }

    def mask_hours(self, case: TileCase, min_wet_fraction: float) -> TileCase:
        """Mask the radar except in `max_hours` evenly spaced hours that exceed `min_wet_fraction`."""
        indices = np.flatnonzero((case.radar.values > 0).mean((1, 2)) > min_wet_fraction)
        is_scored = np.zeros(len(case.radar), bool)
        is_scored[indices[:: len(indices) // (self.options.max_hours + 1) + 1]] = True
        return TileCase(case.conditioning, case.radar.where(is_scored[:, None, None]))

    def score_correction(self) -> None:
        means = self.mask_hours(self.experiments.load_harvey_case(self.options.split), 0)
        radar_points = stormgen.open_rain(self.options.data / "harvey_2017/mrms_4km")
        _, radar_maxima = pair_records(means.conditioning, radar_points, coarsen_method="max")
        maxima = TileCase(means.conditioning, radar_maxima.where(means.radar.notnull().values).load())
        models = self.load_models("correct", "shipped", self.options.paper_corrector)
        ensembles = {preset: correct_case(model, means, 0) for preset, model in models.items()}
        methods = {preset: lambda *_, rain=rain: rain for preset, rain in ensembles.items()}
        for title, case in [("Table 1, block maxima", maxima), ("Table 1, block means", means)]:
            baselines = {"raw": create_interpolation_baselines(1)["raw"]}
            self.experiments.runner.compare_methods(title, [case], methods, baselines)

    def score_downscaling(self) -> None:
        tiles = self.experiments.load_germany_tiles(self.options.split, 1)
        cases = [self.mask_hours(TileCase(coarsen_rain(tile, 10, "max"), tile), 0.5) for tile in tiles]
        models = self.load_models("downscale", self.options.maxima, self.options.paper_downscaler)

        def downscale_case(model: Enhancer, case: TileCase, seed: int) -> xr.DataArray:
            return stormgen.downscale(select_input(model, case), seed=seed, model=model)

        methods = {preset: partial(downscale_case, model) for preset, model in models.items()}
        baselines = {"linear": create_interpolation_baselines(10)["linear"]}
        self.experiments.runner.compare_methods("Table 2", cases, methods, baselines)

    def score_chain(self) -> None:
        cases = [self.mask_hours(case, 0) for case in self.experiments.load_chain_cases()[1]]
        correctors = self.load_models("correct", "shipped", self.options.paper_corrector)
        downscalers = self.load_models("downscale", "shipped", self.options.paper_downscaler)
        repeat_cells = create_interpolation("raw", 10)

        def create_method(get_coarse: Method, refine: Callable[..., xr.DataArray]) -> Method:
            def sample_points(case: TileCase, seed: int) -> xr.DataArray:
                fine = refine(get_coarse(case, seed), seed=seed)
                grid = stormgen.Grid.from_rain(case.radar)
                return stormgen.rainfall.create_rain_array(
                    fine.values[MRMS_4_KM_POINTS], case.radar["time"], grid
                )

            return sample_points

        @cache
        def correct_box(preset: str, index: int) -> xr.DataArray:
            return correct_case(correctors[preset], cases[index], index)

        methods = {}
        for preset in correctors.keys() & downscalers.keys():
            get_corrected = partial(lambda preset, _, index: correct_box(preset, index), preset)
            downscale = partial(stormgen.downscale, model=downscalers[preset])
            methods[f"{preset} chain"] = create_method(get_corrected, downscale)
            methods[f"{preset} corrected"] = create_method(get_corrected, repeat_cells)
        baselines = {"raw": create_method(lambda case, _: case.conditioning, repeat_cells)}
        self.experiments.runner.compare_methods("Table 3", cases, dict(sorted(methods.items())), baselines)


def select_input(model: Enhancer, case: TileCase) -> xr.DataArray:
    """Return the input rain. The `paper` preset has independent hours, so it gets only the scored ones."""
    if model.diffusion.preset == "fast":
        return case.conditioning
    return case.conditioning.where(np.isfinite(case.radar.values).any((1, 2))[:, None, None])


def correct_case(model: Enhancer, case: TileCase, seed: int) -> xr.DataArray:
    return stormgen.correct(select_input(model, case), members=MEMBER_COUNT, seed=seed, model=model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", type=int, nargs="+", choices=[1, 2, 3], default=[1, 2, 3])
    parser.add_argument("--presets", nargs="+", choices=["paper", "fast"], default=["paper", "fast"])
    parser.add_argument("--split", choices=list(HARVEY_SPLITS)[1:], default="validation")
    parser.add_argument("--max-hours", type=int, default=1000, help="hours that are scored in each tile")
    parser.add_argument("--paper-corrector", type=Path, default="paper")
    parser.add_argument("--paper-downscaler", type=Path, default="paper")
    parser.add_argument("--maxima", type=Path, help="a fast downscaler trained with --coarsen max")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Mean of empty slice|.*treats a coarse cell as its maximum point depth")
    tables = PaperTables(options)
    scorers = {1: tables.score_correction, 2: tables.score_downscaling, 3: tables.score_chain}
    for number in options.tables:
        scorers[number]()


if __name__ == "__main__":
    main()
