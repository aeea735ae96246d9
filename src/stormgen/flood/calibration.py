"""Calibrate a flood model to gauged flow on the earlier floods, and validate it on the later ones."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.flood.fitting import SOIL_MOISTURE_LOSS, RecordSimulator, convert_to_soil_moisture, fit_model
from stormgen.flood.gauge_files import read_flow
from stormgen.flood.model import FloodModel, FloodScore
from stormgen.flood.model_file import read_flood_model
from stormgen.flood.rain import compute_subbasin_rain
from stormgen.flood.record import (
    MAX_FLOOD_DURATION_DAYS,
    WetSpells,
    exceeds_flood_duration,
    find_flood_starts,
    find_wet_spells,
    is_record,
)
from stormgen.rainfall import get_step_hours
from stormgen.rainfall.record import format_time, parse_time, to_utc_times
from stormgen.runtime import PathLike, Progress
from stormgen.runtime.display import Displayable, DisplayParts, plot

MIN_PEAK_FRACTION = 0.1
"""Floods whose gauged peak is at most this fraction of the largest are not used."""
_MAX_READING_INTERVAL_S = 3600
_MAX_PEAK_WEIGHT = 100
_BEST_LOSS = "best"
_MODEL_LOSS = "given"


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Displayable):
    """The result of `calibrate_flood`.

    Attributes
    ----------
    model
        The fitted model, whose `calibration` repeats the main scores.
    scores
        One row per flood: its `start`, `split` ("fit" or "test"), efficiencies, peaks, volume ratio
        and `peak_error`, the fitted peak over the gauged peak, minus 1.
    flows
        One row per gauged step, with `gauged_m3s`, `fitted_m3s` and `unfitted_m3s`.
    trials
        The cross-validated Nash-Sutcliffe efficiency of each loss method, if they were compared.
    """

    model: FloodModel
    scores: pd.DataFrame
    flows: pd.DataFrame
    trials: Mapping[str, float]

    plot = plot

    def get_display_parts(self) -> DisplayParts:
        title = (
            f"Nash-Sutcliffe efficiency: {self.compute_nse('fit'):.2f} on calibration floods, "
            f"{self.compute_nse('test'):.2f} on later floods"
        )
        return [title, self.scores]

    def compute_nse(self, split: str = "test", column: str = "fitted_m3s") -> float:
        """Return the Nash-Sutcliffe efficiency of `column` over all steps of the "fit" or "test" floods."""
        flows = self.flows[self.flows["split"] == split]
        return _compute_nse(flows[column], flows["gauged_m3s"])


def calibrate_flood(
    rain: xr.DataArray,
    model: FloodModel | PathLike,
    flow: pd.Series | PathLike,
    *,
    test_from: str | None = None,
    fill_gaps_h: float = 0,
    restore: Sequence[str] = (),
    loss: str = "best",
    peak_weight: float = 1,
    progress: Progress | None = None,
) -> Calibration:
    """Fit a model's losses, antecedent-moisture thresholds, timing and baseflow to gauged flow.

    The fit is by peak-weighted least squares on the floods whose peak exceeds a tenth of the largest gauged
    peak. All sub-basins are scaled by the same factors, and only existing ponds are included. Gauged flow is
    never used to initialise a simulation.

    Parameters
    ----------
    rain : xarray.DataArray
        An observed record of over 15 days, either gridded or averaged over basins, in mm per step.
    model : FloodModel or path
        The initial model, or its TOML file.
    flow : pandas.Series or path
        The flow at the outlet in m³/s, indexed by UTC time; a CSV file with the columns `time` and
        `discharge_m3s` or `discharge_cfs`; or a USGS RDB or JSON file of instantaneous discharge.
    test_from : str, optional
        Floods that start at or after this time are only scored. By default these are the later half.
    fill_gaps_h : float
        The longest gap in the rain to interpolate, in hours.
    restore : sequence of str
        Radar artefacts of a record to accept as real rain, as for `summarize`. The others are removed, with
        a warning.
    loss : {"best", "given", "soil-moisture"}
        "given" keeps the model's loss method, and "soil-moisture" uses a soil store with interflow. "best"
        chooses between them by two-fold cross-validation on the calibration floods; with only one such
        flood it keeps the model's method.
    peak_weight : float
        The weight of the errors of the floods' peaks, relative to that of their hydrographs, from 0 to 100.
        At 0 the fit is ordinary least squares, which tends to underestimate peaks.
    progress : callable, optional
        Called as `progress(done, total)` during each fit.

    Returns
    -------
    Calibration
        The fitted `model`, the `scores` of each flood, and the gauged and simulated `flows`.

    Raises
    ------
    StormGenError
        If there is not at least one flood with both rain and gauged flow on each side of `test_from`.

    Examples
    --------
    >>> calibration = stormgen.calibrate_flood(stormgen.open_rain("rain.nc"), "model.toml", "gauge.csv")
    >>> calibration.scores[["start", "split", "nse"]]
    """
    if loss not in (_BEST_LOSS, _MODEL_LOSS, SOIL_MOISTURE_LOSS):
        raise StormGenError(
            t"{Parameter('loss')} is {loss}; expected {_BEST_LOSS}, {_MODEL_LOSS} or {SOIL_MOISTURE_LOSS}."
        )
    if not 0 <= peak_weight <= _MAX_PEAK_WEIGHT:
        raise StormGenError(t"{Parameter('peak_weight')} is {peak_weight}; expected 0 to {_MAX_PEAK_WEIGHT}.")
    if not isinstance(model, FloodModel):
        model = read_flood_model(model)
    gauge_m3s = flow if isinstance(flow, pd.Series) else read_flow(flow)
    rain = compute_subbasin_rain(rain, model, fill_gaps_h=fill_gaps_h, restore=restore, progress=progress)
    if not (is_record(rain) and exceeds_flood_duration(rain)):
        raise StormGenError(
            f"Calibration requires an observed record of over {MAX_FLOOD_DURATION_DAYS} days; "
            "use one with several floods."
        )
    spells = find_wet_spells(rain, model.areas_km2)
    flows = _assign_splits(_extract_gauged_floods(rain, spells, gauge_m3s), test_from)
    fit_flows = flows[flows["split"] == "fit"]
    simulator = RecordSimulator(rain, spells)

    candidates = {_MODEL_LOSS: model, SOIL_MOISTURE_LOSS: convert_to_soil_moisture(model)}
    nse_by_loss = {}
    if loss == _BEST_LOSS:
        loss = _MODEL_LOSS
        if fit_flows["start"].nunique() > 1 and candidates[SOIL_MOISTURE_LOSS] != model:
            for name, candidate in candidates.items():
                nse_by_loss[name] = _cross_validate(candidate, simulator, fit_flows, peak_weight, progress)
            loss = max(nse_by_loss, key=nse_by_loss.__getitem__)

    fitted_model = fit_model(candidates[loss], simulator, fit_flows, peak_weight, progress)
    flows = flows.assign(
        fitted_m3s=simulator.simulate_flow(fitted_model, flows),
        unfitted_m3s=simulator.simulate_flow(model, flows),
    )
    scores = flows.groupby(["start", "split"]).apply(_score_flood).reset_index()
    flood_scores = [
        FloodScore(
            format_time(row["start"]),
            row["split"],
            row["nse"],
            row["gauged_peak_m3s"],
            row["fitted_peak_m3s"],
        )
        for row in scores.to_dict("records")
    ]
    calibration = Calibration(replace(fitted_model, calibration=flood_scores), scores, flows, nse_by_loss)
    if calibration.compute_nse("test") < calibration.compute_nse("test", "unfitted_m3s"):
        message = (
            "The fitted model has a lower Nash-Sutcliffe efficiency than the initial model on the later "
            "floods; calibrate on more floods."
        )
        warnings.warn(message, StormGenWarning, stacklevel=2)
    return calibration


def _cross_validate(
    model: FloodModel,
    simulator: RecordSimulator,
    flows: pd.DataFrame,
    peak_weight: float,
    progress: Progress | None,
) -> float:
    """Return the mean efficiency on the earlier and later halves of the floods, each fitted on the other."""
    start_times = flows["start"].unique()
    is_earlier = flows["start"] < start_times[len(start_times) // 2]
    efficiencies = []
    for training_flows, held_out_flows in permutations([flows[is_earlier], flows[~is_earlier]]):
        fitted_model = fit_model(model, simulator, training_flows, peak_weight, progress)
        simulated_m3s = simulator.simulate_flow(fitted_model, held_out_flows)
        efficiencies.append(_compute_nse(simulated_m3s, held_out_flows["gauged_m3s"]))
    return float(np.mean(efficiencies))


def _extract_gauged_floods(rain: xr.DataArray, spells: WetSpells, gauge_m3s: pd.Series) -> list[pd.DataFrame]:
    """Return the gauged steps of each usable flood, indexed by their step in the record.

    A usable flood has no missing rain, gauged flow in over half of its steps, and a large enough peak.
    """
    times = rain["time"].values
    table = pd.DataFrame({"time": times, "gauged_m3s": _interpolate_gauge(gauge_m3s, times)})
    filled_m3s = table["gauged_m3s"].bfill().fillna(0).to_numpy()
    first_spells = find_flood_starts(filled_m3s, spells.start_indices, get_step_hours(rain))
    floods = []
    for flood_spells in np.split(np.arange(len(spells.start_indices)), first_spells)[1:]:
        start_index = spells.start_indices[flood_spells[0]]
        flood_stop_index = spells.stop_indices[flood_spells[-1]]
        flood = table.iloc[start_index:flood_stop_index]
        if spells.is_complete[flood_spells].all() and flood["gauged_m3s"].notna().mean() > 0.5:
            floods.append(flood.dropna().assign(start=times[start_index] - rain["step"].values))
    max_peak_m3s = max((flood["gauged_m3s"].max() for flood in floods), default=0)
    return [flood for flood in floods if flood["gauged_m3s"].max() > MIN_PEAK_FRACTION * max_peak_m3s]


def _assign_splits(floods: list[pd.DataFrame], test_from: str | None) -> pd.DataFrame:
    """Concatenate `floods` with a column `split`: "fit" before `test_from`, and "test" from then on."""
    if test_from is None:
        fit_count = (len(floods) + 1) // 2
    else:
        test_start = parse_time(test_from, Parameter("test_from"))
        fit_count = sum(flood["start"].iloc[0] < test_start for flood in floods)
    if not 0 < fit_count < len(floods):
        raise StormGenError(
            t"{len(floods)} floods have both rain and gauged flow, {fit_count} of them before "
            t"{Parameter('test_from')}; at least one is required on each side, so check both records' times."
        )
    return pd.concat(
        flood.assign(split="fit" if index < fit_count else "test") for index, flood in enumerate(floods)
    )


def _interpolate_gauge(gauge_m3s: pd.Series, times: np.ndarray) -> np.ndarray:
    """Return the flow at `times`, interpolated between readings at most an hour apart and otherwise NaN."""
    gauge_m3s = pd.Series(gauge_m3s.to_numpy(float), to_utc_times(gauge_m3s.index)).sort_index()
    gauge_m3s = gauge_m3s[gauge_m3s.between(0, np.inf, "left")]
    if gauge_m3s.empty:
        raise StormGenError("The gauged flow has no valid values; check the file.")
    reading_times_s = gauge_m3s.index.to_numpy().astype("datetime64[s]").astype(float)
    times_s = times.astype("datetime64[s]").astype(float)
    padded_times_s = np.concatenate([[-np.inf], reading_times_s, [np.inf]])
    next_reading_s = padded_times_s[np.searchsorted(padded_times_s, times_s)]
    previous_reading_s = padded_times_s[np.searchsorted(padded_times_s, times_s, "right") - 1]
    is_covered = next_reading_s - previous_reading_s <= _MAX_READING_INTERVAL_S
    return np.where(is_covered, np.interp(times_s, reading_times_s, gauge_m3s), np.nan)


def _compute_nse(simulated: pd.Series | np.ndarray, gauged: pd.Series) -> float:
    return float(1 - ((simulated - gauged) ** 2).sum() / ((gauged - gauged.mean()) ** 2).sum())


def _score_flood(flows: pd.DataFrame) -> pd.Series:
    gauged_m3s = flows["gauged_m3s"]
    fitted_m3s = flows["fitted_m3s"]
    return pd.Series(
        {
            "nse": _compute_nse(fitted_m3s, gauged_m3s),
            "unfitted_nse": _compute_nse(flows["unfitted_m3s"], gauged_m3s),
            "gauged_peak_m3s": gauged_m3s.max(),
            "fitted_peak_m3s": fitted_m3s.max(),
            "volume_ratio": fitted_m3s.sum() / gauged_m3s.sum(),
            "unfitted_peak_m3s": flows["unfitted_m3s"].max(),
            "peak_error": fitted_m3s.max() / gauged_m3s.max() - 1,
        }
    )
