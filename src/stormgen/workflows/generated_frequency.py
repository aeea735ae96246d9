"""Accept calls, commands and study files from when the generated method needed a trained model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from stormgen.errors import Parameter, StormGenWarning
from stormgen.frequency import FrequencyResult, FrequencySettings, rainfall_frequency
from stormgen.rainfall.polygons import BasinLike


def generated_frequency(
    rain: xr.DataArray,
    basin: BasinLike,
    hours: int | Sequence[int] = 24,
    settings: FrequencySettings | None = None,
    *,
    model: object = None,
    children: int | None = None,
    **options: Any,
) -> FrequencyResult:
    """Run `rainfall_frequency` with the generated method. New code should call that function.

    Parameters
    ----------
    rain, basin, hours, settings, **options
        As for `rainfall_frequency`. The `method` of `settings` is ignored.
    model, children
        Ignored, with a warning.

    Returns
    -------
    FrequencyResult
        As for `rainfall_frequency`.

    Examples
    --------
    >>> stormgen.generated_frequency(rain, "basin.shp", 24).table
    """
    warn_if_model_given(model, children)
    settings = replace(settings or FrequencySettings(), method="generated")
    return rainfall_frequency(rain, basin, hours, settings, **options)


def warn_if_model_given(model: object, children: int | None) -> None:
    """Warn that `model` and `children` have no effect, if either is given."""
    if model is not None or children is not None:
        message = (
            t"{Parameter('model')} and {Parameter('children')} are ignored, because the generated method "
            t"varies the observed storms and needs no model; omit them."
        )
        warnings.warn(StormGenWarning(message), stacklevel=3)
