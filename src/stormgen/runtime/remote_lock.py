"""Lock an output that is named by a URL.

An object store cannot release a lock when its holder dies, so the lock is a lease: a sibling object that
the holder rewrites periodically. Another run takes it over only after watching it stay unchanged for
EXPIRY_S, so the clocks of the two machines need not agree.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from stormgen.errors import Parameter, StormGenError
from stormgen.runtime.output_lock import create_locked_error, get_lock_name, lock_output
from stormgen.runtime.remote_storage import get_file_system, translate_storage_errors, write_object

RENEWAL_INTERVAL_S = 5.0
EXPIRY_S = 60.0


@contextmanager
def lock_location(location: str) -> Iterator[Callable[[], None]]:
    """Hold the lock of a URL or a path, or raise StormGenError if another run holds it.

    Yields a function to call before each write. It raises StormGenError if the lock has been lost, as it is
    when this process is suspended for longer than EXPIRY_S and another run starts.
    """
    file_system, root = get_file_system(location)
    if "file" in file_system.protocol:
        with lock_output(root):
            yield lambda: None
        return
    parent, _, name = root.rstrip("/").rpartition("/")
    lease = _Lease(file_system, f"{parent}/{get_lock_name(Path(name))}", location)
    lease.acquire()
    is_finished = threading.Event()
    renewal_thread = threading.Thread(target=lease.renew_until, args=(is_finished,), daemon=True)
    try:
        renewal_thread.start()
        yield lease.check_is_held
    finally:
        is_finished.set()
        renewal_thread.join()
        lease.release()


class _Lease:
    """The object at `path`, which contains its holder's token and the number of renewals."""

    def __init__(self, file_system: Any, path: str, location: str) -> None:
        self.file_system = file_system
        self.path = path
        self.location = location
        self.token = uuid.uuid4().hex.encode()

    def acquire(self) -> None:
        with translate_storage_errors(self.location):
            if (content := self._read()) is not None:
                self._wait_for_expiry(content)
                with suppress(FileNotFoundError):
                    self.file_system.rm_file(self.path)
            try:
                write_object(self.file_system, self.path, self.token, mode="create")
            except FileExistsError:
                raise create_locked_error(self.location) from None

    def _wait_for_expiry(self, initial_content: bytes) -> None:
        """Return once the lease is released or has expired. Raise StormGenError if it is renewed."""
        expiry_time = time.monotonic() + EXPIRY_S
        while time.monotonic() < expiry_time:
            time.sleep(RENEWAL_INTERVAL_S / 5)
            content = self._read()
            if content is None:
                return
            if content != initial_content:
                raise create_locked_error(self.location)

    def renew_until(self, is_finished: threading.Event) -> None:
        for renewal_count in count(1):
            if is_finished.wait(RENEWAL_INTERVAL_S):
                return
            # The next renewal retries after a failure, and `check_is_held` reports a lost lease.
            with suppress(StormGenError), translate_storage_errors(self.location):
                self.check_is_held()
                self.file_system.pipe_file(self.path, b"%s %d" % (self.token, renewal_count))

    def check_is_held(self) -> None:
        with translate_storage_errors(self.location):
            content = self._read()
        # On a store without atomic writes, the object is empty for a moment during each renewal.
        if content is None or not self.token.startswith(content[: len(self.token)]):
            raise StormGenError(
                t"{self.location} was taken over by another run; wait for it to finish, "
                t"or use another {Parameter('out')}."
            )

    def release(self) -> None:
        # A failure must not hide the error that stopped the run. The lease then expires.
        with suppress(StormGenError), translate_storage_errors(self.location):
            self.check_is_held()
            self.file_system.rm_file(self.path)

    def _read(self) -> bytes | None:
        try:
            return self.file_system.cat_file(self.path)
        except FileNotFoundError:
            return None
