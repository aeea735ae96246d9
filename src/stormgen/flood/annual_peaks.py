"""Read a gauge's annual peak flows from the USGS's RDB, JSON and WATSTORE files, or from CSV."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.flood.csv_quantities import FLOW_UNITS, parse_quantity, read_text_table
from stormgen.flood.gauge_files import RDB_FIELD_FORMAT_PATTERN, select_discharge_rows
from stormgen.runtime import PathLike
from stormgen.runtime.csv_files import check_table_size

_WATSTORE_PEAK_PATTERN = re.compile(r"(?m)^3[\w ]{15}\d{4}[\d ]{4}[\d. ]{0,7}")
_COLUMN_SYNONYMS = {
    "site": ("site_no", "monitoring_location_id"),
    "date": ("peak_dt", "time"),
    "codes": ("peak_cd", "qualifier"),
    "peak_cfs": ("peak_va", "discharge_cfs", "flow_cfs"),
    "peak_m3s": ("discharge_m3s", "flow_m3s"),
}
# The qualification codes of NWIS, and the words of the Water Data API.
_HISTORIC_PATTERN = "7|HISTORIC"
_OPPORTUNISTIC_PATTERN = r"(?:^|[\d,])O(?![A-Z]{3})|OPPORTUNISTIC"
_REGULATED_PATTERN = "[56]|REGULAT"
_MAX_LISTED_SITES = 3


def read_annual_peaks(path: PathLike, site: str | None = None) -> pd.DataFrame:
    """Read a gauge's annual peak flows, with their plotting positions.

    Parameters
    ----------
    path : str or path-like
        A USGS peak-flow file in the RDB, Water Data JSON or WATSTORE format, or a CSV file with the columns
        `water_year` or `date`, and `peak_m3s` or `peak_cfs`.
    site : str, optional
        The station number, which is required if the file has several.

    Returns
    -------
    pandas.DataFrame
        One row per peak, by `water_year` (October to September): `date` (NaT if the day is unknown),
        `peak_m3s`, the qualification `codes`, `is_historic` and `is_regulated`. `aep` is the Weibull plotting
        position, rank / (n + 1), in the systematic record, and `return_period_years` its reciprocal. Both are
        NaN for historic and opportunistic peaks, which are not a random sample. Years with a stage but no
        discharge are omitted. `attrs` has `site` and `site_name`.

    Raises
    ------
    StormGenError
        If the file has no annual peaks, has two in one water year, or is the incomplete first page of a
        download.

    Examples
    --------
    >>> peaks = stormgen.read_annual_peaks("peaks.rdb")
    >>> peaks.nlargest(3, "peak_m3s")[["water_year", "peak_m3s", "aep"]]
    """
    check_table_size(path)
    text = Path(path).read_text("utf-8-sig", "replace")
    if text.lstrip().startswith(("{", "[")):
        table = _parse_json(text, path)
    elif re.search(r"(?m)^[ZHN]\d{8}", text) or _WATSTORE_PEAK_PATTERN.match(text):
        table = _parse_watstore(text)
    else:
        table = read_text_table(path)
        table = table.iloc[int(table.iloc[0].str.fullmatch(RDB_FIELD_FORMAT_PATTERN).any()) :]
    if "parameter_code" in table:
        table = select_discharge_rows(table, path)
    for name, synonyms in _COLUMN_SYNONYMS.items():
        if name not in table and (synonym := next((item for item in synonyms if item in table), None)):
            table = table.rename(columns={synonym: name})
    table = table.assign(**{name: "" for name in ("site", "codes") if name not in table})
    table = table.assign(peak=parse_quantity(table, path, "peak", FLOW_UNITS)).query("peak >= 0")
    if table.empty:
        raise StormGenError(f"{path} has no peak discharges; download the gauge's annual peak streamflow.")
    sites = table["site"].fillna("").str.removeprefix("USGS-")
    site = select_site(sites.unique().tolist(), site, path)
    peaks = _build_peak_table(table[sites == site], path)
    name_match = site and re.search(rf"(?m)^(?:#\s+USGS |N){re.escape(site)}\s+(.*\S)", text)
    peaks.attrs = {"site": site, "site_name": name_match[1] if name_match else ""}
    return peaks


def select_site(sites: Sequence[str], site: str | None, path: PathLike) -> str:
    """Return the one of `sites` that is `site`, ignoring leading zeros, or else the only one."""
    if site is None or not any(sites):
        matches = list(sites)
    else:
        matches = [item for item in sites if item.lstrip("0") == str(site).removeprefix("USGS-").lstrip("0")]
    if len(matches) != 1:
        listed = ", ".join(sites[:_MAX_LISTED_SITES]) + (", ..." if len(sites) > _MAX_LISTED_SITES else "")
        problem = f"{len(sites)} sites" if site is None else f"no site {site}"
        raise StormGenError(t"{path} has {problem}; set {Parameter('site')} to one of {listed}.")
    return matches[0]


def _parse_watstore(text: str) -> pd.DataFrame:
    """Return the peak records, whose first character is 3, of a fixed-width file."""
    rows = [
        (
            line[1:16].strip(),
            f"{line[16:20]}-{line[20:22]}-{line[22:24]}".replace(" ", "0"),
            line[24:31].strip(),
            line[31:43].strip(),
        )
        for line in (line.ljust(43) for line in text.splitlines() if line.startswith("3"))
    ]
    return pd.DataFrame(rows, columns=["site", "date", "peak_cfs", "codes"], dtype=object).replace({"": None})


def _parse_json(text: str, path: PathLike) -> pd.DataFrame:
    """Return the peaks of one response of the Water Data API, or of a list or mapping of its pages."""
    try:
        document = json.loads(text)
        if isinstance(document, dict):
            document = [document] if "features" in document else document.values()
        pages = [page for page in document if isinstance(page, dict)]
        is_truncated = all(any(link["rel"] == "next" for link in page.get("links", ())) for page in pages)
        table = pd.DataFrame(
            [item["properties"] for page in pages for item in page["features"]], dtype=object
        )
        dates = [
            f"{year}-{int(month or 0):02}-{int(day or 0):02}"
            for year, month, day in table[["year", "month", "day"]].to_numpy()
        ]
        codes = [",".join(item) if isinstance(item, list) else item for item in table["qualifier"]]
        table = table.assign(date=dates, codes=codes).map(str, na_action="ignore").astype(object)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise StormGenError(
            f"{path} is not a USGS JSON response with annual peaks; download the gauge's `peaks` collection."
        ) from error
    if is_truncated:
        raise StormGenError(f"{path} lacks the last page of its response; download it with a larger limit.")
    return table


def _build_peak_table(table: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    dates = _parse_dates(table, path)
    codes = table["codes"].fillna("").astype(str)
    peaks = pd.DataFrame(
        {
            "water_year": dates["water_year"].astype(int),
            "date": pd.to_datetime(dates[["year", "month", "day"]].where(dates > 0), errors="coerce"),
            "peak_m3s": table["peak"],
            "codes": codes,
            "is_historic": codes.str.contains(_HISTORIC_PATTERN),
            "is_regulated": codes.str.contains(_REGULATED_PATTERN),
        }
    ).drop_duplicates()
    # A peak whose month is unknown has only a calendar year, which may not be its water year.
    water_years = peaks["water_year"][dates["month"] != 0]
    if water_years.duplicated().any():
        raise StormGenError(
            f"{path} has several peaks in water year {water_years[water_years.duplicated()].iloc[0]}; "
            "use annual peaks, or state each row's year in a column water_year."
        )
    systematic_m3s = peaks["peak_m3s"].mask(
        peaks["is_historic"] | peaks["codes"].str.contains(_OPPORTUNISTIC_PATTERN)
    )
    aep = systematic_m3s.rank(method="first", ascending=False) / (systematic_m3s.count() + 1)
    return peaks.assign(aep=aep, return_period_years=1 / aep).sort_values("water_year", ignore_index=True)


def _parse_dates(table: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    """Return `year`, `month`, `day` and `water_year`. The USGS writes an unknown month or day as zero."""
    texts = table["date"].astype(str) if "date" in table else pd.Series("", table.index)
    dates = texts.str.extract(r"^(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)").astype(float)
    # A spreadsheet rewrites dates with the year last. The dates that cannot be month-first show the order.
    rewritten = texts.str.extract(r"^(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4})").astype(float)
    if (rewritten["month"] > 12).any():
        rewritten = rewritten.rename(columns={"month": "day", "day": "month"})
    elif "water_year" not in table and not (rewritten["day"] > 12).any() and rewritten["year"].notna().any():
        raise StormGenError(f"{path}: the order of day and month is ambiguous; write dates as 2017-08-27.")
    dates = dates.fillna(rewritten)
    water_years = dates["year"] + np.where(dates["month"] > 12, np.nan, dates["month"] >= 10)
    # Beside a date, `year` is a calendar year.
    if (year_column := "year" if {"date", "water_year"}.isdisjoint(table) else "water_year") in table:
        water_years = pd.to_numeric(table[year_column], errors="coerce").fillna(water_years)
    if not water_years.between(0, 9999).all():
        raise StormGenError(f"{path}: a peak has no valid `date` or `water_year`; write dates as 2017-08-27.")
    return dates.assign(water_year=water_years)
