"""The script that test_torchrun.py launches. Each rank writes its results to the directory in argv[1]."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import stormgen
from stormgen.cli import main
from stormgen.learning import training_loop

DIRECTORY = Path(sys.argv[1])
RANK = int(os.environ["RANK"])
UNLIMITED_S = 1e9


class RankDependentObjective:
    """Each rank has its own number of loss terms, its own speed, and its rank as the target bias."""

    def __init__(self, interrupt_step=None):
        self.interrupt_step = interrupt_step
        self.draws = []
        self.validation_count = 0

    def compute_losses(self, network, rng, step):
        if step == self.interrupt_step:
            raise KeyboardInterrupt
        self.draws.append(rng.random())
        time.sleep(0.002 * RANK)
        for _ in range(1 + RANK):
            inputs = torch.from_numpy(rng.standard_normal((64, 1), np.float32))
            yield (network(inputs) - 2 * inputs - RANK).square().mean() / (1 + RANK)

    def compute_validation_score(self, network):
        self.validation_count += 1


def fit_linear_model(objective, max_updates=120, time_budget_s=UNLIMITED_S, **options):
    """Return the fitted weight and bias, and the update count."""
    torch.manual_seed(RANK)
    network = torch.nn.Linear(1, 1)
    schedule = training_loop.TrainingSchedule(0.1, 0.001, 5, 0.0, 0.9, max_updates=max_updates)
    status = training_loop.fit_network(network, objective, schedule, time_budget_s=time_budget_s, **options)
    return [network.weight.item(), network.bias.item(), status.updates]


results = {}
results["time_limited"] = fit_linear_model(RankDependentObjective(), None, time_budget_s=0.3 + 100 * RANK)

objective = RankDependentObjective()
results["uninterrupted"] = fit_linear_model(objective)
results["draws"] = objective.draws
results["validation_count"] = objective.validation_count

checkpoint_path = DIRECTORY / f"{RANK}.resume"
training_loop.CHECKPOINT_INTERVAL_S = -1
with suppress(KeyboardInterrupt):
    fit_linear_model(RankDependentObjective(interrupt_step=9), checkpoint_path=checkpoint_path)
training_loop.CHECKPOINT_INTERVAL_S = UNLIMITED_S
try:
    fit_linear_model(RankDependentObjective(), checkpoint_path=checkpoint_path, cache_key="another run")
except stormgen.StormGenError as error:
    results["mismatch_error"] = str(error)
objective = RankDependentObjective()
results["resumed"] = fit_linear_model(objective, checkpoint_path=checkpoint_path)
results["resumed_draws"] = objective.draws

radar = stormgen.open_rain(DIRECTORY / "catalog" / "rain.nc")
downscaler = stormgen.train_downscaler(radar, DIRECTORY / f"downscaler{RANK}.safetensors", minutes=0.01)
parameters = [parameter.detach().flatten() for parameter in downscaler.diffusion.parameters()]
results["downscaler"] = torch.cat(parameters).numpy()
np.savez(DIRECTORY / f"{RANK}.npz", **results)

main(
    ["train", str(DIRECTORY / "catalog"), "--minutes", "0.01", "--out", str(DIRECTORY / "model.safetensors")]
)
