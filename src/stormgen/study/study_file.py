"""Read a study file, resolve the paths in it, and write the starter file."""

import datetime
import glob
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from stormgen.errors import Parameter, StormGenError
from stormgen.frequency import FrequencySettings
from stormgen.runtime import PathLike, read_text
from stormgen.runtime.config import Location, format_table_name, parse_toml, validate_table
from stormgen.runtime.format_version import check_format_version
from stormgen.runtime.replacement import OVERWRITE, is_overwrite_allowed
from stormgen.study.config import FORMAT_VERSION, RainConfig, StudyConfig
from stormgen.study.key_names import substitute_study_keys

MAX_FILE_BYTES = 1_000_000


@dataclass(frozen=True)
class StudyFile:
    """A validated study file. Relative paths in `config` are relative to `data_directory`."""

    path: Path
    text: str
    config: StudyConfig
    settings: FrequencySettings
    data_directory: Path

    def resolve_path(self, name: str) -> Path:
        return self.data_directory / Path(name).expanduser()

    def resolve_existing_path(self, name: str) -> Path:
        path = self.resolve_path(name)
        if not path.exists():
            raise StormGenError(
                t"{path} does not exist; paths are relative to {Parameter('data_directory')}, which by "
                t"default is the directory of {self.path.name}."
            )
        return path

    def list_auxiliary_files(self) -> list[str]:
        """Return the values that must be files, other than the rain, the polygons and the flood model."""
        config = self.config
        names = [config.frequency.rescale, config.storms.file, config.flood.peaks]
        names += [config.flood.gauged_peaks, config.flood.peakfq]
        for options in config.storm_sets:
            names += [options.file, options.temporal, options.model, options.domain]
        if config.design:
            names += [config.design.table_name, config.design.temporal]
        if config.satellite:
            names += [config.satellite.corrector, config.satellite.downscaler, config.satellite.gauges]
        return [name for name in names if name]

    def resolve_rain_sources(self, rain: RainConfig) -> list[Path]:
        """Return the files, directories and glob patterns that `rain` names."""
        # Brackets in the name of the study's own directory must not be read as a pattern.
        escaped_directory = Path(glob.escape(str(self.data_directory)))
        sources = []
        for name in rain.files:
            if glob.has_magic(name) and not self.resolve_path(name).exists():
                sources.append(escaped_directory / Path(name).expanduser())
            else:
                sources.append(self.resolve_existing_path(name))
        return sources


def read_study_file(path: PathLike, data_directory: PathLike | None = None) -> StudyFile:
    """Read and validate a study file, without opening any file that it names."""
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise StormGenError(
            f"{path} is not a file of under 1 MB; `stormgen study --init` writes a study file."
        )
    text = read_text(path, "UTF-8")
    document = parse_toml(text, path)
    try:
        document = _normalize_table(document, ())
        _check_format_version(document)
        config = validate_table(StudyConfig, document)
        settings = config.build_frequency_settings()
    except StormGenError as error:
        raise StormGenError(t"{path}: {substitute_study_keys(error.message)}") from error
    return StudyFile(path.absolute(), text, config, settings, Path(data_directory or path.parent).absolute())


def init_study(path: PathLike = "study.toml") -> Path:
    """Write a starter study file in which every key is explained.

    Parameters
    ----------
    path : path-like
        The file to create. Its name must end in ``.toml``. Missing parent directories are created.

    Returns
    -------
    pathlib.Path
        The path of the new file.

    Raises
    ------
    StormGenError
        If `path` has another suffix or already exists. See `allow_overwrite`.

    Examples
    --------
    >>> path = stormgen.init_study("greens/study.toml")
    """
    path = Path(path)
    if path.suffix.lower() != ".toml":
        raise StormGenError(f"{path} is not the name of a study file; use the suffix .toml.")
    if path.exists() and not is_overwrite_allowed():
        raise StormGenError(t"{path} already exists; give another file name, or replace it with {OVERWRITE}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(resources.files("stormgen.study").joinpath("starter.toml").read_bytes())
    return path


def _check_format_version(document: dict[str, Any]) -> None:
    """Reject a newer format before validation, which would report its new keys as unknown."""
    version = document.get("format", FORMAT_VERSION)
    if isinstance(version, int):
        check_format_version("the file", version, FORMAT_VERSION)


def _normalize_table(table: dict[str, Any], location: Location) -> dict[str, Any]:
    """Convert keys to lower case with underscores, so that a command option's spelling is accepted too.

    Only the top level and its tables are converted. Deeper tables belong to the flood model.
    """
    normalized: dict[str, Any] = {}
    for original_key, value in table.items():
        key = original_key.lower().replace("-", "_")
        if key in normalized:
            raise StormGenError(f"{format_table_name(location)} has two spellings of {key}; remove one.")
        if isinstance(value, dict) and not location:
            normalized[key] = _normalize_table(value, (key,))
        elif key == "storm_sets" and isinstance(value, list):
            normalized[key] = [
                _normalize_table(item, (key, index)) if isinstance(item, dict) else item
                for index, item in enumerate(value)
            ]
        else:
            normalized[key] = _normalize_value(value)
    return normalized


def _normalize_value(value: Any) -> Any:
    """Convert TOML dates to text, and 100.0 to 100 so that both give the same cache key."""
    match value:
        case list():
            return [_normalize_value(item) for item in value]
        case datetime.date():
            return value.isoformat()
        case float() if value.is_integer():
            return int(value)
    return value
