"""Serialize rainfall depths with their metadata, as records for a `CheckpointStore`."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from isal import isal_zlib

from stormgen.errors import StormGenError
from stormgen.rainfall.record import Depths

_COMPRESSION_LEVEL = 2


def encode_depths(depths: np.ndarray, metadata: Mapping[str, Any]) -> bytes:
    """Return one line of JSON with the shape and `metadata`, followed by the compressed float32 values."""
    header = json.dumps({"shape": depths.shape, "metadata": metadata}).encode()
    values = isal_zlib.compress(np.ascontiguousarray(depths, "<f4").data, _COMPRESSION_LEVEL)
    return header + b"\n" + values


def decode_depths(content: bytes) -> tuple[Depths, dict[str, Any]]:
    """Invert `encode_depths`. The returned array is read-only."""
    header_line, _, values = content.partition(b"\n")
    try:
        header = json.loads(header_line)
        depths = np.frombuffer(isal_zlib.decompress(values), "<f4").reshape(header["shape"])
    except (ValueError, isal_zlib.error) as error:  # type: ignore[misc]  # ISA-L's type stub is wrong.
        raise StormGenError(
            f"A checkpoint record is damaged ({error}); delete the output's .resume file to start again."
        ) from error
    return depths, header["metadata"]
