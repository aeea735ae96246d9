"""Read the flood frequency curve that the USGS's program PeakFQ computed."""

from pathlib import Path

import pandas as pd

from stormgen.errors import StormGenError
from stormgen.flood.annual_peaks import select_site
from stormgen.flood.csv_quantities import FLOW_UNITS
from stormgen.runtime import PathLike
from stormgen.runtime.csv_files import check_table_size

_ROW_BY_COLUMN = {"peak_m3s": "Estimate", "lower_m3s": "Conf_Low", "upper_m3s": "Conf_Up"}


def read_peakfq(path: PathLike, site: str | None = None) -> pd.DataFrame:
    """Read a Bulletin 17B or 17C flood frequency curve from PeakFQ's export file.

    Parameters
    ----------
    path : str or path-like
        The `.EXP` file of PeakFQ 7, whose flows are in ft³/s.
    site : str, optional
        The station number, which is required if the file has several.

    Returns
    -------
    pandas.DataFrame
        One row per `aep`, in increasing `return_period_years`, with `peak_m3s` and PeakFQ's confidence limits
        `lower_m3s` and `upper_m3s`. A value that PeakFQ did not compute is NaN. `attrs` has `site`,
        `site_name`, `analysis` ("EMA" for Bulletin 17C) and `skew`.

    Raises
    ------
    StormGenError
        If the file is not an export file, or has no complete curve for `site`.

    Examples
    --------
    >>> curve = stormgen.read_peakfq("gauge.EXP")
    >>> curve.query("aep == 0.01")
    """
    check_table_size(path)
    rows_by_site: dict[str, dict[str, list[str]]] = {}
    rows: dict[str, list[str]] = {}
    for line in Path(path).read_text("utf-8-sig", "replace").splitlines():
        match line.split():
            case ["Station", "-", number, *name] | ["Station", number, *name]:
                rows = rows_by_site.setdefault(number, {"StationName": name})
            case [key, *values]:
                rows[key] = values
    if not any("EXC_Prob" in rows for rows in rows_by_site.values()):
        raise StormGenError(f"{path} is not a PeakFQ export file; run PeakFQ with its .EXP output selected.")
    site = select_site(list(rows_by_site), site, path)
    rows = rows_by_site[site]

    def parse_row(key: str) -> pd.Series:
        return pd.to_numeric(pd.Series(rows.get(key, []), dtype=object), errors="coerce").astype(float)

    aep = parse_row("EXC_Prob")
    flows_cfs = {column: parse_row(key) for column, key in _ROW_BY_COLUMN.items()}
    lengths = {len(flows_cfs["peak_m3s"]), *(len(values) for values in flows_cfs.values() if len(values))}
    if aep.empty or lengths != {len(aep)} or not aep.between(0, 1, "neither").all():
        raise StormGenError(f"{path} has no complete curve for site {site}; run PeakFQ again.")
    flows_m3s = {
        column: values.where(values >= 0) * FLOW_UNITS["cfs"] for column, values in flows_cfs.items()
    }
    curve = pd.DataFrame({"aep": aep, "return_period_years": 1 / aep, **flows_m3s})
    curve = curve.sort_values("return_period_years", ignore_index=True)
    curve.attrs = {
        "site": site,
        "site_name": " ".join(rows["StationName"]),
        "analysis": " ".join(rows.get("Analysis", [])),
        "skew": float(parse_row("Skew").max()),
    }
    return curve
