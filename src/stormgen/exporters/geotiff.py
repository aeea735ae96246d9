"""Write a directory of GeoTIFF files, one per time step."""

from pathlib import Path

import numpy as np

from stormgen.exporters.storm import ExportedStorm
from stormgen.rainfall.record import format_time

NODATA_VALUE = -9999.0


def write_geotiffs(storm: ExportedStorm, directory: Path) -> None:
    """Write depths, north up, with each file named for the end time of its step."""
    import rasterio  # Slow to import, and not needed by other formats.

    grid = storm.grid
    assert grid is not None
    left, _, _, top = grid.bounds
    profile = {
        "driver": "GTiff",
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": 1,
        "dtype": "float32",
        "crs": rasterio.CRS.from_wkt(grid.crs.to_wkt()),
        "transform": rasterio.Affine(grid.dx, 0, left, 0, -grid.dy, top),
        "nodata": NODATA_VALUE,
        "compress": "deflate",
        "zlevel": 1,
    }
    directory.mkdir()
    with rasterio.Env():
        for start_time, end_time, frame in zip(
            storm.start_times, storm.end_times, storm.iterate_output_frames(), strict=True
        ):
            # Encode in memory, because on a full disk GDAL only logs the error and leaves a truncated file.
            with rasterio.MemoryFile() as memory_file:
                with memory_file.open(**profile) as dataset:
                    dataset.write(np.nan_to_num(frame[::-1], nan=NODATA_VALUE), 1)
                    dataset.units = [storm.output_units]
                    dataset.update_tags(start=format_time(start_time), end=format_time(end_time))
                (directory / f"rain_{end_time:%Y%m%d-%H%M}.tif").write_bytes(memory_file.read())
