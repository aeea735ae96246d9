"""Download single messages from a large GRIB file, using the `.idx` index that NOAA publishes with it."""

import re
from itertools import pairwise
from typing import NamedTuple

from stormgen.sources.http_client import ByteRange, HttpClient, HttpResponse, Service

_LINE_PATTERN = re.compile(r"(?m)^\d+(?:\.\d+)?:(?P<offset>\d+):d=\d{10,}:(?P<description>.*?)\r?$")
_ACCUMULATION_PATTERN = re.compile(
    r"APCP:surface:(?P<start>\d+)-(?P<end>\d+) (?P<unit>hour|day) acc fcst:?(?P<qualifier>[^:]*)"
)


class IndexEntry(NamedTuple):
    """A precipitation message. `window_h` counts from the run's start; `qualifier` is like "prob >25.4"."""

    window_h: tuple[int, int]
    qualifier: str
    byte_range: ByteRange


def parse_index(index_text: str) -> list[IndexEntry]:
    """Return the precipitation entries in order. Message numbers vary between versions and are not used."""
    lines = [(int(offset), description) for offset, description in _LINE_PATTERN.findall(index_text)]
    next_offsets = dict(pairwise(sorted({offset for offset, _ in lines})))
    entries = []
    for offset, description in lines:
        if match := _ACCUMULATION_PATTERN.match(description):
            hours_per_unit = 24 if match["unit"] == "day" else 1
            window_h = (int(match["start"]) * hours_per_unit, int(match["end"]) * hours_per_unit)
            entries.append(
                IndexEntry(window_h, match["qualifier"].strip(), (offset, next_offsets.get(offset)))
            )
    return entries


def download_index(client: HttpClient, service: Service, grib_path: str) -> list[IndexEntry]:
    """Return the precipitation entries in the index of the file at `grib_path`."""
    response = client.download_file(service, f"{grib_path}.idx", _is_index)
    return parse_index(response.body.decode("latin-1"))


def download_message(client: HttpClient, service: Service, grib_path: str, entry: IndexEntry) -> HttpResponse:
    """Download only the message that `entry` describes."""
    return client.download_file(service, grib_path, _is_single_message, byte_range=entry.byte_range)


def _is_index(body: bytes) -> bool:
    return _LINE_PATTERN.match(body.decode("latin-1")) is not None


def _is_single_message(body: bytes) -> bool:
    """A GRIB2 message states its length, which exposes an index that does not match its file."""
    return body.startswith(b"GRIB") and body.endswith(b"7777") and int.from_bytes(body[8:16]) == len(body)
