"""Select and draw the figure for each type of result.

This module sits above `workflows` and `study`, because it dispatches on their result types.
"""

import inspect
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from stormgen.analogs import AnalogResult
from stormgen.catalog import Catalog
from stormgen.errors import StormGenError
from stormgen.flood.calibration import Calibration
from stormgen.frequency import FrequencyResult
from stormgen.plotting import (
    analogs,
    enhanced,
    flood_storms,
    floods,
    overviews,
    rain,
    skill,
    study_curves,
    study_maps,
    study_sets,
    study_site,
)
from stormgen.plotting.artefacts import plot_artefacts
from stormgen.plotting.common import assign_colours
from stormgen.plotting.frequency import plot_ddf_curves, plot_frequency_curves
from stormgen.rainfall import Artefacts, Basin
from stormgen.study_results import StudyResults
from stormgen.verification.cases import OBSERVED
from stormgen.workflows.verify import Verification

type FigureFactories = dict[str, Callable[..., Figure]]

# Figure name -> (the table that it requires, the function that draws it). The default figure is first.
_STORM_VERIFICATION_FIGURES = {
    "bias": ("summary", skill.plot_bias),
    "crps": ("crps", skill.plot_crps),
    "spectra": ("spectra_ratio", skill.plot_spectra),
    "coverage": ("coverage", skill.plot_coverage),
    "ranks": ("ranks", skill.plot_ranks),
    "depth_area_duration": ("depth_area_duration", flood_storms.plot_depth_area_duration),
}
_SATELLITE_VERIFICATION_FIGURES = {
    "errors": ("errors", enhanced.plot_errors),
    "spectra": ("spectra_ratio", skill.plot_spectra),
    "extremes": ("extremes", enhanced.plot_extremes),
    "ranks": ("ranks", enhanced.plot_ranks),
}


def plot(result: object, which: str | None = None, **options: Any) -> Figure:
    """Draw a result as a Matplotlib figure, without using pyplot.

    Result objects offer the same figure as ``.plot()``, and xarray objects as ``.stormgen.plot()``.

    Parameters
    ----------
    result : object
        Rain, a storm set, a basin series, a basin, a catalog, an Atlas 14 table, or the result of
        `rainfall_frequency`, `route_flood`, `flood_frequency`, `final_curve`, `calibrate_flood`,
        `find_analogs`, `verify` or `run_study`.
    which : str, optional
        The figure to draw, for a result that has several; by default the first that is available.
        A study has "flood", "rain", "peaks", "hydrographs", "storms", "site", "domain" and "record".
        A verification of storms has "bias", "crps", "spectra",
        "coverage", "ranks" and "depth_area_duration"; one of satellite rain has "errors",
        "spectra", "extremes" and "ranks".
    **options
        For rain: `hours`, a start and an end as hours from its start or as ISO 8601 times; `members`, a list
        of member numbers; and, if it is gridded, `basin`, which is mapped and gives the hyetograph.
        For a flood frequency curve: `gauged_peaks` and `peakfq`, from `read_annual_peaks` and `read_peakfq`.

    Returns
    -------
    matplotlib.figure.Figure
        A figure that displays itself in a notebook, and that ``.savefig(path)`` writes to a file.

    Raises
    ------
    StormGenError
        If `result` has no figure, none named `which`, or none with these `options`.

    Examples
    --------
    >>> results = stormgen.run_study("study.toml", "results")
    >>> stormgen.plot(results, "rain").savefig("rain.png")
    >>> stormgen.plot(stormgen.open_rain("storms.nc"), basin="basin.shp", hours=(6, 18))
    """
    factories = _get_figure_factories(result)
    if not factories:
        raise StormGenError(
            f"This {type(result).__name__} has no figure; pass a result as StormGen returned it."
        )
    if which is not None and which not in factories:
        raise StormGenError(f"This result has no figure {which!r}; choose from {', '.join(factories)}.")
    create_figure = factories[which or next(iter(factories))]
    option_names = list(inspect.signature(create_figure).parameters)
    if unknown_names := [name for name in options if name not in option_names]:
        remedy = f"use {', '.join(option_names)}" if option_names else "omit it"
        raise StormGenError(f"This figure has no option {unknown_names[0]!r}; {remedy}.")
    figure = create_figure(**options)
    # IPython registers its own formatter for figures only after pyplot has been used.
    vars(figure)["_repr_png_"] = partial(_render_png, figure)
    return figure


def _render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def _get_study_figure_factories(results: StudyResults) -> FigureFactories:
    has_record = results.checks is not None
    figures = {
        "flood": (results.has_flood_curve or results.gauge, study_curves.plot_flood_curves),
        "rain": (results.has_rainfall_curve, study_curves.plot_rainfall_curves),
        "peaks": (any(summary.is_ensemble for summary in results.event_sets), study_sets.plot_peak_spread),
        "hydrographs": (results.event_sets, study_sets.plot_set_hydrographs),
        "storms": (results.event_sets, study_sets.plot_example_storms),
        "site": (results.basin, study_site.plot_site),
        "domain": (has_record, study_maps.plot_domain),
        "record": (has_record, study_curves.plot_record_coverage),
    }
    return {
        name: partial(plot_figure, results)
        for name, (is_available, plot_figure) in figures.items()
        if is_available
    }


def _get_figure_factories(result: object) -> FigureFactories:
    """Return the figures that `result` has, by name, with the default first."""
    match result:
        case xr.DataArray() if {"x", "y"} <= set(result.dims) and "crs" in result.coords:
            return {"rain": partial(rain.plot_rain, result)}
        case xr.DataArray() if "time" in result.dims and "step" in result.coords:
            return {"series": partial(rain.plot_hyetographs, result)}
        case xr.Dataset() if "flow_m3s" in result:
            return {"hydrographs": partial(floods.plot_hydrographs, result)}
        case xr.Dataset() if set(result.dims) == {"hours", "years"}:
            return {"depths": partial(overviews.plot_atlas_depths, result)}
        case pd.DataFrame() if {"return_period_years", "peak_m3s"} <= set(result.columns):
            return {"peaks": partial(floods.plot_peak_frequency, result)}
        case Artefacts():
            return {"maps": partial(plot_artefacts, result)}
        case Basin():
            return {"outline": partial(overviews.plot_basin, result)}
        case Catalog():
            return {"episodes": partial(overviews.plot_episodes, result)}
        case FrequencyResult():
            return {
                "curves": partial(
                    plot_frequency_curves, result.table, result.observed, annual_maxima=result.annual_maxima
                ),
                "ddf": partial(plot_ddf_curves, result.table, result.annual_maxima),
            }
        case Calibration():
            return {"fit": partial(floods.plot_calibration, result)}
        case AnalogResult() if result.is_scored:
            return {"skill": partial(analogs.plot_brier_skill, result.tables["brier"])}
        case AnalogResult():
            return {"chances": partial(overviews.plot_exceedance_probabilities, result)}
        case StudyResults():
            return _get_study_figure_factories(result)
        case Verification(tables=tables):
            colours = assign_colours(name for name in tables["summary"]["set"].unique() if name != OBSERVED)
            figures = _STORM_VERIFICATION_FIGURES if "cases" in tables else _SATELLITE_VERIFICATION_FIGURES
            return {
                name: partial(plot_figure, tables, colours)
                for name, (table_name, plot_figure) in figures.items()
                if table_name in tables
            }
    return {}
