"""The `study` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stormgen
from stormgen.cli.options import show_progress

DEFAULT_STUDY_FILE = Path("study.toml")


def study(
    study_file: Annotated[
        Path, Argument(metavar="STUDY", help="A TOML study file, or a RainyDay .json or .sst file.")
    ] = DEFAULT_STUDY_FILE,
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="The output directory; by default NAME-results, next to the study file."),
    ] = None,
    data_directory: Annotated[
        Path | None,
        Option(
            "--data",
            metavar="DIRECTORY",
            help="Where the study file's relative paths start; by default, next to it.",
        ),
    ] = None,
    init: Annotated[bool, Option("--init", help="Write a commented study file, and run nothing.")] = False,
) -> None:
    """Run a flood study from one file: storm sets, alternatives, frequency curves and a report."""
    if init:
        path = stormgen.init_study(out if out and study_file == DEFAULT_STUDY_FILE else study_file)
        print(f"Wrote {path}. Set your rain and basin in it, then run: stormgen study {path}")
        return
    output_directory = out or study_file.parent / f"{study_file.stem}-results"
    with show_progress("Study") as progress:
        results = stormgen.run_study(
            study_file, output_directory, data_directory=data_directory, progress=progress
        )
    print(results)
    if results.skipped:
        print(f"Unchanged, and skipped: {', '.join(results.skipped)}.")
    print(f"Wrote {output_directory}. Open {output_directory / 'report.html'}")
