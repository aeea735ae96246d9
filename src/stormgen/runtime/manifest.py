"""The manifest of an output directory, which distinguishes StormGen's files from those that a user added."""

import filecmp
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from stormgen.runtime.output_lock import TEMPORARY_PREFIX

MANIFEST_NAME = ".stormgen"
"""The file, in each directory that StormGen creates, that lists the paths that StormGen wrote there."""
_MANIFEST_HEADER = "StormGen created these paths, and replaces them when it writes to this directory:"
_EDITABLE_SUFFIX = ".toml"  # Users edit the flood models and study files that StormGen writes.
_CHECKSUM_PREFIX = "/sha256 "  # No relative path starts with a slash.


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def write_manifest(directory: Path) -> None:
    """List the present contents of `directory` as StormGen's."""
    names = list(_list_contents(directory))
    checksum_lines = [_format_checksum(directory, name) for name in names if name.endswith(_EDITABLE_SUFFIX)]
    lines = [_MANIFEST_HEADER, *names, *checksum_lines]
    (directory / MANIFEST_NAME).write_text("\n".join(lines), encoding="utf-8")


def list_edited_files(directory: Path) -> list[str]:
    """Return the relative paths of the editable files that have changed since StormGen wrote them."""
    lines = read_manifest(directory)
    names = [name for name in lines if name.endswith(_EDITABLE_SUFFIX) and (directory / name).is_file()]
    if any(line.startswith(_CHECKSUM_PREFIX) for line in lines):
        return [name for name in names if _format_checksum(directory, name) not in lines]
    # StormGen 0.3.0 recorded no checksums, and wrote the manifest last.
    manifest_path = directory / MANIFEST_NAME
    return [name for name in names if (directory / name).stat().st_mtime > manifest_path.stat().st_mtime]


def _format_checksum(directory: Path, name: str) -> str:
    return f"{_CHECKSUM_PREFIX}{name} {hashlib.sha256((directory / name).read_bytes()).hexdigest()}"


def _list_contents(directory: Path, prefix: str = "") -> Iterator[str]:
    """Yield relative paths. A subdirectory ends in a slash if its contents follow; a Zarr store's do not."""
    for entry in sorted(directory.iterdir()):
        name = prefix + entry.name
        if entry.is_dir() and not is_zarr(directory) and not is_zarr(entry):
            yield f"{name}/"
            yield from _list_contents(entry, f"{name}/")
        else:
            yield name


def read_manifest(directory: Path) -> list[str]:
    manifest_path = directory / MANIFEST_NAME
    if not manifest_path.is_file():
        return []
    return manifest_path.read_text("utf-8", "replace").splitlines()[1:]


def copy_user_files(old_directory: Path, new_directory: Path, manifest: set[str], prefix: str = "") -> None:
    """Copy every entry that is not in `manifest`. If a new result has its name, " kept" is appended to it."""
    for entry in sorted(old_directory.iterdir()):
        name = prefix + entry.name
        if name in manifest or entry.name == MANIFEST_NAME or entry.name.startswith(TEMPORARY_PREFIX):
            continue
        destination = new_directory / entry.name
        is_directory = entry.is_dir() and not entry.is_symlink()
        if is_directory and not is_zarr(entry) and (f"{name}/" in manifest or destination.is_dir()):
            copy_user_files(entry, destination, manifest, f"{name}/")
            continue
        if entry.is_file() and destination.is_file() and filecmp.cmp(entry, destination):
            continue
        if destination.exists():
            destination = _find_unused_path(destination, old_directory)
        new_directory.mkdir(parents=True, exist_ok=True)
        if is_directory:
            shutil.copytree(entry, destination, symlinks=True)
        else:
            shutil.copy2(entry, destination, follow_symlinks=False)


def _find_unused_path(path: Path, old_directory: Path) -> Path:
    """Append " kept" to the stem until the name is unused, in `old_directory` too."""
    while path.exists() or (old_directory / path.name).exists():
        path = path.with_stem(f"{path.stem} kept")
    return path
