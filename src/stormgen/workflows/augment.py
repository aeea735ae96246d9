"""`augment`: enlarge a catalog into a storm set in which each storm has a parent, a weight and a rate."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stormgen import __version__
from stormgen.catalog import Catalog, open_catalog
from stormgen.catalog.cases import ContinuationCase, StormSample, StormSource
from stormgen.catalog.store import METADATA_FILE
from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import get_source_files
from stormgen.rainfall.writing.parallel_zarr import RainBlock
from stormgen.rivals.transposition import shift_observed
from stormgen.runtime import Progress
from stormgen.runtime.cache_key import compute_cache_key, compute_source_fingerprint
from stormgen.runtime.executor import Scheduler, open_executor
from stormgen.storms.resumable import StormSetRun
from stormgen.storms.schema import Provenance, Sampling, StormMethod
from stormgen.storms.sets import (
    check_storm_request,
    measure_storm,
)
from stormgen.workflows.augmentation_plan import plan_augmentation

if TYPE_CHECKING:
    from stormgen.generation.model import GeneratorModel

# An alias is evaluated lazily, so `inspect.signature(augment)` works without importing torch.
type ModelLike = GeneratorModel | str | Path | None

PRODUCT_BY_METHOD = {"generated": "StormGen generated storms", "sst": "StormGen transposed storms"}


def augment(
    catalog: Catalog | str | Path,
    storms: int,
    *,
    method: str = "generated",
    hours: int = 24,
    model: ModelLike = None,
    split: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Enlarge a catalog into a storm set in which each storm has a parent, a weight and an occurrence rate.

    Each episode in use is a parent, and is covered once by consecutive windows of `hours`. The storms made
    from a window share its occurrence rate.

    Parameters
    ----------
    catalog : Catalog or path
        The catalog, or its directory.
    storms : int
        The number of storms, up to 1,000,000.
    method : {"generated", "sst"}
        "generated" continues each window's history with a model, with no controls. "sst" (stochastic storm
        transposition) shifts the window's observed rain by whole cells.
    hours : int
        The duration of each storm, from 1 to 96 hours.
    model : GeneratorModel or path, optional
        The model for the "generated" method. By default, the shipped one.
    split : {"train", "validation", "test"}, optional
        Use only this split's episodes as parents.
    seed : int
        The random seed. The same seed and options give the same set.
    out : str or path, optional
        A .nc file or .zarr store to write. Storms accumulate in the checkpoint `out`.resume until all are
        complete, so the same call resumes an interrupted run. The result is then lazy.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers create the storms. The set is the same with or without it.
    progress : callable, optional
        Called as `progress(done, total, note)`.

    Returns
    -------
    xarray.DataArray
        A storm set (member, time, y, x) in mm. Its coordinate `weight` sums to 1. `rate_per_year` applies to
        one tile-sized area, and is NaN for a catalog of selected storms. `tile_rate_per_year` applies to the
        storm's own `tile`, which was observed for `tile_years`.

    Raises
    ------
    StormGenError
        If no episode is in use, or if the record is too short or the grid too small for transposition.

    Examples
    --------
    >>> storms = stormgen.augment("catalog", 6000, out="storms.nc")
    >>> stormgen.storm_table(storms)[["parent", "weight", "rate_per_year"]]
    """
    check_storm_request(hours, storms, seed, "storms")
    if method not in PRODUCT_BY_METHOD:
        raise StormGenError(t"{Parameter('method')} is {method}; expected {' or '.join(PRODUCT_BY_METHOD)}.")
    if not isinstance(catalog, Catalog):
        catalog = open_catalog(catalog)
    seed = int(seed)
    plan = plan_augmentation(
        catalog, int(storms), int(hours), is_forecast=method == "generated", split=split, seed=seed
    )
    child_counts = plan.allocation["children"].to_numpy()
    # A model computes whole batches, which are smallest for low member numbers. So each case counts from 0.
    member_offsets = (child_counts.cumsum() - child_counts) * (method == "generated")
    if method == "sst":
        _check_transposable(catalog, model)
        source: StormSource = shift_observed
        model_attrs: dict[str, str] = {}
    else:
        source, model_attrs = _load_model_source(model)

    attrs = {
        "product": PRODUCT_BY_METHOD[method],
        "method": method,
        "seed": seed,
        "split": split or "all",
        "selected": int(catalog.selected),
        "observed_years": plan.observed_years,
        "tiles": len(catalog.tiles),
        **model_attrs,
    }
    provenance = Provenance(
        StormMethod.TRANSPOSED if method == "sst" else StormMethod.GENERATED,
        model=model_attrs.get("model", ""),
        source=str(catalog.rain.attrs["product"]),
        sampling=Sampling.WINDOWS,
    )
    input_paths = [Path(path) for path in get_source_files(catalog.rain)]
    if isinstance(model, str | Path):
        input_paths.append(Path(model))

    with open_executor(scheduler) as executor:
        run = StormSetRun(
            job_function=partial(_create_job_storms, source, plan.cases, member_offsets.tolist(), seed),
            iterate_jobs=plan.iterate_jobs,
            label_storms=plan.label_storms,
            member_count=plan.storm_count,
            times=plan.times,
            grid=plan.grid,
            attrs=attrs,
            provenance=provenance,
            rates=plan.rates,
            input_paths=input_paths,
            executor=executor,
        )
        if out is None:
            storm_set = run.collect(progress)
        else:
            cache_key = compute_cache_key(
                __version__,
                attrs,
                len(plan.times),
                plan.allocation,
                (catalog.path / METADATA_FILE).read_bytes(),
                map(compute_source_fingerprint, get_source_files(catalog.rain)),
                catalog.episodes,
            )
            storm_set = run.write(out, cache_key, progress)
    _warn_outside_training_range(storm_set)
    return storm_set


def _create_job_storms(
    source: StormSource,
    cases: list[ContinuationCase],
    member_offsets: list[int],
    seed: int,
    job: tuple[int, range],
) -> Iterator[RainBlock]:
    """Yield the storms of `job`, a case index and its member numbers, each with its descriptors.

    A case's offset moves from the member numbers to the seed, so that cases with one window still differ.
    """
    case_index, members = job
    case = cases[case_index]
    offset = member_offsets[case_index]
    member_numbers = range(members.start - offset, members.stop - offset)
    storms = source(case, case.hours, {}, case.derive_seed(seed) + offset, member_numbers)
    for member, (rain, metadata) in zip(members, storms, strict=True):
        if "censored" not in metadata:  # A model's storms are already measured.
            metadata = metadata | measure_storm(rain)
        yield RainBlock((slice(member, member + 1), slice(0, case.hours)), rain[None], metadata)


def _check_transposable(catalog: Catalog, model: object) -> None:
    if model is not None:
        raise StormGenError(
            t"{Parameter('method', 'sst')} transposes observed rain and uses no model; "
            t"omit {Parameter('model')}."
        )
    rows, columns = next(iter(catalog.tiles.values()))
    if catalog.rain.shape[1:] == (rows.stop - rows.start, columns.stop - columns.start):
        raise StormGenError(
            t"The tile of {catalog.path} fills its whole grid, so storms cannot be transposed; "
            t"build the catalog from a larger area, or with a smaller {Parameter('tile')}."
        )


def _load_model_source(model: ModelLike) -> tuple[StormSource, dict[str, str]]:
    """Return a storm source for `model`, and the set attributes that identify the model."""
    # Imported here so that transposition runs without torch.
    from stormgen.generation.model import load_model
    from stormgen.generation.source import model_source

    loaded_model = load_model(model)
    generator = loaded_model.generator
    weights = [tensor.cpu().numpy() for tensor in generator.state_dict().values()]
    model_hash = compute_cache_key(generator.get_settings(), weights)

    def generate_storms(*args: Any) -> Iterator[StormSample]:
        # The source is created in the process that runs it, so that it uses that machine's device.
        return model_source(loaded_model)(*args)

    return generate_storms, {"model": loaded_model.name, "preset": generator.name, "model_digest": model_hash}


def _warn_outside_training_range(storm_set: xr.DataArray) -> None:
    outside_count = int(np.sum(storm_set.coords.get("outside_training_range", 0)))
    if outside_count:
        message = (
            t"{outside_count:,} of {len(storm_set):,} storms continue histories far outside the model's "
            t"training range, and are marked `outside_training_range`. Fine-tune the model on this catalog "
            t"with `train` and {Parameter('start_from')}."
        )
        warnings.warn(StormGenWarning(message), stacklevel=3)
