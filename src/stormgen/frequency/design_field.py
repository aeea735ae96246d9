"""Read the raster of design depths by which transposed storms are rescaled."""

from pathlib import Path

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid
from stormgen.rainfall.record import Depths
from stormgen.runtime import PathLike


def read_design_field(path: PathLike, grid: Grid) -> Depths:
    """Return a raster of design depths, in any unit and CRS, as (y, x) on `grid`; NaN where it has none."""
    import rasterio  # Slow to import, and seldom needed.
    from rasterio.warp import Resampling, reproject

    field = np.full(grid.shape, np.nan, np.float32)
    left, _, _, top = grid.bounds
    remedy = t"give {Parameter('rescale')} a single band, as GeoTIFF or as an ASCII grid with its .prj"
    try:
        with rasterio.open(Path(path).resolve(strict=True)) as source:
            if source.count != 1 or not source.crs:
                raise StormGenError(t"{path} is not a single-band raster with a projection; {remedy}.")
            reproject(
                rasterio.band(source, 1),
                field,
                dst_transform=rasterio.Affine(grid.dx, 0, left, 0, -grid.dy, top),
                dst_crs=grid.crs.to_wkt(),
                dst_nodata=np.nan,
                resampling=Resampling.bilinear,
            )
    except rasterio.errors.RasterioError as error:
        raise StormGenError(t"{path} cannot be read as a raster; {remedy}.") from error
    return field[::-1]
