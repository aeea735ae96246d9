"""Infrastructure for every other package: atomic writes, CSV, checkpoints, cache keys and executors."""

from typing import Protocol

from stormgen.runtime.atomic_write import write_directory_atomically, write_file_atomically
from stormgen.runtime.csv_files import MAX_TABLE_BYTES, read_csv, read_text, write_csv
from stormgen.runtime.manifest import MANIFEST_NAME
from stormgen.runtime.output_lock import lock_output
from stormgen.runtime.remote_storage import is_url
from stormgen.runtime.replacement import PathLike, check_inputs, check_output
from stormgen.runtime.result_kinds import ResultKind
from stormgen.runtime.safe_names import make_safe_names

__all__ = [
    "MANIFEST_NAME",
    "MAX_TABLE_BYTES",
    "PathLike",
    "Progress",
    "ResultKind",
    "check_inputs",
    "check_output",
    "is_url",
    "lock_output",
    "make_safe_names",
    "read_csv",
    "read_text",
    "write_csv",
    "write_directory_atomically",
    "write_file_atomically",
]


class Progress(Protocol):
    """A callback that receives the completed and total amounts of a long job, and an optional status."""

    def __call__(self, done: float, total: float, note: str = "") -> None: ...
