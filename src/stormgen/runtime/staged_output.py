"""An output directory that many processes write, and that an interrupted run can resume."""

import json
import shutil
from collections.abc import Buffer, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from stormgen.errors import Parameter, StormGenError
from stormgen.runtime.atomic_write import move_directory
from stormgen.runtime.checkpoints import CheckpointStore, read_cache_key
from stormgen.runtime.manifest import MANIFEST_NAME
from stormgen.runtime.remote_storage import (
    create_directory,
    get_file_system,
    is_url,
    translate_storage_errors,
    write_object,
)
from stormgen.runtime.replacement import PathLike, check_output_directory
from stormgen.runtime.result_kinds import ResultKind

UNFINISHED_SUFFIX = ".unfinished"
"""The suffix of a local staging directory, and the name of the checkpoint directory inside any."""


class _DirectoryBackend:
    """A `CheckpointBackend` with one file for each entry, since SQLite cannot run on an object store.

    Every write is durable at once, but a kill can leave the last one truncated.
    """

    def __init__(self, file_system: Any, directory: str) -> None:
        self.file_system = file_system
        self.directory = directory

    def read(self, name: str) -> bytes | None:
        try:
            return self.file_system.cat_file(f"{self.directory}/{name}")
        except FileNotFoundError:
            return None

    def write(self, name: str, content: Buffer) -> None:
        write_object(self.file_system, f"{self.directory}/{name}", bytes(content))

    def delete(self, name: str) -> None:
        self.file_system.rm_file(f"{self.directory}/{name}")

    def list_names(self) -> list[str]:
        return [PurePosixPath(path).name for path in self.file_system.find(self.directory)]

    def commit(self) -> None:
        pass


class StagedOutput:
    """The directory `location` in which the result for `out` is built, with a checkpoint of finished jobs.

    On a local disk `location` is `out`.unfinished, which is renamed at the end. A store named by a URL may
    not support renaming, so there it is `out` itself, which must not exist yet. `cache_key` distinguishes
    one run from another. `inputs` are files that must not be replaced.
    """

    def __init__(self, out: PathLike, cache_key: str, inputs: Iterable[PathLike] = ()) -> None:
        self.out = out
        self.cache_key = cache_key
        self.inputs = list(inputs)
        self.location = str(out).rstrip("/") if is_url(out) else f"{Path(out).resolve()}{UNFINISHED_SUFFIX}"
        self.file_system, self.root = get_file_system(self.location)
        self._backend = _DirectoryBackend(self.file_system, f"{self.root}/{UNFINISHED_SUFFIX}")

    def begin(self, kind: ResultKind | None = None) -> None:
        """Create the staging directory, or reuse that of the same run. No other content is modified.

        The caller holds the lock of `out`. A local `out` may contain only a result of the given `kind`.
        """
        if not is_url(self.out):
            check_output_directory(self.out, self.inputs, kind)
        with translate_storage_errors(self.location):
            self._checkpoints = CheckpointStore(self._backend, self.location)
            stored_key = self._checkpoints.read_cache_key()
            if stored_key == self.cache_key:
                return
            if stored_key is None:
                self._check_is_empty()
            elif not self._checkpoints.has_checkpoint:  # A different run, which finished no job.
                self.file_system.rm(self.root, recursive=True)
            self._checkpoints.claim(self.cache_key)
            if not is_url(self.out):
                # The manifest makes a search of the parent directory for rainfall files skip this one.
                write_object(self.file_system, f"{self.root}/{MANIFEST_NAME}", b"")

    def _check_is_empty(self) -> None:
        if self.file_system.exists(self.root) and self.file_system.find(self.root):
            raise StormGenError(
                t"{self.location} exists already, and cannot be replaced atomically; "
                t"delete it, or use another {Parameter('out')}."
            )

    def check_is_accessible(self) -> None:
        """Fail on a worker that does not share the storage, or whose run has been abandoned."""
        if read_cache_key(self._backend) != self.cache_key:
            raise StormGenError(
                t"{self.location} was not found; give {Parameter('out')} a path on a shared disk or store."
            )

    def iterate_finished_jobs(self) -> Iterator[Any]:
        """Yield the results that earlier runs recorded, in order. Exhaust it before recording more."""
        with translate_storage_errors(self.location):
            for index, content in enumerate(self._checkpoints.iterate_records()):
                try:
                    result = json.loads(content)
                except ValueError:  # A kill truncated this record, so its job must be repeated.
                    self._checkpoints.truncate_records(index)
                    return
                yield result

    def record_finished_job(self, result: Any) -> None:
        """Record that one more job has finished, with a JSON-serializable `result`."""
        with translate_storage_errors(self.location):
            self._checkpoints.append_record(json.dumps(result).encode())
            self._checkpoints.commit()

    def create_directory(self, name: str) -> None:
        with translate_storage_errors(self.location):
            create_directory(self.file_system, f"{self.root}/{name}")

    def finish(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write the remaining (relative path, content) `files` in order, and move the result to `out`."""
        with translate_storage_errors(self.location):
            self.check_is_accessible()
            for name, content in files:
                write_object(self.file_system, f"{self.root}/{name}", content)
            if is_url(self.out):
                self.file_system.rm(self._backend.directory, recursive=True)
                return
        # The checkpoint is deleted last, so that an interruption during the move loses no work.
        move_directory(Path(self.location), self.out)
        shutil.rmtree(Path(self.out) / UNFINISHED_SUFFIX)

    def abandon(self) -> None:
        """Delete the staging directory, unless it holds a finished job."""
        # A failure here must not hide the error that stopped the run.
        with suppress(StormGenError), translate_storage_errors(self.location):
            if read_cache_key(self._backend) == self.cache_key and not self._checkpoints.has_checkpoint:
                self.file_system.rm(self.root, recursive=True)
