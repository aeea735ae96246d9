"""Detect the largest storms of every target, resuming from any checkpoint of the same search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from stormgen import __version__
from stormgen.errors import StormGenError
from stormgen.frequency.catalog_search import search_catalog
from stormgen.frequency.checkpoint import SearchCheckpoint, open_frequency_checkpoint
from stormgen.frequency.depth_store import open_depth_tables
from stormgen.frequency.gaps import AnalysisRecord, InterpolatedRain
from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.storm_catalog import StormCatalog
from stormgen.frequency.targets import SearchTarget, TargetSet
from stormgen.frequency.time_chunks import TimeChunk, plan_chunks, search_record
from stormgen.frequency.top_storms import TopStorms
from stormgen.rainfall.fingerprint import compute_rain_fingerprint
from stormgen.runtime import Progress
from stormgen.runtime.cache_key import compute_cache_key
from stormgen.runtime.checkpoints import CheckpointLike
from stormgen.runtime.executor import Scheduler, open_executor

MAX_DEPTH_COUNT = 10**10  # 40 GB in the temporary file, and as much again in a checkpoint.


@contextmanager
def detect_storms(
    record: AnalysisRecord,
    target_set: TargetSet,
    storm_count: int,
    *,
    scheduler: Scheduler = None,
    resume: CheckpointLike = None,
    progress: Progress | None = None,
) -> Iterator[TopStorms]:
    """Yield the largest `storm_count` storms of each target and duration, and the next largest.

    The depth tables of the result must be finalized inside the block.
    """
    _check_depth_count(target_set, storm_count)
    targets = list(target_set)
    max_storm_count = storm_count + 1  # The extra storm gives the largest depth that is omitted.
    # Each hour has at most one storm, and a new storm is stored before the smallest is evicted.
    slot_count = min(max_storm_count, record.hour_count) + 1
    table_shapes = {
        (target, duration): (slot_count, target.placements.position_count)
        for target in targets
        for duration in target.durations
    }

    with open_frequency_checkpoint(resume) as store, open_depth_tables(table_shapes) as depth_tables:
        top_storms = TopStorms(depth_tables, max_storm_count, record.hour_count)
        with open_executor(scheduler) as executor:
            chunks = plan_chunks(record, targets)
            cache_key = ""
            if store.is_persistent:
                cache_key = _compute_search_key(record, targets, chunks, max_storm_count)
            compute_storm_checksum = cache(partial(_compute_storm_checksum, record, targets[0]))
            checkpoint = SearchCheckpoint(store, cache_key, top_storms, compute_storm_checksum)
            checkpoint.restore()
            search_record(record, chunks, top_storms, checkpoint, executor, progress)
            checkpoint.save_if_due(is_final=True)
        yield top_storms


@contextmanager
def measure_catalog_storms(
    record: AnalysisRecord, target_set: TargetSet, catalog: StormCatalog, progress: Progress | None = None
) -> Iterator[TopStorms]:
    """Yield the depths of every storm of `catalog`, in the form that `detect_storms` yields."""
    storm_count = len(catalog.storms)
    _check_depth_count(target_set, storm_count)
    table_shapes = {
        (target, duration): (storm_count, target.placements.position_count)
        for target in target_set
        for duration in target.durations
    }
    with open_depth_tables(table_shapes) as depth_tables:
        top_storms = TopStorms(depth_tables, storm_count, len(catalog.is_searched))
        search_catalog(record, catalog, top_storms, progress)
        yield top_storms


def _check_depth_count(target_set: TargetSet, storm_count: int) -> None:
    depths_per_storm = sum(
        len(target.durations) * target.placements.position_count
        for target in target_set
        if target not in target_set.at_site
    )
    depth_count = storm_count * depths_per_storm
    if depth_count > MAX_DEPTH_COUNT:
        raise StormGenError(
            f"Storms × positions × basins × durations is {depth_count:,} depths, over the limit of "
            f"{MAX_DEPTH_COUNT:,}; request fewer in one run, or give a smaller domain or larger cells."
        )


def _compute_search_key(
    record: AnalysisRecord,
    targets: Sequence[SearchTarget],
    chunks: Sequence[TimeChunk],
    max_storm_count: int,
) -> str:
    """Hash the inputs that determine the detected storms. Settings for the curves are omitted."""
    target_inputs = [
        (
            target.placements.rows,
            target.placements.columns,
            target.placements.kernel,
            target.placements.factor,
            [band.stretch for band in target.placements.bands],
            target.durations,
            target.settings.duration_correction,
            target.settings.separation_hours,
        )
        for target in targets
    ]
    return compute_cache_key(
        __version__,
        compute_rain_fingerprint(record.rain),
        record.rain.encoding.get("read_as"),
        record.is_used,
        record.screen and record.screen.compute_key(),
        chunks,
        max_storm_count,
        target_inputs,
    )


def _compute_storm_checksum(record: AnalysisRecord, target: SearchTarget, storm: DetectedStorm) -> str:
    """Hash the rain in which one of `target`'s storms was detected.

    The search key covers only a sample of the rain. The largest storms are certain to be wet, and dominate
    the curve.
    """
    placements = target.placements
    rain = InterpolatedRain(
        record, storm.first_index, storm.last_index + 1, placements.rows, placements.columns
    )
    return compute_cache_key(fields for _, fields in rain)
