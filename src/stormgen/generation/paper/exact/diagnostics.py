"""The diagnostics by which Methods S4 selects a checkpoint. The paper does not give their formulas."""

import numpy as np

from stormgen.generation.paper.exact.examples import TrainingExample, compute_descriptor_vector
from stormgen.generation.paper.losses import SPAN_INDEX
from stormgen.generation.paper.model import Conditioning, StormDiffusion, decode_latent
from stormgen.generation.paper.network import PATCH_CELLS

MEMBER_COUNT = 2
# These offsets keep ratios finite in a dry case.
DIFFERENCE_OFFSET = 0.01
MEAN_OFFSET_MM = 0.05


def compute_diagnostics(
    model: StormDiffusion, case: TrainingExample, rng: np.random.Generator
) -> dict[str, float]:
    """Return four dimensionless errors (lower is better) for a case whose descriptors are all finite.

    Members are the network's raw samples, with no controls imposed afterwards.
    """
    conditioning, _ = case.to_tensors(model.device)

    def draw_members(inputs: Conditioning) -> np.ndarray:
        draw_latent = model.create_latent_sampler(inputs)
        rain = np.stack([decode_latent(draw_latent(rng)).cpu().numpy() for _ in range(MEMBER_COUNT)])
        return np.where(np.isfinite(case.future), rain, np.nan)

    controlled_members = draw_members(conditioning)
    uncontrolled_members = draw_members(conditioning.mask_descriptors())
    expected = conditioning.descriptors
    actual = expected.new_tensor(np.stack([compute_descriptor_vector(rain) for rain in controlled_members]))
    descriptor_errors = model.standardize_descriptors(actual) - model.standardize_descriptors(expected)
    span_errors_h = actual[:, SPAN_INDEX] - expected[SPAN_INDEX]
    artifact_scores = [compute_artifact_score(rain, case.future) for rain in controlled_members]
    crps_mm = compute_empirical_crps(uncontrolled_members, case.future)
    return {
        "descriptor": float(descriptor_errors.abs().mean()),
        "endpoint": float(span_errors_h.abs().mean()) / len(case.future),
        "artifact": float(np.mean(artifact_scores)),
        "crps": crps_mm / (float(np.nanmean(case.future)) + MEAN_OFFSET_MM),
    }


def compute_empirical_crps(members: np.ndarray, observed: np.ndarray) -> float:
    """Return the CRPS (equation S13) of `members` (member, ...), averaged over the observed entries."""
    pair_differences = members[:, None] - members
    spread = np.abs(pair_differences).mean((0, 1))
    return float(np.nanmean(np.abs(members - observed).mean(0) - spread / 2))


def compute_artifact_score(member: np.ndarray, observed: np.ndarray) -> float:
    """Sum the absolute log ratios of two storms' (time, y, x; mm) roughness and patch-edge seams."""
    texture_ratios = _measure_texture(member) / _measure_texture(observed)
    log_ratios = np.log(texture_ratios)
    return float(np.abs(log_ratios).sum())


def _measure_texture(rain: np.ndarray) -> np.ndarray:
    """Return the mean difference in sqrt(rain) between neighbors, and its ratio at patch edges to that."""
    differences = [np.abs(np.diff(np.sqrt(rain), axis=axis)).swapaxes(0, axis) for axis in (1, 2)]
    edge_differences = [values[PATCH_CELLS - 1 :: PATCH_CELLS] for values in differences]
    roughness = _average_differences(differences)
    return np.array([roughness, _average_differences(edge_differences) / roughness])


def _average_differences(differences: list[np.ndarray]) -> float:
    finite_values = np.concatenate([values[np.isfinite(values)] for values in differences])
    return float(finite_values.sum()) / max(finite_values.size, 1) + DIFFERENCE_OFFSET
