"""The members of a transposed storm set: their placements, their jobs and their rain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np

from stormgen.rainfall.record import format_time
from stormgen.rainfall.writing.parallel_zarr import RainBlock
from stormgen.storms.resumable import Storm
from stormgen.storms.sets import build_member_labels, measure_storm_at_step
from stormgen.transposition.geometry import Remapping, TargetBasin
from stormgen.transposition.search import CachedStorm, Placement
from stormgen.transposition.source_storms import SourceStorm


class Member(NamedTuple):
    """One placement of the source storm `storm_index`."""

    storm_index: int
    placement: Placement
    weight: float


@dataclass(frozen=True)
class MemberSet:
    """`members`, grouped by source storm, each with `step_count` steps and scaled to any `basin_depth_mm`."""

    members: Sequence[Member]
    storms: Sequence[SourceStorm]
    target: TargetBasin
    step: np.timedelta64
    step_count: int
    is_stress_test: bool
    basin_depth_mm: float | None

    @property
    def times(self) -> np.ndarray:
        """The ends of the first member's steps. Other members are offset by their `history_end`."""
        return self._get_start_time(self.members[0]) + self.step * np.arange(1, self.step_count + 1)

    def iterate_jobs(self, start_member: int, max_job_size: int) -> Iterator[tuple[int, ...]]:
        """Yield the member numbers of each job from `start_member` on. A job has one source storm."""
        numbers = range(start_member, len(self.members))
        for _, storm_numbers in groupby(numbers, lambda number: self.members[number].storm_index):
            yield from batched(storm_numbers, max_job_size, strict=False)

    def create_storms(self, member_numbers: tuple[int, ...]) -> Iterator[RainBlock]:
        """Yield the rain and the descriptors of a job's members. A shorter storm is followed by dry steps."""
        storm, _ = self.storms[self.members[member_numbers[0]].storm_index].screen_artefacts()
        reader = CachedStorm(storm) if len(member_numbers) > 1 else storm
        for number in member_numbers:
            placement = self.members[number].placement
            steps = range(placement.start_index, storm.steps.stop)[: self.step_count]
            remapping = Remapping.from_position(storm.grid, placement.position, self.target.grid)
            window = reader.read_window(steps, remapping.weights.rows, remapping.weights.columns)
            rain = np.zeros((self.step_count, *self.target.grid.shape), np.float32)
            rain[: len(steps)] = remapping.remap_fields(window)
            # The depth is measured again, because screening can depend on the window that is read.
            weights = self.target.weights
            depth_mm = float(weights.compute_mean(rain[:, weights.rows, weights.columns]).sum())
            factor = 1.0
            if self.basin_depth_mm is not None:
                factor = self.basin_depth_mm / (depth_mm if depth_mm > 0 else placement.depth_mm)
                rain *= np.float32(factor)
            metadata = {"scale_factor": factor * storm.scale_factor, "basin_depth_mm": factor * depth_mm}
            index = (slice(number, number + 1), slice(0, self.step_count))
            yield RainBlock(index, rain[None], metadata | measure_storm_at_step(rain, self.step))

    def label_storms(self, storms: Iterable[Storm]) -> Iterator[Storm]:
        """Add the member coordinates to `storms`, which are all those of the set, in order."""
        for member, (rain, metadata) in zip(self.members, storms, strict=True):
            source = self.storms[member.storm_index]
            lonlat = member.placement.position.compute_lonlat(source.grid)
            parent = source.name or format_time(source.start_time + source.steps.start * self.step)
            labels = {
                "origin": "transposed" if source.origin == "observed" else source.origin,
                **build_member_labels(parent, self._get_start_time(member), member.weight, {}),
                "stress_test": self.is_stress_test,
                "source_storm": source.number,
                "source_longitude": np.nan if source.grid.is_unlocated else lonlat[0],
                "source_latitude": np.nan if source.grid.is_unlocated else lonlat[1],
                "distance_km": np.nan
                if source.grid.is_unlocated
                else self.target.compute_distance_km(lonlat),
                "rotation_degrees": float(member.placement.rotation_degrees),
                "storm_hours": min(self.step_count, len(source.steps)) * self.step / np.timedelta64(1, "h"),
            }
            yield rain, labels | metadata

    def _get_start_time(self, member: Member) -> np.datetime64:
        return self.storms[member.storm_index].start_time + member.placement.start_index * self.step
