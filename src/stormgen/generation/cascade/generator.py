"""The `cascade` preset: hourly means, then the whole storm's coarse structure, then each hour's detail."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from stormgen.catalog import Catalog
from stormgen.generation.cascade.basin_storms import BasinStormSampler
from stormgen.generation.cascade.detail_network import DetailNetwork
from stormgen.generation.cascade.intensity_controls import meet_controls
from stormgen.generation.cascade.library_generator import LibraryGenerator, select_wet_blocks
from stormgen.generation.cascade.mean_sampler import MeanSampler
from stormgen.generation.cascade.objective import CascadeObjective
from stormgen.generation.cascade.renderer import Renderer
from stormgen.generation.cascade.storm_series import StormSeries
from stormgen.generation.cascade.structure_network import StructureNetwork
from stormgen.generation.cascade.variants import VariantSampler
from stormgen.generation.preset import GenerationRequest, Sampler
from stormgen.generation.training_data import RainBlock, load_blocks
from stormgen.learning.training_loop import TrainingSchedule


class CascadeGenerator(LibraryGenerator):
    """The generator of large storms. `statistics` are the settings of the base class."""

    name: ClassVar[str] = "cascade"
    draws_whole_storms = True
    schedule = TrainingSchedule(
        learning_rate=2e-3,
        final_learning_rate=5e-5,
        warmup_updates=100,
        weight_decay=0.1,
        ema_decay=0.997,
        muon=True,
    )

    def __init__(
        self,
        structure_widths: Sequence[int] = (32, 64, 96),
        history_widths: Sequence[int] = (48, 64, 96),
        detail_widths: Sequence[int] = (16, 48, 64),
        **statistics: Any,
    ) -> None:
        super().__init__(**statistics)
        self.structure_widths = list(structure_widths)
        self.history_widths = list(history_widths)
        self.detail_widths = list(detail_widths)
        self.structure_network = StructureNetwork(structure_widths, history_widths)
        self.detail_network = DetailNetwork(detail_widths)
        self.to(memory_format=torch.channels_last)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {
            "structure_widths": self.structure_widths,
            "history_widths": self.history_widths,
            "detail_widths": self.detail_widths,
        }

    def prepare_training(
        self,
        catalogs: Sequence[Catalog],
        blocks: Sequence[RainBlock],
        *,
        is_fine_tuning: bool,
        time_budget_s: float,
    ) -> CascadeObjective:
        self.fit_climate(catalogs, blocks, time_budget_s)
        validation_blocks = load_blocks(catalogs, "validation", time_budget_s)
        return CascadeObjective(
            [block.rain for block in select_wet_blocks(blocks)],
            [block.rain for block in select_wet_blocks(validation_blocks)],
            validation_batch_count=int(np.clip(time_budget_s / 400, 1, 16)),
        )

    @torch.inference_mode()
    def create_sampler(self, request: GenerationRequest) -> Sampler:
        assert self.climatology and self.storm_library, "An untrained generator has no climatology."
        renderer = Renderer(
            self.structure_network,
            self.detail_network,
            request.history,
            self.record_smoothness,
            self.select_orientation(request.latitude),
        )
        if request.parent is not None:
            draw_storm = VariantSampler(renderer, request.parent).draw_storm
        elif request.basin_target is not None:
            storm_series = StormSeries(self.storm_library, request.history, request.hours)
            draw_storm = BasinStormSampler(
                renderer, storm_series, self.storm_library, request.basin_target
            ).draw_storm
        else:
            mean_sampler = MeanSampler(self, self.storm_library, request)

            def draw_storm(rng: np.random.Generator) -> np.ndarray:
                means_mm = torch.tensor(mean_sampler.draw_means_mm(rng), dtype=torch.float32)
                return renderer.add_detail(renderer.structure.sample(means_mm.to(renderer.device), rng), rng)

        @torch.inference_mode()
        def sample_member(rng: np.random.Generator) -> np.ndarray:
            return meet_controls(draw_storm(rng), request.controls, rng)

        return sample_member
