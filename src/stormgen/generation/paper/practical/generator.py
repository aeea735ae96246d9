"""The `paper` preset's implementation of the generator interface."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from stormgen.catalog import Catalog
from stormgen.generation.cascade.intensity_controls import meet_controls
from stormgen.generation.cascade.library_generator import LibraryGenerator, select_wet_blocks
from stormgen.generation.cascade.mean_sampler import MeanSampler
from stormgen.generation.paper.practical.model import BatchConditioning, Continuations, PracticalDiffusion
from stormgen.generation.paper.practical.objective import PracticalObjective
from stormgen.generation.paper.sizes import pop_sizes
from stormgen.generation.preset import GenerationRequest, Sampler
from stormgen.generation.training_data import RainBlock, load_blocks
from stormgen.learning.diffusion import draw_noise
from stormgen.learning.training_loop import TrainingSchedule
from stormgen.storms.descriptors import DESCRIPTORS


class PracticalGenerator(LibraryGenerator):
    """The paper's diffusion transformer, in the practical recipe.

    `settings` are those of `PAPER_SIZES` and of the base class.
    """

    name: ClassVar[str] = "paper"
    stored_dtype = torch.float16
    schedule = TrainingSchedule(
        learning_rate=3e-3,
        final_learning_rate=1e-4,
        warmup_updates=100,
        weight_decay=0.05,
        ema_decay=0.995,
        muon=True,
        muon_linear=True,
    )

    def __init__(self, **settings: Any) -> None:
        sizes = pop_sizes(settings, guess_layers=1, evaluations=20)
        super().__init__(**settings)
        self.sizes = sizes
        self.diffusion = PracticalDiffusion(**self.sizes)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | self.sizes

    def prepare_training(
        self,
        catalogs: Sequence[Catalog],
        blocks: Sequence[RainBlock],
        *,
        is_fine_tuning: bool,
        time_budget_s: float,
    ) -> PracticalObjective:
        self.fit_climate(catalogs, blocks, time_budget_s)
        return PracticalObjective(
            select_wet_blocks(blocks),
            select_wet_blocks(load_blocks(catalogs, "validation", time_budget_s)),
            validation_batch_count=int(np.clip(time_budget_s / 20, 2, 32)),
        )

    def create_sampler(self, request: GenerationRequest) -> Sampler:
        assert self.storm_library, "An untrained generator has no storm library."
        mean_sampler = MeanSampler(self, self.storm_library, request)

        @torch.inference_mode()
        def sample_member(rng: np.random.Generator) -> np.ndarray:
            # The training windows favour heavy rain, so the networks do not know how often it falls.
            depth_mm = request.controls.depth_mm or float(mean_sampler.draw_means_mm(rng).sum())
            conditioning = self.build_conditioning(request, depth_mm)
            noise = draw_noise(rng, conditioning.is_valid)
            rain_mm = Continuations(self.diffusion, conditioning).sample_rain(noise)[0].cpu().numpy()
            if sampled_depth_mm := float(rain_mm.mean((1, 2)).sum()):
                rain_mm = rain_mm * (depth_mm / sampled_depth_mm)
            return meet_controls(rain_mm, request.controls, rng)

        return sample_member

    def build_conditioning(self, request: GenerationRequest, depth_mm: float) -> BatchConditioning:
        """Return `request`, with a depth of `depth_mm`, as a batch of one on the device."""
        descriptors = request.controls.requested | {"depth_mm": depth_mm}
        device = self.diffusion.device

        def to_batch(values: Any) -> torch.Tensor:
            return torch.from_numpy(np.array([values], np.float32)).to(device)

        return BatchConditioning(
            history_mm=to_batch(request.history),
            descriptors=to_batch([descriptors.get(name, np.nan) for name in DESCRIPTORS]),
            is_valid=torch.ones(
                1, request.hours, *request.history.shape[1:], dtype=torch.bool, device=device
            ),
            orientation=to_batch(self.select_orientation(request.latitude)),
            record_smoothness=to_batch(self.record_smoothness),
        )
