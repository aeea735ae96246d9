"""Download rain, forecasts, design depths and basins from the agencies that publish them."""

from stormgen.sources.fetching import fetch, missing_periods
from stormgen.sources.site_data import fetch_atlas14, fetch_basin

__all__ = ["fetch", "fetch_atlas14", "fetch_basin", "missing_periods"]
