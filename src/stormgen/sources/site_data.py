"""Single requests about a site: the Atlas 14 table for a point, and the basin upstream of a USGS gauge."""

import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import shapely
import xarray as xr

from stormgen.design import read_atlas14
from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.rainfall.polygons import BasinLike, as_basin, get_basin_paths
from stormgen.runtime import PathLike, check_output, write_file_atomically
from stormgen.sources.http_client import DownloadError, HttpClient, NotFoundError, Service

ATLAS14_SERVICE = Service("hdsc.nws.noaa.gov", max_concurrency=1, requests_per_second=1)
NLDI_SERVICE = Service("api.water.usgs.gov", max_concurrency=1, requests_per_second=1)
_SERIES_CODES = {"partial": "pds", "annual": "ams"}
_OUTSIDE_PROJECT_AREA_CODE = b"Error 3.0"
_SITE_NUMBER_PATTERN = re.compile(r"(?i)(?:USGS[- ]?)?([0-9]{8,15})")


def fetch_atlas14(
    *,
    lat: float | None = None,
    lon: float | None = None,
    basin: BasinLike | None = None,
    series: str = "partial",
    out: PathLike | None = None,
    mirror: str | None = None,
) -> xr.Dataset:
    """Download NOAA Atlas 14's depth-duration-frequency (DDF) table for a point.

    Parameters
    ----------
    lat, lon : float, optional
        The point, in degrees. Western longitudes are negative, or from 180 to 360.
    basin : Basin, path-like or shapely geometry, optional
        Instead of `lat` and `lon`, use this basin's centroid. A geometry is in longitude and latitude.
    series : {"partial", "annual"}, default "partial"
        The partial-duration or the annual-maximum series.
    out : str or path-like, optional
        A `.csv` file for NOAA's response. It is in inches, the unit that NOAA gives more precisely.
    mirror : str, optional
        Request https://HOST/PATH as MIRROR/HOST/PATH. The default is $STORMGEN_MIRROR, if it is set.

    Returns
    -------
    xarray.Dataset
        Point depths and their 90% confidence limits in mm, as `read_atlas14` returns them, with the
        attributes `source`, `lat` and `lon`.

    Raises
    ------
    StormGenError
        If the point is outside Atlas 14's area, or the service does not deliver the table.

    Examples
    --------
    >>> table = stormgen.fetch_atlas14(lat=29.92, lon=-95.33, out="atlas14.csv")
    >>> table = stormgen.fetch_atlas14(basin="basin.shp", series="annual")
    """
    if series not in _SERIES_CODES:
        raise StormGenError(t"{Parameter('series')} is {series}; give annual or partial.")
    if out:
        _check_output_file(out, ".csv", get_basin_paths(basin))
    lon, lat = _resolve_point(lon, lat, basin)
    query = {
        "lat": f"{lat:.4f}",
        "lon": f"{lon:.4f}",
        "data": "depth",
        "units": "english",
        "series": _SERIES_CODES[series],
    }
    path = f"cgi-bin/new/fe_text.csv?{urlencode(query)}"
    source = f"Atlas 14 at latitude {lat:.4f}, longitude {lon:.4f}"
    with closing(HttpClient(mirror)) as client:
        try:
            body = client.download_file(ATLAS14_SERVICE, path, _is_atlas14_response).body
        except (NotFoundError, DownloadError) as error:
            raise StormGenError(f"{source} was not delivered ({error}); try again later.") from None
    table = _parse_atlas14_table(body)
    if table is None:
        raise StormGenError(
            f"There is no {source}; it covers the United States without the Northwest, "
            "and western longitudes are negative."
        )
    if out:
        with write_file_atomically(out) as temporary_path:
            temporary_path.write_bytes(body)
    return table.assign_attrs(source=source, lat=lat, lon=lon)


def fetch_basin(gauge: str, *, out: PathLike | None = None, mirror: str | None = None) -> Basin:
    """Download the basin upstream of a USGS gauge from the Network Linked Data Index.

    The boundary ends at the outlet of the gauge's NHDPlus catchment, slightly downstream of the gauge. The
    service can split that catchment at the gauge, but has returned far too large a basin when it did.

    Parameters
    ----------
    gauge : str
        The USGS site number: 8 to 15 digits, including any leading zero, with or without "USGS-".
    out : str or path-like, optional
        A `.geojson` file to save the basin in.
    mirror : str, optional
        Request https://HOST/PATH as MIRROR/HOST/PATH. The default is $STORMGEN_MIRROR, if it is set.

    Returns
    -------
    Basin
        The boundary, in longitude and latitude.

    Raises
    ------
    StormGenError
        If `gauge` is not a site number, USGS has no basin for it, or the service does not deliver it.

    Examples
    --------
    >>> basin = stormgen.fetch_basin("08076000", out="greens_bayou.geojson")
    >>> basin.areas_km2
    """
    match = _SITE_NUMBER_PATTERN.fullmatch(str(gauge).strip())
    if not match:
        raise StormGenError(
            t"{Parameter('gauge', gauge)} is not a USGS site number; "
            t"give its 8 to 15 digits, with any leading zero."
        )
    if out:
        _check_output_file(out, ".geojson")
    site = f"USGS-{match[1]}"
    polygon = _download_basin_polygon(site, mirror)
    if polygon is None or polygon.area == 0:
        raise StormGenError(
            t"USGS has no basin for {site}; check the number, or give {Parameter('basin')} a polygon file."
        )
    if out:
        feature = {"type": "Feature", "properties": {"site": site}, "geometry": polygon.__geo_interface__}
        with write_file_atomically(out) as temporary_path:
            temporary_path.write_text(
                json.dumps({"type": "FeatureCollection", "features": [feature]}), "utf-8"
            )
    return Basin((polygon,), LONLAT, label=f"The basin of {site}")


def _resolve_point(lon: float | None, lat: float | None, basin: BasinLike | None) -> tuple[float, float]:
    """Return the longitude, from -180 to 180, and the latitude of the point or of the basin's centroid."""
    if basin is not None and lat is None and lon is None:
        projected_basin = as_basin(basin).to_equal_area()
        centroid = shapely.union_all(projected_basin.shapes).centroid
        lon, lat = get_transformer(projected_basin.crs, LONLAT).transform(centroid.x, centroid.y)
    elif basin is not None or lat is None or lon is None:
        raise StormGenError(
            t"Atlas 14 requires one location; give {Parameter('lat')} and {Parameter('lon')}, "
            t"or {Parameter('basin')}, which may be a gauge's basin."
        )
    if not (-90 <= lat <= 90 and -180 <= lon <= 360):
        raise StormGenError(
            t"{Parameter('lat', lat)} and {Parameter('lon', lon)} are out of range; "
            t"check that they are not swapped."
        )
    return (lon - 360 if lon > 180 else lon), lat


def _is_atlas14_response(body: bytes) -> bool:
    """The service reports a point outside its area in the body of an HTTP 200 response."""
    return _OUTSIDE_PROJECT_AREA_CODE in body or _parse_atlas14_table(body) is not None


def _parse_atlas14_table(body: bytes) -> xr.Dataset | None:
    """Return the table in a response, or None unless the depths and both confidence limits are complete."""
    with tempfile.TemporaryDirectory(prefix="stormgen-") as temporary_directory:
        path = Path(temporary_directory, "response.csv")
        path.write_bytes(body)
        try:
            table = read_atlas14(path)
        except StormGenError:
            return None
    is_complete = len(table) == 3 and table.to_dataarray().notnull().all()
    return table if is_complete else None


def _download_basin_polygon(site: str, mirror: str | None) -> shapely.Geometry | None:
    path = f"nldi/linked-data/nwissite/{site}/basin?simplified=false"
    with closing(HttpClient(mirror)) as client:
        try:
            response = client.download_file(NLDI_SERVICE, path, lambda body: _parse_polygon(body) is not None)
        except NotFoundError:
            return None
        except DownloadError as error:
            raise StormGenError(
                f"The basin of {site} was not delivered ({error}); try again later."
            ) from None
    return _parse_polygon(response.body)


def _parse_polygon(body: bytes) -> shapely.Geometry | None:
    """Return the union of a GeoJSON feature collection, which may be empty, or None for any other body."""
    try:
        features = json.loads(body)["features"]
        geometries = [
            shapely.geometry.shape(feature["geometry"]) for feature in features if feature["geometry"]
        ]
    except ValueError, KeyError, TypeError, AttributeError, shapely.errors.ShapelyError:
        return None
    return shapely.union_all(shapely.make_valid(geometries, method="structure", keep_collapsed=False))


def _check_output_file(out: PathLike, extension: str, input_paths: Sequence[PathLike] = ()) -> None:
    if Path(out).suffix.lower() != extension:
        raise StormGenError(f"{out}: the output format is {extension}; end the name with that extension.")
    check_output(out, input_paths)
