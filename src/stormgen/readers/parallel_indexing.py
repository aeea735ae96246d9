"""Index many files on several cores.

Indexing is mostly Python and calls to libraries that are not thread-safe, so it needs processes. They are
plain subprocesses, because `multiprocessing` would run a user's script again unless it guards `__main__`.

The workers only fill a cache, from the last file backwards, while the caller indexes from the first file.
A file that raises an error or a warning is left to the caller, so both appear as they do without workers.
"""

import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.decoding.read_ahead import ReadAheadCache
from stormgen.runtime.threads import get_thread_count

type FileIndexer = Callable[[Path, ReadOptions], list[FileSegment]]
type SegmentsByPath = dict[Path, list[FileSegment]]

FILES_PER_WORKER = 300  # A worker takes as long to start as about 120 files take to index.
_MAX_WORKERS = 3  # Each takes about 150 MB.
_BATCH_SIZE = 16
_PIPE_BYTES = 2**20  # A worker waits while its results are read, and each read waits for the GIL.


def index_files(index_file: FileIndexer, paths: Sequence[Path], options: ReadOptions) -> SegmentsByPath:
    """Return `index_file(path, options)` for each of `paths`, in order. `index_file` must be picklable."""
    pending_paths = deque(paths)
    cached_segments: SegmentsByPath = {}
    with ExitStack() as cleanup:
        for _ in range(_count_workers(len(paths))):
            with suppress(OSError):  # The caller can do all of the work.
                process = cleanup.enter_context(_start_worker())
                arguments = (process, index_file, options, pending_paths, cached_segments)
                thread = threading.Thread(target=_submit_batches, args=arguments, daemon=True)
                thread.start()
                cleanup.callback(thread.join)
                cleanup.callback(process.kill)
        segments_by_path = {}
        for path in paths:
            with suppress(IndexError):
                pending_paths.popleft()
            is_cached = path in cached_segments
            segments_by_path[path] = cached_segments[path] if is_cached else index_file(path, options)
    return segments_by_path


def _count_workers(file_count: int) -> int:
    # In a program that embeds Python, such as QGIS, `sys.executable` may be that program.
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return 0
    return min(get_thread_count() - 1, file_count // FILES_PER_WORKER, _MAX_WORKERS)


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve_batches; serve_batches()"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pipesize=_PIPE_BYTES,
    )


def _submit_batches(
    process: subprocess.Popen[bytes],
    index_file: FileIndexer,
    options: ReadOptions,
    pending_paths: deque[Path],
    cached_segments: SegmentsByPath,
) -> None:
    """Move batches from the end of `pending_paths` through one worker, until none is left or it exits."""
    assert process.stdin and process.stdout
    with suppress(OSError, EOFError, pickle.UnpicklingError), process.stdin:
        while pending_paths:
            batch = []
            with suppress(IndexError):
                for _ in range(_BATCH_SIZE):
                    batch.append(pending_paths.pop())
            pickle.dump((index_file, batch, options), process.stdin)
            process.stdin.flush()
            segments_by_path, cached_bytes = pickle.load(process.stdout)
            cached_segments.update(segments_by_path)
            if isinstance(options.before_close, ReadAheadCache):
                options.before_close.used_bytes += cached_bytes


def serve_batches() -> None:
    """Run as a worker: index each batch that arrives on stdin, and write its segments to stdout."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Some C libraries print.
    while True:
        try:
            index_file, paths, options = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        initial_bytes = _get_read_ahead_bytes(options)
        segments_by_path = {}
        for path in paths:
            with suppress(Exception), warnings.catch_warnings(record=True, action="always") as caught:
                segments = index_file(path, options)
                if not caught:
                    segments_by_path[path] = segments
        pickle.dump((segments_by_path, _get_read_ahead_bytes(options) - initial_bytes), output)
        output.flush()


def _get_read_ahead_bytes(options: ReadOptions) -> int:
    return options.before_close.used_bytes if isinstance(options.before_close, ReadAheadCache) else 0
