"""Use any nowcast as a source of storms, by running it autoregressively on its own output."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from stormgen.catalog.cases import HISTORY_HOURS, ContinuationCase, StormSample, StormSource
from stormgen.errors import Parameter, StormGenError
from stormgen.rivals.scaling import scale_to_depth

type Nowcast = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
"""`nowcast(history, hours, rng)` returns (hours, y, x) in mm. The six hours of history may contain NaN."""


def rolled(nowcast: Nowcast, step: int = 3, *, origin: str = "rolled") -> StormSource:
    """Return a source that runs `nowcast` for `step` hours at a time, each time on the latest six hours.

    Those hours include the nowcast's own earlier output. If the source is conditioned on a depth, the
    complete storm is scaled to it. `origin` labels the members.
    """
    if step < 1 or step != int(step):
        raise StormGenError(t"{Parameter('step')} is {step} hours; expected a whole number of at least 1.")
    step_hours = int(step)

    def sample_storms(
        case: ContinuationCase,
        hours: int,
        conditioning: Mapping[str, float],
        seed: int,
        member_indices: Iterable[int],
    ) -> Iterator[StormSample]:
        history = case.history
        for member_index in member_indices:
            rng = np.random.default_rng([seed, member_index])
            rain = history
            for elapsed_hours in range(0, hours, step_hours):
                forecast_hours = min(step_hours, hours - elapsed_hours)
                forecast = np.asarray(nowcast(rain[-HISTORY_HOURS:].copy(), forecast_hours, rng), np.float32)
                _check_forecast(forecast, (forecast_hours, *history.shape[1:]))
                rain = np.concatenate([rain, forecast])
            continuation, metadata = scale_to_depth(rain[HISTORY_HOURS:], conditioning)
            yield continuation, {"origin": origin} | metadata

    return sample_storms


def _check_forecast(forecast: np.ndarray, expected_shape: tuple[int, ...]) -> None:
    if forecast.shape != expected_shape or (forecast < 0).any() or np.isinf(forecast).any():
        raise StormGenError(
            f"The nowcast returned an array of shape {forecast.shape}; it must return (hours, y, x), "
            f"here {expected_shape}, in mm, with no negative or infinite depths."
        )
