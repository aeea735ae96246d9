"""Save the progress of a long run, so that an interrupted run can resume."""

import itertools
import sqlite3
import time
from collections.abc import Buffer, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from stormgen.errors import Parameter, StormGenError
from stormgen.runtime.format_version import check_format_version
from stormgen.runtime.replacement import PathLike

FORMAT_VERSION = 2
CHECKPOINT_INTERVAL_S = 10
_APPLICATION_ID = int.from_bytes(b"StGf")
_CACHE_KEY_ENTRY = "run"


class CheckpointBackend(Protocol):
    """Named binary entries: the storage under a `CheckpointStore`."""

    def read(self, name: str) -> bytes | None:
        """Return the entry, or None if there is none."""

    def write(self, name: str, content: Buffer) -> None:
        """Create or replace the entry."""

    def delete(self, name: str) -> None:
        """Delete an existing entry."""

    def list_names(self) -> list[str]:
        """Return the names of all entries."""

    def commit(self) -> None:
        """Make all changes so far durable."""


class CheckpointStore:
    """The saved progress of one run: numbered records and named states.

    A record is one finished unit of work, such as a storm. A state is a sequence of binary parts that
    replaces its previous version, such as the weights of a network. If the process is killed, changes made
    after the last `commit` or `save_state` may be lost.

    `location` names the store in messages, and is None for a temporary store that no later run can find.
    `has_checkpoint` is True once the store holds committed progress.
    """

    def __init__(self, backend: CheckpointBackend, location: str | None) -> None:
        self.location = location
        self._backend = backend
        self._last_commit_time = time.monotonic()
        self.has_checkpoint = any(name != _CACHE_KEY_ENTRY for name in backend.list_names())
        self._next_index = max(self._list_record_indices(), default=-1) + 1

    @property
    def is_persistent(self) -> bool:
        return self.location is not None

    @property
    def record_count(self) -> int:
        return len(self._list_record_indices())

    def read_cache_key(self) -> str | None:
        """Return the cache key of the run that claimed the store, if any has."""
        return read_cache_key(self._backend)

    def claim(self, cache_key: str) -> None:
        """Assign the store to the run with `cache_key`, unless it holds the progress of a different run."""
        if self.read_cache_key() == cache_key:
            return
        if self.has_checkpoint:
            raise StormGenError(
                t"{self.location} holds an unfinished run with other inputs, options or version; repeat "
                t"that command to finish it, delete it to start again, or use another {Parameter('out')}."
            )
        self._backend.write(_CACHE_KEY_ENTRY, cache_key.encode())

    def append_record(self, content: Buffer) -> int:
        """Add a record and return its index, which is greater than that of every existing record."""
        index = self._next_index
        self._backend.write(str(index), content)
        self._next_index += 1
        return index

    def read_record(self, index: int) -> bytes:
        """Return the record at `index`, or raise KeyError."""
        content = self._backend.read(str(index))
        if content is None:
            raise KeyError(index)
        return content

    def iterate_records(self) -> Iterator[bytes]:
        """Yield the records in the order in which they were appended."""
        return map(self.read_record, self._list_record_indices())

    def delete_record(self, index: int) -> None:
        self._backend.delete(str(index))

    def truncate_records(self, stop_index: int) -> None:
        """Delete the records from `stop_index` on. The next record is appended at that index."""
        for index in self._list_record_indices():
            if index >= stop_index:
                self.delete_record(index)
        self._next_index = stop_index

    def save_state(self, name: str, parts: Iterable[Buffer]) -> None:
        """Replace the state `name` with `parts`, each under 1 GB, and commit."""
        prefix = _get_state_prefix(name)
        for entry_name in self._backend.list_names():
            if entry_name.startswith(prefix):
                self._backend.delete(entry_name)
        for index, part in enumerate(parts):
            self._backend.write(f"{prefix}{index}", part)
        self.commit()

    def load_state(self, name: str) -> list[bytes]:
        """Return the parts of the state `name`, or an empty list if it was never saved."""
        prefix = _get_state_prefix(name)
        parts = (self._backend.read(f"{prefix}{index}") for index in itertools.count())
        return list(iter(parts.__next__, None))

    def commit(self) -> None:
        """Make all records and states so far durable."""
        self._backend.commit()
        self.has_checkpoint = True
        self._last_commit_time = time.monotonic()

    def is_checkpoint_due(self, *, is_final: bool = False) -> bool:
        """Return True every CHECKPOINT_INTERVAL_S, and at the end of a run that already has a checkpoint.

        A run that ends within the first interval is quick to repeat, so it saves no checkpoint.
        """
        if not self.is_persistent:
            return False
        if is_final and self.has_checkpoint:
            return True
        return time.monotonic() - self._last_commit_time >= CHECKPOINT_INTERVAL_S

    def _list_record_indices(self) -> list[int]:
        return sorted(int(name) for name in self._backend.list_names() if name.isdecimal())


def read_cache_key(backend: CheckpointBackend) -> str | None:
    """Return the cache key stored in `backend` without listing its entries, which can be slow."""
    content = backend.read(_CACHE_KEY_ENTRY)
    return None if content is None else content.decode(errors="replace")


def _get_state_prefix(name: str) -> str:
    return f"state:{name}:"


class _SqliteBackend:
    """Entries in a SQLite file that is locked for one process. Every commit is atomic."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self._connection = connection
        for setting in ("page_size = 65536", "locking_mode = EXCLUSIVE", "secure_delete = OFF"):
            connection.execute(f"PRAGMA {setting}")
        connection.execute("BEGIN EXCLUSIVE")
        has_tables = bool(connection.execute("SELECT name FROM sqlite_master").fetchall())
        if has_tables:
            self._check_header(path)
        # Format 1 used other tables. They are ignored, because its cache keys can match no current run.
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        connection.execute("CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, content BLOB)")

    def _check_header(self, path: Path | None) -> None:
        (application_id,) = self._connection.execute("PRAGMA application_id").fetchone()
        if application_id != _APPLICATION_ID:
            raise StormGenError(
                t"{path} is not a checkpoint file of this StormGen version; "
                t"move it, or use another {Parameter('out')}."
            )
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        check_format_version(path, version, FORMAT_VERSION)

    def read(self, name: str) -> bytes | None:
        row = self._connection.execute("SELECT content FROM entries WHERE name = ?", (name,)).fetchone()
        return None if row is None else row[0]

    def write(self, name: str, content: Buffer) -> None:
        self._connection.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", (name, memoryview(content)))

    def delete(self, name: str) -> None:
        self._connection.execute("DELETE FROM entries WHERE name = ?", (name,))

    def list_names(self) -> list[str]:
        return [name for (name,) in self._connection.execute("SELECT name FROM entries")]

    def commit(self) -> None:
        self._connection.execute("COMMIT")
        self._connection.execute("BEGIN")


type CheckpointLike = PathLike | CheckpointStore | None
"""The path of a checkpoint file, a store that is already open, or None for a temporary store."""


def get_checkpoint_path(output_path: PathLike) -> Path:
    """Return OUT.resume, where a run that writes OUT keeps its progress."""
    return Path(f"{Path(output_path)}.resume")


@contextmanager
def open_checkpoint_store(
    checkpoint: CheckpointLike, cache_key: str, *, delete_on_success: bool = True
) -> Iterator[CheckpointStore]:
    """Open or create the checkpoint file of the run with `cache_key`, and lock it until the block ends.

    A file that holds the progress of a different run is refused. The file is deleted if nothing was ever
    committed to it and, with `delete_on_success`, if the block succeeds. A store that is already open is
    yielded unchanged and left open.
    """
    if isinstance(checkpoint, CheckpointStore):
        yield checkpoint
        return
    if checkpoint is None:
        with _connect_store(None) as store:
            yield store
        return
    path = Path(checkpoint)
    path.parent.mkdir(parents=True, exist_ok=True)
    is_obsolete = False
    try:
        with _connect_store(path) as store:
            try:
                store.claim(cache_key)
                yield store
                is_obsolete = delete_on_success
            finally:
                is_obsolete = is_obsolete or not store.has_checkpoint
    finally:
        if is_obsolete:  # Windows cannot delete the file until the connection is closed.
            path.unlink(missing_ok=True)


@contextmanager
def _connect_store(path: Path | None) -> Iterator[CheckpointStore]:
    try:
        # Given an empty name, SQLite keeps a small cache in memory and the rest in a temporary file.
        with closing(sqlite3.connect(path or "", timeout=0, isolation_level=None)) as connection:
            location = None if path is None else str(path)
            yield CheckpointStore(_SqliteBackend(connection, path), location)
    except sqlite3.Error as error:
        if path is None:
            raise StormGenError(
                f"Intermediate results do not fit in a temporary file ({error}); set TMPDIR to a larger disk."
            ) from error
        raise StormGenError(
            t"{path} cannot be used ({error}); wait for any other run to this {Parameter('out')}, and check "
            t"the free space; if it is damaged, delete it to start again."
        ) from error
