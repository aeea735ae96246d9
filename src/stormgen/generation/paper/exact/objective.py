"""The training objective of Methods S4, with a crop size and validation size scaled to the time budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.paper.exact.diagnostics import compute_diagnostics
from stormgen.generation.paper.exact.examples import (
    ExampleSampler,
    TrainingExample,
    compute_descriptor_vector,
)
from stormgen.generation.paper.losses import compute_control_loss, compute_endpoint_loss, compute_spatial_loss
from stormgen.generation.paper.model import Conditioning, StormDiffusion, encode_rain
from stormgen.learning.diffusion import (
    compute_cosine_sigma,
    compute_cosine_weight,
    compute_masked_mean,
    draw_noise,
    sample_euler,
)
from stormgen.storms.descriptors import DESCRIPTORS

MICROBATCH_COUNT = 4
SPATIAL_WEIGHT = 0.1
CONTROL_WEIGHT = 0.25
ENDPOINT_WEIGHT = 1.0
RAMP_UPDATES = 1000
SAMPLE_LOSS_INTERVAL = 4  # In updates.
GRADIENT_STEPS = 4

# The paper does not give the dropout probabilities of the conditioning.
MASK_ALL_DESCRIPTORS_PROBABILITY = 0.2
MASK_EACH_DESCRIPTOR_PROBABILITY = 0.3
SHORTEN_HISTORY_PROBABILITY = 0.2

CROP_SIDES_CELLS = (32, 64, 128)
TARGET_UPDATE_COUNT = 2000
MAX_VALIDATION_CASES = 16
VALIDATION_LENGTH_H = 24
# Nominal costs of the paper's network on 128×128 cells and two cores. Measured costs would give a resumed
# run a different budget.
UPDATE_COST_S = 32.0
VALIDATION_CASE_COST_S = 64.0
CUDA_SPEEDUP = 25.0


@dataclass(frozen=True)
class TrainingBudget:
    """The side of a training crop, and the number of validation cases."""

    side_cells: int
    validation_case_count: int

    @classmethod
    def from_time_budget(cls, time_budget_s: float, validation_count: int, *, has_cuda: bool) -> Self:
        """Select the largest crop that allows TARGET_UPDATE_COUNT updates, and cases for 5% of the time."""
        cpu_budget_s = time_budget_s * CUDA_SPEEDUP if has_cuda else time_budget_s
        relative_costs = {side: (side / CROP_SIDES_CELLS[-1]) ** 2 for side in CROP_SIDES_CELLS}
        affordable_sides = [
            side
            for side, relative_cost in relative_costs.items()
            if TARGET_UPDATE_COUNT * UPDATE_COST_S * relative_cost <= cpu_budget_s
        ]
        side_cells = max(affordable_sides, default=CROP_SIDES_CELLS[0])
        # The training loop allows validation 10% of the time, so a machine half as fast skips none.
        case_cost_s = validation_count * VALIDATION_CASE_COST_S * relative_costs[side_cells]
        return cls(side_cells, int(np.clip(0.05 * cpu_budget_s / case_cost_s, 1, MAX_VALIDATION_CASES)))


class PaperObjective:
    """Trains on random examples, and validates on the diagnostics of fixed cases."""

    def __init__(self, training: ExampleSampler, validation_cases: Sequence[TrainingExample]) -> None:
        self.training = training
        self.validation_cases = validation_cases

    def compute_losses(
        self, network: StormDiffusion, rng: np.random.Generator, step: int
    ) -> Iterator[Tensor]:
        """Yield each microbatch's denoising loss and, in every fourth update, the loss of a full sample."""
        update_number = step + 1
        for _ in range(MICROBATCH_COUNT):
            conditioning, future = self.training.draw_example(rng).to_tensors(network.device)
            conditioning = _apply_conditioning_dropout(conditioning, rng)
            is_valid = conditioning.is_valid
            clean = encode_rain(future).nan_to_num()
            first_guess = network.predict_first_guess(conditioning)
            # The first guess is trained on its own error only, so that it remains the expected continuation.
            denoise = network.create_denoiser(conditioning, first_guess.detach())

            sigma = compute_cosine_sigma(rng.random())
            predicted = denoise(clean + sigma * draw_noise(rng, clean), sigma)
            yield (
                compute_cosine_weight(sigma) * compute_masked_mean((predicted - clean).square(), is_valid)
                + SPATIAL_WEIGHT * compute_spatial_loss(predicted, clean, is_valid)
                + compute_masked_mean((first_guess - clean).square(), is_valid)
            ) / MICROBATCH_COUNT

            # A one-step prediction is a conditional mean and correctly lacks peaks, so the descriptor losses
            # apply only to full samples.
            if update_number % SAMPLE_LOSS_INTERVAL == 0 and conditioning.descriptors.isfinite().any():
                latent = sample_euler(denoise, draw_noise(rng, clean), network.sigmas, GRADIENT_STEPS)
                control_loss = CONTROL_WEIGHT * compute_control_loss(network, latent, conditioning)
                endpoint_loss = ENDPOINT_WEIGHT * compute_endpoint_loss(latent, conditioning)
                ramp = min(update_number / RAMP_UPDATES, 1)
                yield ramp * (control_loss + endpoint_loss) / MICROBATCH_COUNT

    def compute_validation_score(self, network: StormDiffusion) -> float | None:
        """Return the sum of the four diagnostics, averaged over the cases, with a fixed seed."""
        rng = np.random.default_rng(0)
        scores = [sum(compute_diagnostics(network, case, rng).values()) for case in self.validation_cases]
        return float(np.mean(scores)) if scores else None


def draw_validation_cases(sampler: ExampleSampler, case_count: int) -> list[TrainingExample]:
    """Return a fixed draw of cases. Each has the wettest history of four, since a small crop is often dry."""
    if not sampler.windows:
        return []
    rng = np.random.default_rng(0)
    cases = []
    for _ in range(case_count):
        candidates = [sampler.draw_example(rng, [VALIDATION_LENGTH_H]) for _ in range(4)]
        complete = [case for case in candidates if np.isfinite(compute_descriptor_vector(case.future)).all()]
        if complete:
            cases.append(max(complete, key=lambda case: np.nansum(case.history)))
    return cases


def _apply_conditioning_dropout(conditioning: Conditioning, rng: np.random.Generator) -> Conditioning:
    history = conditioning.history.clone()
    if rng.random() < SHORTEN_HISTORY_PROBABILITY:
        history[: rng.integers(1, HISTORY_HOURS + 1)] = np.nan
    is_masked = rng.random(len(DESCRIPTORS)) < MASK_EACH_DESCRIPTOR_PROBABILITY
    if rng.random() < MASK_ALL_DESCRIPTORS_PROBABILITY:
        is_masked[:] = True
    return replace(conditioning, history=history).mask_descriptors(is_masked)
