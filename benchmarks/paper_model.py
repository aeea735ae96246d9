"""Score a generator's texture on ordinary weather, and draw its hours beside the observed ones.

Usage: python benchmarks/paper_model.py CATALOGS OUT [--model FILE] [--split validation] [--history-only]

CATALOGS is the directory that `storm_catalogs.py` builds. Members are given the observed depth.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

import stormgen
from stormgen.catalog.cases import cases, continue_cases
from stormgen.generation.source import model_source

DRAWN_HOURS = (1, 2, 3, 4, 12, 13, 24)
DRAWN_CASE_COUNT = 3


def save_hours(storms_mm: dict[str, np.ndarray], path: Path) -> None:
    """Draw DRAWN_HOURS and the total of each storm (time, y, x) in a row."""
    figure = Figure(figsize=(2 * len(DRAWN_HOURS) + 2.5, 2.1 * len(storms_mm)), layout="constrained")
    grid = figure.subplots(len(storms_mm), len(DRAWN_HOURS) + 1)
    for axes, (label, rain_mm) in zip(grid, storms_mm.items(), strict=True):
        panels = {f"Hour {hour}": (rain_mm[hour - 1], 20) for hour in DRAWN_HOURS}
        panels["Total"] = rain_mm.sum(0), 80
        for axis, (title, (field_mm, max_mm)) in zip(axes, panels.items(), strict=True):
            axis.imshow(field_mm, origin="lower", cmap="YlGnBu", norm=PowerNorm(0.5, 0, max_mm))
            axis.set(xticks=[], yticks=[], title=f"{title}: {np.nanmax(field_mm):.0f} mm")
        axes[0].set_ylabel(label)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", type=Path, help="default: the shipped model")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--history-only", action="store_true", help="withhold the depth")
    parser.add_argument("--members", type=int, default=2)
    parser.add_argument("--cases", type=int, help="the maximum number of start times")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    arguments.out.mkdir(parents=True, exist_ok=True)

    catalog = stormgen.open_catalog(arguments.catalogs / "training/germany")
    selected_cases = cases(catalog, arguments.split, limit=arguments.cases)
    source = model_source(arguments.model)
    start_time = time.monotonic()
    storms = continue_cases(
        source, selected_cases, arguments.members, told=() if arguments.history_only else ("depth_mm",)
    )
    print(f"{len(storms)} members, {len(storms) / (time.monotonic() - start_time):.2f} a second", flush=True)

    rows = {}
    for index in np.argsort([-case.descriptors["depth_mm"] for case in selected_cases])[::4][
        :DRAWN_CASE_COUNT
    ]:
        label = str(selected_cases[index].history_end)[:13]
        rows[f"Observed {label}"] = selected_cases[index].observed
        rows[f"Member {label}"] = storms.values[index * arguments.members]
    save_hours(rows, arguments.out / "hours.png")
    print(stormgen.verify(storms, catalog).tables["summary"].round(3).to_string(index=False))


if __name__ == "__main__":
    main()
