"""Print members and training updates a second for each shipped generator, on the selected device.

Members have 24 wet hours of 128×128 cells, and are measured but not written. The rain is synthetic.

Usage: python benchmarks/gpu.py [SECONDS_PER_MEASUREMENT]
"""

import copy
import sys
import time
from contextlib import suppress

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from stormgen.generation.cascade.objective import CascadeObjective
from stormgen.generation.controls import Controls
from stormgen.generation.fast.objective import FastObjective
from stormgen.generation.fast.window_sampler import WindowSampler
from stormgen.generation.members import generate_members
from stormgen.generation.model import load_model
from stormgen.generation.paper.practical.objective import PracticalObjective
from stormgen.generation.preset import GenerationRequest, StormGenerator
from stormgen.generation.training_data import RainBlock
from stormgen.learning.device import select_device, select_precision
from stormgen.learning.model_file import SHIPPED_MODEL_DIRECTORY
from stormgen.learning.training_loop import TrainingObjective, fit_network

PRESETS = ("fast", "cascade", "paper")


def simulate_rain() -> np.ndarray:
    """Return wet hours (time, y, x) in mm, on a grid larger than any training window."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((72, 144, 144)), (1, 4, 4))
    return (3 * (noise / noise.std()).clip(0) ** 2).astype(np.float16)


def create_objective(preset: str, rain: np.ndarray) -> TrainingObjective:
    if preset == "fast":
        windows = WindowSampler([RainBlock(rain)])
        return FastObjective(windows, windows, validation_batch_count=1)
    if preset == "cascade":
        return CascadeObjective([rain], [rain], validation_batch_count=1)
    blocks = [RainBlock(rain), RainBlock(rain, is_selected=True)]
    return PracticalObjective(blocks, blocks, validation_batch_count=1)


def measure_member_rate(generator: StormGenerator, rain: np.ndarray, duration_s: float) -> float:
    """Return members a second, from the first ensemble, doubling in size, that takes half of `duration_s`."""
    request = GenerationRequest(rain[:6, :128, :128].astype(np.float32), 24, Controls(depth_mm=24))
    list(generate_members(generator, request, 0, [0]))  # Warm-up.
    member_count = 1
    while True:
        member_count *= 2
        start_time = time.perf_counter()
        for _ in generate_members(generator, request, 0, range(member_count)):
            pass
        elapsed_s = time.perf_counter() - start_time
        if elapsed_s > duration_s / 2:
            return member_count / elapsed_s


def measure_update_rate(generator: StormGenerator, rain: np.ndarray, duration_s: float) -> float:
    """Return updates a second in the second half of a training run, which excludes the warm-up."""
    end_times: list[float] = []

    def record_update(*_: object) -> None:
        end_times.append(time.perf_counter())
        if len(end_times) > 2 and end_times[-1] - end_times[0] > 2 * duration_s:
            raise TimeoutError  # Ends the run before any validation.

    objective = create_objective(generator.name, rain)
    network = copy.deepcopy(generator).train()
    with suppress(TimeoutError):
        fit_network(network, objective, generator.schedule, time_budget_s=1e6, progress=record_update)
    return float(1 / np.diff(end_times[len(end_times) // 2 :]).mean())


def main(duration_s: float) -> None:
    device = select_device()
    device_name = torch.cuda.get_device_name() if device.type == "cuda" else device.type
    print(f"{device_name}, {select_precision(device)}, {torch.get_num_threads()} CPU threads")
    rain = simulate_rain()
    for preset in PRESETS:
        model_path = SHIPPED_MODEL_DIRECTORY / f"{preset}.safetensors"
        if model_path.exists():
            generator = load_model(model_path).copy_generator_to_device()
            member_rate = measure_member_rate(generator, rain, duration_s)
            update_rate = measure_update_rate(generator, rain, duration_s)
            print(f"{preset}: {member_rate:.3g} members a second, {update_rate:.3g} updates a second")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 8.0)
