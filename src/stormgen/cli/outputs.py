"""What every command with --out shares: the option --overwrite, early checks, and the output's lock."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from stormgen.errors import Parameter, StormGenError

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace --out even if it is not a result of the same kind."),
]

# Command -> the name of its `ResultKind`, so that another kind is refused before the work starts. Any other
# command is checked by its writer.
_KIND_NAME_BY_COMMAND = {
    "basin-rain": "BASIN_SERIES",
    "train": "GENERATOR",
    "augment": "STORM_SET",
    "transpose": "STORM_SET",
    "verify": "VERIFICATION",
    "flood": "FLOODS",
    "flood-calibrate": "CALIBRATION",
    "frequency": "RAINFALL_FREQUENCY",
    "train-corrector": "CORRECTOR",
    "train-downscaler": "DOWNSCALER",
    "analogs": "ANALOGS",
    "export": "EXPORT",
}


def add_output_protection(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Return the command `name` with --overwrite added, and with --out checked and locked while it runs."""
    signature = inspect.signature(command)
    if "out" not in signature.parameters:
        return command

    @wraps(command)
    def run_command(*, overwrite: bool = False, **options: Any) -> None:
        from stormgen.runtime import is_url, lock_output
        from stormgen.runtime.replacement import allow_overwrite

        out = options["out"]
        is_local = out is not None and not is_url(out)
        with allow_overwrite(overwrite):
            if is_local:
                _check_output_option(name, options)
            with lock_output(out) if is_local and _is_writing_process() else nullcontext():
                command(**options)

    option = inspect.Parameter(
        "overwrite", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Overwrite
    )
    run_command.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), option]
    )
    run_command.__annotations__ = {**command.__annotations__, "overwrite": Overwrite}
    return run_command


def _is_writing_process() -> bool:
    """Under `torchrun` every rank runs the command, and only rank zero writes."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"


def _check_output_option(command_name: str, options: dict[str, Any]) -> None:
    """Refuse an --out that is an unsupported URL, a path in another option, or a result of another kind."""
    from stormgen.runtime import ResultKind, check_inputs, check_output

    out = options["out"]
    # As a Path, s3://study has lost a slash and names a local directory. A one-letter scheme is a drive.
    if isinstance(out, Path) and re.match(r"[a-zA-Z][\w+.-]+:/", out.as_posix()):
        raise StormGenError(
            t"This command writes to a local disk, and not to a URL; give {Parameter('out')} a path."
        )
    input_paths: list[Path | str] = []
    for name, value in options.items():
        if isinstance(value, list):  # Such as the RAIN argument.
            input_paths.extend(map(str, value))
        elif isinstance(value, Path) and name != "out":
            input_paths.append(value)
    check_inputs(out, input_paths)
    if command_name in _KIND_NAME_BY_COMMAND:
        # A file and a directory are never of one kind, so `kind` also covers that mismatch.
        check_output(
            out, is_directory=Path(out).is_dir(), kind=ResultKind[_KIND_NAME_BY_COMMAND[command_name]]
        )
