"""Write basin hyetographs as text: CSV, or a SWMM rain file."""

from pathlib import Path

import numpy as np
import pandas as pd

from stormgen.errors import StormGenError
from stormgen.exporters.storm import MINUTE, ExportedStorm
from stormgen.runtime import write_csv


def write_basin_csv(storm: ExportedStorm, path: Path) -> None:
    """Write the columns of `basin-rain`: `time` (step end), `depth_mm` and, for named basins, `basin`."""
    table = pd.DataFrame(
        {
            "time": storm.end_times.repeat(len(storm.basin_labels)),
            f"depth_{storm.output_units}": storm.output_basin_depths.ravel().round(6),
        }
    )
    if storm.basin_names:
        table["basin"] = np.tile(storm.basin_names, len(storm.end_times))
    write_csv(table, path)


def write_swmm(storm: ExportedStorm, path: Path) -> None:
    """Write one station per basin, timestamped at step starts, and a file with the [RAINGAGES] section."""
    if storm.step % MINUTE or storm.end_times[0].second:
        raise StormGenError(
            "SWMM's time resolution is one minute; give steps that start and end on whole minutes."
        )
    timestamps = storm.start_times.strftime("%Y %m %d %H %M")
    with path.open("w", encoding="ascii") as file:
        # Dry steps are written too, because SWMM rejects a station that has no lines.
        for label, depths in zip(storm.basin_labels, storm.output_basin_depths.T, strict=True):
            file.writelines(
                f"{label} {timestamp} {depth:.5f}\n"
                for timestamp, depth in zip(timestamps, depths, strict=True)
            )

    hours, minutes = divmod(storm.step // MINUTE, 60)
    period = f"{storm.start_times[0]:%m/%d/%Y %H:%M} to {storm.end_times[-1]:%m/%d/%Y %H:%M}"
    lines = [
        f";The rain falls from {period} UTC.",
        "[RAINGAGES]",
        *(
            f'{label} VOLUME {hours}:{minutes:02} 1.0 FILE "{path.name}" {label} {storm.output_units.upper()}'
            for label in storm.basin_labels
        ),
    ]
    path.with_name(f"{path.stem}_gages.txt").write_text("\n".join(lines) + "\n", "ascii")
