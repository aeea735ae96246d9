"""The STEPS nowcast of pysteps (the optional extra `steps`), configured for hourly rain."""

import contextlib
import io
import warnings

import numpy as np
import xarray as xr

from stormgen.catalog.cases import StormSource
from stormgen.errors import require_extra
from stormgen.rivals.pysteps_dataset import VARIABLE_NAME, build_pysteps_dataset
from stormgen.rivals.rolling import Nowcast, rolled
from stormgen.rivals.simple import fill_forward
from stormgen.storms.sets import MAX_STORM_HOURS

THRESHOLD_MM = 0.05
_THRESHOLD_DB = 10 * np.log10(THRESHOLD_MM)
_DRY_DB = _THRESHOLD_DB - 5  # As in the examples of pysteps.
_MIN_WET_CELLS = 10  # Fewer cells have no meaningful spectrum.


def steps(cell_km: float = 3.0) -> StormSource:
    """Return a source that runs STEPS once over the whole continuation, on cells of `cell_km`.

    If the source is conditioned on a depth, each member is scaled to it.
    """
    return rolled(steps_nowcast(cell_km), MAX_STORM_HOURS, origin="steps")


def steps_nowcast(cell_km: float = 3.0) -> Nowcast:
    """Return one member of STEPS as `nowcast(history, hours, rng)`, on cells of `cell_km`.

    Its input is the last three hours in decibels, with Lucas-Kanade motion. A missing cell takes its last
    observed value, or is dry if it has none, and the inflow across the edge is dry. STEPS cannot initiate
    rain, so an almost dry last hour is persisted.
    """
    # Importing pysteps prints the path of its configuration file.
    with require_extra("steps", "STEPS"), contextlib.redirect_stdout(io.StringIO()):
        import cv2  # noqa: F401  (pysteps would report its absence only in the middle of a run.)
        from pysteps.motion.lucaskanade import dense_lucaskanade
        from pysteps.nowcasts.steps import forecast

    def run_steps(dataset: xr.Dataset, hours: int, rng: np.random.Generator) -> np.ndarray:
        result = forecast(
            dataset,
            hours,
            n_ens_members=1,
            ar_order=dataset.sizes["time"] - 1,
            precip_thr=_THRESHOLD_DB,
            kmperpixel=cell_km,
            timestep=60,
            seed=int(rng.integers(2**31)),
            noise_kwargs={"win_fun": None},  # The default taper removes rain that is only at the edge.
        )
        (forecast_db,) = result[VARIABLE_NAME].values
        return np.where(forecast_db >= _THRESHOLD_DB, 10 ** (forecast_db / 10), 0)

    def compute_nowcast(history: np.ndarray, hours: int, rng: np.random.Generator) -> np.ndarray:
        recent = np.nan_to_num(fill_forward(history)[-3:]).astype(float)
        is_wet_hour = (recent >= THRESHOLD_MM).sum((1, 2)) >= _MIN_WET_CELLS
        if not is_wet_hour[-1]:
            return np.repeat(recent[-1:], hours, axis=0)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            # At a storm's onset pysteps returns no rain, and it raises if the hours are too similar or their
            # rain has been advected off the grid. The first fallback is two hours of input. The second
            # replaces the previous hour with a perturbed copy of the last, and uses no motion.
            if is_wet_hour[-2] and not np.array_equal(recent[-2], recent[-1]):
                dataset = dense_lucaskanade(build_pysteps_dataset(_convert_to_decibels(recent)))
                for frame_count in (3, 2):
                    with contextlib.suppress(ValueError, RuntimeError):
                        return run_steps(dataset.tail(time=frame_count), hours, rng)
            recent[-2] = recent[-1] * rng.lognormal(0, 1, recent[-1].shape)
            dataset = build_pysteps_dataset(_convert_to_decibels(recent[-2:]))
            no_motion = (("y", "x"), np.zeros(recent.shape[1:]))
            return run_steps(dataset.assign(velocity_x=no_motion, velocity_y=no_motion), hours, rng)

    return compute_nowcast


def _convert_to_decibels(rain: np.ndarray) -> np.ndarray:
    return np.where(rain >= THRESHOLD_MM, 10 * np.log10(np.maximum(rain, THRESHOLD_MM)), _DRY_DB)
