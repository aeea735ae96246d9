"""The base class of generators that draw a storm's hourly curves from a fitted climatology."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stormgen.catalog import Catalog
from stormgen.errors import StormGenError
from stormgen.generation.fast.analogs import MIN_RECORD_HOURS, AnalogLibrary
from stormgen.generation.fast.climatology import Climatology
from stormgen.generation.fast.climatology_fit import build_analog_libraries, fit_climatology
from stormgen.generation.preset import StormGenerator
from stormgen.generation.training_data import RainBlock, select_continuous_blocks
from stormgen.storms.descriptors import is_wet

# In fine-tuning, the parent model's climatology has the weight of this many hours of the user's record.
PRIOR_WEIGHT_HOURS = 500


class ClimateGenerator(StormGenerator):
    """`climatology` and `analogs` are in their JSON form. Only a model of a long record has analogs."""

    def __init__(self, climatology: dict[str, Any] | None, analogs: Sequence[dict[str, Any]]) -> None:
        super().__init__()
        self.climatology = Climatology.from_json(climatology) if climatology else None
        self.analogs = tuple(map(AnalogLibrary.from_json, analogs))

    def get_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"climatology": self.climatology.to_json() if self.climatology else None}
        if self.analogs:
            settings["analogs"] = [library.to_json() for library in self.analogs]
        return settings

    def fit_climate(
        self, catalogs: Sequence[Catalog], blocks: Sequence[RainBlock], time_budget_s: float
    ) -> None:
        """Fit the climatology, blended with the existing one if there is one, and replace the analogs."""
        if not any(is_wet(block.rain).any() for block in blocks):
            raise StormGenError(
                "The training period has no rain left in use. Check episodes.csv and the splits."
            )
        continuous_catalogs = [catalog for catalog in catalogs if not catalog.selected]
        record_hours = sum(
            stop - start for catalog in continuous_catalogs for start, stop in catalog.runs("train")
        )
        if record_hours == 0 and self.climatology is not None:
            return  # Selected storms alone never replace an existing climatology.

        blocks = select_continuous_blocks(blocks)
        fitted = fit_climatology(blocks, sample_hours=np.clip(300 * time_budget_s, 1e4, 3e5))
        if self.climatology is None:
            self.climatology = fitted
        else:
            weight = record_hours / (record_hours + PRIOR_WEIGHT_HOURS)
            self.climatology = self.climatology.blend_with(fitted, weight)
        loaded_hours = sum(len(block.rain) for block in blocks)
        is_long_record = min(record_hours, loaded_hours) >= MIN_RECORD_HOURS
        self.analogs = build_analog_libraries(blocks) if is_long_record else ()
