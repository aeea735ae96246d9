"""Decide what an output may replace: a result of the same kind, or anything but an input on request."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from stormgen.errors import MessageLike, Parameter, StormGenError
from stormgen.runtime.manifest import is_zarr, read_manifest
from stormgen.runtime.output_lock import is_temporary
from stormgen.runtime.result_kinds import (
    ResultKind,
    detect_kind,
    has_foreign_times,
    list_optional_columns,
    may_be_table,
    read_columns,
)

type PathLike = str | os.PathLike[str]

_SIDECAR_SUFFIXES = {".shp", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".tfw"}
_MAX_LISTED_COLUMNS = 4
_OUT = Parameter("out")
_is_overwrite_allowed = ContextVar("is_overwrite_allowed", default=False)


class _OverwriteParameter(Parameter):
    """The option --overwrite, whose Python equivalent is a context manager instead of an argument."""

    def __str__(self) -> str:
        return "`stormgen.allow_overwrite()`"


OVERWRITE = _OverwriteParameter("overwrite")


@contextmanager
def allow_overwrite(enabled: bool = True) -> Iterator[None]:
    """Let every function called in a `with` block replace what is at its output path, as `--overwrite` does.

    By default an output replaces only a result of the same kind, or a table with the same columns. Even in
    this block, an input of the same call is never replaced, a directory is never replaced by a file, and
    files that the user put in an output directory are retained.

    Parameters
    ----------
    enabled : bool
        False applies the default rule in the block.

    Examples
    --------
    >>> with stormgen.allow_overwrite():
    ...     stormgen.generate(members=10, out="rain.nc")
    """
    token = _is_overwrite_allowed.set(enabled)
    try:
        yield
    finally:
        _is_overwrite_allowed.reset(token)


def is_overwrite_allowed() -> bool:
    return _is_overwrite_allowed.get()


def check_inputs(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output `path` that is or contains an input, or an input's sidecar file, such as a .prj."""
    target = Path(path).resolve()
    if not target.exists():
        return

    # Comparing files instead of names handles links and differences of case. The result is cached because
    # inputs usually share their parent directories.
    @cache
    def is_target(candidate: Path) -> bool:
        return candidate.exists() and target.samefile(candidate)

    for source in map(Path, filter(os.path.exists, inputs)):  # An input may be text too long for a path.
        candidates = [source, *source.resolve().parents]
        if target.suffix.lower() in _SIDECAR_SUFFIXES:  # A shapefile may be given as its directory.
            candidates.append(source / target.name if source.is_dir() else source.with_suffix(target.suffix))
        if any(map(is_target, candidates)):
            raise StormGenError(t"{path}: writing here would replace the input {source}; use another {_OUT}.")


def check_output(
    path: PathLike,
    inputs: Iterable[PathLike] = (),
    *,
    is_directory: bool = False,
    kind: ResultKind | None = None,
) -> None:
    """Refuse, before the work starts, an output that would replace an input or content of another `kind`.

    Without `kind`, only content that no result could replace is refused. `check_replacement` makes the
    final decision, once the result exists.
    """
    check_inputs(path, inputs)
    target = Path(path).resolve()
    for parent in target.parents:
        if is_zarr(parent):
            raise StormGenError(t"{path} is inside the Zarr store {parent}; use another {_OUT}.")
    if not target.exists():
        return
    if target.is_dir() and not is_directory:
        raise StormGenError(t"{path} is a directory, and the output is a file; use another {_OUT}.")
    if not (target.is_dir() or target.is_file()):
        raise StormGenError(t"{path} is not a regular file; use another {_OUT}.")
    if target.is_file() and is_directory and not is_overwrite_allowed():
        raise _create_refusal(t"{path} is a file, and the output is a directory")
    if not _is_protected(target):
        return
    if target.is_file():
        _check_is_standalone(path, target)
    existing_kind = detect_kind(target)
    if existing_kind is None and target.is_dir():
        raise StormGenError(
            t"{path} is a directory that StormGen did not make; give {_OUT} a new or empty directory, "
            t"or write into this one with {OVERWRITE}."
        )
    is_other_kind = kind is not None and existing_kind != kind
    if is_other_kind or (existing_kind is None and not may_be_table(target)):
        raise _create_kind_refusal(path, existing_kind, kind)
    if existing_kind == ResultKind.BASIN_SERIES and has_foreign_times(target):
        raise _create_refusal(t"{path} may be a gauge record, since StormGen writes times differently")


def check_output_directory(
    path: PathLike, inputs: Iterable[PathLike] = (), kind: ResultKind | None = None
) -> None:
    """Refuse an output directory that cannot be replaced."""
    check_output(path, inputs, is_directory=True, kind=kind)
    if Path.cwd().is_relative_to(Path(path).resolve()):
        raise StormGenError(t"{path} is or contains the working directory; give {_OUT} a subdirectory.")


def check_replacement(path: PathLike, result_path: Path) -> None:
    """Refuse to replace `path` with the finished result at `result_path`, unless both are of one kind."""
    target = Path(path).resolve()
    if not target.exists():
        return
    check_output(path, is_directory=result_path.is_dir())  # The first check may have been hours ago.
    if not _is_protected(target):
        return
    existing_kind = detect_kind(target)
    kind = detect_kind(result_path)
    if target.is_dir() or not may_be_table(target) or existing_kind == kind == ResultKind.ATLAS14:
        if existing_kind != kind:
            raise _create_kind_refusal(path, existing_kind, kind)
        return
    existing_columns = read_columns(target)
    columns = set(read_columns(result_path))
    if kind is None or existing_kind != kind:
        if set(existing_columns) != columns:
            raise _create_kind_refusal(path, existing_kind, kind)
        return
    expected_columns = columns | list_optional_columns(existing_columns)
    if extra_columns := [name for name in existing_columns if name not in expected_columns]:
        names = ", ".join(map(repr, extra_columns[:_MAX_LISTED_COLUMNS]))
        raise _create_refusal(t"{path} has columns that the output does not have ({names})")


def _is_protected(target: Path) -> bool:
    """Return True if the existing `target` has content that only a result of the same kind may replace."""
    if is_overwrite_allowed() or is_temporary(target):
        return False
    return any(target.iterdir()) if target.is_dir() else target.stat().st_size > 0


def _check_is_standalone(path: PathLike, target: Path) -> None:
    for parent in target.parents:
        relative_path = target.relative_to(parent).as_posix()
        if relative_path.lower() in map(str.lower, read_manifest(parent)):
            raise _create_refusal(t"{path} is part of the results in {parent}")


def _create_kind_refusal(
    path: PathLike, existing_kind: ResultKind | None, kind: ResultKind | None
) -> StormGenError:
    if existing_kind is not None:
        return _create_refusal(t"{path} is {existing_kind}, and the output is {kind or 'of another kind'}")
    if may_be_table(Path(path)):
        return _create_refusal(t"{path} exists, and is not a table with the columns of the output")
    return _create_refusal(t"{path} exists, and is not a StormGen result")


def _create_refusal(reason: MessageLike) -> StormGenError:
    return StormGenError(t"{reason}; use another {_OUT}, or replace it with {OVERWRITE}.")
