"""Write a local Zarr array such that no chunk is still being written after a failure.

Zarr writes the chunks of one assignment concurrently on a background thread, and continues after one of them
fails or the caller is interrupted. Those writes would recreate the temporary directory after its removal. So
errors and interrupts are deferred here until the assignment has finished.
"""

from pathlib import Path

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore

from stormgen.runtime.interrupts import defer_interrupts


class _DeferredErrorStore(LocalStore):
    deferred_error: OSError | None = None

    async def set(self, key: str, value: Buffer) -> None:
        try:
            await super().set(key, value)
        except OSError as error:
            self.deferred_error = error


class LocalZarrWriter:
    """Assigns blocks to the existing Zarr array at `path`."""

    def __init__(self, path: Path) -> None:
        self._store = _DeferredErrorStore(path)
        self._array = zarr.open_array(self._store, mode="r+", zarr_format=2)

    def __setitem__(self, index: tuple[slice, ...], values: np.ndarray) -> None:
        with defer_interrupts():
            self._array[index] = values
        if self._store.deferred_error:
            raise self._store.deferred_error
