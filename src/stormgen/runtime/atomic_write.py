"""Lock an output, write it to a temporary path, and rename it into position if that succeeds."""

import errno
import filecmp
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.runtime.manifest import (
    MANIFEST_NAME,
    copy_user_files,
    is_zarr,
    list_edited_files,
    read_manifest,
    write_manifest,
)
from stormgen.runtime.output_lock import BACKUP_DIRECTORY_NAME, create_temporary_directory
from stormgen.runtime.replacement import PathLike, check_output, check_output_directory, check_replacement
from stormgen.runtime.result_kinds import ResultKind

_DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


@contextmanager
def write_file_atomically(
    path: PathLike, inputs: Iterable[PathLike] = (), kind: ResultKind | None = None
) -> Iterator[Path]:
    """Lock `path` and yield a temporary path, which is renamed to `path` if the block succeeds.

    Enter the block before any long computation, so that an invalid `path` is refused early. A result of
    another kind is refused on entry if `kind` is given, and otherwise when the block ends.
    """
    check_output(path, inputs, kind=kind)
    with _reserve_temporary_path(path) as temporary_path:
        yield temporary_path
        check_replacement(path, temporary_path)
        temporary_path.replace(Path(path).resolve())


@contextmanager
def write_directory_atomically(
    path: PathLike, inputs: Iterable[PathLike] = (), kind: ResultKind | None = None
) -> Iterator[Path]:
    """Lock `path` and yield an empty temporary directory, which replaces `path` if the block succeeds.

    Files that the user added to the previous directory, such as a hydraulic model, are preserved. `kind`
    and the checks on entry are those of `write_file_atomically`.
    """
    check_output_directory(path, inputs, kind)
    with _reserve_temporary_path(path) as temporary_directory:
        temporary_directory.mkdir()
        yield temporary_directory
        _swap_directories(temporary_directory, path, temporary_directory.parent)


def move_directory(source: Path, path: PathLike) -> None:
    """Rename `source`, which is on the same file system, to `path`. A failure leaves both unchanged."""
    with _reserve_temporary_path(path) as temporary_path:
        _swap_directories(source, path, temporary_path.parent)


@contextmanager
def _reserve_temporary_path(path: PathLike) -> Iterator[Path]:
    """Yield an unused path on the same file system as `path`, so that the final move is a rename.

    Write failures in the block are reported against `path`, the name that the user gave.
    """
    cleanup = ExitStack()
    try:
        temporary_directory = cleanup.enter_context(create_temporary_directory(path))
    except OSError as error:
        raise _create_write_error(path, error) from error
    temporary_path = temporary_directory / Path(path).resolve().name
    try:
        yield temporary_path
    except StormGenError as error:
        error.message.parts = tuple(
            part.replace(str(temporary_path), str(path)) if isinstance(part, str) else part
            for part in error.message.parts
        )
        raise
    except OSError as error:
        # The block also reads inputs, and their failures must not be attributed to the output.
        is_output_error = temporary_directory.name in f"{error.filename} {error.filename2}"
        if is_output_error or error.errno in _DISK_FULL_ERRNOS:
            raise _create_write_error(path, error) from error
        raise
    except RuntimeError as error:
        if _is_raised_by_netcdf(error):
            raise _create_write_error(path, error) from error
        raise
    finally:
        cleanup.close()


def _is_raised_by_netcdf(error: RuntimeError) -> bool:
    """netCDF4 reports a failed write, including a full disk, as a plain RuntimeError with no errno."""
    *_, (innermost_frame, _) = traceback.walk_tb(error.__traceback__)
    return Path(innermost_frame.f_code.co_filename).parent.name == "netCDF4"


def _create_write_error(path: PathLike, error: Exception) -> StormGenError:
    remedy = "check the free space there"
    if isinstance(error, OSError) and error.errno not in _DISK_FULL_ERRNOS:
        remedy = "check its permissions and the free space, and close any program that has it open"
    cause = getattr(error, "strerror", error)
    return StormGenError(f"{path} could not be written ({cause}); {remedy}.")


def _swap_directories(new_directory: Path, path: PathLike, temporary_directory: Path) -> None:
    """Move any existing `path` into `temporary_directory`, and then rename `new_directory` to `path`.

    If the second rename does not happen, removing `temporary_directory` restores the previous result.
    """
    target = Path(path).resolve()
    write_manifest(new_directory)
    check_replacement(path, new_directory)
    # The arrays of another program's Zarr store would corrupt the new result.
    is_foreign_store = is_zarr(target) and not (target / MANIFEST_NAME).is_file()
    if target.is_dir() and not is_foreign_store:
        edited_names = list_edited_files(target)
        copy_user_files(target, new_directory, set(read_manifest(target)).difference(edited_names))
        _warn_of_renamed_edits(edited_names, path, new_directory)
    if target.exists():
        backup_directory = temporary_directory / BACKUP_DIRECTORY_NAME
        backup_directory.mkdir()
        target.rename(backup_directory / f"{target.name}.old")
    new_directory.rename(target)


def _warn_of_renamed_edits(edited_names: list[str], path: PathLike, new_directory: Path) -> None:
    for name in edited_names:
        if not filecmp.cmp(Path(path) / name, new_directory / name, shallow=False):
            message = (
                f"{Path(path) / name} was edited, and this run did not read it; the edited file is retained "
                'with " kept" appended to its name.'
            )
            warnings.warn(message, StormGenWarning, stacklevel=2)
