"""The `paper-exact` preset's implementation of the generator interface."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from stormgen.catalog import Catalog
from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.errors import Parameter, StormGenError
from stormgen.generation.constraints import impose_controls, randomize_peak
from stormgen.generation.intensity_mapping import convert_to_depth_mm
from stormgen.generation.paper.exact.examples import ExampleSampler, compute_descriptor_vector
from stormgen.generation.paper.exact.objective import PaperObjective, TrainingBudget, draw_validation_cases
from stormgen.generation.paper.model import Conditioning, StormDiffusion
from stormgen.generation.paper.sizes import pop_sizes
from stormgen.generation.preset import GenerationRequest, Sampler, StormGenerator
from stormgen.generation.training_data import RainBlock
from stormgen.learning.device import select_device
from stormgen.learning.training_loop import TrainingSchedule
from stormgen.storms.descriptors import DESCRIPTORS, compute_hourly_curves

# Descriptor statistics use one example per second of the time budget, within these limits.
MIN_STATISTICS_EXAMPLES = 64
MAX_STATISTICS_EXAMPLES = 1024


class ExactGenerator(StormDiffusion, StormGenerator):
    """`settings` override `PAPER_SIZES`, and `guidance` is the scale of classifier-free guidance."""

    name: ClassVar[str] = "paper-exact"
    schedule = TrainingSchedule(
        learning_rate=5e-5,
        final_learning_rate=2.5e-6,
        warmup_updates=500,
        weight_decay=0.01,
        ema_decay=0.995,
        max_updates=12_000,
        validation_count=6,
        gradient_clip=1.0,
    )

    def __init__(self, guidance: float = 1.0, **settings: int) -> None:
        if not 0 <= guidance < np.inf:
            raise StormGenError(
                f"The paper's transformer cannot have guidance {guidance}; expected 0 or more."
            )
        sizes = pop_sizes(settings)
        super().__init__(**sizes, **settings)
        self.sizes = sizes
        self.guidance = guidance

    def get_settings(self) -> dict[str, Any]:
        return {**self.sizes, "guidance": self.guidance}

    def prepare_training(
        self,
        catalogs: Sequence[Catalog],
        blocks: Sequence[RainBlock],
        *,
        is_fine_tuning: bool,
        time_budget_s: float,
    ) -> PaperObjective:
        budget = TrainingBudget.from_time_budget(
            time_budget_s, self.schedule.validation_count, has_cuda=select_device().type == "cuda"
        )
        training = ExampleSampler(catalogs, "train", budget.side_cells)
        example_count = int(np.clip(time_budget_s, MIN_STATISTICS_EXAMPLES, MAX_STATISTICS_EXAMPLES))
        descriptors = _sample_complete_descriptors(training, example_count)
        if not descriptors:
            paths = ", ".join(str(catalog.path) for catalog in catalogs)
            raise StormGenError(
                f"{paths}: the training period has no usable episode over {HISTORY_HOURS} hours. "
                "Catalog a longer record, or exclude fewer storms."
            )
        # Trained weights depend on the standardization that they were trained with.
        if not is_fine_tuning:
            self.fit_descriptor_statistics(torch.from_numpy(np.stack(descriptors)))
        validation = ExampleSampler(catalogs, "validation", budget.side_cells)
        return PaperObjective(training, draw_validation_cases(validation, budget.validation_case_count))

    def create_sampler(self, request: GenerationRequest) -> Sampler:
        if request.extreme:
            raise StormGenError(
                t"The paper-exact preset has no extreme regime. "
                t"Use {Parameter('active_h')} and {Parameter('peak_mm_h')} instead."
            )
        requested = request.controls.requested
        reference = self.descriptor_mean  # Supplies the device and dtype.
        conditioning = Conditioning(
            history=reference.new_tensor(np.ascontiguousarray(request.history)),
            descriptors=reference.new_tensor([requested.get(name, np.nan) for name in DESCRIPTORS]),
            is_valid=reference.new_ones((request.hours, *request.history.shape[1:]), dtype=torch.bool),
        )
        draw_latent = self.create_latent_sampler(conditioning, self.guidance)

        def sample_member(rng: np.random.Generator) -> np.ndarray:
            latent = draw_latent(rng).cpu().contiguous()
            rain = convert_to_depth_mm(latent.relu())  # Equation S3.
            if not requested:
                return rain
            controls = randomize_peak(request.controls, request.hours, request.cell_count, rng)
            return impose_controls(latent.numpy(), compute_hourly_curves(rain), controls)

        return sample_member


def _sample_complete_descriptors(sampler: ExampleSampler, example_count: int) -> list[np.ndarray]:
    """Return the descriptors of a fixed draw of `example_count` examples, omitting those with gaps."""
    if not sampler.windows:
        return []
    rng = np.random.default_rng(0)
    vectors = [compute_descriptor_vector(sampler.draw_example(rng).future) for _ in range(example_count)]
    return [vector for vector in vectors if np.isfinite(vector).all()]
