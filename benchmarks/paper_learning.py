"""Show that the paper's transformer can learn, on two problems whose answers are known.

Usage: python benchmarks/paper_learning.py DATA OUT [--updates N] [--presets paper paper-exact]

A small network of each preset memorizes one real storm, and learns blobs that move left or right.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import stormgen
from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.training_windows import Windows
from stormgen.generation.model import PRESETS
from stormgen.generation.paper.exact.examples import TrainingExample
from stormgen.generation.paper.exact.objective import PaperObjective
from stormgen.generation.paper.model import decode_latent
from stormgen.generation.paper.practical.generator import PracticalGenerator
from stormgen.generation.paper.practical.model import Continuations
from stormgen.generation.paper.practical.objective import compute_window_loss, describe_windows
from stormgen.learning.device import select_device
from stormgen.learning.diffusion import draw_noise
from stormgen.learning.training_loop import fit_network

SIZES = {"width": 64, "layers": 2, "heads": 2, "guess_layers": 1, "evaluations": 12}
FUTURE_HOURS = 4
SIDE_CELLS = 32
BLOB_SPEED_CELLS_H = 4
BATCH_SIZE = 4
MEMBER_COUNT = 24

type StormProcess = Callable[[np.random.Generator], np.ndarray]
"""Draws a history and its continuation, (time, y, x) in mm."""


def draw_blobs(rng: np.random.Generator) -> np.ndarray:
    """Draw two blobs that move together, left or right, across a periodic grid."""
    hours, rows, columns = np.indices((HISTORY_HOURS + FUTURE_HOURS, SIDE_CELLS, SIDE_CELLS))
    columns = columns - rng.choice([-1, 1]) * BLOB_SPEED_CELLS_H * hours
    rain_mm = np.zeros(hours.shape, np.float32)
    for row, column in rng.uniform(0, SIDE_CELLS, (2, 2)):
        offsets = (np.stack([rows - row, columns - column]) + SIDE_CELLS / 2) % SIDE_CELLS - SIDE_CELLS / 2
        rain_mm += (6 - np.hypot(*offsets)).clip(0)
    return rain_mm


def convert_to_windows(storms_mm: list[np.ndarray]) -> Windows:
    depths_mm = torch.from_numpy(np.stack(storms_mm)).to(select_device())
    return Windows(
        depths_mm, depths_mm.new_zeros(len(depths_mm), 4), depths_mm.new_full((len(depths_mm),), 2)
    )


@dataclass
class ProcessExamples:
    """`draw_storm` as the objective of the practical recipe, and as the examples of the exact one."""

    draw_storm: StormProcess

    def draw_example(self, rng: np.random.Generator) -> TrainingExample:
        return TrainingExample(*np.split(self.draw_storm(rng), [HISTORY_HOURS]))

    def compute_losses(
        self, generator: PracticalGenerator, rng: np.random.Generator, step: int
    ) -> Iterator[torch.Tensor]:
        windows = convert_to_windows([self.draw_storm(rng) for _ in range(BATCH_SIZE)])
        yield compute_window_loss(generator.diffusion, windows, rng)

    def compute_validation_score(self, generator: PracticalGenerator) -> None:
        return None


def train_and_sample(
    preset: str, draw_storm: StormProcess, update_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return new storms (member, time, y, x), and their histories followed by sampled continuations."""
    torch.manual_seed(0)
    generator = PRESETS[preset](**SIZES).to(select_device())
    examples = ProcessExamples(draw_storm)
    is_practical = isinstance(generator, PracticalGenerator)
    # The paper's learning rate would need its 12,000 updates, so both presets use the practical schedule.
    schedule = replace(
        PracticalGenerator.schedule, learning_rate=8e-3, warmup_updates=20, max_updates=update_count
    )
    fit_network(
        generator, examples if is_practical else PaperObjective(examples, []), schedule, time_budget_s=1e9
    )

    rng = np.random.default_rng(1)
    storms_mm = np.stack([draw_storm(rng) for _ in range(MEMBER_COUNT)])
    if is_practical:
        conditioning = describe_windows(convert_to_windows(list(storms_mm)))
        members_mm = Continuations(generator.diffusion, conditioning).sample_rain(
            draw_noise(rng, conditioning.is_valid)
        )
    else:
        inputs = [
            TrainingExample(*np.split(storm_mm, [HISTORY_HOURS])).to_tensors(generator.device)[0]
            for storm_mm in storms_mm
        ]
        members_mm = torch.stack(
            [decode_latent(generator.create_latent_sampler(item)(rng)) for item in inputs]
        )
    return storms_mm, np.concatenate([storms_mm[:, :HISTORY_HOURS], members_mm.cpu().numpy()], 1)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def find_shifts_cells(storms_mm: np.ndarray) -> np.ndarray:
    """Return the hourly shift along x that best aligns the continuation of each storm with itself."""
    shifts = np.arange(-8, 9)
    future_mm = storms_mm[:, HISTORY_HOURS:]
    overlaps = [(np.roll(future_mm[:, :-1], shift, 3) * future_mm[:, 1:]).sum((1, 2, 3)) for shift in shifts]
    return shifts[np.argmax(overlaps, 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--updates", type=int, default=400)
    parser.add_argument("--presets", nargs="+", default=["paper", "paper-exact"])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    harvey = stormgen.open_rain(arguments.data / "harvey_2017/mrms_10km.nc").sel(
        time=slice("2017-08-27T00", None)
    )
    harvey_mm = harvey[: HISTORY_HOURS + FUTURE_HOURS].fillna(0).values.astype(np.float32)
    centre = np.unravel_index(harvey_mm.sum(0).argmax(), harvey_mm.shape[1:])
    harvey_mm = harvey_mm[:, *(slice(index - SIDE_CELLS // 2, index + SIDE_CELLS // 2) for index in centre)]

    rows = {}
    for name, draw_storm in {"Harvey": lambda _: harvey_mm, "Blobs": draw_blobs}.items():
        for preset in arguments.presets:
            storms_mm, members_mm = train_and_sample(preset, draw_storm, arguments.updates)
            true_mm, sampled_mm = storms_mm[:, HISTORY_HOURS:], members_mm[:, HISTORY_HOURS:]
            persistence = [
                compute_correlation(rain_mm[:, 1:], rain_mm[:, :-1]) for rain_mm in (sampled_mm, true_mm)
            ]
            print(
                f"{name}, {preset}: correlation {compute_correlation(sampled_mm, true_mm):.3f}, "
                f"depth ratio {sampled_mm.sum() / true_mm.sum():.2f}, "
                f"hour-to-hour correlation {persistence[0]:.2f} (true {persistence[1]:.2f}), "
                f"right motion {np.mean(find_shifts_cells(members_mm) == find_shifts_cells(storms_mm)):.0%}",
                flush=True,
            )
            rows |= {name: true_mm[0], f"{name}, {preset}": sampled_mm[0]}
    figure = Figure(figsize=(2 * FUTURE_HOURS, 2 * len(rows)), layout="constrained")
    for axes, (label, rain_mm) in zip(figure.subplots(len(rows), FUTURE_HOURS), rows.items(), strict=True):
        for axis, field_mm in zip(axes, rain_mm, strict=True):
            axis.imshow(field_mm**0.5, origin="lower", cmap="YlGnBu", vmin=0, vmax=rain_mm.max() ** 0.5)
            axis.set(xticks=[], yticks=[])
        axes[0].set_ylabel(label)
    figure.savefig(arguments.out / "learning.png", dpi=70)


if __name__ == "__main__":
    main()
