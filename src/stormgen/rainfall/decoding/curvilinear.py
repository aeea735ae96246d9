"""Find a projection in which cells given only by two-dimensional longitude and latitude are evenly spaced.

The cells then need no resampling, and every function that accepts a projected grid accepts the result.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from pyproj import CRS

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.file_segment import GridLayout
from stormgen.rainfall.grid import LONLAT, FloatArray, create_equal_area_crs, get_transformer, parse_crs

TOLERANCE_CELLS = 0.05
"""The largest permitted distance between a fitted cell centre and the position that the file gives it."""
_ECCENTRICITY_BY_EARTH_MODEL = {"+R=6371229": 0.0, "+datum=WGS84": 0.0818191908}
_SAMPLES_PER_AXIS = 33
_POLYNOMIAL_DEGREES = (1, 2, 3, 5, 7)


def get_sample_indices(size: int) -> np.ndarray:
    """Return evenly spread rows or columns, whose positions suffice to fit the projection."""
    return np.unique(np.linspace(0, size - 1, _SAMPLES_PER_AXIS).round().astype(int))


def fit_layout(
    lon: FloatArray, lat: FloatArray, shape: tuple[int, int], crs: str | None = None
) -> GridLayout:
    """Fit a grid of `shape` to (y, x) degrees at each axis's `get_sample_indices`. `crs` is tried first."""
    return _fit_cached_layout(np.stack([lon, lat]).astype(float).tobytes(), shape, crs)


@lru_cache(maxsize=16)
def _fit_cached_layout(lonlat_bytes: bytes, shape: tuple[int, int], stated_crs: str | None) -> GridLayout:
    row_count, column_count = shape
    columns, rows = np.meshgrid(get_sample_indices(column_count), get_sample_indices(row_count))
    lon, lat = np.frombuffer(lonlat_bytes).reshape(2, *rows.shape)
    is_valid = (np.abs(lon) <= 360) & (np.abs(lat) <= 90)  # Cells beyond a radar's range may have none.
    lon, lat = lon[is_valid], lat[is_valid]
    columns, rows = columns[is_valid], rows[is_valid]
    if len(set(rows)) > 1 and len(set(columns)) > 1:
        # Make the longitudes continuous around the central cell, even across the date line.
        central_lon = lon[np.argmin(np.hypot(columns - columns.mean(), rows - rows.mean()))]
        lon = (lon - central_lon + 180) % 360 - 180 + (central_lon + 180) % 360 - 180
        for crs_text in _generate_candidate_crss(lon, lat, columns, rows, stated_crs):
            crs = parse_crs(crs_text)
            x, y = (lon, lat) if crs == LONLAT else get_transformer(LONLAT, crs).transform(lon, lat)
            x_centres = _fit_even_axis(x, columns, column_count)
            y_centres = _fit_even_axis(y, rows, row_count)
            if x_centres is not None and y_centres is not None:
                return GridLayout.from_centres(x_centres, y_centres, crs_text)
    raise StormGenError(
        t"its latitudes and longitudes do not lie on a smooth grid; give its projection with "
        t"{Parameter('crs')}, or put the rain on a regular grid first."
    )


def _fit_even_axis(positions: FloatArray, indices: np.ndarray, size: int) -> FloatArray | None:
    """Return `size` evenly spaced centres that match `positions` at `indices`, or None if none do."""
    if not np.isfinite(positions).all():
        return None
    spacing, origin = np.polyfit(indices, positions, 1)
    max_error = np.abs(origin + spacing * indices - positions).max()
    return origin + spacing * np.arange(size) if max_error < TOLERANCE_CELLS * abs(spacing) else None


def _generate_candidate_crss(
    lon: FloatArray, lat: FloatArray, columns: np.ndarray, rows: np.ndarray, stated_crs: str | None
) -> Iterator[str]:
    """Yield the projections to try, from the simplest to the most flexible."""
    if stated_crs:
        yield stated_crs
    yield "EPSG:4326"
    for earth_model, eccentricity in _ECCENTRICITY_BY_EARTH_MODEL.items():
        yield f"+proj=merc +lat_ts={lat.mean():.4f} +lon_0={lon.mean():.4f} {earth_model}"
        yield f"{_fit_conic_projection(lon, lat, columns, rows, eccentricity)} {earth_model}"
    for degree in _POLYNOMIAL_DEGREES:
        yield _fit_polynomial_projection(lon, lat, columns, rows, degree)


def _fit_conic_projection(
    lon: FloatArray, lat: FloatArray, columns: np.ndarray, rows: np.ndarray, eccentricity: float
) -> str:
    """Return the best-fitting Lambert conformal or polar stereographic projection, as models and radars use.

    With square cells, column + i row is linear in exp(n (i lon − psi)), where n is the cone constant and psi
    is the isometric latitude (Snyder 1987, chapter 15). The southern case is the northern one rotated 180°.
    """
    from scipy.optimize import minimize_scalar  # Slow to import, and seldom needed.

    hemisphere_sign = np.sign(lat.mean()) or 1.0
    sin_lat = np.sin(np.radians(lat.clip(-89.999, 89.999)))
    isometric_lat = np.arctanh(sin_lat) - eccentricity * np.arctanh(eccentricity * sin_lat)
    exponent = hemisphere_sign * (1j * np.radians(lon - lon.mean()) - isometric_lat)
    eastward_columns = columns * np.sign(np.cov(columns, lon)[0, 1])
    northward_rows = rows * np.sign(np.cov(rows, lat)[0, 1])
    cell_positions = eastward_columns + 1j * northward_rows
    cell_positions = cell_positions - cell_positions.mean()

    def fit_similarity(cone_constant: float) -> tuple[float, complex]:
        """Return the largest error in cells, and the least-squares scale and rotation as a complex factor."""
        projected = -1j * hemisphere_sign * np.exp(cone_constant * exponent)
        projected -= projected.mean()
        factor = np.vdot(projected, cell_positions) / np.vdot(projected, projected)
        return float(np.abs(factor * projected - cell_positions).max()), factor

    def compute_max_error(cone_constant: float) -> float:
        return fit_similarity(cone_constant)[0]

    cone_constant = minimize_scalar(compute_max_error, bounds=(0.01, 1), options={"xatol": 1e-8}).x
    if compute_max_error(1.0) < max(TOLERANCE_CELLS / 10, compute_max_error(cone_constant)):
        cone_constant = 1.0
    _, factor = fit_similarity(cone_constant)
    meridian_offset = hemisphere_sign * np.degrees(np.angle(factor)) / cone_constant
    meridian = (lon.mean() - meridian_offset + 180) % 360 - 180
    if cone_constant == 1:
        return f"+proj=stere +lat_0={90 * hemisphere_sign:g} +lat_ts={lat.mean():.4f} +lon_0={meridian:.5f}"
    parallel = f"{hemisphere_sign * np.degrees(np.arcsin(cone_constant)):.5f}"
    return f"+proj=lcc +lat_0={parallel} +lat_1={parallel} +lat_2={parallel} +lon_0={meridian:.5f}"


def _fit_polynomial_projection(
    lon: FloatArray, lat: FloatArray, columns: np.ndarray, rows: np.ndarray, degree: int
) -> str:
    """Return the WKT of an equal-area projection followed by a polynomial warp that aligns the cells."""
    base_crs = create_equal_area_crs(lon.mean(), lat.mean())
    ground_m = np.stack(get_transformer(LONLAT, base_crs).transform(lon, lat))
    centred_indices = np.stack([columns - columns.mean(), rows - rows.mean()])
    side_vectors_m = np.linalg.lstsq(centred_indices.T, ground_m.T - ground_m.mean(1))[0]
    signed_sides_m = np.hypot(*side_vectors_m.T) * np.sign(np.diag(side_vectors_m))
    aligned_m = centred_indices * signed_sides_m[:, None]

    scale_m = np.abs(ground_m).max()
    warp_step = f"+proj=horner +deg={degree} +range=1e8 +fwd_origin=0,0 +inv_origin=0,0"
    for direction, source, target in ("fwd", ground_m, aligned_m), ("inv", aligned_m, ground_m):
        # PROJ orders each polynomial's coefficients with its own coordinate varying fastest.
        warp_step += f" +{direction}_u={_fit_horner_coefficients(source, target[0], degree, scale_m)}"
        warp_step += f" +{direction}_v={_fit_horner_coefficients(source[::-1], target[1], degree, scale_m)}"
    base_step = f"+proj=laea +lon_0={lon.mean():.6f} +lat_0={lat.mean():.6f} +ellps=WGS84"
    pipeline = f"+proj=pipeline +step {base_step} +step {warp_step}"

    crs_json = base_crs.to_json_dict()
    crs_json["name"] = "Fitted to the file's latitudes and longitudes"
    crs_json["conversion"] = {
        "name": "Fitted",
        "method": {"name": f"PROJ-based operation method: {pipeline}"},
    }
    return CRS.from_json_dict(crs_json).to_wkt()


def _fit_horner_coefficients(points: FloatArray, values: FloatArray, degree: int, scale: float) -> str:
    """Fit a polynomial in the two rows of `points` to `values`. Dividing by `scale` conditions the fit."""
    powers = np.array([(i, j) for j in range(degree + 1) for i in range(degree + 1 - j)])
    first, second = points[:, :, None] / scale
    terms = first ** powers[:, 0] * second ** powers[:, 1]
    coefficients = np.linalg.lstsq(terms, values)[0] / scale ** powers.sum(1)
    return ",".join(f"{coefficient:.12g}" for coefficient in coefficients)
