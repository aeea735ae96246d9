"""Identify files and step arguments by content, so that a moved or copied study keeps its cached steps."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Self

from stormgen.flood import FloodModel
from stormgen.flood.model_file import format_flood_model
from stormgen.rainfall import Basin
from stormgen.runtime.cache_key import compute_file_fingerprint, list_files


@dataclass(frozen=True)
class InputFile:
    """A file or Zarr store that a step reads. Its `fingerprints` enter the cache key; its `path` does not."""

    path: Path = field(compare=False)
    fingerprints: tuple[str, ...]

    @classmethod
    def from_path(cls, path: Path) -> Self:
        if path.is_file():
            return cls(path, (compute_file_fingerprint(path),))
        # The name of a Zarr chunk is its position in the array, so it is part of the content.
        names_by_file = {file: file.relative_to(path).as_posix() for file in list_files(path)}
        return cls(
            path, tuple(f"{name} {compute_file_fingerprint(file)}" for file, name in names_by_file.items())
        )


def extract_key_data(value: Any) -> Any:
    """Return the content of a step argument that determines the step's result, for `compute_cache_key`.

    Dataclass fields declared with `compare=False`, and the paths that basins and flood models were read
    from, are omitted.
    """
    match value:
        case Basin():
            return [value.names, value.crs, list(value.shapes)]
        case FloodModel():
            return [format_flood_model(replace(value, basin=None)), extract_key_data(value.basin)]
        case list() | tuple():
            return [extract_key_data(item) for item in value]
        case _ if is_dataclass(value):
            names = [item.name for item in fields(value) if item.compare]
            return {name: extract_key_data(getattr(value, name)) for name in names}
    return value
