"""Score the corrector and the downscaler against their targets, and against baselines with the same inputs.

DATA contains germany_2019, harvey_2017 and cance_2014. Baselines are fitted on the training split and tuned
on the validation split. Their results are cached in OUT/work, so only the first run is slow. Each
comparison's tables and report are written to OUT/SPLIT. Run `speed` on an otherwise idle machine.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from satellite_scoring import CaseLoader, ComparisonRunner, Method, TargetChecker, TargetRow, TileCase
from speed import measure_seconds, run_python
from swin import train_swin_refiner

import stormgen
from stormgen.rainfall import Basin, Grid, create_rain_array, mask_artefacts
from stormgen.rainfall.grid import get_transformer
from stormgen.rivals import fitted, perturbed
from stormgen.rivals.refiner import Refiner, chain_refiners, create_interpolation
from stormgen.runtime import write_csv
from stormgen.satellite.pairing import pair_records
from stormgen.satellite.training_data import PairedBlock
from stormgen.storms.descriptors import is_wet
from stormgen.verification.tile_statistics import compute_block_means, reshape_to_blocks

GERMANY_SPLITS = {
    "train": slice(None, "2019-07-15"),
    "validation": slice("2019-07-16", "2019-07-26"),
    "test": slice("2019-07-27", None),
}
HARVEY_SPLITS = {
    "train": slice(None, "2017-08-30"),
    "validation": slice("2017-08-31", "2017-09-01"),
    "test": slice("2017-09-02", None),
}
FACTOR_BY_CELL_KM = {1: 10, 3: 4}
MEMBER_COUNT_BY_CELL_KM = {1: 2, 3: 4}
# The side and the (row, column) corners of the tiles, in 1 km cells. The tiles are spread over the part of
# Germany's grid that the radars covered on 1 and 2 June.
TILES_BY_CELL_KM = {
    1: (180, [(60, 300), (300, 600), (600, 360)]),
    3: (360, [(60, 300), (420, 420)]),
}
HARVEY_1_KM_BOUNDS = {"x": slice(-97.98, -93.98), "y": slice(26.3, 30.3)}  # Fully covered.
MRMS_4_KM_POINTS = np.s_[..., 1::4, 2::4]  # These 1 km cells of the three native hours equal mrms_4km.
CORRECTOR_MEMBER_COUNT = 8
CHAIN_BOX_COUNT = 3
CHAIN_BOX_SIDE_CELLS = 20
CHAIN_MEMBER_COUNT = 3
MIN_SPEEDUP = 200
GREENS_FILE_NAME = "P_Greens_Bayou_Watershed.shp"
GREENS_BOUNDS = {"x": slice(-96.6, -94.1), "y": slice(28.8, 31.0)}  # The basin, and about 100 km around it.
GREENS_TOTAL_MM = 830.1
GAUGE_COUNT = 20
GAUGE_NETWORK_COUNT = 6


def coarsen_rain(rain: xr.DataArray, factor: int, method: str = "mean") -> xr.DataArray:
    grid = Grid.from_rain(rain)
    x, y = (centres.reshape(-1, factor).mean(1) for centres in (grid.x, grid.y))
    if method == "mean":
        coarse_mm = compute_block_means(rain.values, factor)
    else:
        coarse_mm = reshape_to_blocks(rain.values, factor).max(-3).max(-1)
    return create_rain_array(coarse_mm, rain["time"].values, Grid(x, y, grid.crs))


def create_nested_case(radar: xr.DataArray, factor: int) -> TileCase:
    return TileCase(coarsen_rain(radar, factor), radar, is_nested=True)


def create_lazy_baseline(create_refiner: Callable[[], Refiner], member_count: int = 1) -> Method:
    """Return a baseline that is fitted on first use, and receives each whole tile, as the models do."""
    get_refiner = cache(create_refiner)
    return lambda case, seed: get_refiner()(case.conditioning, member_count, seed).load()


def create_interpolation_baselines(factor: int) -> dict[str, Method]:
    return {
        name: create_lazy_baseline(partial(create_interpolation, name, factor))
        for name in ("raw", "linear", "bicubic")
    }


def create_fitted_baselines(load_training_cases: CaseLoader) -> dict[str, Method]:
    @cache
    def load_pairs() -> list[tuple[np.ndarray, np.ndarray]]:
        return [(case.conditioning.values, case.radar.values) for case in load_training_cases()]

    return {
        "regression": create_lazy_baseline(lambda: fitted.fit_regression(load_pairs())),
        "quantile mapping": create_lazy_baseline(lambda: fitted.fit_quantile_mapping(load_pairs())),
    }


def find_wettest_boxes(case: TileCase) -> list[tuple]:
    """Return the covered boxes with the most satellite plus radar rain, a choice that favours neither."""
    side = CHAIN_BOX_SIDE_CELLS
    combined_mm = case.conditioning.values + case.radar.values
    combined_mm = combined_mm[:, : combined_mm.shape[1] // side * side, : combined_mm.shape[2] // side * side]
    box_means_mm = np.nanmean(compute_block_means(combined_mm, side), 0)
    box_coverage = compute_block_means(np.isfinite(combined_mm).mean(0), side)
    box_means_mm[box_coverage < 0.95] = 0
    wettest_indices = np.argsort(-box_means_mm, None)[:CHAIN_BOX_COUNT]
    corners = side * np.array(np.unravel_index(wettest_indices, box_means_mm.shape)).T
    return [np.s_[..., row : row + side, column : column + side] for row, column in corners]


def draw_pseudo_gauges(radar: xr.DataArray, basin: Basin, rng: np.random.Generator) -> pd.DataFrame:
    """Return the daily totals of `radar`, which has whole days, in random cells outside `basin`."""
    grid = Grid.from_rain(radar)
    x, y = np.meshgrid(grid.x, grid.y)
    basin_x, basin_y = get_transformer(grid.crs, basin.crs).transform(x, y)
    is_candidate = ~shapely.contains_xy(shapely.union_all(basin.shapes), basin_x, basin_y)
    indices = rng.choice(np.flatnonzero(is_candidate), GAUGE_COUNT, replace=False)
    totals_mm = radar.values.reshape(-1, 24, x.size)[..., indices].sum(1)
    return pd.DataFrame(
        {
            "longitude": np.tile(x.flat[indices], len(totals_mm)),
            "latitude": np.tile(y.flat[indices], len(totals_mm)),
            "time": np.repeat(radar["time"].values[23::24], GAUGE_COUNT),
            "depth_mm": totals_mm.ravel(),
        }
    )


class Experiments:
    """Each `run_*` method is one experiment, and yields its rows of the target table."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.split = options.split
        self.runner = ComparisonRunner(options.out, options.split)
        self.load_germany_tiles = cache(self.load_germany_tiles)
        self.load_harvey_case = cache(self.load_harvey_case)
        self.correct_harvey = cache(self.correct_harvey)

    def load_germany_tiles(self, split: str, cell_km: int) -> list[xr.DataArray]:
        """Return the radar tiles with suspect spikes masked, as in training."""
        radar, _ = mask_artefacts(stormgen.open_rain(self.options.data / "germany_2019"))
        radar = radar.sel(time=GERMANY_SPLITS[split])
        side, corners = TILES_BY_CELL_KM[cell_km]
        return [
            coarsen_rain(radar[:, row : row + side, column : column + side], cell_km)
            for row, column in corners
        ]

    def load_germany_cases(self, split: str, cell_km: int) -> list[TileCase]:
        factor = FACTOR_BY_CELL_KM[cell_km]
        return [create_nested_case(tile, factor) for tile in self.load_germany_tiles(split, cell_km)]

    def load_harvey_case(self, split: str) -> TileCase:
        directory = self.options.data / "harvey_2017"
        records = pair_records(
            stormgen.open_rain(directory / "imerg"), stormgen.open_rain(directory / "mrms_10km.nc")
        )
        satellite, radar = (rain.sel(time=HARVEY_SPLITS[split]).load() for rain in records)
        return TileCase(satellite, radar)

    def correct_harvey(self, model_path: Path | None) -> xr.DataArray:
        satellite = self.load_harvey_case(self.split).conditioning
        return stormgen.correct(satellite, members=CORRECTOR_MEMBER_COUNT, model=model_path)

    def tune_warping(self, shifts_time: bool) -> Refiner:
        hour_shifts = (0.5, 1, 1.5, 2) if shifts_time else (0,)
        candidates = [
            {"shift_cells": shift_cells, "shift_hours": shift_hours, "order": order}
            for shift_cells, shift_hours, order in product((2, 3, 4, 5, 6, 8), hour_shifts, (0, 1))
        ]
        name = "warping in time too" if shifts_time else "warping"
        return self.runner.tune_baseline(
            name,
            perturbed.create_warping,
            candidates,
            lambda: [self.load_harvey_case("validation")],
            hour_stride=1,
        )

    def run_downscale(self) -> Iterator[TargetRow]:
        for cell_km, factor in FACTOR_BY_CELL_KM.items():
            load_validation_cases = partial(self.load_germany_cases, "validation", cell_km)
            tune_rainfarm = partial(
                self.runner.tune_rainfarm, f"{cell_km} km", factor, load_validation_cases, 5
            )
            cases = self.load_germany_cases(self.split, cell_km)
            member_count = MEMBER_COUNT_BY_CELL_KM[cell_km]
            yield from self._score_downscaler(
                f"Germany {cell_km} km", cases, cell_km, member_count, tune_rainfarm
            )

    def run_elsewhere(self) -> Iterator[TargetRow]:
        """Downscale other regions. RainFARM is tuned on these hours, as its slope depends on grid size."""
        cance = stormgen.open_rain(self.options.data / "cance_2014/rain.nc")
        harvey = stormgen.open_rain(self.options.data / "harvey_2017/mrms_1km").sel(HARVEY_1_KM_BOUNDS)
        for title, radar, hour_stride in [("Cance", cance, 5), ("Harvey 1 km", harvey, 1)]:
            cases = [create_nested_case(radar.load(), 10)]
            tune_rainfarm = partial(self.runner.tune_rainfarm, title, 10, cases.copy, hour_stride)
            yield from self._score_downscaler(
                title, cases, cell_km=1, member_count=4, tune_rainfarm=tune_rainfarm
            )

    def _score_downscaler(
        self,
        title: str,
        cases: list[TileCase],
        cell_km: int,
        member_count: int,
        tune_rainfarm: Callable[[], Refiner],
    ) -> Iterator[TargetRow]:
        factor = FACTOR_BY_CELL_KM[cell_km]
        model = stormgen.load_enhancer("downscale", self.options.downscaler)

        def downscale_case(case: TileCase, seed: int) -> xr.DataArray:
            return stormgen.downscale(
                case.conditioning, factor=factor, members=member_count, seed=seed, model=model
            )

        baselines = {
            **create_interpolation_baselines(factor),
            **create_fitted_baselines(partial(self.load_germany_cases, "train", cell_km)),
            "RainFARM": create_lazy_baseline(tune_rainfarm, 4),
        }
        summary = self.runner.compare_methods(title, cases, {"downscaled": downscale_case}, baselines)
        checker = TargetChecker(title, summary, "downscaled")
        baseline_ratios = checker.format_ratios("crps", "RainFARM", ["bicubic", "regression"])
        yield checker.check_maximum("crps_ratio_to_RainFARM", 0.85, baseline_ratios)
        yield checker.check_maximum("water_error", 0.001)
        yield checker.check_maximum(
            "edge_step", 1.25, f"radar {checker.get_estimate('edge_step', 'observed'):.3g}"
        )
        for measure in ("power_2_4_ratio", "power_4_10_ratio"):
            yield checker.check_unit_ratio(measure, 0.2)
        for measure in ("p999_ratio", "p999_24h_ratio"):
            yield checker.check_unit_ratio(measure, 0.1)
        for measure in ("crps_24h_ratio_to_RainFARM", "spread_ratio"):
            yield checker.build_row(measure)

    def run_maxima(self) -> Iterator[TargetRow]:
        """Follow the paper's protocol, which retains fields with at least half of the cells wet."""
        if not self.options.maxima:
            print("Skipping maxima: give --maxima, from `train-downscaler --from shipped --coarsen max`.")
            return
        model = stormgen.load_enhancer("downscale", self.options.maxima)
        if model.diffusion.coarsen != "max":
            raise SystemExit(f"{self.options.maxima} was not trained with --coarsen max.")

        def load_cases(split: str) -> list[TileCase]:
            return [
                TileCase(coarsen_rain(tile, 10, "max"), tile) for tile in self.load_germany_tiles(split, 1)
            ]

        cases = load_cases(self.split)
        baselines = create_interpolation_baselines(10) | create_fitted_baselines(partial(load_cases, "train"))
        ensembles = [
            stormgen.downscale(case.conditioning, seed=seed, model=model) for seed, case in enumerate(cases)
        ]
        models = {"downscaled": lambda _, case_index: ensembles[case_index]}
        hour_filters = {
            "wet hours": lambda depths_mm: is_wet(depths_mm).any((1, 2)),
            "half wet": lambda depths_mm: (depths_mm > 0).mean((1, 2)) >= 0.5,
        }
        for filter_name, select_hours in hour_filters.items():
            filtered_cases = [
                TileCase(case.conditioning, case.radar.where(select_hours(case.radar.values)[:, None, None]))
                for case in cases
            ]
            title = f"Maxima, {filter_name}"
            summary = self.runner.compare_methods(title, filtered_cases, models, baselines)
            checker = TargetChecker(title, summary, "downscaled")
            for measure, limit in [("rmse", 0.53), ("mae", 0.45)]:
                baseline_ratios = checker.format_ratios(measure, "linear", ["regression"])
                yield checker.check_maximum(f"{measure}_ratio_to_linear", limit, baseline_ratios)

    def run_correct(self) -> Iterator[TargetRow]:
        baselines = {
            "raw": create_interpolation_baselines(1)["raw"],
            "warping": create_lazy_baseline(partial(self.tune_warping, False), CORRECTOR_MEMBER_COUNT),
            "warping in time too": create_lazy_baseline(
                partial(self.tune_warping, True), CORRECTOR_MEMBER_COUNT
            ),
        }
        yield from self._score_corrector("Shipped corrector", self.options.corrector, 0.65, baselines)
        local_model_path = self.options.own_corrector
        if not local_model_path:
            print("Skipping the corrector that removes the bias: give --own-corrector.")
            return
        swin_minutes = self.options.swin_minutes or sum(
            record["minutes"] for record in stormgen.load_enhancer("correct", local_model_path).training
        )

        def fit_warping_and_mapping() -> Refiner:
            case = self.load_harvey_case("train")
            warping = self.tune_warping(True)
            return chain_refiners(
                warping, fitted.fit_quantile_mapping([(case.conditioning.values, case.radar.values)])
            )

        def load_block(split: str) -> PairedBlock:
            case = self.load_harvey_case(split)
            return PairedBlock(
                case.radar.values, case.conditioning.values, Grid.from_rain(case.conditioning).cell_km
            )

        def train_swin() -> Refiner:
            weights_path = self.runner.cache_directory / f"swin {swin_minutes:g}.safetensors"
            return train_swin_refiner(
                load_block("train"), load_block("validation"), swin_minutes, weights_path
            )

        baselines |= {
            **create_fitted_baselines(lambda: [self.load_harvey_case("train")]),
            "warped and mapped": create_lazy_baseline(fit_warping_and_mapping, CORRECTOR_MEMBER_COUNT),
            f"Swin2SR ({swin_minutes:g} min)": create_lazy_baseline(train_swin),
        }
        yield from self._score_corrector("Own corrector", local_model_path, 0.63, baselines)

    def _score_corrector(
        self, title: str, model_path: Path | None, max_crps_ratio: float, baselines: dict[str, Method]
    ) -> Iterator[TargetRow]:
        models = {"corrected": lambda *_: self.correct_harvey(model_path)}
        summary = self.runner.compare_methods(title, [self.load_harvey_case(self.split)], models, baselines)
        checker = TargetChecker(title, summary, "corrected")
        baseline_ratios = checker.format_ratios("crps", "raw", [name for name in baselines if name != "raw"])
        yield checker.check_maximum("crps_ratio_to_raw", max_crps_ratio, baseline_ratios)
        yield checker.build_row("mae_ratio_to_raw")
        yield checker.check_unit_ratio("volume_ratio", 0, "raw")
        for measure in ("p999_ratio", "power_2_8_ratio", "correlation_ratio", "p999_24h_ratio"):
            yield checker.check_unit_ratio(measure, 0.2, "raw")
        yield checker.build_row("crps_24h_ratio_to_raw")
        yield checker.build_row("spread_ratio")

    def load_chain_cases(self) -> tuple[list[tuple], list[TileCase]]:
        """Return the indices of the wettest boxes, and their satellite rain and 4 km radar points."""
        harvey = self.load_harvey_case(self.split)
        satellite = harvey.conditioning
        radar_points = stormgen.open_rain(self.options.data / "harvey_2017/mrms_4km").sel(
            time=satellite["time"]
        )
        boxes = find_wettest_boxes(harvey)
        cases = []
        for box in boxes:
            west, south, east, north = Grid.from_rain(satellite[box]).bounds
            cases.append(
                TileCase(satellite[box], radar_points.sel(x=slice(west, east), y=slice(south, north)).load())
            )
        return boxes, cases

    def run_chain(self) -> Iterator[TargetRow]:
        """Score correction followed by downscaling against 4 km radar points, in the wettest boxes."""
        satellite = self.load_harvey_case(self.split).conditioning
        boxes, cases = self.load_chain_cases()

        def create_point_method(
            create_coarse_rain: Callable[[], xr.DataArray], refine_rain: Callable[..., xr.DataArray]
        ) -> Method:
            get_coarse_rain = cache(create_coarse_rain)

            def sample_points(case: TileCase, case_index: int) -> xr.DataArray:
                fine = refine_rain(get_coarse_rain()[boxes[case_index]], seed=case_index)
                return create_rain_array(
                    fine.values[MRMS_4_KM_POINTS], case.radar["time"], Grid.from_rain(case.radar)
                )

            return sample_points

        model = stormgen.load_enhancer("downscale", self.options.downscaler)
        downscale = partial(stormgen.downscale, members=CHAIN_MEMBER_COUNT, model=model)
        raw = create_interpolation("raw", 10)
        bicubic = create_interpolation("bicubic", 10)
        corrector_paths = {"chain": self.options.corrector}
        if self.options.own_corrector:
            corrector_paths["chain, own corrector"] = self.options.own_corrector
        models = {
            name: create_point_method(partial(self.correct_harvey, path), downscale)
            for name, path in corrector_paths.items()
        }
        models["downscaled only"] = create_point_method(lambda: satellite, downscale)
        models["corrected only"] = create_point_method(
            lambda: self.correct_harvey(self.options.corrector)[:CHAIN_MEMBER_COUNT], raw
        )
        baselines = {
            "raw": create_point_method(lambda: satellite, raw),
            "bicubic": create_point_method(lambda: satellite, bicubic),
            "warping": create_point_method(
                lambda: self.tune_warping(True)(satellite, CORRECTOR_MEMBER_COUNT).load(), bicubic
            ),
        }

        checker = TargetChecker(
            "Chain", self.runner.compare_methods("Chain", cases, models, baselines), "chain"
        )
        other_names = [name for name in (*models, "warping") if name != "chain"]
        yield checker.check_maximum("crps_ratio_to_raw", 1, checker.format_ratios("crps", "raw", other_names))
        for measure in ("power_2_4_ratio", "power_4_10_ratio", "p999_ratio", "peak_ratio"):
            yield checker.check_unit_ratio(measure, 0, "raw")
        yield checker.check_unit_ratio("p999_24h_ratio", 0.2, "raw")
        yield checker.build_row("rmse_ratio_to_raw", comparison="the paper 0.32")

    def run_gauges(self) -> Iterator[TargetRow]:
        """Merge daily MRMS points within 100 km of Greens Bayou, none inside it, in random networks."""
        directory = self.options.data / "harvey_2017"
        basin = stormgen.open_basin(self.options.data / "basins" / GREENS_FILE_NAME)
        satellite = stormgen.open_rain(directory / "imerg").sel(GREENS_BOUNDS).load()
        radar = stormgen.open_rain(directory / "mrms_4km").sel(GREENS_BOUNDS)[1:241].load()
        model = stormgen.load_enhancer("correct", self.options.corrector)
        for seed in range(GAUGE_NETWORK_COUNT):
            gauges = draw_pseudo_gauges(radar, basin, np.random.default_rng(seed))
            members = stormgen.correct(satellite, gauges=gauges, seed=seed, model=model)
            totals_mm = np.nansum(stormgen.basin_rain(members, basin).values.reshape(len(members), -1), 1)
            is_met = abs(np.median(totals_mm) / GREENS_TOTAL_MM - 1) <= 0.15
            is_met = is_met and totals_mm.min() <= GREENS_TOTAL_MM <= totals_mm.max()
            yield {
                "experiment": f"Gauge network {seed}",
                "measure": "basin total in mm: median (range)",
                "target": f"within 15% of {GREENS_TOTAL_MM:.0f}, which is in the range",
                "result": f"{np.median(totals_mm):.0f} ({totals_mm.min():.0f} to {totals_mm.max():.0f})",
                "met": "yes" if is_met else "NO",
            }

    def run_speed(self) -> Iterator[TargetRow]:
        """Time 23 × 25 coarse cells at a factor of 8, as in the paper (184 × 200), including file output."""
        cost_script_path = self.options.paper_cost or self.options.data / "../speed/paper_cost.py"
        paper_s_per_field = float(run_python(cost_script_path, "precipdiff"))
        radar = stormgen.open_rain(self.options.data / "germany_2019").sel(time="2019-06-10")
        coarse = coarsen_rain(radar[:, 300:484, 400:600], 8)
        wettest_hour_indices = np.argsort(-np.nansum(coarse.values, (1, 2)))[:6]
        wettest_fields_mm = np.nan_to_num(coarse.values[wettest_hour_indices])
        model = stormgen.load_enhancer("downscale", self.options.downscaler)

        with tempfile.TemporaryDirectory() as temporary_directory:
            input_path = Path(temporary_directory, "coarse.nc")
            output_path = Path(temporary_directory, "fine.nc")

            def call_api() -> None:
                stormgen.downscale(
                    stormgen.open_rain(input_path), factor=8, model=model, out=output_path
                ).close()

            def run_command() -> None:
                options = (
                    "--factor",
                    8,
                    "--out",
                    output_path,
                    "--model",
                    self.options.downscaler or "shipped",
                )
                run_python("-m", "stormgen", "downscale", input_path, *options)

            for interface, hour_count, weather in [
                ("API", 1, "wet"),
                ("API", 240, "wet"),
                ("API", 240, "dry"),
                ("command", 1, "wet"),
                ("command", 240, "wet"),
            ]:
                depths_mm = wettest_fields_mm[np.arange(hour_count) % 6]
                if weather == "dry":
                    depths_mm = np.zeros_like(depths_mm)
                times = pd.date_range("2019-06-10", periods=hour_count, freq="h")
                stormgen.write_rain(create_rain_array(depths_mm, times, Grid.from_rain(coarse)), input_path)
                if interface == "API" and hour_count == 1:
                    call_api()  # Warm-up.
                s_per_field = measure_seconds(call_api if interface == "API" else run_command) / hour_count
                speedup = paper_s_per_field / s_per_field
                yield {
                    "experiment": "Speed",
                    "measure": f"{interface}, {hour_count} {weather} h: times the paper",
                    "target": f"at least {MIN_SPEEDUP}",
                    "result": f"{speedup:.0f}",
                    "met": "yes" if speedup >= MIN_SPEEDUP else "NO",
                    "beside": f"{s_per_field:.3g} s a field; the paper {paper_s_per_field:.3g} s",
                }


EXPERIMENT_BY_NAME = {
    "downscale": Experiments.run_downscale,
    "maxima": Experiments.run_maxima,
    "correct": Experiments.run_correct,
    "chain": Experiments.run_chain,
    "gauges": Experiments.run_gauges,
    "elsewhere": Experiments.run_elsewhere,
    "speed": Experiments.run_speed,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("experiment", choices=[*EXPERIMENT_BY_NAME, "all"])
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--downscaler", type=Path, help="a downscaler (default: the shipped one)")
    parser.add_argument(
        "--corrector", type=Path, help="a volume-preserving corrector (default: the shipped one)"
    )
    parser.add_argument(
        "--own-corrector", type=Path, help="a corrector trained on Harvey without --keep-volume"
    )
    parser.add_argument("--maxima", type=Path, help="a downscaler trained with --coarsen max")
    parser.add_argument("--swin-minutes", type=float, help="default: the training time of --own-corrector")
    parser.add_argument("--paper-cost", type=Path, help="default: DATA/../speed/paper_cost.py")
    return parser.parse_args()


def print_table(table: pd.DataFrame) -> None:
    rows = [list(table), *table.to_numpy()]
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip())


def main() -> None:
    options = parse_options()
    experiment_names = list(EXPERIMENT_BY_NAME)
    if options.experiment != "all":
        experiment_names = [options.experiment]
    elif options.split == "validation":
        experiment_names.remove("elsewhere")  # Those regions belong to the test data.
    warnings.filterwarnings("ignore", "Mean of empty slice|.*treats a coarse cell as its maximum point depth")
    experiments = Experiments(options)
    rows = [row for name in experiment_names for row in EXPERIMENT_BY_NAME[name](experiments)]
    if rows:
        table = pd.DataFrame(rows).fillna("")
        write_csv(table, options.out / f"{options.experiment} {options.split}.csv")
        print_table(table)


if __name__ == "__main__":
    main()
