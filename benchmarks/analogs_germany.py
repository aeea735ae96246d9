"""Score analog probabilities on the German record, with squares of 576 km² as basins.

Usage: python benchmarks/analogs_germany.py CATALOG GENERATED OUT

GENERATED is from `stormgen augment CATALOG --split train --storms 160 --hours 48`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import shapely

import stormgen
from stormgen.catalog import Catalog
from stormgen.rainfall import Basin, Grid
from stormgen.report.analogs import write_analogs
from stormgen.runtime import write_directory_atomically

SIDE_CELLS = 8  # The cells are 3 km wide.
SPACING_CELLS = 40
MIN_COMPLETE_FRACTION = 0.95


def create_square_basins(catalog: Catalog) -> Basin:
    """Return the squares of a regular lattice that have complete data in over 95% of the training hours."""
    grid = Grid.from_rain(catalog.rain)
    _, training_stop_index = catalog.runs("train")[-1]
    sampled_fields = catalog.rain[:training_stop_index:12].values
    squares = {}
    for row in range(SPACING_CELLS // 2, grid.shape[0] - SIDE_CELLS, SPACING_CELLS):
        for column in range(SPACING_CELLS // 2, grid.shape[1] - SIDE_CELLS, SPACING_CELLS):
            stop_row = row + SIDE_CELLS
            stop_column = column + SIDE_CELLS
            padded_window = sampled_fields[:, row - 1 : stop_row + 1, column - 1 : stop_column + 1]
            if np.isfinite(padded_window).all((1, 2)).mean() > MIN_COMPLETE_FRACTION:
                squares[f"{row}-{column}"] = shapely.box(
                    grid.x_edges[column], grid.y_edges[row], grid.x_edges[stop_column], grid.y_edges[stop_row]
                )
    return Basin(tuple(squares.values()), grid.crs, tuple(squares))


def main(catalog_path: str, generated_path: str, output_path: str) -> None:
    catalog = stormgen.open_catalog(catalog_path)
    basins = create_square_basins(catalog)
    for split in ("validation", "test"):
        start_cpu_s = time.process_time()
        generated = stormgen.open_rain(generated_path)
        result = stormgen.find_analogs(catalog, basins, split=split, generated=generated)
        with write_directory_atomically(Path(output_path) / split) as output_directory:
            write_analogs(result, output_directory)
        elapsed_cpu_s = time.process_time() - start_cpu_s
        print(f"{split}: {len(basins.shapes)} squares, {elapsed_cpu_s:.0f} CPU s\n{result}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
