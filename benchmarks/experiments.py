"""Reproduce the StormGen paper's experiments on the public records that the model card names.

Usage: python benchmarks/experiments.py DATA OUT EXPERIMENT... [--split validation] [--model FILE]
    [--members N]

Each experiment writes OUT/EXPERIMENT/report.html. Catalogs, baseline storms and the models trained here are
cached in OUT/work; delete that directory to recompute them.
"""

import argparse
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

import stormgen
from stormgen import rivals
from stormgen.catalog import Catalog
from stormgen.catalog.cases import HISTORY_HOURS, ContinuationCase, StormSource, cases, continue_cases
from stormgen.generation.source import model_nowcast, model_source
from stormgen.storms.descriptors import compute_severity

EXPERIMENT_NAMES = ["forecast", "depth", "rolled", "presets", "tail", "texas", "harvey"]
PAPER_TILE_BBOX = (-97.46, 28.42, -93.42, 31.92)
WEST_TEXAS_BBOX = (-104.0, 29.5, -99.5, 36.6)
DEPTH_ONLY = ("depth_mm",)
TRAINING_MINUTES = 5
TAIL_HOURS = 36
TAIL_FRACTION = 0.05


@dataclass
class Experiments:
    """Each `run_NAME` method runs one of EXPERIMENT_NAMES, and its docstring is the command-line help."""

    data_directory: Path
    output_directory: Path
    split: str
    model_path: Path | None
    member_count: int

    def run_forecast(self) -> None:
        """Figures 1, 2 and S4: conditioned on the history only, compared with every baseline."""
        baselines = {
            "transposition": rivals.transposition(self.germany),
            "steps": rivals.steps(),
            "observed_sample": rivals.observed_sample(self.germany),
            "persistence": rivals.persistence,
            "dry": rivals.all_dry,
        }
        self._compare_with_baselines("forecast", self.germany, cases(self.germany, self.split), baselines)

    def run_depth(self) -> None:
        """Figure 2, with the model and transposition both conditioned on the depth."""
        baselines = {
            "transposition": rivals.transposition(self.germany),
            "dry": rivals.all_dry,
            "transposition_by_depth_alone": rivals.transposition(self.germany, use_history=False),
        }
        test_cases = cases(self.germany, self.split)
        self._compare_with_baselines("depth", self.germany, test_cases, baselines, DEPTH_ONLY)

    def run_rolled(self) -> None:
        """Figure S5: a whole day at once, compared with nowcasts iterated three hours at a time."""
        test_cases = cases(self.germany, self.split, limit=12)
        rolled_model = rivals.rolled(model_nowcast(self.model_path))
        rolled_steps = rivals.rolled(rivals.steps_nowcast())
        storm_sets = {
            "model": self._generate_set("rolled_whole", model_source(self.model_path), test_cases, 4),
            "model_rolled": self._generate_set("rolled_model", rolled_model, test_cases, 4),
            "steps_rolled": self._generate_set("rolled_steps", rolled_steps, test_cases, 4, use_cache=True),
            "persistence": self._generate_set("rolled_persistence", rivals.persistence, test_cases, 1),
        }
        self._verify_sets("rolled", storm_sets, self.germany)

    def run_presets(self) -> None:
        """Both presets trained for the same few minutes, on tiles small enough for the paper preset."""
        catalog = self._open_or_build_catalog("germany_64", self.germany.rain, tile=64)
        test_cases = cases(catalog, self.split, limit=10)
        storm_sets = {}
        for preset in ("fast", "paper-exact"):
            source = model_source(self._train_model(preset, catalog, preset))
            storm_sets[preset] = self._generate_set(
                f"presets_{preset}", source, test_cases, 2, DEPTH_ONLY, use_cache=True
            )
        self._verify_sets("presets", storm_sets, catalog)

    def run_tail(self) -> None:
        """Figure 3a: the extreme regime of a model that was trained without the most severe storms."""
        all_cases = [
            case for split in self.germany.periods for case in cases(self.germany, split, TAIL_HOURS)
        ]
        threshold = np.quantile([compute_severity(case.descriptors) for case in all_cases], 1 - TAIL_FRACTION)
        withheld = [case for case in all_cases if compute_severity(case.descriptors) >= threshold]
        rain = self.germany.rain.copy().load()
        for case in withheld:  # The whole domain is masked, because simultaneous tiles are correlated.
            rain[case.first_index - HISTORY_HOURS : case.first_index + TAIL_HOURS] = np.nan
        retained = self._open_or_build_catalog("retained", rain)
        test_cases = withheld[:: math.ceil(len(withheld) / 8)]
        print(
            f"{len(withheld)} of {len(all_cases)} windows are withheld, at a severity of {threshold:.0f} mm"
        )
        sources = {
            "model": model_source(self._train_model("tail", retained), extreme=True),
            "transposition": rivals.transposition(retained),
        }
        storm_sets = {
            name: self._generate_set(f"tail_{name}", source, test_cases, 32, use_cache=True)
            for name, source in sources.items()
        }
        durations_h = np.linspace(TAIL_HOURS / 2, TAIL_HOURS)
        boundary = (durations_h, threshold / durations_h)
        self._verify_sets("tail", storm_sets, self.germany, training=retained, boundary=boundary)

    def run_harvey(self) -> None:
        """Figure 3b to d: Harvey from one hour of history, over Greens and Halls Bayous."""
        rain = stormgen.open_rain(self.data_directory / "harvey_2017/mrms_4km")
        storms = stormgen.generate(
            rain,
            at="2017-08-26T02:00",
            bbox=PAPER_TILE_BBOX,
            history_hours=1,
            hours=96,
            members=64,
            extreme=True,
            model=self.model_path,
            out=self.cache_directory / "harvey.nc",
        )
        basin = stormgen.open_basin(self.data_directory / "basins/P_Greens_Bayou_Watershed.shp")
        self._verify_sets("harvey", {"model": storms}, rain, basin=basin)

    def run_texas(self) -> None:
        """A region and a radar product outside the training data: west Texas, away from the hurricane."""
        rain = stormgen.open_rain(self.data_directory / "harvey_2017/mrms_4km")
        texas = self._open_or_build_catalog("texas", rain, bbox=WEST_TEXAS_BBOX)
        test_cases = cases(texas, "train", limit=24)  # The longest split. No model is trained on it.
        baselines = {"transposition": rivals.transposition(self.germany)}
        self._compare_with_baselines("texas", texas, test_cases, baselines, DEPTH_ONLY)

    @property
    def cache_directory(self) -> Path:
        return self.output_directory / "work"

    @cached_property
    def germany(self) -> Catalog:
        return self._open_or_build_catalog(
            "germany", stormgen.open_rain(self.data_directory / "germany_2019")
        )

    def _compare_with_baselines(
        self,
        name: str,
        catalog: Catalog,
        test_cases: list[ContinuationCase],
        baselines: dict[str, StormSource],
        descriptor_names: Sequence[str] = (),
    ) -> None:
        baseline_sets = {}
        for label, source in baselines.items():
            is_deterministic = source in (rivals.persistence, rivals.all_dry)
            member_count = 1 if is_deterministic else self.member_count
            baseline_sets[label] = self._generate_set(
                f"{name}_{label}", source, test_cases, member_count, descriptor_names, use_cache=True
            )
        model_set = self._generate_set(
            f"{name}_model", model_source(self.model_path), test_cases, self.member_count, descriptor_names
        )
        self._verify_sets(name, {"model": model_set} | baseline_sets, catalog, training=self.germany)

    def _open_or_build_catalog(self, name: str, rain: xr.DataArray, **settings: object) -> Catalog:
        path = self.cache_directory / name
        if path.exists():
            return stormgen.open_catalog(path)
        return stormgen.build_catalog(rain, path, **settings)

    def _train_model(self, name: str, catalog: Catalog, preset: str = "fast") -> Path:
        """Return the path of the model `name`, training it first unless it is cached."""
        path = self.cache_directory / f"{name}.safetensors"
        if not path.exists():
            start_cpu_s = time.process_time()
            model = stormgen.train(catalog, path, minutes=TRAINING_MINUTES, preset=preset)
            elapsed_cpu_s = time.process_time() - start_cpu_s
            print(f"{name}: {model.training[-1]['updates']} updates in {elapsed_cpu_s:.0f} CPU seconds")
        return path

    def _generate_set(
        self,
        name: str,
        source: StormSource,
        test_cases: list[ContinuationCase],
        member_count: int,
        descriptor_names: Sequence[str] = (),
        use_cache: bool = False,
    ) -> xr.DataArray:
        """Continue `test_cases` with `source`, conditioned on the observed `descriptor_names`."""
        path = self.cache_directory / f"{name}_{self.split}_{member_count}.nc"
        if use_cache and path.exists():
            return stormgen.open_rain(path)
        hours = test_cases[0].hours
        return continue_cases(source, test_cases, member_count, hours=hours, told=descriptor_names, out=path)

    def _verify_sets(
        self, name: str, storm_sets: dict[str, xr.DataArray], reference: object, **options: object
    ) -> None:
        result = stormgen.verify(storm_sets, reference, out=self.output_directory / name, **options)
        print(name, result, sep="\n", flush=True)


def main() -> None:
    run_by_name = {name: getattr(Experiments, f"run_{name}") for name in EXPERIMENT_NAMES}
    epilog = "\n".join(f"{name}: {run.__doc__}" for name, run in run_by_name.items())
    parser = argparse.ArgumentParser(epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("experiments", nargs="+", choices=[*EXPERIMENT_NAMES, "all"])
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--members", type=int, default=10, help="for forecast, depth and texas")
    args = parser.parse_args()
    experiments = Experiments(args.data, args.out, args.split, args.model, args.members)
    for name in EXPERIMENT_NAMES if "all" in args.experiments else args.experiments:
        run_by_name[name](experiments)


if __name__ == "__main__":
    main()
