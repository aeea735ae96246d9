"""The section of a study's report on its methods and assumptions."""

from collections.abc import Iterator

from stormgen.flood import FloodModel
from stormgen.frequency.gaps import MAX_INTERPOLATED_HOURS
from stormgen.plurals import format_count
from stormgen.report.study.elements import BulletList, Element
from stormgen.report.study.references import list_cited_references
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_pattern_name, join_words

_METHOD_DESCRIPTIONS = {
    "sst": (
        "Rainfall frequency is by stochastic storm transposition (Wright et al. 2017), computed over every "
        "storm in every position, with no simulated years."
    ),
    "pot": (
        "Rainfall frequency is by at-site peaks over threshold, with a generalized Pareto distribution "
        "(Coles 2001)."
    ),
    "generated": (
        "Rainfall frequency is by transposition of intensity variants of the observed storms. Variants share "
        "their parent's occurrence rate, and follow a generalized Pareto tail with a prior on its shape."
    ),
}
_REDUCTION_SOURCES = {
    "tp40": "the TP-40 curves (Hershfield 1961)",
    "record": "factors measured in this record",
}
_ORIGIN_DESCRIPTIONS = {
    "observed": ("Observed storms are gridded rainfall where it fell, averaged by area."),
    "transposed": (
        "Transposed storms are observed storms moved onto the basin, with no adjustment for terrain, "
        "moisture or distance from the coast (Wright et al. 2017)."
    ),
    "generated": (
        "Generated storms are drawn from a statistical model of radar rainfall (after Tsao et al. 2026). "
        "They were never observed, and the model does not represent the local terrain or coast."
    ),
}
_RUNOFF_METHODS = {
    "curve-number": "curve-number losses (NRCS NEH 630)",
    "initial-constant": "initial and constant losses (USACE HEC-HMS)",
    "deficit-constant": "deficit and constant losses (USACE HEC-HMS)",
    "soil-moisture": "a continuous soil-moisture store",
    "clark": "the Clark unit hydrograph (Clark 1945)",
    "nrcs": "the NRCS unit hydrograph (NRCS NEH 630)",
    "snyder": "the Snyder unit hydrograph (Snyder 1938)",
}
_MOISTURE_CLASSES = {"dry": "I", "average": "II", "wet": "III"}


def build_assumptions_section(results: StudyResults) -> Iterator[Element]:
    sentences = [*_describe_satellite(results), *_describe_rainfall(results), *_describe_design(results)]
    origins = {summary.origin for summary in results.event_sets}
    sentences += [text for origin, text in _ORIGIN_DESCRIPTIONS.items() if origin in origins]
    if results.model:
        sentences += [*_describe_routing(results, results.model), *_describe_floods(results, results.model)]
    if results.gauge:
        sentences.append(
            "Gauged annual peaks are drawn at the Weibull plotting positions of the systematic record. Any "
            "Bulletin 17C curve (England et al. 2019) is read from PeakFQ's results, and is not recomputed."
        )
    yield BulletList(sentences)
    if references := list_cited_references(sentences):
        yield BulletList(references, "References", is_callout=False)


def _describe_satellite(results: StudyResults) -> Iterator[str]:
    satellite = results.satellite
    if not satellite:
        return
    yield (
        f"The satellite rain was corrected into {satellite.member_count} members, and each was downscaled "
        f"by a factor of {satellite.factor}, to {satellite.grid} (after Dai and Ushijima-Mwesigwa 2025). "
        "Members are versions of the same period, and do not lengthen the record."
    )
    if results.has_rainfall_curve:
        yield "Each member gives its own curve, and their spread is added to the sampling error of one."
    if satellite.gauge_count:
        yield (
            f"Each member was conditioned on rain gauges ({satellite.gauge_count:,} in all) by kriging. The "
            "satellite's bias remains far from the gauges and on days without readings."
        )
    elif satellite.uses_shipped_corrector:
        yield "The shipped corrector preserves the satellite's long-term volume, and therefore its bias."


def _describe_rainfall(results: StudyResults) -> Iterator[str]:
    row = results.get_target_row("frequency/depths")
    if row is None:
        return
    settings = results.settings
    yield _METHOD_DESCRIPTIONS[settings.method]
    if settings.method != "pot":
        weighting = "equally likely" if settings.placement == "uniform" else "weighted by storm density"
        yield (
            "The transposition domain is climatically homogeneous, apart from any rescaling, and positions "
            f"in it are {weighting}."
        )
        if settings.tail == "pareto":
            yield "A generalized Pareto tail is fitted to the depths."
        elif settings.method == "sst":
            max_depth = results.units.format_quantity(row["largest_mm"], "mm")
            yield (
                f"No {results.storm_hours}-hour depth can exceed {max_depth}, the depth of the largest storm "
                "at its wettest position."
            )
    counts = "Poisson-distributed" if settings.counts == "poisson" else "drawn from the observed counts"
    series = "the annual maximum series" if settings.series == "annual" else "a partial-duration series"
    yield f"Rainfall return periods are for {series}, and the number of storms per year is {counts}."
    if settings.method == "pot" and settings.resample == "storms":
        limits = "Confidence limits of rainfall are the central 90% of the fitted tail's posterior."
    else:
        limits = (
            f"Confidence limits come from resampling observed {settings.resample}, and the upper limit "
            "allows for a storm larger than any in the record."
        )
    yield f"The climate is stationary. {limits}"
    yield (
        f"Gaps of up to {MAX_INTERPOLATED_HOURS} hours are interpolated, and longer gaps do not count toward "
        "the record length."
    )


def _describe_design(results: StudyResults) -> Iterator[str]:
    design = results.design
    if not design:
        return
    if design.table_name:
        table = (
            "Depths from NOAA Atlas 14"
            if design.table_name == "Atlas 14"
            else f"Depths from {design.table_name}"
        )
        reduction = "No areal reduction factor was applied."
        if design.reduction != "none":
            source = _REDUCTION_SOURCES.get(design.reduction, design.reduction)
            reduction = f"They are converted to basin means once, with {source}."
        location = ""
        if design.table_distance_km:
            location = (
                f", at a point {results.units.format_quantity(design.table_distance_km, 'km')} outside the "
                "basin"
            )
        yield f"{table} are for the {design.series} series{location}. {reduction}"
    depth = results.units.format_quantity(design.depth_mm, "mm")
    text = f"The design depth is {depth} over the basin in {format_count(results.storm_hours, 'hour')}"
    text += ", as specified." if design.is_depth_specified else "."
    if design.reduction_factor != 1:
        text += f" It includes an areal reduction factor of {design.reduction_factor:.3f}."
    elif design.is_depth_specified:
        text += " No areal reduction factor was applied to it."
    if design.warming_factor != 1:
        text += f" It includes a factor of {design.warming_factor:.3f} for warming."
    if design.pattern.startswith("nrcs"):
        text += (
            f" The design storm has the {format_pattern_name(design.pattern)} distribution (NRCS NEH 630)."
        )
    elif design.pattern == "nested":
        text += " The design storm is nested, by alternating blocks (Chow et al. 1988)."
    yield text


def _describe_routing(results: StudyResults, model: FloodModel) -> Iterator[str]:
    method_names = {name for subbasin in model.subbasins for name in (subbasin.loss, subbasin.transform)}
    methods = [text for name, text in _RUNOFF_METHODS.items() if name in method_names]
    yield f"Runoff is computed with {join_words(methods)}."
    reach_methods = {
        "Muskingum" if reach.method == "muskingum" else reach.method.replace("-puls", " Puls")
        for reach in model.reaches
    }
    if len(model.subbasins) > 1 and not model.reaches:
        reach_methods = {"Muskingum"}
    clauses = [f"reaches by the {join_words(sorted(reach_methods))} method"] if reach_methods else []
    if any(alternative.ponds for alternative in results.alternatives.values()):
        clauses.append("ponds as level pools, which pass all inflow once they are overtopped")
    if clauses:
        yield f"Flow is routed through {', and through '.join(clauses)} (Chow et al. 1988)."
    # Separate storms have no antecedent rain, so wetness = "antecedent" starts from average.
    wetness = {subbasin.wetness for subbasin in model.subbasins if subbasin.loss == "curve-number"}
    classes = sorted({"average" if name == "antecedent" else name for name in wetness})
    if classes and results.event_sets:
        numerals = " and ".join(_MOISTURE_CLASSES[name] for name in classes)
        text = (
            f"A storm with no return period starts with {' and '.join(classes)} antecedent moisture (AMC "
            f"{numerals})"
        )
        if "antecedent" in wetness:
            text += ", unless its antecedent rain is known"
        yield f"{text}."


def _describe_floods(results: StudyResults, model: FloodModel) -> Iterator[str]:
    storms = results.storms
    if storms:
        yield (
            f"Floods come from {storms.storm_count:,} transpositions of {storms.parent_count:,} storms, "
            f"ranked by {results.storm_hours}-hour depth, with rare storms oversampled. Their annual rates "
            f"reproduce the rainfall frequency curve within {storms.curve_error:.1%}. The annual exceedance "
            "probability (AEP) of a peak flow is 1 − exp(−the sum of the rates of the storms that reach it)."
        )
        uses_antecedent_rain = any(subbasin.wetness == "antecedent" for subbasin in model.subbasins)
        if uses_antecedent_rain and results.checks and results.checks.catalog_storm_count is not None:
            moisture = "average antecedent moisture (AMC II), because a catalog has no antecedent rain"
        elif uses_antecedent_rain:
            moisture = (
                f"antecedent moisture from the preceding {format_count(model.antecedent_days, 'day')} of "
                f"rain at its "
                "observed location"
            )
        else:
            moisture = "fixed antecedent moisture"
        has_ponds = any(alternative.ponds for alternative in results.alternatives.values())
        yield f"Each storm starts with {'empty ponds, and with ' * has_ponds}{moisture}."
    elif results.has_flood_curve:
        yield (
            "Floods come from a supplied storm set and its rates, which need not agree with any rainfall "
            "frequency curve."
        )
