"""The `fast` preset: draws a storm's hourly curves, then generates its fields one hour at a time."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from stormgen.catalog import Catalog
from stormgen.generation.fast.climate_generator import ClimateGenerator
from stormgen.generation.fast.field_sampler import FieldSampler
from stormgen.generation.fast.network import PatternNetwork
from stormgen.generation.fast.objective import FastObjective
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.fast.window_sampler import WindowSampler
from stormgen.generation.preset import GenerationRequest, Sampler
from stormgen.generation.training_data import RainBlock, load_blocks, select_continuous_blocks
from stormgen.learning.training_loop import TrainingSchedule


class FastGenerator(ClimateGenerator):
    """The generator of ordinary weather, and the default preset.

    `widths` are the network's channel counts, from fine to coarse. `log_resolution_ratio` is that of the
    record to reproduce; see `RainBlock`. A pruned network has `hidden_widths`; see `PatternNetwork`.
    """

    name: ClassVar[str] = "fast"
    schedule = TrainingSchedule(
        learning_rate=1e-3,
        final_learning_rate=3e-5,
        warmup_updates=100,
        weight_decay=0.1,
        ema_decay=0.999,
        muon=True,
    )

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 96, 128),
        log_resolution_ratio: float = 0.0,
        climatology: dict[str, Any] | None = None,
        analogs: Sequence[dict[str, Any]] = (),
        hidden_widths: Sequence[int] | None = None,
    ) -> None:
        super().__init__(climatology, analogs)
        self.widths = list(widths)
        self.log_resolution_ratio = log_resolution_ratio
        self.pattern_network = PatternNetwork(widths, hidden_widths)
        self.pattern_network.to(memory_format=torch.channels_last)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {
            "widths": self.widths,
            "hidden_widths": self.pattern_network.hidden_widths,
            "log_resolution_ratio": self.log_resolution_ratio,
        }

    def prepare_training(
        self,
        catalogs: Sequence[Catalog],
        blocks: Sequence[RainBlock],
        *,
        is_fine_tuning: bool,
        time_budget_s: float,
    ) -> FastObjective:
        self.fit_climate(catalogs, blocks, time_budget_s)
        self.log_resolution_ratio = select_continuous_blocks(blocks)[0].log_resolution_ratio
        training = WindowSampler(blocks)
        validation = WindowSampler(load_blocks(catalogs, "validation", time_budget_s))
        return FastObjective(training, validation, int(np.clip(time_budget_s / 60, 2, 32)))

    def create_sampler(self, request: GenerationRequest) -> Sampler:
        assert self.climatology, "An untrained generator has no climatology."
        series_sampler = SeriesSampler(self.climatology, request, self.analogs)
        return FieldSampler(self.pattern_network, series_sampler, request, self.log_resolution_ratio)
