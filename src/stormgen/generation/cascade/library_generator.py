"""The base class of generators that are trained on both ordinary weather and large storms."""

from collections.abc import Sequence
from typing import Any

import torch

from stormgen.catalog import Catalog
from stormgen.generation.cascade.detail_network import compute_smoothness, sum_squared_differences
from stormgen.generation.cascade.storm_library import StormLibrary
from stormgen.generation.fast.climate_generator import ClimateGenerator
from stormgen.generation.training_data import RainBlock, select_continuous_blocks
from stormgen.rainfall import Grid

LATITUDE_MARGIN_DEGREES = 10
"""Within this distance of the training latitudes, storms follow the prevailing direction of training."""
NORTH_UP = (1.0, 0.0, 0.0, 1.0)
UNKNOWN_ORIENTATION = (0.0, 0.0, 0.0, 0.0)


class LibraryGenerator(ClimateGenerator):
    """A generator with a library of large storms as well as a climatology.

    `storm_library` is in its JSON form. `record_smoothness` is the texture of the continuous training rain,
    and `latitudes` are the least and the greatest latitude of the latest training catalogs.
    """

    def __init__(
        self,
        climatology: dict[str, Any] | None = None,
        analogs: Sequence[dict[str, Any]] = (),
        storm_library: dict[str, Any] | None = None,
        record_smoothness: float = 1.8,
        latitudes: Sequence[float] = (),
    ) -> None:
        super().__init__(climatology, analogs)
        self.storm_library = StormLibrary.from_json(storm_library) if storm_library else None
        self.record_smoothness = record_smoothness
        self.latitudes = list(latitudes)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {
            "storm_library": self.storm_library.to_json() if self.storm_library else None,
            "record_smoothness": self.record_smoothness,
            "latitudes": self.latitudes,
        }

    def fit_climate(
        self, catalogs: Sequence[Catalog], blocks: Sequence[RainBlock], time_budget_s: float
    ) -> None:
        """Fit the climatology, the smoothness and the latitudes, and add the large storms to the library."""
        super().fit_climate(catalogs, blocks, time_budget_s)
        difference_sums = sum(
            sum_squared_differences(torch.from_numpy(block.rain[::5]).float())
            for block in select_continuous_blocks(blocks)
        )
        self.record_smoothness = round(float(compute_smoothness(torch.as_tensor(difference_sums))), 3)
        grids = [Grid.from_rain(catalog.rain) for catalog in catalogs]
        latitudes = [round(grid.centre[1], 1) for grid in grids if not grid.is_unlocated]
        self.latitudes = [min(latitudes), max(latitudes)] if latitudes else []

        wet_blocks = select_wet_blocks(blocks)
        picked_blocks = [block for block in wet_blocks if block.is_selected]
        library = StormLibrary.from_records([block.rain for block in picked_blocks or wet_blocks])
        self.storm_library = library.merge(self.storm_library or library)

    def select_orientation(self, latitude: float) -> tuple[float, ...]:
        """Return the orientation that the networks are given for a grid at `latitude`, which may be NaN."""
        if not self.latitudes:
            return UNKNOWN_ORIENTATION
        min_latitude, max_latitude = self.latitudes
        is_near = min_latitude - LATITUDE_MARGIN_DEGREES <= latitude <= max_latitude + LATITUDE_MARGIN_DEGREES
        return NORTH_UP if is_near else UNKNOWN_ORIENTATION


def select_wet_blocks(blocks: Sequence[RainBlock]) -> list[RainBlock]:
    """Return the blocks that have any rain."""
    return [block for block in blocks if (block.rain > 0).any()]
