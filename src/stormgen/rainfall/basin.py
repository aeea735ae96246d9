"""The polygons of a basin or of its sub-basins."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from pyproj import CRS

from stormgen.errors import StormGenError
from stormgen.rainfall.grid import LONLAT, FloatArray, create_equal_area_crs, get_transformer
from stormgen.runtime.display import Displayable, DisplayParts, plot

_MIN_OVERLAP_FRACTION = 1e-6  # A smaller overlap is rounding error in a shared boundary.
_MIN_REMAINING_FRACTION = 1e-3


@dataclass(frozen=True, repr=False)
class Basin(Displayable):
    """One polygon, or one for each of `names`, in `crs`. `label` identifies the basin in messages."""

    shapes: tuple[shapely.Geometry, ...]
    crs: CRS
    names: tuple[str, ...] | None = None
    label: str = "The basin"

    plot = plot

    def get_display_parts(self) -> DisplayParts:
        count_text = f" in {len(self.shapes):,} polygons" if len(self.shapes) > 1 else ""
        return [f"<Basin of {self.total_area_km2:,.1f} km²{count_text}: {self.label}>"]

    def to_equal_area(self) -> Basin:
        """Return the same polygons in metres, in an equal-area projection centred on them."""
        left, bottom, right, top = shapely.total_bounds(self.shapes)
        lon, lat = get_transformer(self.crs, LONLAT).transform((left + right) / 2, (bottom + top) / 2)
        if not (abs(lon) <= 360 and abs(lat) <= 90):
            raise StormGenError(f"{self.label}: the coordinates do not fit its projection; correct its CRS.")
        crs = create_equal_area_crs(lon, lat)
        # Add vertices first, because a long straight edge becomes a curve in the other projection.
        densified = shapely.segmentize(self.shapes, max(right - left, top - bottom) / 200)
        projected = shapely.transform(densified, get_transformer(self.crs, crs).transform, interleaved=False)
        return Basin(tuple(shapely.make_valid(projected)), crs, self.names, self.label)

    @property
    def areas_km2(self) -> FloatArray:
        return shapely.area(self.to_equal_area().shapes) / 1e6

    @property
    def total_area_km2(self) -> float:
        """The area of all polygons together, in which an overlap counts once."""
        return shapely.union_all(self.to_equal_area().shapes).area / 1e6

    def remove_overlaps(self) -> Basin:
        """Return disjoint polygons with the same names and the same union.

        An overlap belongs to the smaller polygon, so a catchment that contains another is reduced to its
        incremental area. Raises StormGenError if nothing remains of a polygon.
        """
        polygons = np.array(self.shapes)
        areas = shapely.area(polygons)
        ranks = np.argsort(np.argsort(areas, kind="stable"))
        tree = shapely.STRtree(polygons)
        disjoint_polygons = []
        for index, polygon in enumerate(polygons):
            neighbours = tree.query(polygon, "intersects")
            smaller_indices = neighbours[ranks[neighbours] < ranks[index]]
            remainder = polygon.difference(shapely.union_all(polygons[smaller_indices]))
            remaining_fraction = remainder.area / areas[index]
            if remaining_fraction < _MIN_REMAINING_FRACTION:
                name = self.names[index] if self.names else f"number {index + 1}"
                raise StormGenError(
                    f"{self.label}: sub-basin {name} is entirely covered by other sub-basins, so its area "
                    "would count twice; remove its polygon."
                )
            disjoint_polygons.append(polygon if remaining_fraction > 1 - _MIN_OVERLAP_FRACTION else remainder)
        return replace(self, shapes=tuple(disjoint_polygons))
