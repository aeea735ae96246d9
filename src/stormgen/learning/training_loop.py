"""The training loop: a time budget, weight averaging, selection by validation score, and resumption."""

import copy
import json
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from stormgen.errors import Parameter, StormGenError
from stormgen.learning.distributed import ProcessGroup
from stormgen.learning.muon import Muon
from stormgen.runtime import Progress
from stormgen.runtime.checkpoints import CheckpointStore, open_checkpoint_store

CHECKPOINT_INTERVAL_S = 20.0
UPDATES_PER_ALLOWED_SKIP = 500
_CHECKPOINT_STATE_NAME = "training"


class TrainingObjective(Protocol):
    """The losses that a network is trained on, and its validation score."""

    def compute_losses(self, network: Any, rng: np.random.Generator, step: int) -> Iterable[Tensor]:
        """Yield the loss terms of one update. Gradients accumulate, and each graph is freed in turn."""

    def compute_validation_score(self, network: Any) -> float | None:
        """Return a deterministic score on held-out rain (lower is better), or None without such rain."""


@dataclass(frozen=True)
class TrainingSchedule:
    """Linear warm-up, then cosine decay over `max_updates` or the time budget, whichever ends first."""

    learning_rate: float
    final_learning_rate: float
    warmup_updates: int
    weight_decay: float
    ema_decay: float
    max_updates: int | None = None
    validation_count: int = 6
    gradient_clip: float = 1.0
    muon: bool = False  # Applies to convolution kernels; all other parameters use AdamW.
    muon_linear: bool = False  # Extends `muon` to the weights of linear layers.

    def compute_learning_rate(self, update_index: int, fraction_done: float) -> float:
        # If the budget is too short for `warmup_updates`, the warm-up takes a tenth of the budget.
        warmup_factor = min(1.0, max((update_index + 1) / self.warmup_updates, 10 * fraction_done))
        decay_factor = (1 + math.cos(math.pi * fraction_done)) / 2
        decay_range = self.learning_rate - self.final_learning_rate
        return warmup_factor * (self.final_learning_rate + decay_range * decay_factor)


@dataclass
class TrainingStatus:
    """The progress of a run. The field names are keys of the training records in model files.

    `scores` pairs an update count with the validation score of the averaged weights, `validation_seconds`
    is the duration of the latest validation, and `stages` counts the validation intervals completed.
    """

    updates: int = 0
    skipped_updates: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    stages: int = 0
    scores: list[tuple[int, float]] = field(default_factory=list)
    selected_update: int = 0


class _TrainingState:
    """All state that training modifies, which is what a checkpoint must hold."""

    def __init__(self, network: nn.Module, schedule: TrainingSchedule, processes: ProcessGroup) -> None:
        self.schedule = schedule
        self.processes = processes
        self.status = TrainingStatus()
        self.average_gradients = processes.create_gradient_averager(network)
        self.networks = nn.ModuleDict(
            {"current": network, "average": copy.deepcopy(network), "best": copy.deepcopy(network)}
        )
        self.optimizers = _create_optimizers(network, schedule)

    def apply_update(self, objective: TrainingObjective, seed: int, fraction_done: float) -> float:
        """Take one optimizer step and return its loss, or zero if the step was skipped."""
        network = self.networks["current"]
        update_index = self.status.updates
        # Seeding from the update index gives a resumed run the same draws as an uninterrupted one.
        entropy = [seed, update_index]
        if not self.processes.is_leader:
            entropy.append(self.processes.rank)

        network.zero_grad()
        losses = []
        for loss in objective.compute_losses(network, np.random.default_rng(entropy), update_index):
            loss.backward()
            losses.append(loss.detach())
        self.average_gradients()
        gradient_norm = nn.utils.clip_grad_norm_(network.parameters(), self.schedule.gradient_clip)
        self.status.updates += 1
        if not gradient_norm.isfinite():
            self._record_skipped_update(update_index)
            return 0.0

        # Reading a loss waits for the device, which the test of the norm has just done anyway.
        total_loss = sum(loss.item() for loss in losses)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self.schedule.compute_learning_rate(update_index, fraction_done)
            optimizer.step()
        self._update_moving_average(update_index)
        return total_loss

    def select_best_weights(self, objective: TrainingObjective) -> None:
        """Retain the averaged weights if their score is the best so far, or if there is no score."""
        start_time = time.monotonic()
        average = self.networks["average"]
        with torch.no_grad():
            score = self.processes.call_on_leader(lambda: objective.compute_validation_score(average.eval()))
        if score is None or all(score <= previous_score for _, previous_score in self.status.scores):
            self.networks["best"].load_state_dict(average.state_dict())
            self.status.selected_update = self.status.updates
        if score is not None:
            self.status.scores.append((self.status.updates, score))
        self.status.validation_seconds = self.processes.call_on_leader(lambda: time.monotonic() - start_time)

    def serialize_checkpoint(self) -> list[bytes]:
        """Return the status as JSON, the networks, and then the state of each optimizer."""
        tensor_groups = [self.networks.state_dict()]
        for optimizer in self.optimizers:
            tensor_groups.append(
                {
                    f"{parameter_index}.{name}": tensor
                    for parameter_index, state in optimizer.state_dict()["state"].items()
                    for name, tensor in state.items()
                }
            )
        parts = [json.dumps(asdict(self.status)).encode()]
        for tensors in tensor_groups:
            parts.append(safetensors.torch.save({key: t.cpu().contiguous() for key, t in tensors.items()}))
        return parts

    def restore_checkpoint(self, parts: list[bytes]) -> None:
        """Restore the state from the result of `serialize_checkpoint`."""
        status_part, network_part, *optimizer_parts = parts
        self.status = TrainingStatus(**json.loads(status_part))
        self.networks.load_state_dict(safetensors.torch.load(network_part))
        for optimizer, part in zip(self.optimizers, optimizer_parts, strict=True):
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in safetensors.torch.load(part).items():
                parameter_index, name = key.split(".")
                state.setdefault(int(parameter_index), {})[name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

    def _record_skipped_update(self, update_index: int) -> None:
        """Tolerate a rare non-finite gradient, so that one batch cannot end a long run."""
        self.status.skipped_updates += 1
        if self.status.skipped_updates > update_index / UPDATES_PER_ALLOWED_SKIP:
            raise StormGenError(
                t"Training diverged at update {update_index}. Check the record with `stormgen info`, "
                t"or try another {Parameter('seed')}."
            )

    @torch.no_grad()
    def _update_moving_average(self, update_index: int) -> None:
        # The decay starts low, so that the average of a short run is not dominated by the initial weights.
        decay = min(self.schedule.ema_decay, (1 + update_index) / (10 + update_index))
        averages, currents = (list(self.networks[name].parameters()) for name in ("average", "current"))
        get_ema_multi_avg_fn(decay)(averages, currents, None)


def fit_network(
    network: nn.Module,
    objective: TrainingObjective,
    schedule: TrainingSchedule,
    *,
    time_budget_s: float,
    seed: int = 0,
    checkpoint_path: Path | None = None,
    cache_key: str = "",
    progress: Progress | None = None,
) -> TrainingStatus:
    """Train `network` in place for `time_budget_s`, validation included, and load its best averaged weights.

    At least one update is made. If `checkpoint_path` holds a checkpoint with the same `cache_key`, the run
    resumes with its remaining time. The caller deletes the checkpoint after saving the model.

    Under `torchrun` each rank draws its own examples and the gradients are averaged. Every decision uses
    the leader's clock, so all ranks end with the same weights and status.
    """
    processes = ProcessGroup()
    state = _TrainingState(network, schedule, processes)
    leader_budget_s = processes.call_on_leader(lambda: time_budget_s)
    with ExitStack() as stack:
        store: CheckpointStore | None = None  # Only the leader opens the file.

        def read_checkpoint() -> list[bytes]:
            nonlocal store
            if checkpoint_path is None:
                return []
            store = stack.enter_context(
                open_checkpoint_store(checkpoint_path, cache_key, delete_on_success=False)
            )
            return store.load_state(_CHECKPOINT_STATE_NAME)

        if checkpoint_parts := processes.call_on_leader(read_checkpoint):
            try:
                state.restore_checkpoint(checkpoint_parts)
            except (safetensors.SafetensorError, RuntimeError, TypeError, ValueError) as error:
                raise StormGenError(f"{checkpoint_path} is damaged. Delete it to start again.") from error
        _run_updates(state, objective, leader_budget_s, seed, store, progress)
    network.load_state_dict(state.networks["best"].state_dict())
    return state.status


def _run_updates(
    state: _TrainingState,
    objective: TrainingObjective,
    time_budget_s: float,
    seed: int,
    store: CheckpointStore | None,
    progress: Progress | None,
) -> None:
    """Update, validate and save checkpoints until the time budget or `max_updates` is reached."""
    status = state.status
    schedule = state.schedule
    last_checkpoint_time = time.monotonic()
    start_time = last_checkpoint_time - status.seconds
    checkpoint_interval_s = min(CHECKPOINT_INTERVAL_S, time_budget_s / 5)
    smoothed_loss = math.nan

    def measure_elapsed_s() -> float:
        return state.processes.call_on_leader(lambda: time.monotonic() - start_time)

    while True:
        status.seconds = measure_elapsed_s()
        # The time of the final validation is reserved in advance.
        time_fraction = (status.seconds + status.validation_seconds) / max(time_budget_s, 1e-9)
        update_fraction = status.updates / (schedule.max_updates or math.inf)
        fraction_done = min(1.0, max(time_fraction, update_fraction))
        if fraction_done == 1 and status.updates > 0:
            break

        # Validation may take at most a tenth of the budget, apart from the first and the last one.
        is_validation_affordable = status.validation_seconds * schedule.validation_count < time_budget_s / 10
        stage = int(fraction_done * schedule.validation_count)
        if stage > status.stages and status.updates > 0 and is_validation_affordable:
            status.stages = stage
            state.select_best_weights(objective)
            continue

        loss = state.apply_update(objective, seed, fraction_done)
        smoothed_loss = loss if math.isnan(smoothed_loss) else 0.98 * smoothed_loss + 0.02 * loss
        if store is not None and time.monotonic() - last_checkpoint_time > checkpoint_interval_s:
            store.save_state(_CHECKPOINT_STATE_NAME, state.serialize_checkpoint())
            last_checkpoint_time = time.monotonic()
        if progress and state.processes.is_leader:
            progress(fraction_done * time_budget_s, time_budget_s, _format_progress(status, smoothed_loss))

    state.select_best_weights(objective)
    status.seconds = measure_elapsed_s()


def _create_optimizers(network: nn.Module, schedule: TrainingSchedule) -> list[torch.optim.Optimizer]:
    muon_parameters: list[Tensor] = []
    adamw_parameters: list[Tensor] = []
    for parameter in network.parameters():
        if schedule.muon and (parameter.ndim >= 4 or (schedule.muon_linear and parameter.ndim == 2)):
            muon_parameters.append(parameter)
        else:
            adamw_parameters.append(parameter)
    adamw = torch.optim.AdamW(adamw_parameters, weight_decay=schedule.weight_decay)
    return [adamw, Muon(muon_parameters, schedule.weight_decay)] if muon_parameters else [adamw]


def _format_progress(status: TrainingStatus, loss: float) -> str:
    text = f"update {status.updates}, loss {loss:.4f}"
    if status.scores:
        _, latest_score = status.scores[-1]
        text += f", validation {latest_score:.4f}"
    return text
