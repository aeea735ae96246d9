"""The sections of a study's report on individual storms: hydrographs, and the contributing storms."""

import math
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.plotting.study_curves import FloodEvent, plot_flood_events
from stormgen.plotting.study_maps import plot_contributing_storms
from stormgen.plotting.study_sets import load_hyetograph
from stormgen.plurals import format_count
from stormgen.report.study.alternatives import build_routing_elements
from stormgen.report.study.elements import MAX_TABLE_ROWS, Element, Image, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_date, format_percent, format_timestamp

REFERENCE_RETURN_PERIOD_YEARS = 10  # Its hydrograph is shown beside that of the target return period.


def build_hydrograph_section(results: StudyResults) -> Iterator[Element]:
    if results.has_flood_curve:
        yield _build_frequency_hydrographs(results)
    yield from build_routing_elements(results)


def _build_frequency_hydrographs(results: StudyResults) -> Image:
    peaks = results.tables["flood/peaks"].dropna(subset="peak_m3s")
    column, label = next(iter(results.peak_labels.items()))
    row_by_title = _select_floods_by_return_period(results, peaks, column)
    if row_by_title:
        caption = (
            f"Hyetographs and hydrographs at the outlet. Each is the storm whose peak {label} is nearest to "
            "that of the return period; other storms reach the same peak with other hydrograph shapes."
        )
    else:
        row_by_title = _select_largest_floods(results, peaks, column)
        caption = "Hyetographs and hydrographs of the largest floods at the outlet."
    with xr.open_dataset(results.directory / "flood/floods.nc") as floods:
        events = [_load_event(results, title, floods, peaks.loc[row]) for title, row in row_by_title.items()]
    return Image.from_figure(plot_flood_events(results, events), caption)


def build_contributing_storms_section(results: StudyResults) -> Iterator[Element]:
    storms = results.tables.get(f"{results.contributing_storms_step}/tail")
    if storms is None:
        return
    depth_name = f"{results.return_period_years:g}-year depth"
    rate_shares = storms["share"].dropna()
    if rate_shares.any():
        majority_count = int((rate_shares.cumsum() < 0.5).sum()) + 1
        yield (
            f"{(rate_shares > 0).sum():,} of the record's storms can produce the {depth_name} over the "
            f"basin, and {majority_count} of them {'accounts' if majority_count == 1 else 'account'} for "
            "half or more of its exceedance rate. They are assumed to be real rain, and to be "
            "transposable to the basin."
        )
    else:
        yield f"No storm in the record reaches the {depth_name}. These are the largest."

    caption = (
        f"The main contributing storms at their observed locations, in the "
        f"{format_count(results.storm_hours, 'hour')} to "
        "the time given (UTC), with their shares of the exceedance rate."
    )
    caption += " Grey is the actual basin location, and black is its wettest position in the storm."
    if results.settings.method == "generated":
        caption += (
            " The rain is as observed. In the fitted tail, shares are of the excess over its threshold."
        )
    if results.satellite:
        caption += " The storms are those of the first satellite member."
    yield Image.from_figure(plot_contributing_storms(results), caption)
    yield _build_contributing_storms_table(results, storms)


def _select_floods_by_return_period(
    results: StudyResults, peaks: pd.DataFrame, column: str
) -> dict[str, Hashable]:
    """Return the rows of `peaks` nearest to the reference and target floods, by title, if resolved."""
    curve = results.tables.get("flood/frequency")
    if curve is None:
        return {}
    levels_m3s = curve.set_index("return_period_years")[column].dropna()
    if levels_m3s.empty:
        return {}
    resolved_years: list[float] = levels_m3s.index.tolist()

    def find_nearest_years(requested_years: float) -> float:
        return min(resolved_years, key=lambda years: abs(math.log(years / requested_years)))

    nearest_years = set(map(find_nearest_years, (REFERENCE_RETURN_PERIOD_YEARS, results.return_period_years)))
    return {
        f"A {years:g}-year flood": (peaks[column] - levels_m3s[years]).abs().idxmin()
        for years in sorted(nearest_years)
    }


def _select_largest_floods(results: StudyResults, peaks: pd.DataFrame, column: str) -> dict[str, Hashable]:
    ranked = peaks.sort_values(column, ascending=False)
    second_title = "The second largest"
    if results.storms:  # Adjacent transpositions of one storm have almost the same hydrograph.
        ranked = ranked.drop_duplicates("parent")
        second_title = "The largest from another storm"
    return dict(zip(("The largest flood", second_title), ranked.index, strict=False))


def _load_event(results: StudyResults, title: str, floods: xr.Dataset, row: pd.Series) -> FloodEvent:
    subtitle = f"{results.units.format_quantity(row['rain_mm'], 'mm')}, from {format_date(row['start'])}"
    flood = floods.sel(member=row["member"]).load()
    return FloodEvent(f"{title}\n{subtitle}", flood, load_hyetograph(results, "flood", row))


def _build_contributing_storms_table(results: StudyResults, storms: pd.DataFrame) -> Table:
    """List the main contributors to the target depth, and the three main contributors to the target flood."""
    units = results.units
    period_label = f"{results.return_period_years:g}-year"
    flood_shares = _compute_flood_shares(results)
    storms = storms.assign(rank=np.arange(1, len(storms) + 1))
    is_main_flood_contributor = storms["storm"].isin(flood_shares.nlargest(3).index)
    storms = storms[is_main_flood_contributor | (storms["rank"] <= MAX_TABLE_ROWS)]
    columns = {
        "Storm, by end time (UTC)": [
            f"{row.rank}. {format_timestamp(row.end)}" for row in storms.itertuples()
        ],
        f"Depth at the wettest position, {units.get_label('mm')}": units.format_column(
            storms["depth_mm"], "mm"
        ),
        "Longitude, latitude": [f"{row.lon:.2f}, {row.lat:.2f}" for row in storms.itertuples()],
        f"Share for the {period_label} rain": [format_percent(fraction) for fraction in storms["share"]],
    }
    if not flood_shares.empty:
        columns[f"Share for the {period_label} flood"] = [
            format_percent(flood_shares.get(name, 0)) for name in storms["storm"]
        ]
    columns["Censored by a gap"] = ["yes" if is_censored else "no" for is_censored in storms["censored"]]
    caption = f"Each storm's share of the annual exceedance rate at the {period_label} level."
    return Table(caption, columns, f"{results.contributing_storms_step}/tail.csv")


def _compute_flood_shares(results: StudyResults) -> pd.Series:
    """Return each parent's share of the target flood's exceedance rate. Empty for a user's own storm set."""
    row = results.get_target_row("flood/frequency")
    if row is None or not results.storms:
        return pd.Series(dtype=float)
    peaks = results.tables["flood/peaks"]
    if "satellite_member" in peaks:
        peaks = peaks[peaks["satellite_member"] == 0]
    rates = peaks[peaks["peak_m3s"] >= row["peak_m3s"]].groupby("parent")["rate_per_year"].sum()
    return rates / rates.sum()
