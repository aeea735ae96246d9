"""Correct or downscale a record of any length, in blocks of hours, on all cores."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched, pairwise, product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from stormgen.learning.device import select_device
from stormgen.learning.thread_pool import limit_to_one_thread, map_in_threads
from stormgen.rainfall import Grid
from stormgen.rainfall.record import find_true_runs
from stormgen.rainfall.writing.parallel_zarr import RainBlock
from stormgen.satellite.correlated_noise import CorrelatedNoise
from stormgen.satellite.field_operations import refine_field
from stormgen.satellite.gauge_merging import GaugeMerger
from stormgen.satellite.gauge_series import DAY_HOURS
from stormgen.satellite.motion_field import MOTION_MARGIN_HOURS, estimate_regional_motion
from stormgen.satellite.residual import ResidualDiffusion, SamplingInputs
from stormgen.satellite.tiles import HaloTile, Window, get_full_window, interpolate_regions, list_halo_tiles
from stormgen.satellite.transfer import copy_to_device
from stormgen.storms.sets import MAX_STORM_HOURS

MAX_BLOCK_CELLS = 2**24
"""Coarse cell-hours that are read at once."""
MAX_BLOCK_HOURS = 24
MAX_JOB_CELLS = 2**24
"""Fine cell-hours, over all members, that one job produces."""
MAX_NOISE_CELLS = 2**21
"""Fine cells, over all members, whose noise state is in memory at once."""
MAX_TASK_CELLS = 60_000
"""Fine cell-hours in one call of the network, if the grid is small enough for several hours to fit."""
MAX_GPU_TASK_CELLS = 1_000_000
MAX_CONCURRENT_CELLS = 1.2e6
"""Fine cells in all tiles that are sampled concurrently."""


@dataclass
class _MemberState:
    """One member's random state, which persists from block to block."""

    index: int
    rng: np.random.Generator
    noise: CorrelatedNoise | None
    noise_hour_index: int = -1
    next_hour_index: int = 0

    def extract_noise(self, hour_index: int, velocity: Tensor, window: Window) -> Tensor:
        """Return the unfiltered noise in `window` at `hour_index`, which must not decrease between calls."""
        if self.noise is None:
            return torch.empty(0)
        if hour_index > self.noise_hour_index:
            self.noise.advance_state(velocity, hour_index - self.noise_hour_index)
            self.noise_hour_index = hour_index
        return self.noise.extract_window(window)


@dataclass(frozen=True)
class TileTask:
    """One tile of one member, for consecutive hours from `start_index`."""

    member: _MemberState
    start_index: int
    tile: HaloTile
    is_missing: Tensor
    """(time, y, x) on the coarse cells of the padded tile."""
    wet_hour_offsets: np.ndarray
    inputs: SamplingInputs | None
    """The inputs of the wet hours, with unfiltered noise; None if no hour is wet."""
    rng: np.random.Generator


class _TileResult(NamedTuple):
    """The depths (time, y, x) in a tile's interior, and their member and time slices in the output."""

    output_index: tuple[slice, slice]
    tile: HaloTile
    depths_mm: np.ndarray


@dataclass(frozen=True)
class JobSegment:
    """Blocks of hours, as (start, stop) indices, of `members` that derive from one member of the input."""

    source_index: int
    members: list[_MemberState]
    blocks: list[tuple[int, int]]


class EnsembleSampler:
    """Samples `member_count` members from `rain`, as jobs that can run in any order and on any worker.

    Member k derives from member k of `rain`, modulo its member count, and depends only on that rain, `seed`
    and k. Hours that are absent from `rain` are skipped.
    A block is one day if the model or the gauges adjust days.
    """

    def __init__(
        self,
        diffusion: ResidualDiffusion,
        rain: xr.DataArray,
        factor: int,
        member_count: int,
        seed: int,
        gauge_merger: GaugeMerger | None = None,
    ) -> None:
        self.diffusion = diffusion
        self.factor = factor
        self.member_count = member_count
        self.seed = seed
        self.gauge_merger = gauge_merger
        self.adjusts_days = diffusion.adjusts_days or gauge_merger is not None
        self.coarse_depths = rain.variable
        self.is_present = rain["present"].values
        self.coarse_cell_km = Grid.from_rain(rain).cell_km
        self.fine_shape = (rain.shape[-2] * factor, rain.shape[-1] * factor)
        self.fine_cell_count = math.prod(self.fine_shape)
        if diffusion.halo_cells is None:
            full_window = get_full_window(self.fine_shape)
            self.tiles = [HaloTile(full_window, full_window)]
        else:
            self.tiles = list_halo_tiles(self.fine_shape, factor, diffusion.halo_cells)

    def iter_jobs(self) -> Iterator[list[JobSegment]]:
        """Yield jobs of whole members if the record is short, and otherwise of consecutive blocks of hours.

        Each job holds its members' random state as of its first hour.
        """
        block_hours = int(
            np.clip(MAX_BLOCK_CELLS * self.factor**2 // self.fine_cell_count, 1, MAX_BLOCK_HOURS)
        )
        if self.adjusts_days:
            block_hours = DAY_HOURS
        blocks: list[tuple[int, int]] = []
        for run_start, run_stop in find_true_runs(self.is_present):
            first_stop = run_start + block_hours
            if self.gauge_merger is not None:
                first_stop -= (run_start - self.gauge_merger.series.day_start_index) % DAY_HOURS
            blocks += pairwise([run_start, *range(first_stop, run_stop, block_hours), run_stop])
        hour_count = max(int(self.is_present.sum()), 1)
        source_count = self.coarse_depths.sizes.get("member", 1)

        # Members with the same source are grouped, as far as memory allows, so that it is read once for all.
        max_group_cells = min(MAX_NOISE_CELLS, MAX_JOB_CELLS // min(hour_count, MAX_STORM_HOURS))
        members_per_source = math.ceil(self.member_count / source_count)
        group_size = min(max(max_group_cells // self.fine_cell_count, 1), members_per_source)
        segments = (
            JobSegment(source_index, [self._create_member_state(index) for index in member_indices], blocks)
            for source_index in range(min(source_count, self.member_count))
            for member_indices in batched(
                range(source_index, self.member_count, source_count), group_size, strict=False
            )
        )

        max_job_hours = MAX_JOB_CELLS // (group_size * self.fine_cell_count)
        if hour_count <= max_job_hours:
            yield from map(list, batched(segments, max_job_hours // hour_count, strict=False))
            return
        for segment in segments:
            yield from self._split_segment(segment, blocks_per_job=max(max_job_hours // block_hours, 1))

    def run_job(self, job: list[JobSegment]) -> Iterator[RainBlock]:
        """Yield the job's depths in mm, in blocks of one member."""
        if not self.adjusts_days:
            yield from self._sample_fields(job)
            return
        day_starts = {stop: start for segment in job for start, stop in segment.blocks}
        day_mm = np.empty((DAY_HOURS, *self.fine_shape), np.float32)
        hour_count = 0
        for block in self._sample_fields(job):
            members, hours = block.index
            day_mm[hour_count : hour_count + hours.stop - hours.start] = block.values[0]
            hour_count += hours.stop - hours.start
            if hours.stop in day_starts:
                day = slice(day_starts[hours.stop], hours.stop)
                yield RainBlock(
                    (members, day), self._adjust_day(day_mm[:hour_count], members.start, day)[None]
                )
                hour_count = 0

    def _adjust_day(self, depths_mm: np.ndarray, member_index: int, day: slice) -> np.ndarray:
        """Return a new array of one member's day, adjusted by the model and then by the gauges."""
        if self.diffusion.adjusts_days:
            depths_mm = self.diffusion.adjust_day(depths_mm, self._get_source(member_index)[day].values)
        if self.gauge_merger is not None:
            depths_mm = self.gauge_merger.merge_day(depths_mm, day.start, member_index)
        return _round_mantissa(torch.from_numpy(depths_mm)).numpy()

    def _get_source(self, member_index: int) -> xr.Variable:
        """Return the input (time, y, x) from which a member derives."""
        source = self.coarse_depths
        return source[member_index % len(source)] if "member" in source.dims else source

    def _sample_fields(self, job: list[JobSegment]) -> Iterator[RainBlock]:
        """Yield the job's depths in mm, assembled from tiles into whole fields."""
        run_task = partial(_run_tile_task, self._device_diffusion, self.factor)
        max_tile_cells = max(math.prod(axis.stop - axis.start for axis in tile.padded) for tile in self.tiles)
        is_cpu = self._device_diffusion.device.type == "cpu"
        max_concurrent_tasks = int(MAX_CONCURRENT_CELLS / max_tile_cells) if is_cpu else 1
        for result in map_in_threads(run_task, self.iter_tile_tasks(job), max_concurrent_tasks):
            if result.tile == self.tiles[0]:
                depths_mm = np.empty((1, len(result.depths_mm), *self.fine_shape), np.float32)
            depths_mm[..., *result.tile.interior] = result.depths_mm
            if result.tile == self.tiles[-1]:
                yield RainBlock(result.output_index, depths_mm)

    def iter_tile_tasks(self, job: list[JobSegment]) -> Iterator[TileTask]:
        """Yield the job's tasks in order. This advances the random state of its members."""
        for segment in job:
            source = self._get_source(segment.source_index)
            for start_index, stop_index in segment.blocks:
                conditioning, motion = _read_block(source, start_index, stop_index, self.coarse_cell_km)
                for member in segment.members:
                    yield from self._iter_member_tasks(member, start_index, conditioning, motion)
                    member.next_hour_index = stop_index

    def __getstate__(self) -> dict[str, object]:
        """Omit the copy of the model on this machine's device, because a worker selects its own."""
        return {name: value for name, value in vars(self).items() if name != "_device_diffusion"}

    @cached_property
    def _device_diffusion(self) -> ResidualDiffusion:
        """The model on the best available device. The caller's model is not moved."""
        device = select_device()
        return self.diffusion if device.type == "cpu" else copy.deepcopy(self.diffusion).to(device)

    def _create_member_state(self, member_index: int) -> _MemberState:
        # The task is part of the seed, so that a corrector and a downscaler in a chain use independent noise.
        rng = np.random.default_rng([self.seed, member_index, self.diffusion.task == "correct"])
        return _MemberState(member_index, rng, self.diffusion.create_noise(self.fine_shape, rng))

    def _split_segment(self, segment: JobSegment, blocks_per_job: int) -> Iterator[list[JobSegment]]:
        """Yield consecutive jobs that cover `segment`, keeping its members' random state in step."""
        for blocks in batched(segment.blocks, blocks_per_job, strict=False):
            job = [replace(segment, blocks=list(blocks))]
            yield job
            # A job that ran on another worker, or in an earlier run, has not advanced the local state.
            job_stop_index = blocks[-1][1]
            is_last_job = job_stop_index == segment.blocks[-1][1]
            if segment.members[0].next_hour_index < job_stop_index and not is_last_job:
                with limit_to_one_thread():
                    for _ in self.iter_tile_tasks(job):
                        pass

    def _iter_member_tasks(
        self, member: _MemberState, block_start_index: int, conditioning: Tensor, motion_km_h: Tensor
    ) -> Iterator[TileTask]:
        fine_cell_km = self.coarse_cell_km / self.factor
        regional_motion = motion_km_h / torch.tensor([fine_cell_km, fine_cell_km, 1])[:, None, None]
        device = self._device_diffusion.device
        regional_motion = copy_to_device(regional_motion, device)
        max_task_cells = MAX_TASK_CELLS if device.type == "cpu" else MAX_GPU_TASK_CELLS
        # With several tiles a task is one hour, because the noise cannot rewind for the next tile.
        task_hours = max(max_task_cells // self.fine_cell_count, 1) if len(self.tiles) == 1 else 1
        for task_offset, tile in product(range(0, len(conditioning), task_hours), self.tiles):
            rows, columns = (
                slice(axis.start // self.factor, axis.stop // self.factor) for axis in tile.padded
            )
            tile_conditioning = conditioning[task_offset : task_offset + task_hours, :, rows, columns]
            # The corrector can move rain into a dry hour from adjacent hours; the downscaler cannot.
            contributing_hours = tile_conditioning if self.factor == 1 else tile_conditioning[:, 1:2]
            has_data = tile_conditioning[:, 1].isfinite().flatten(1).any(1)
            wet_hour_offsets = np.flatnonzero(has_data & (contributing_hours > 0).flatten(1).any(1))

            inputs = None
            if len(wet_hour_offsets):
                block_offsets = (task_offset + wet_hour_offsets).tolist()
                noise = [
                    member.extract_noise(
                        block_start_index + offset, regional_motion[offset, None, :2], tile.padded
                    )
                    for offset in block_offsets
                ]
                inputs = SamplingInputs(
                    conditioning=tile_conditioning[wet_hour_offsets.tolist()],
                    motion=interpolate_regions(
                        regional_motion[copy_to_device(block_offsets, device)], self.fine_shape, tile.padded
                    ),
                    noise=torch.cat(noise),
                    factor=self.factor,
                    cell_km=fine_cell_km,
                )
            yield TileTask(
                member=member,
                start_index=block_start_index + task_offset,
                tile=tile,
                is_missing=tile_conditioning[:, 1].isnan(),
                wet_hour_offsets=wet_hour_offsets,
                inputs=inputs,
                rng=member.rng.spawn(1)[0],
            )


def _read_block(
    depths: xr.Variable, start_index: int, stop_index: int, cell_km: float
) -> tuple[Tensor, Tensor]:
    """Return each hour with its two adjacent hours (time, 3, y, x), and its `estimate_regional_motion`."""
    read_start = max(start_index - MOTION_MARGIN_HOURS, 0)
    read_stop = min(stop_index + MOTION_MARGIN_HOURS, len(depths))
    fields = depths[read_start:read_stop].values
    block_hours = slice(start_index - read_start, stop_index - read_start)
    padded_fields = F.pad(torch.tensor(fields), (0, 0, 0, 0, 1, 1), value=torch.nan)
    conditioning = padded_fields.unfold(0, 3, 1).permute(0, 3, 1, 2)[block_hours]
    return conditioning, torch.from_numpy(estimate_regional_motion(fields, cell_km)[block_hours])


@torch.inference_mode()
def _run_tile_task(diffusion: ResidualDiffusion, factor: int, task: TileTask) -> _TileResult:
    is_missing = refine_field(task.is_missing[:, None].to(torch.uint8), factor, "nearest")[:, 0].bool()
    depths_mm = torch.zeros(is_missing.shape)
    inputs = task.inputs
    if inputs is not None:
        if task.member.noise is not None:
            inputs = replace(
                inputs, noise=task.member.noise.filter_window(inputs.noise, inputs.motion[:, :2])
            )
        wet_depths_mm, _ = diffusion.sample_depths(inputs.to(diffusion.device), task.rng)
        depths_mm[task.wet_hour_offsets] = wet_depths_mm[:, 0].cpu()
    depths_mm = _round_mantissa(depths_mm).masked_fill(is_missing, torch.nan)
    members = slice(task.member.index, task.member.index + 1)
    hours = slice(task.start_index, task.start_index + len(depths_mm))
    return _TileResult((members, hours), task.tile, task.tile.crop_halo(depths_mm).numpy())


def _round_mantissa(depths_mm: Tensor) -> Tensor:
    """Round float32 values to 13 significant bits, which changes them by at most 0.013%.

    The compressed output is then a third smaller.
    """
    rounded_mm = ((depths_mm.view(torch.int32) + 0x400) & ~0x7FF).view(torch.float32)
    return torch.where(depths_mm.isnan(), depths_mm, rounded_mm)
