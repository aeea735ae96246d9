"""The limitations that a reviewer must know before relying on a study's headline values."""

import re
from collections.abc import Iterator

from stormgen.extremes.exposure import ALL_YEAR
from stormgen.flood import FloodModel, SubBasin
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import get_limit_columns, join_words

_MAX_TOP_STORM_SHARE = 0.5
_RUNOFF_PARAMETERS = ("loss", "curve_number", "initial_ratio", "impervious", "tc_h", "storage_h")
# A warning gives its cause, and then its remedy as a clause that begins with one of these.
_REMEDY_VERBS = (
    "add|allow|check|choose|compare|consider|correct|create|crop|download|exclude|fetch|give|if it is|"
    "increase|inspect|list|look|lower|omit|pass|provide|raise|reduce|remove|request|restore|run|scale|see|"
    "select|set|supply|to restore|to keep|train|try|use"
)
_REMEDY_PATTERN = re.compile(rf"(?i)(?:;|\.) (?:{_REMEDY_VERBS})\b.*?(?=\.(?: [A-Z]|$))")


def describe_limitations(results: StudyResults) -> Iterator[str]:
    rainfall_row = results.get_target_row("frequency/depths")
    if rainfall_row is not None:
        yield (
            f"The record length is {rainfall_row['years']:.1f} observed "
            f"{'seasons' if results.is_seasonal else 'years'}, however many storms are routed. Confidence "
            "limits reflect the sampling error of that record. They exclude rainfall measurement error and "
            "climate change."
        )
    flood_row = results.get_target_row("flood/frequency")
    if flood_row is not None and flood_row["season"] != ALL_YEAR:
        yield (
            f"The flood curve is {flood_row['season']}. Floods at other times of year would raise it, so it "
            "cannot be used for all-year design."
        )
    if flood_row is not None and flood_row.get("top_parent_share", 0) > _MAX_TOP_STORM_SHARE:
        yield (
            f"One observed storm gives {flood_row['top_parent_share']:.0%} of the exceedance rate of the "
            f"{results.flood_period_label} flood, so that flood depends on the storm being real and "
            "transposable to the basin."
        )
    if results.satellite:
        yield (
            "The rain is from a satellite. Any confidence limits include the spread of its "
            f"{results.satellite.member_count} corrected members, but not a bias that they share."
        )
    if results.model:
        yield _describe_model_error(results, results.model)
    yield from _describe_event_sets(results)
    yield from _describe_sampling_errors(results)
    if results.settings.method == "generated" and results.has_rainfall_curve:
        yield (
            "Rare depths rest on a fitted tail, whose variants differ from the observed storms only in "
            "intensity. They may be low if the climate has a rare storm type, such as tropical cyclones."
        )
    yield from _describe_continuous_simulation(results)


def remove_instructions(warning: str) -> str:
    """Return a warning without its remedy, which is for the operator and not the reviewer."""
    return _REMEDY_PATTERN.sub("", warning)


def _describe_event_sets(results: StudyResults) -> Iterator[str]:
    names = [f"“{summary.name}”" for summary in results.event_sets if summary.origin_label != "observed"]
    if names:
        yield (
            f"The storms of {join_words(names)} are design events. The return period of their rain is not "
            "that of their floods, and a count of storms that fail is not a probability."
        )
    sample_sizes = [
        summary.storm_count
        for summary in results.event_sets
        if summary.alternatives["sampling_error"].notna().any()
    ]
    if results.verdicts and sample_sizes:
        storm_count = min(sample_sizes)
        yield (
            "An ensemble's extremes and its counts of failures vary with the sample. If none of "
            f"{storm_count:,} independent storms fails, up to {1 - 0.05 ** (1 / storm_count):.0%} of such "
            "storms could still fail, at 95% confidence."
        )
    unchecked_names = [
        f"“{summary.name}”"
        for summary in results.event_sets
        if summary.is_ensemble and summary.durations.empty and summary.origin_label != "observed"
    ]
    if unchecked_names:
        yield (
            f"The storms of {join_words(unchecked_names)} were not checked at shorter durations against a "
            "depth-duration-frequency table."
        )


def _describe_sampling_errors(results: StudyResults) -> Iterator[str]:
    clauses = []
    for summary in results.storm_sets.values():
        error = summary.alternatives.dropna(subset="peak_m3s")["sampling_error"].max()
        if error >= 0:
            statistic = f"{results.flood_period_label} peak" if summary.has_rates else "median peak"
            bound = "up to " if len(summary.alternatives) > 1 else ""
            clauses.append(f"{bound}{error:.1%} of the {statistic} of “{summary.name}”")
    if results.storage and results.storage.sampling_error >= 0:
        clauses.append(f"{results.storage.sampling_error:.1%} of the storage needed")
    if clauses:
        yield (
            "The Monte Carlo standard error, by which results vary with the random seed, is "
            f"{join_words(clauses)}."
        )


def _describe_model_error(results: StudyResults, model: FloodModel) -> str:
    text = "Flows come from a hydrologic model with no backwater or floodplain hydraulics."
    if results.has_flood_curve:
        text += " Confidence limits exclude hydrologic model error."
    if model.calibration:
        return text
    if all(_uses_default(model, name) for name in _RUNOFF_PARAMETERS):
        return f"{text} The model's runoff parameters are uncalibrated defaults."
    if _uses_default(model, "tc_h") and not model.hms_numerics:
        return f"{text} The model's times of concentration are uncalibrated defaults."
    return f"{text} The model has no record of calibration to gauged flow."


def _uses_default(model: FloodModel, parameter_name: str) -> bool:
    """Return True if every sub-basin has the default value for its area."""
    return all(
        getattr(subbasin, parameter_name) == getattr(SubBasin("", subbasin.area_km2), parameter_name)
        for subbasin in model.subbasins
    )


def _describe_continuous_simulation(results: StudyResults) -> Iterator[str]:
    """Report the first disagreement with the record, which is long enough to estimate frequent floods."""
    observed = results.tables.get("observed/frequency")
    if observed is None:
        return
    units = results.units
    curves = observed.merge(
        results.tables["flood/frequency"], on="return_period_years", suffixes=("", "_storms")
    )
    for column, label in results.peak_labels.items():
        lower_column, upper_column = get_limit_columns(column)
        storm_peaks_m3s = curves[f"{column}_storms"]
        is_outside = (storm_peaks_m3s < curves[lower_column]) | (storm_peaks_m3s > curves[upper_column])
        if is_outside.any():
            row = curves[is_outside].iloc[0]
            yield (
                "Continuous simulation of the basin's observed rain gives a "
                f"{row['return_period_years']:g}-year peak of {units.format_quantity(row[column], 'm3s')} "
                f"{label}, and the storms give "
                f"{units.format_quantity(row[f'{column}_storms'], 'm3s')}, outside its confidence limits. "
                "The cause may be sampling error, a basin unlike its transposition domain, or storage that "
                "carries over between storms."
            )
            return
