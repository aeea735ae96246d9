"""The training loop, on a regression problem with a known solution."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from stormgen import StormGenError
from stormgen.learning.muon import orthogonalize_matrices
from stormgen.learning.training_loop import TrainingSchedule, fit_network
from stormgen.runtime.checkpoints import open_checkpoint_store

SCHEDULE = TrainingSchedule(
    learning_rate=0.1,
    final_learning_rate=0.001,
    warmup_updates=5,
    weight_decay=0.0,
    ema_decay=0.9,
    max_updates=300,
    validation_count=3,
)
UNLIMITED_S = 1e9


class RegressionObjective:
    """Fits a convolution that multiplies its input by `gain`. Validation returns `scores` in order."""

    def __init__(self, scores=(), gain=2.0):
        self.scores = iter(scores)
        self.gain = gain
        self.validated_weights = []

    def compute_losses(self, network, rng, step):
        inputs = torch.from_numpy(rng.standard_normal((16, 2, 1, 1), np.float32))
        yield (network(inputs) - self.gain * inputs).square().mean()

    def compute_validation_score(self, network):
        self.validated_weights.append(network.weight.detach().clone())
        return next(self.scores, None)


def create_network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Conv2d(2, 2, 1)


@pytest.mark.parametrize("muon", [False, True])
def test_training_converges_to_the_known_solution(muon):
    network = create_network()
    fit_network(network, RegressionObjective(), replace(SCHEDULE, muon=muon), time_budget_s=UNLIMITED_S)
    np.testing.assert_allclose(network.weight.detach().squeeze(), 2 * np.eye(2), atol=0.02)


def test_weights_with_the_best_validation_score_are_selected():
    network = create_network()
    objective = RegressionObjective([3.0, 1.0, 2.0])
    status = fit_network(network, objective, replace(SCHEDULE, max_updates=30), time_budget_s=UNLIMITED_S)
    assert status.selected_update == 20
    assert torch.equal(network.weight, objective.validated_weights[1])


@pytest.mark.parametrize("muon", [False, True])
def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch, muon):
    monkeypatch.setattr("stormgen.learning.training_loop.CHECKPOINT_INTERVAL_S", -1)
    options = {"schedule": replace(SCHEDULE, muon=muon, max_updates=20), "time_budget_s": UNLIMITED_S}
    path = tmp_path / "run"

    def interrupt_at_update_9(done, total, note):
        if note.startswith("update 9,"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_network(
            create_network(),
            RegressionObjective(),
            **options,
            checkpoint_path=path,
            progress=interrupt_at_update_9,
        )
    resumed = create_network(seed=1)
    fit_network(resumed, RegressionObjective(), **options, checkpoint_path=path)
    uninterrupted = create_network()
    fit_network(uninterrupted, RegressionObjective(), **options)
    assert torch.equal(resumed.weight, uninterrupted.weight)


def test_damaged_checkpoint_is_refused(tmp_path):
    path = tmp_path / "run"
    with open_checkpoint_store(path, "key", delete_on_success=False) as store:
        store.save_state("training", [b"{}", b"truncated", b""])
    with pytest.raises(StormGenError, match="is damaged"):
        fit_network(
            create_network(),
            RegressionObjective(),
            SCHEDULE,
            time_budget_s=UNLIMITED_S,
            checkpoint_path=path,
            cache_key="key",
        )


def test_time_budget_ends_the_run(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr("stormgen.learning.training_loop.time", clock)

    def advance_clock(done, total, note):
        clock.now_s += 1

    schedule = replace(SCHEDULE, max_updates=None)
    status = fit_network(
        create_network(), RegressionObjective(), schedule, time_budget_s=40, progress=advance_clock
    )
    assert status.updates == 40


def test_divergence_is_reported():
    with pytest.raises(StormGenError, match="diverged"):
        fit_network(create_network(), RegressionObjective(gain=np.nan), SCHEDULE, time_budget_s=UNLIMITED_S)


def test_orthogonalized_singular_values_are_near_one():
    matrix = torch.from_numpy(np.random.default_rng(0).standard_normal((30, 8)) * np.geomspace(1, 30, 8))
    assert torch.linalg.svdvals(orthogonalize_matrices(matrix[None])).sub(1).abs().max() < 0.35
