import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from stormgen.satellite.model import PRESETS, Enhancer


@pytest.fixture
def make_untrained_model():
    """A factory of models with random weights, to test properties that must hold for any weights."""

    def make_model(task, preset="fast", cell_km=1.0, **settings):
        torch.manual_seed(0)
        diffusion = PRESETS[preset][task].create_untrained(task, **settings).eval()
        return Enhancer(diffusion, [{"cell_km": cell_km, "seconds": 0}])

    return make_model


@pytest.fixture
def make_moving_rain():
    """A factory of patchy depths (hours, y, x) in mm that evolve while moving east."""

    def make_depths(hour_count, shape, speed_cells_h=1, sigma_cells=2.0, seed=0):
        white_noise = np.random.default_rng(seed).standard_normal((hour_count, *shape))
        fields = gaussian_filter(white_noise, (1.5, sigma_cells, sigma_cells), mode="wrap")
        fields /= fields.std()
        fields = np.stack([np.roll(field, speed_cells_h * hour, 1) for hour, field in enumerate(fields)])
        return (2 * np.maximum(fields - 0.2, 0) ** 2).astype(np.float32)

    return make_depths
