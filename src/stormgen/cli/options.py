"""The options that several commands share, and their progress display."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stormgen.errors import Parameter, StormGenError

if TYPE_CHECKING:
    from stormgen.runtime import Progress

_RAIN_ARGUMENT = typer.Argument(
    metavar="RAIN...", help="Rainfall files, directories or glob patterns.", show_default=False
)

Rain = Annotated[list[str], _RAIN_ARGUMENT]
OptionalRain = Annotated[list[str] | None, _RAIN_ARGUMENT]
Variable = Annotated[str | None, typer.Option(metavar="NAME", help="Name of the rainfall variable.")]
Units = Annotated[
    str | None,
    typer.Option(help="Units of the input, such as mm, in or mm/h, if the file does not state them."),
]
Crs = Annotated[str | None, typer.Option(help="Projection of the grid, such as EPSG:5070.")]
Stamp = Annotated[
    str | None,
    typer.Option(metavar="start|middle|end", help="The point of its interval that each timestamp marks."),
]
Bbox = Annotated[str | None, typer.Option(metavar="W,S,E,N", help="Bounding box, in degrees.")]
CellKm = Annotated[float | None, typer.Option(metavar="KM", help="Side length of a grid cell.")]
BasinFile = Annotated[
    Path, typer.Option("--basin", metavar="FILE", help="Basin polygon file, in any projection.")
]
By = Annotated[str | None, typer.Option(metavar="FIELD", help="One basin for each value of this field.")]
Out = Annotated[Path, typer.Option("--out", "-o", help="Output path.")]
# A str, because Path would collapse the double slash of a URL.
RainOut = Annotated[
    str, typer.Option("--out", "-o", metavar="PATH", help="A .nc file, or a .zarr store's path or URL.")
]
OutputUnits = Annotated[
    str, typer.Option(metavar="mm|in", help="The units of the output: mm for metric, in for US customary.")
]
Restore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TIME|LON,LAT|all", help="Accept a radar artefact as real rain. Repeat for several."
    ),
]
ArtefactsOut = Annotated[
    list[Path] | None,
    typer.Option(metavar="CSV|PDF|PNG", help="List the radar artefacts, or map them. Repeat for both."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]

_LOG_INTERVAL_S = 15


def parse_bbox(text: str | None) -> tuple[float, float, float, float] | None:
    """Return west, south, east and north from the text of a --bbox option."""
    from stormgen.runtime.number_lists import parse_numbers

    if text is None:
        return None
    try:
        west, south, east, north = map(float, parse_numbers("bbox", text))
    except StormGenError, ValueError:
        raise StormGenError(
            t"{Parameter('bbox', text)} is not four numbers; give west,south,east,north in degrees."
        ) from None
    return west, south, east, north


def print_on_rank_zero(text: str) -> None:
    """Print `text`, unless `torchrun` started this process with a rank above zero."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0":
        print(text)


@contextmanager
def show_progress(label: str) -> Iterator[Progress]:
    """Yield a callback `(done, total, note="")` that shows progress and the remaining time on stderr."""
    if not sys.stderr.isatty():
        yield _ProgressLogger(label)
        return
    import rich.console
    import rich.progress

    progress_bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        rich.progress.TextColumn("{task.fields[note]}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    with progress_bar:
        task_id = progress_bar.add_task(label, total=None, note="")

        def update_bar(done: float, total: float, note: str = "") -> None:
            progress_bar.update(task_id, completed=done, total=total, note=note)

        yield update_bar


class _ProgressLogger:
    """Progress for a log file: one plain line every _LOG_INTERVAL_S at most."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._last_log_time = self._stage_start_time = time.monotonic()
        # The fraction is recorded at the start of a stage because a resumed job does not start from zero.
        self._stage_start_fraction = self._last_fraction = math.inf

    def __call__(self, done: float, total: float, note: str = "") -> None:
        now = time.monotonic()
        fraction = done / total if total else 0
        if fraction < self._last_fraction:  # A new stage has started, and its speed is measured separately.
            self._stage_start_time = now
            self._stage_start_fraction = fraction
        self._last_fraction = fraction
        if now - self._last_log_time < _LOG_INTERVAL_S or not self._stage_start_fraction < fraction <= 1:
            return
        self._last_log_time = now
        elapsed_s = now - self._stage_start_time
        estimate = ""
        if elapsed_s >= _LOG_INTERVAL_S:  # An earlier estimate would be unreliable.
            remaining_s = elapsed_s * (1 - fraction) / (fraction - self._stage_start_fraction)
            estimate = f", {timedelta(seconds=round(remaining_s))} left"
        print(f"{self._label}: {fraction:.0%}{estimate}. {note}".rstrip(), file=sys.stderr, flush=True)
