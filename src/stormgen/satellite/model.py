"""A trained corrector or downscaler, its training history, and its model file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stormgen.errors import StormGenError
from stormgen.learning.model_file import SHIPPED_MODEL_DIRECTORY, load_model_file, write_tensors
from stormgen.satellite.corrector import FastCorrector
from stormgen.satellite.downscaler import FastDownscaler
from stormgen.satellite.paper import PaperDiffusion
from stormgen.satellite.residual import ResidualDiffusion

MODEL_KIND_BY_TASK = {"correct": "corrector", "downscale": "downscaler"}
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"correct": FastCorrector, "downscale": FastDownscaler},
    "paper": {"correct": PaperDiffusion, "downscale": PaperDiffusion},
}
"""The `ResidualDiffusion` subclass of each preset and task."""


@dataclass(frozen=True)
class Enhancer:
    """A trained corrector or downscaler.

    `training` has one record per training run, oldest first, with its data, seed, duration and validation
    scores.
    """

    diffusion: ResidualDiffusion
    training: list[dict[str, Any]]
    name: str = "unsaved"

    @property
    def kind(self) -> str:
        """Either "corrector" or "downscaler"."""
        return MODEL_KIND_BY_TASK[self.diffusion.task]

    @property
    def cell_km(self) -> float:
        """The cell size of the radar target in the latest training run."""
        return self.training[-1]["cell_km"]

    def save(self, path: str | Path) -> None:
        """Write the model to a .safetensors file."""
        header = {
            "preset": self.diffusion.preset,
            "settings": self.diffusion.get_settings(),
            "training": self.training,
        }
        write_tensors(Path(path), f"rain {self.kind}", self.diffusion.state_dict(), header)

    def __repr__(self) -> str:
        minutes = sum(record["seconds"] for record in self.training) / 60
        return f"<{self.kind} {self.name}: {self.diffusion.preset}, trained {minutes:.0f} minutes>"


type EnhancerLike = Enhancer | str | Path
"""A loaded model, the path of a model file, "shipped" or "paper"."""


def load_enhancer(task: str, source: EnhancerLike | None = None) -> Enhancer:
    """Load a satellite corrector or a downscaler.

    Parameters
    ----------
    task : {"correct", "downscale"}
        The task that the model must perform.
    source : path or Enhancer, optional
        A .safetensors file from any release, or a loaded model, which is returned unchanged. None or
        "shipped" selects the packaged `fast` model, and "paper" the packaged PrecipDiff model, which
        is slow and does not conserve volume.

    Returns
    -------
    Enhancer
        The model, for the `model` parameter of `correct` or `downscale`.

    Raises
    ------
    StormGenError
        If the file is absent, damaged or from a newer release, or the model is for another task.

    Examples
    --------
    >>> model = stormgen.load_enhancer("downscale")
    >>> fine = stormgen.downscale(stormgen.open_rain("imerg/"), factor=4, model=model)
    """
    if task not in MODEL_KIND_BY_TASK:
        raise StormGenError(f"The task is {task!r}; expected {' or '.join(MODEL_KIND_BY_TASK)}.")
    kind = MODEL_KIND_BY_TASK[task]
    if isinstance(source, Enhancer):
        if source.diffusion.task != task:
            raise StormGenError(f"{source} cannot {task}. Give a {kind}.")
        return source
    if str(source) == "paper" and not Path("paper").is_file():
        source = SHIPPED_MODEL_DIRECTORY / f"paper_{kind}.safetensors"
    return load_model_file(
        source,
        kind=f"rain {kind}",
        shipped_file_name=f"{kind}.safetensors",
        presets={preset: class_by_task[task] for preset, class_by_task in PRESETS.items()},
        create_model=lambda diffusion, header, name: Enhancer(diffusion, header["training"], name),
    )
