"""Train or fine-tune a downscaler on radar, or a corrector on paired satellite and radar records."""

import copy
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from stormgen.catalog.splits import compute_split_spans, resolve_split_starts
from stormgen.errors import Parameter, StormGenError
from stormgen.learning.device import select_device
from stormgen.learning.training_run import TrainingRun, select_preset
from stormgen.rainfall import Grid, as_rain, require_hourly
from stormgen.runtime import Progress
from stormgen.satellite.corrector import FastCorrector
from stormgen.satellite.downscaler import FastDownscaler
from stormgen.satellite.ensemble import list_input_paths
from stormgen.satellite.model import PRESETS, Enhancer, EnhancerLike, load_enhancer
from stormgen.satellite.objective import PatchObjective, mix_objectives
from stormgen.satellite.pairing import check_pairing, compute_lag_correlations, pair_records
from stormgen.satellite.patch_sampler import PatchSampler
from stormgen.satellite.residual import ResidualDiffusion
from stormgen.satellite.training_data import PairedBlock, load_paired_blocks

_BUFFER_HOURS = 6
_MIN_WET_HOURS = 6
_MIN_GRID_SIDE_CELLS = 24
_LOADED_VALUES_PER_TRAINING_SECOND = 5e5
_VALIDATION_VALUE_FRACTION = 0.2
_GPU_LOADING_FACTOR = 2
_CORRELATED_BLOCK_COUNT = 8
_MAX_LEVEL_COUNT = 5


def train_downscaler(
    radar: xr.DataArray,
    out: str | Path | None = None,
    *,
    extra_radar: Sequence[xr.DataArray] = (),
    minutes: float = 30,
    preset: str | None = None,
    widths: Sequence[int] | None = None,
    start_from: EnhancerLike | None = None,
    coarsen: str | None = None,
    validation_from: str | datetime | None = None,
    test_from: str | datetime | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Enhancer:
    """Train a downscaler to restore radar fields from their block means.

    The record is split by time, as for a catalog. Weights are selected on the validation split, and the test
    split is never read.

    Parameters
    ----------
    radar : xarray.DataArray
        Hourly depths (time, y, x) in mm, on at least 24 cells a side.
    out : path, optional
        The .safetensors file to write. If given, an interrupted run resumes when the call is repeated.
    extra_radar : sequence of xarray.DataArray
        Records of heavy storms, on any grids, which share 40% of the updates. Each is split about 70/15/15.
        One with much larger cells than `radar` also stands in for widespread heavy rain on those cells,
        and a "fast" model then damps the finest texture of such rain.
    minutes : float
        Wall-clock time budget, including data loading.
    preset : {"fast", "paper"}, optional
        The architecture. The default is that of `start_from`, or "fast".
    widths : sequence of int, optional
        The channel count of each level of a new U-Net. The default is that of the preset.
    start_from : Enhancer, path or "shipped", optional
        A downscaler to fine-tune. By default training starts from random weights.
    coarsen : {"mean", "max"}, optional
        How radar is reduced to coarse cells. "max" is the paper's protocol, and does not conserve volume.
        The default is that of `start_from` or of the preset.
    validation_from, test_from : str or datetime, optional
        First hour of the validation and test splits. By default the hours are divided about 70/15/15.
    seed : int
        Random seed of the initial weights and the training patches.
    progress : callable, optional
        Called with the work done, the total and a status note.

    Returns
    -------
    Enhancer
        The trained model, for the `model` parameter of `downscale`.

    Raises
    ------
    StormGenError
        If `radar` is not hourly, has members, is too small, or has under 6 wet training hours.

    Examples
    --------
    >>> radar = stormgen.open_rain("radar/")
    >>> model = stormgen.train_downscaler(radar, "mine.safetensors", minutes=10, start_from="shipped")
    """
    radar = _validate_record(radar, "The radar")
    extra_radar = [_validate_record(rain, "An extra radar record") for rain in extra_radar]
    run = TrainingRun(out, minutes, seed, list_input_paths(start_from, radar, *extra_radar))
    if any(min(rain.shape[1:]) < _MIN_GRID_SIDE_CELLS for rain in (radar, *extra_radar)):
        raise StormGenError(
            f"The radar's grid is under {_MIN_GRID_SIDE_CELLS} cells a side. Give a larger area."
        )
    diffusion, previous_records = _initialize_model("downscale", preset, start_from, seed, coarsen, widths)
    objective, metadata = _load_objective(diffusion, radar, None, validation_from, test_from, minutes)
    diffusion.fit_statistics(objective.training_sampler)
    extra_objectives = []
    for rain in extra_radar:
        extra_minutes = minutes / (2 * len(extra_radar))  # Limits the data that is loaded and validated on.
        extra_objective, extra_metadata = _load_objective(diffusion, rain, None, None, None, extra_minutes)
        extra_objectives.append(extra_objective)
        metadata.setdefault("extra_radar", []).append(extra_metadata)
    records = run.train_network(
        diffusion,
        mix_objectives(objective, extra_objectives),
        diffusion.schedule,
        metadata,
        previous_records,
        progress,
    )
    if isinstance(diffusion, FastDownscaler):
        diffusion.smooths_heavy_rain = bool(extra_radar)
    model = Enhancer(diffusion, records, run.name)
    run.save_model(model)
    return model


def train_corrector(
    satellite: xr.DataArray,
    radar: xr.DataArray,
    out: str | Path | None = None,
    *,
    minutes: float = 10,
    preset: str | None = None,
    widths: Sequence[int] | None = None,
    start_from: EnhancerLike | None = None,
    keep_volume: bool = False,
    shift_hours: int | None = None,
    validation_from: str | datetime | None = None,
    test_from: str | datetime | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Enhancer:
    """Train a corrector to sample radar rain conditioned on satellite rain.

    The records are paired on the satellite's cells and split by time, as for a catalog. Weights are selected
    on the validation split, and the test split is never read. The "fast" preset is then calibrated to the
    radar's volume, and to its hourly and daily quantiles, in the training split.

    Parameters
    ----------
    satellite, radar : xarray.DataArray
        Hourly depths (time, y, x) in mm that overlap in space and time.
    out : path, optional
        The .safetensors file to write. If given, an interrupted run resumes when the call is repeated.
    minutes : float
        Wall-clock time budget, including data loading.
    preset : {"fast", "paper"}, optional
        The architecture. The default is that of `start_from`, or "fast".
    widths : sequence of int, optional
        The channel count of each level of a new U-Net. The default is that of the preset.
    start_from : Enhancer, path or "shipped", optional
        A corrector to fine-tune. By default training starts from random weights.
    keep_volume : bool
        Whether to preserve the satellite's volume and extremes instead of removing their bias relative to
        `radar`. Set it for a model that will be used outside the training region. Requires the "fast" preset.
    shift_hours : int, optional
        Hours to add to the radar's times. If None, records that correlate best at a nonzero lag are rejected.
    validation_from, test_from : str or datetime, optional
        First hour of the validation and test splits. By default the hours are divided about 70/15/15.
    seed : int
        Random seed of the initial weights and the training patches.
    progress : callable, optional
        Called with the work done, the total and a status note.

    Returns
    -------
    Enhancer
        The trained model, for the `model` parameter of `correct`.

    Raises
    ------
    StormGenError
        If the records do not overlap, do not correlate, or are offset in time.

    Examples
    --------
    >>> satellite = stormgen.open_rain("imerg/")
    >>> radar = stormgen.open_rain("radar/")
    >>> model = stormgen.train_corrector(satellite, radar, "mine.safetensors", start_from="shipped")
    """
    satellite = _validate_record(satellite, "The satellite rain")
    radar = _validate_record(radar, "The radar")
    run = TrainingRun(out, minutes, seed, list_input_paths(start_from, satellite, radar))
    diffusion, previous_records = _initialize_model("correct", preset, start_from, seed, widths=widths)
    if keep_volume and not isinstance(diffusion, FastCorrector):
        raise StormGenError(t"The paper's corrector cannot keep the volume. Omit {Parameter('keep_volume')}.")

    satellite, radar = pair_records(
        satellite, radar, coarsen_method=diffusion.coarsen, shift_hours=shift_hours or 0
    )
    objective, metadata = _load_objective(diffusion, radar, satellite, validation_from, test_from, minutes)
    correlation_by_lag = _compute_mean_lag_correlations(objective.training_sampler.blocks)
    check_pairing(correlation_by_lag, shift_hours)
    metadata |= {
        "satellite": satellite.attrs["product"],
        "shift_hours": shift_hours or 0,
        "correlation": round(correlation_by_lag.get(0, 0), 3),
        "volume_ratio": round(objective.training_sampler.volume_ratio, 4),
        "keep_volume": keep_volume,
    }

    # The network is always trained with the bias removed, so that it has no incentive to learn the bias.
    diffusion.fit_statistics(objective.training_sampler)
    records = run.train_network(
        diffusion, objective, diffusion.schedule, metadata, previous_records, progress
    )
    if isinstance(diffusion, FastCorrector):
        if keep_volume:
            diffusion.preserve_satellite_climatology()
        else:
            diffusion.match_radar_climatology(objective.training_sampler)
    model = Enhancer(diffusion, records, run.name)
    run.save_model(model)
    return model


def _validate_record(rain: xr.DataArray, description: str) -> xr.DataArray:
    """Return `rain` in the rainfall convention, after checking that it is one hourly record."""
    rain = as_rain(rain)
    require_hourly(rain, "Training")
    if "member" in rain.dims:
        raise StormGenError(f"{description} has members. Train on observed rain.")
    return rain


def _initialize_model(
    task: str,
    preset: str | None,
    start_from: EnhancerLike | None,
    seed: int,
    coarsen: str | None = None,
    widths: Sequence[int] | None = None,
) -> tuple[ResidualDiffusion, list[dict[str, Any]]]:
    """Return a new model, or a copy of `start_from`, and the records of its previous training runs."""
    base_model = None if start_from is None else load_enhancer(task, start_from)
    preset = select_preset(preset, base_model.diffusion.preset if base_model else None, PRESETS)
    if coarsen not in (None, "mean", "max"):
        raise StormGenError(t"{Parameter('coarsen')} is {coarsen}; expected mean or max.")
    if widths is not None:
        if base_model:
            raise StormGenError(t"The model to adapt has its own widths. Omit {Parameter('widths')}.")
        max_level_count = 3 if preset == "fast" else _MAX_LEVEL_COUNT
        if not 1 <= len(widths) <= max_level_count or any(width < 1 or width % 1 for width in widths):
            raise StormGenError(
                t"{Parameter('widths')} is {list(widths)}; "
                t"expected 1 to {max_level_count} positive whole numbers."
            )
    settings = {} if widths is None else {"widths": [int(width) for width in widths]}
    if base_model:
        diffusion = copy.deepcopy(base_model.diffusion)
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            diffusion = PRESETS[preset][task].create_untrained(task, **settings)
    diffusion.coarsen = coarsen or diffusion.coarsen
    return diffusion, base_model.training if base_model else []


def _load_objective(
    diffusion: ResidualDiffusion,
    radar: xr.DataArray,
    satellite: xr.DataArray | None,
    validation_from: str | datetime | None,
    test_from: str | datetime | None,
    minutes: float,
) -> tuple[PatchObjective, dict[str, Any]]:
    """Load the training and validation rain, and return its objective and its metadata for the model file."""
    times = radar.indexes["time"]
    is_observed = radar["present"].values
    if satellite is not None:
        is_observed = is_observed & satellite["present"].values
    validation_index, test_index = resolve_split_starts(times, validation_from, test_from)
    split_spans = compute_split_spans(is_observed, validation_index, test_index, _BUFFER_HOURS)

    def load_sampler(split: str, max_value_count: float) -> PatchSampler:
        blocks = load_paired_blocks(radar, satellite, split_spans.get(split, (0, 0)), max_value_count)
        return PatchSampler(blocks, diffusion.coarsen)

    max_training_values = max(60 * minutes, 60) * _LOADED_VALUES_PER_TRAINING_SECOND
    if select_device().type != "cpu":
        max_training_values *= _GPU_LOADING_FACTOR
    training_sampler = load_sampler("train", max_training_values)
    if training_sampler.wet_hour_count < _MIN_WET_HOURS:
        raise StormGenError(
            f"The training period has under {_MIN_WET_HOURS} wet hours. Give a longer record."
        )
    validation_sampler = load_sampler("validation", _VALIDATION_VALUE_FRACTION * max_training_values)
    validation_batch_count = int(np.clip(3 * minutes, 1, 60))

    metadata = {
        "radar": radar.attrs["product"],
        "cell_km": Grid.from_rain(radar).cell_km,
        "periods": {
            split: [str(times[start]), str(times[stop - 1])] for split, (start, stop) in split_spans.items()
        },
    }
    return PatchObjective(training_sampler, validation_sampler, validation_batch_count), metadata


def _compute_mean_lag_correlations(blocks: Sequence[PairedBlock]) -> dict[int, float]:
    """Return the satellite-radar correlation by lag in hours, averaged over the wettest `blocks`."""

    def estimate_total_mm(block: PairedBlock) -> float:
        return np.nansum(block.conditioning[:, ::4, ::4], dtype=float)

    wettest_blocks = sorted(blocks, key=estimate_total_mm, reverse=True)[:_CORRELATED_BLOCK_COUNT]
    correlations = [compute_lag_correlations(block.conditioning, block.radar) for block in wettest_blocks]
    return pd.DataFrame(correlations).mean().to_dict()
