"""Read each export format with its model's libraries, without StormGen's readers, weights or grids."""

import json
import re
from itertools import product
from typing import NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import rasterio
import shapely
from pyproj import CRS, Transformer
from swmm.toolkit import solver
from swmm.toolkit.shared_enum import ObjectType, SubcatchResult

_DSS_MISSING_LIMIT = -3e38


class GridSeries(NamedTuple):
    """`depths_mm` (step, row, column), with the south row first, from the corner (`left`, `bottom`)."""

    start_times: pd.DatetimeIndex
    end_times: pd.DatetimeIndex
    depths_mm: np.ndarray
    crs: CRS
    left: float
    bottom: float
    dx: float
    dy: float
    is_interpolated: bool = False

    def compute_polygon_mean(self, polygon, crs="EPSG:5070"):
        """Return each step's mean over a polygon, sampled on a 100 × 100 lattice over its bounds."""
        west, south, east, north = polygon.bounds
        fractions = (np.arange(100) + 0.5) / 100
        x, y = np.meshgrid(west + fractions * (east - west), south + fractions * (north - south))
        is_inside = shapely.contains_xy(polygon, x, y)
        x, y = Transformer.from_crs(crs, self.crs, always_xy=True).transform(x[is_inside], y[is_inside])
        column_positions = (x - self.left) / self.dx
        row_positions = (y - self.bottom) / self.dy
        if self.is_interpolated:
            # SFINCS treats the first x and y as the corner of the grid.
            return self._interpolate_bilinearly(row_positions - 1, column_positions - 1).mean(1)
        assert column_positions.min() >= 0
        assert row_positions.min() >= 0
        return self.depths_mm[:, row_positions.astype(int), column_positions.astype(int)].mean(1)

    def _interpolate_bilinearly(self, row_positions, column_positions):
        rows = np.floor(row_positions).astype(int)
        columns = np.floor(column_positions).astype(int)
        # SFINCS treats the outermost cells as dry.
        assert columns.min() >= 0
        assert rows.min() >= 0
        assert rows.max() < self.depths_mm.shape[1] - 2
        return sum(
            self.depths_mm[:, rows + row_offset, columns + column_offset]
            * abs(1 - row_offset - (row_positions - rows))
            * abs(1 - column_offset - (column_positions - columns))
            for row_offset, column_offset in product((0, 1), repeat=2)
        )


def decode_dss_values(values):
    """Replace the DSS missing-value sentinel with NaN."""
    return np.where(values < _DSS_MISSING_LIMIT, np.nan, values)


def _parse_dss_period(grid_record):
    """Return the start and end times in the D and E parts of a grid's pathname. The hour may be 24."""
    times = []
    for text in grid_record.id.split("/")[4:6]:
        date, clock = text.split(":")
        time_of_day = pd.Timedelta(hours=int(clock[:2]), minutes=int(clock[2:]))
        times.append(pd.to_datetime(date, format="%d%b%Y") + time_of_day)
    return times


def read_dss_records(path):
    """Return the grid records in time order, and the series records by label."""
    from hecdss import HecDss

    HecDss.set_global_debug_level(0)
    with HecDss(str(path)) as file:
        pathnames = file.get_catalog().uncondensed_paths
        grid_records = [file.get(pathname) for pathname in pathnames if "/PRECIPITATION/" in pathname]
        pathname_by_label = {
            pathname.split("/")[2]: pathname for pathname in pathnames if "/PRECIP-INC/" in pathname
        }
        series_by_label = {label: file.get(pathname) for label, pathname in pathname_by_label.items()}
    return sorted(grid_records, key=_parse_dss_period), series_by_label


def read_dss(path):
    records, _ = read_dss_records(path)
    start_times, end_times = map(pd.DatetimeIndex, zip(*map(_parse_dss_period, records), strict=True))
    header = records[0]
    return GridSeries(
        start_times,
        end_times,
        decode_dss_values(np.array([record.data for record in records])),
        CRS(header.srsDefinition),
        left=header.lowerLeftCellX * header.cellSize,
        bottom=header.lowerLeftCellY * header.cellSize,
        dx=header.cellSize,
        dy=header.cellSize,
    )


def _read_with_gdal(path):
    """Return the depths, and the georeference as (crs, left, bottom, dx, dy)."""
    with rasterio.open(path) as dataset:
        assert dataset.transform.e < 0  # North up.
        depths_mm = dataset.read(masked=True).filled(np.nan)[:, ::-1]
        return depths_mm, (
            CRS(dataset.crs.to_wkt()),
            dataset.bounds.left,
            dataset.bounds.bottom,
            *dataset.res,
        )


def _read_netcdf_times(dataset, variable_name):
    epoch = re.fullmatch(r"minutes since (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", dataset["time"].units)[1]
    minutes = np.ravel(dataset[variable_name][:]).astype("float32")
    return pd.Timestamp(epoch) + pd.to_timedelta(minutes, "min")


def read_ras(path, units="mm/hr"):
    """Read through GDAL, as HEC-RAS does. The first frame is only a datum, and the last day is dry."""
    rates_mm_h, georeference = _read_with_gdal(path)
    with netCDF4.Dataset(path) as dataset:
        assert dataset["precipitation"].units == units
        assert dataset["time"].bounds == "time_bnds"
        times = _read_netcdf_times(dataset, "time")
        bounds = _read_netcdf_times(dataset, "time_bnds")
    assert not rates_mm_h[0].any()
    assert bounds[1::2].equals(times)
    assert bounds[2::2].equals(times[:-1])
    step = times[1] - times[0]
    dry_step_count = max(2, pd.Timedelta(days=1) // step)
    assert not rates_mm_h[-dry_step_count:].any()
    depths_mm = rates_mm_h[1:-dry_step_count] * (step / pd.Timedelta(hours=1))
    times = times[:-dry_step_count]
    return GridSeries(times[:-1], times[1:], depths_mm, *georeference)


def read_sfincs(path):
    """Read as SFINCS does: each rate applies until the next time, and the last applies indefinitely."""
    with netCDF4.Dataset(path) as dataset:
        dataset.set_auto_mask(False)
        times = _read_netcdf_times(dataset, "time")
        rates_mm_h = dataset["Precipitation"][:]
        x = dataset["x"][:]
        y = dataset["y"][:]
        crs = CRS(dataset["crs"].crs_wkt)
    dx = x[1] - x[0]
    dy = y[1] - y[0]
    assert dx > 0
    assert dy > 0
    assert not rates_mm_h[-1].any()
    assert np.isfinite(rates_mm_h).all()
    depths_mm = rates_mm_h[:-1] * (np.diff(times) / np.timedelta64(1, "h"))[:, None, None]
    return GridSeries(
        times[:-1], times[1:], depths_mm, crs, x[0] - dx / 2, y[0] - dy / 2, dx, dy, is_interpolated=True
    )


def read_geotiff(directory):
    start_times = []
    end_times = []
    frames = []
    for path in sorted(directory.iterdir()):
        with rasterio.open(path) as dataset:
            start_times.append(pd.Timestamp(dataset.tags()["start"].removesuffix("Z")))
            end_times.append(pd.Timestamp(dataset.tags()["end"].removesuffix("Z")))
        assert path.name == f"rain_{end_times[-1]:%Y%m%d-%H%M}.tif"
        depths_mm, georeference = _read_with_gdal(path)
        frames.append(depths_mm)
    return GridSeries(
        pd.DatetimeIndex(start_times), pd.DatetimeIndex(end_times), np.concatenate(frames), *georeference
    )


GRID_READERS = {"dss": read_dss, "ras": read_ras, "sfincs": read_sfincs, "geotiff": read_geotiff}


def run_swmm(path, start, end):
    """Run EPA's engine on one impervious hectare per gauge, and return its rain in mm for each minute."""
    gauge_section = path.with_name(f"{path.stem}_gages.txt").read_text()
    gauge_names = [line.split()[0] for line in gauge_section.splitlines()[2:]]
    model_path = path.with_name("model.inp")
    model_path.write_text(
        f"[OPTIONS]\nFLOW_UNITS CMS\nSTART_DATE {start:%m/%d/%Y}\nSTART_TIME {start:%H:%M}\n"
        f"END_DATE {end:%m/%d/%Y}\nEND_TIME {end:%H:%M}\n"
        "WET_STEP 0:01:00\nDRY_STEP 0:01:00\nROUTING_STEP 60\n"
        f"{gauge_section}[OUTFALLS]\nriver 0 FREE\n[SUBCATCHMENTS]\n"
        + "".join(f"{name} {name} river 1 100 100 1 0\n" for name in gauge_names)
    )
    solver.swmm_open(*(str(model_path.with_suffix(suffix)) for suffix in (".inp", ".rpt", ".out")))
    try:
        solver.swmm_start(0)
        subcatchment_indices = [solver.project_get_index(ObjectType.SUBCATCH, name) for name in gauge_names]
        rates_mm_h = []
        for _ in range((end - start) // pd.Timedelta(minutes=1) - 1):
            solver.swmm_stride(60)
            rates_mm_h.append(
                [solver.subcatch_get_result(index, SubcatchResult.RAIN) for index in subcatchment_indices]
            )
        totals_mm = [solver.subcatch_get_stats(index).precip for index in subcatchment_indices]
        solver.swmm_end()
    finally:
        solver.swmm_close()
    end_times = pd.date_range(start, periods=len(rates_mm_h) + 1, freq="min")[1:]
    depths_mm = pd.DataFrame(np.array(rates_mm_h) / 60, end_times, gauge_names)
    np.testing.assert_allclose(depths_mm.sum(), totals_mm, rtol=1e-4, atol=1e-4)
    return depths_mm


def write_basins(path, polygon_by_name):
    """Write polygons in EPSG:5070 as GeoJSON with the field NAME, and return `path`."""
    features = [
        {"type": "Feature", "properties": {"NAME": name}, "geometry": polygon.__geo_interface__}
        for name, polygon in polygon_by_name.items()
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:5070"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}), "utf-8")
    return path
