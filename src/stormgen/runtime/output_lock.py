"""Lock an output against other runs, and remove the temporary directories that killed runs left.

An output has a hidden lock file, `.partial-HASH.lock`, and is built in a directory `.partial-HASH-RANDOM`;
both are siblings of the output, and HASH identifies its name. The operating system releases the lock when
its process dies, so a temporary directory whose lock can be acquired has been abandoned.
"""

import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stormgen.errors import Parameter, StormGenError

TEMPORARY_PREFIX = ".partial-"
BACKUP_DIRECTORY_NAME = ".previous"
"""The subdirectory of a temporary directory that holds the result being replaced, as NAME.old."""

_LOCK_TIMEOUT_S = 1  # Another run holds the lock briefly when it tests for abandoned directories.
_LOCKED_ENTRY_PATTERN = re.compile(r"(\.partial-[0-9a-f]{10})(\.lock|-\w+)")
_LEGACY_ENTRY_PATTERN = re.compile(r"\.partial-[a-z0-9_]{8}")
_LEGACY_EXPIRY_S = 24 * 3600


class _ThreadState(threading.local):
    """The lock files that this thread holds, and the outputs that it is writing."""

    def __init__(self) -> None:
        self.lock_paths: set[Path] = set()
        self.active_targets: set[Path] = set()


_thread_state = _ThreadState()


def is_temporary(target: Path) -> bool:
    """Return True if the resolved path `target` is inside a temporary directory, which no other run uses."""
    return any(parent.name.startswith(TEMPORARY_PREFIX) for parent in target.parents)


@contextmanager
def lock_output(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold the lock of the output `path`, or raise StormGenError if another process or thread holds it.

    The lock is reentrant, so a command can hold it around the function that writes. Acquiring it removes
    the abandoned temporary directories of every output in the same directory.
    """
    target = Path(path).resolve()
    lock_path = target.parent / get_lock_name(target)
    if is_temporary(target) or lock_path in _thread_state.lock_paths:
        yield
        return
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(_create_parent_directories(target))
            cleanup.enter_context(_hold_lock_file(lock_path, _LOCK_TIMEOUT_S))
        except Timeout:
            raise create_locked_error(path) from None
        except OSError as error:
            raise StormGenError(
                f"{path} could not be written ({error.strerror}); check its permissions and the free space."
            ) from error
        _remove_abandoned_entries(lock_path)
        yield


@contextmanager
def create_temporary_directory(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Lock the output `path`, and yield an empty sibling directory that is removed when the block ends."""
    target = Path(path).resolve()
    if target in _thread_state.active_targets:
        raise create_locked_error(path)
    with lock_output(path), ExitStack() as cleanup:
        target.parent.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=f"{_get_entry_prefix(target)}-", dir=target.parent))
        cleanup.callback(_remove_temporary_directory, directory)
        _thread_state.active_targets.add(target)
        cleanup.callback(_thread_state.active_targets.discard, target)
        yield directory


def get_lock_name(target: Path) -> str:
    return f"{_get_entry_prefix(target)}.lock"


def _get_entry_prefix(target: Path) -> str:
    """The name is hashed to limit the path length, and case-folded because file systems may ignore case."""
    return TEMPORARY_PREFIX + hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:10]


def create_locked_error(path: object) -> StormGenError:
    return StormGenError(
        t"{path} is being written by another run; wait for it to finish, or use another {Parameter('out')}."
    )


@contextmanager
def _create_parent_directories(target: Path) -> Iterator[None]:
    """Create the missing parents of `target`, and remove those that are still empty when the block ends."""
    missing_parents = [parent for parent in target.parents if not parent.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for parent in missing_parents:
                parent.rmdir()


@contextmanager
def _hold_lock_file(lock_path: Path, timeout_s: float) -> Iterator[None]:
    with FileLock(lock_path, timeout=timeout_s, thread_local=False), ExitStack() as cleanup:
        _thread_state.lock_paths.add(lock_path)
        cleanup.callback(_thread_state.lock_paths.discard, lock_path)
        try:
            yield
        finally:
            # Deleting after the release could delete the next holder's file. On Windows, where an open
            # file cannot be deleted, filelock deletes it.
            with suppress(OSError):
                lock_path.unlink()


def _remove_abandoned_entries(acquired_lock_path: Path) -> None:
    """Remove the siblings of a newly acquired lock file that belong to no running process."""
    for entry in list(acquired_lock_path.parent.glob(f"{TEMPORARY_PREFIX}*")):
        # The entry may be locked by a running process (Timeout is an OSError), or belong to another user.
        with suppress(OSError), ExitStack() as cleanup:
            if match := _LOCKED_ENTRY_PATTERN.fullmatch(entry.name):
                lock_path = entry.with_name(f"{match[1]}.lock")
                if lock_path != acquired_lock_path:
                    cleanup.enter_context(_hold_lock_file(lock_path, timeout_s=0))
                if entry.is_dir():
                    _remove_temporary_directory(entry)
            elif _LEGACY_ENTRY_PATTERN.fullmatch(entry.name) and _is_expired(entry):
                shutil.rmtree(entry)


def _remove_temporary_directory(directory: Path) -> None:
    """Remove `directory`, after restoring a previous result whose replacement was interrupted."""
    for backup_path in (directory / BACKUP_DIRECTORY_NAME).glob("*.old"):
        target = directory.parent / backup_path.stem
        if not target.exists():
            backup_path.rename(target)
    shutil.rmtree(directory, ignore_errors=True)


def _is_expired(directory: Path) -> bool:
    """StormGen 0.3.0 took no lock, so only its age shows that one of its directories was abandoned."""
    if any(directory.glob("*.old")):  # This may be the only copy of a previous result.
        return False
    expiry_time = time.time() - _LEGACY_EXPIRY_S
    return all(path.lstat().st_mtime < expiry_time for path in (directory, *directory.rglob("*")))
