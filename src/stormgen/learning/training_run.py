"""One run of a training command, from validation of its arguments to the training record in the model."""

import math
import time
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.learning.distributed import ProcessGroup
from stormgen.learning.migration import FORMAT_VERSION
from stormgen.learning.training_loop import TrainingObjective, TrainingSchedule, fit_network
from stormgen.runtime import Progress
from stormgen.runtime.atomic_write import PathLike, check_output
from stormgen.runtime.cache_key import compute_cache_key
from stormgen.runtime.checkpoints import get_checkpoint_path
from stormgen.storms.sets import check_storm_request

# Fine-tuning uses this fraction of the preset's learning rate, which limits forgetting.
FINE_TUNING_RATE_FACTOR = 0.25


class SavableModel(Protocol):
    def save(self, path: Path) -> None: ...


def select_preset(requested: str | None, inherited: str | None, presets: Collection[str]) -> str:
    """Return the `requested` preset, else the one `inherited` from the model to adapt, else "fast"."""
    preset = (requested or inherited or "fast").lower()
    if preset not in presets:
        raise StormGenError(t"{Parameter('preset')} is {preset!r}; expected one of {', '.join(presets)}.")
    if inherited and preset != inherited:
        raise StormGenError(
            t"The model to adapt has preset {inherited}, not {preset}. Omit {Parameter('preset')}."
        )
    return preset


class TrainingRun:
    """A training run. Create it before loading data: it validates the arguments and starts the time budget.

    `inputs` are the paths that `out` must not replace.
    """

    def __init__(self, out: PathLike | None, minutes: float, seed: int, inputs: Iterable[PathLike]) -> None:
        self.start_time = time.monotonic()
        if not 0 < minutes < math.inf:
            raise StormGenError(t"{Parameter('minutes')} is {minutes:g}; expected a number above zero.")
        check_storm_request(1, 1, seed)
        self.minutes = minutes
        self.seed = seed
        self.output_path = None if out is None else Path(out)
        if self.output_path is not None:
            if self.output_path.suffix != ".safetensors":
                raise StormGenError(
                    t"{out}: a model is a safetensors file. End {Parameter('out')} with .safetensors."
                )
            check_output(self.output_path, inputs)
        self.processes = ProcessGroup()

    @property
    def name(self) -> str:
        """The name of the trained model."""
        return "unsaved" if self.output_path is None else self.output_path.name

    def train_network(
        self,
        network: nn.Module,
        objective: TrainingObjective,
        schedule: TrainingSchedule,
        metadata: Mapping[str, Any],
        previous_records: Sequence[dict[str, Any]],
        progress: Progress | None,
    ) -> list[dict[str, Any]]:
        """Train for the remaining time, and return `previous_records` followed by the record of this run.

        `metadata` describes the training data in JSON types. With `previous_records`, this is fine-tuning.
        """
        if previous_records:
            schedule = replace(schedule, learning_rate=FINE_TUNING_RATE_FACTOR * schedule.learning_rate)
        record = {**metadata, "minutes": self.minutes, "seed": self.seed}
        elapsed_s = time.monotonic() - self.start_time
        status = fit_network(
            network.to(self.processes.device).train(),
            objective,
            schedule,
            time_budget_s=60 * self.minutes - elapsed_s,
            seed=self.seed,
            checkpoint_path=None if self.output_path is None else get_checkpoint_path(self.output_path),
            cache_key=compute_cache_key(record, type(network).__name__, previous_records, FORMAT_VERSION),
            progress=progress,
        )
        network.cpu().eval()
        if not status.scores and self.processes.is_leader:
            warnings.warn(
                "No validation storms: the final weights are used without validation.",
                StormGenWarning,
                stacklevel=3,
            )
        # The process count is not in the cache key, so that any number of processes may resume a run.
        if self.processes.world_size > 1:
            record["processes"] = self.processes.world_size
        return [*previous_records, record | asdict(status)]

    def save_model(self, model: SavableModel) -> None:
        """Save `model` if the run has an output path, and delete the checkpoint only after that succeeds."""

        def save_and_delete_checkpoint() -> None:
            if self.output_path is not None:
                model.save(self.output_path)
                get_checkpoint_path(self.output_path).unlink(missing_ok=True)

        self.processes.call_on_leader(save_and_delete_checkpoint)
