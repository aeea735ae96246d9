"""The `stormgen` command. Command modules import the library inside their functions, so help is fast."""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer

from stormgen import __version__
from stormgen.cli.outputs import add_output_protection
from stormgen.cli.parameters import format_message, register_options
from stormgen.errors import StormGenError, StormGenWarning

_ERROR_EXIT_CODE = 1
_INTERRUPTED_EXIT_CODE = 130

# Command -> "module:function" in this package, in the order that help lists them.
COMMANDS = {
    "demo": "storms:demo",
    "fetch": "fetch:fetch",
    "info": "rain:info",
    "convert": "rain:convert",
    "basin-rain": "rain:basin_rain",
    "plot": "plot:plot",
    "catalog": "catalog:catalog",
    "train": "storms:train",
    "generate": "storms:generate",
    "augment": "augment:augment",
    "transpose": "transpose:transpose",
    "verify": "verify:verify",
    "design": "design:design",
    "flood": "flood:flood",
    "flood-calibrate": "flood:calibrate",
    "flood-curve": "flood:curve",
    "frequency": "frequency:frequency",
    "study": "study:study",
    "correct": "satellite:correct",
    "downscale": "satellite:downscale",
    "train-corrector": "satellite:train_corrector",
    "train-downscaler": "satellite:train_downscaler",
    "analogs": "analogs:analogs",
    "export": "export:export",
}


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"stormgen {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn the storms of a rainfall record and generate new ones. Times are UTC; depths are mm."""


def build_app(command_names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_declare_global_options)
    for name in command_names:
        module_name, function_name = COMMANDS[name].split(":")
        command = getattr(import_module(f"stormgen.cli.{module_name}"), function_name)
        app.command(name)(add_output_protection(name, command))
    return app


@cache
def _build_full_command_group() -> Any:
    return typer.main.get_command(build_app())


def _print_message(label: str, message: object) -> None:
    """Print `message` to stderr on one line, with its parameters spelled as options."""
    if isinstance(message, StormGenError | StormGenWarning):
        message = format_message(message.message)
    print(f"{label}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def _print_warning(message: Warning | str, *_args: Any, **_kwargs: Any) -> None:
    _print_message("Warning", message)


@contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Treat a job scheduler's SIGTERM as Ctrl-C, so that partly written files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread can handle signals.
        return
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _run_app(args: Sequence[str] | None) -> int | str | None:
    """Run the command, print any error that the user can correct, and return the exit code."""
    try:
        # Building every command is slow, so only the requested one is built.
        command_names = [name for name in (sys.argv[1:] if args is None else args)[:1] if name in COMMANDS]
        command_group = typer.main.get_command(build_app(command_names or COMMANDS))
        register_options(command_group, _build_full_command_group)
        command_group(args=args, prog_name="stormgen")
    except SystemExit as exit_request:
        return exit_request.code
    except KeyboardInterrupt:  # Once Typer has started, it converts Ctrl-C to the same code.
        return _INTERRUPTED_EXIT_CODE
    except StormGenError as error:
        _print_message("Error", error)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or error
        _print_message("Error", f"{prefix}{cause}; check the path, its permissions and the free space.")
    except MemoryError:
        _print_message("Error", "There is not enough memory; use a smaller area or a shorter period.")
    else:
        return 0
    return _ERROR_EXIT_CODE


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, and return if it succeeds. A user error prints one line and exits with code 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows uses a code page that cannot encode every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(action="default", category=StormGenWarning), _interrupt_on_sigterm():
        warnings.showwarning = _print_warning
        exit_code = _run_app(args)
    if exit_code == _INTERRUPTED_EXIT_CODE:
        _print_message("Interrupted", "earlier results are unchanged.")
    if exit_code:
        sys.exit(exit_code)
