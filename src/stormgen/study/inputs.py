"""Open a study's basin, transposition domain and flood model, and locate its files, before any step runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import shapely

from stormgen.errors import Parameter, StormGenError
from stormgen.flood import FloodModel, read_flood_model
from stormgen.flood.model_file import build_flood_model
from stormgen.frequency import box_outline, point_outline, read_rainyday
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import get_transformer
from stormgen.readers import open_basin
from stormgen.readers.format_detection import find_rain_files
from stormgen.runtime import PathLike, read_text
from stormgen.runtime.cache_key import compute_file_fingerprint, list_files
from stormgen.study.config import FloodConfig, FrequencyConfig, RainConfig, StudyConfig
from stormgen.study.fingerprints import InputFile
from stormgen.study.key_names import substitute_study_keys
from stormgen.study.rain_record import SourceRecord
from stormgen.study.study_file import StudyFile, read_study_file

LARGE_BASIN_KM2 = 2000  # With the flood model's defaults, the response time of such a basin exceeds a day.
MIN_BASIN_OVERLAP = 0.9
_SHAPEFILE_SIDECARS = (".dbf", ".shx", ".prj")


@dataclass(frozen=True)
class StudyInputs:
    """A study file with its polygons and flood model loaded.

    `basin` is None if only its area is known. `model` has no alternatives: each is a complete model in
    `alternatives`, which holds `model` itself if the study defines none.

    The last two fields apply to RainyDay files only: `warnings` names the unsupported settings, and
    `scenario_threshold_years` is the minimum return period of the simulated storms to write.
    """

    file: StudyFile
    basin: Basin | None
    domain: Basin | None
    model: FloodModel | None
    alternatives: dict[str, FloodModel]
    area_km2: float
    storm_hours: int
    warnings: tuple[str, ...] = ()
    scenario_threshold_years: float | None = None

    @property
    def config(self) -> StudyConfig:
        return self.file.config

    @property
    def durations_h(self) -> list[int]:
        """The requested durations and the storm duration, so that rain and floods share one curve."""
        return sorted({*self.config.frequency.hours, self.storm_hours})

    @property
    def has_alternatives(self) -> bool:
        return any(model is not self.model for model in self.alternatives.values())

    @cached_property
    def rain_file_table(self) -> pd.DataFrame:
        """The file table of all rain, which is identified by size and modification time.

        Hashing it would take as long as some steps.
        """
        return self.build_file_table(self.list_rain_files(), max_hashed_bytes=0)

    def require_basin(self) -> Basin:
        if self.basin is None:
            raise StormGenError(
                "gridded rain needs the basin's polygon; give [basin] one of file, point and box."
            )
        return self.basin

    def open_source_record(self, rain: RainConfig, *, is_storm_source: bool = False) -> SourceRecord:
        table = self.rain_file_table
        if len(self.config.list_rain_configs()) > 1:
            table = self.build_file_table(self.list_rain_files([rain]), max_hashed_bytes=0)
        # The file table identifies the files, so the pattern that found them is left out of the cache key.
        sources = self.file.resolve_rain_sources(rain)
        return SourceRecord(sources, table.to_numpy().tolist(), replace(rain, files=()), is_storm_source)

    def open_polygons(self, name: str | None) -> Basin | None:
        return open_basin(self.file.resolve_existing_path(name)) if name else None

    def get_input_file(self, name: str | None) -> InputFile | None:
        """Return the file that an optional key names, with its checksum."""
        return InputFile.from_path(self.file.resolve_path(name)) if name else None

    def open_export_basin(self) -> Basin | None:
        """Return the polygons that each get a series: by the field in [export], or the model's sub-basins."""
        export = self.config.export
        if export and export.by:
            if self.basin is None or self.config.basin.box or self.config.basin.point:
                raise StormGenError("by in [export] is a field of a polygon file; give that file in [basin].")
            return open_basin(self.basin.label, export.by)
        if self.model and self.model.by and self.model.basin:
            return self.model.basin
        return self.basin

    def list_rain_files(self, configs: Sequence[RainConfig] = ()) -> list[Path]:
        """Return the files of `configs`, or else of all rain, including those inside a Zarr store."""
        configs = configs or self.config.list_rain_configs()
        sources = {source for rain in configs for source in self.file.resolve_rain_sources(rain)}
        paths = [path for source in sources for path in find_rain_files(source)]
        return sorted({file for path in paths for file in list_files(path)})

    def list_other_files(self) -> list[Path]:
        """Return every other input that exists, including a shapefile's sidecar files."""
        names = self.file.list_auxiliary_files()
        if self.config.design and self.config.design.reduction:
            names.append(self.config.design.reduction)
        if self.config.export and self.config.export.to_crs:
            names.append(self.config.export.to_crs)
        paths = [self.file.path, *map(self.file.resolve_path, names)]
        for polygons in filter(None, (self.basin, self.domain)):
            path = Path(polygons.label)
            paths.append(path)
            if path.suffix == ".shp":
                paths += [path.with_suffix(suffix) for suffix in _SHAPEFILE_SIDECARS]
        if self.model:
            paths += [path for path in self.model.files if path.name != self.file.path.name]
        return [path for path in dict.fromkeys(paths) if path.exists()]

    def build_file_table(self, paths: list[Path], max_hashed_bytes: int) -> pd.DataFrame:
        """Return each `file`, relative to the study's directory, with its `bytes` and `fingerprint`."""
        directories = (self.file.data_directory, self.file.path.parent)
        names = [
            next((path.relative_to(parent) for parent in directories if path.is_relative_to(parent)), path)
            for path in paths
        ]
        return pd.DataFrame(
            {
                "file": [name.as_posix() for name in names],
                "bytes": [path.stat().st_size for path in paths],
                "fingerprint": [compute_file_fingerprint(path, max_hashed_bytes) for path in paths],
            }
        )


def open_study_inputs(path: Path, data_directory: PathLike | None = None) -> StudyInputs:
    """Open a study file or, if the suffix is .json or .sst, a RainyDay parameter file."""
    if path.suffix.lower() in (".json", ".sst"):
        if data_directory is not None:
            raise StormGenError(t"{Parameter('data_directory')} applies to a TOML study file; omit it.")
        return _open_rainyday_inputs(path)
    study_file = read_study_file(path, data_directory)
    try:
        return _open_inputs(study_file)
    except StormGenError as error:
        raise StormGenError(t"{path}: {substitute_study_keys(error.message)}") from error


def _open_inputs(study_file: StudyFile) -> StudyInputs:
    config = study_file.config
    file_model = _read_model(study_file)
    basin = _open_basin(study_file, file_model)
    if basin:
        area_km2 = float(basin.areas_km2.sum())
    else:
        area_km2 = config.basin.area_km2 or (float(file_model.areas_km2.sum()) if file_model else 0)
    model = _select_flood_model(study_file, file_model, area_km2)
    if config.export and not model:
        raise StormGenError("[export] writes the storms that [flood] selects; give [flood] a model file.")
    if config.storm_sets and not model:
        raise StormGenError("[[storm_sets]] are routed by the flood model; give [flood] a model file.")
    if model and not config.basin.point:
        _check_basin_overlap(basin, area_km2, model)
    alternatives = {}
    if model:
        alternatives = model.expand_alternatives()
        model = replace(model, alternatives=())
        alternatives = alternatives or {"The project" if model.has_project else "Existing conditions": model}
    domain = _open_domain(study_file)

    storm_hours = config.storms.hours or _select_storm_hours(config.frequency.hours, model, area_km2)
    inputs = StudyInputs(study_file, basin, domain, model, alternatives, area_km2, storm_hours)

    # Report a missing file or field now, rather than after the long-running steps.
    for name in study_file.list_auxiliary_files():
        study_file.resolve_existing_path(name)
    for rain in config.list_rain_configs():
        study_file.resolve_rain_sources(rain)
    if config.rain or config.storms.file or any(options.origin != "design" for options in config.storm_sets):
        inputs.require_basin()
    inputs.open_export_basin()
    return inputs


def _read_model(study_file: StudyFile) -> FloodModel | None:
    """Return the model of the table [model], of a model file, or of a HEC-HMS basin file."""
    config = study_file.config
    tables = config.model
    if config.flood.model:
        path = study_file.resolve_existing_path(config.flood.model)
        if not config.flood.has_hms_model:
            return read_flood_model(path)
        tables = {"hms_basin": path.as_posix(), **config.flood.model_tables}
    return None if tables is None else _build_model(study_file, tables)


def _build_model(study_file: StudyFile, tables: dict[str, Any]) -> FloodModel:
    for key in ("basin", "hms_basin"):
        if isinstance(tables.get(key), str):
            study_file.resolve_existing_path(tables[key])
    return build_flood_model(tables, study_file.data_directory / study_file.path.name)


def _select_storm_hours(durations_h: Sequence[int], model: FloodModel | None, area_km2: float) -> int:
    """Return the default duration of the headline, the routed storms and the design storm.

    It is the standard duration if that is requested, and otherwise the first that is, so a duration that is
    added for its curve does not change the floods. Routed storms last at least the standard duration.
    """
    standard_h = 72 if model and area_km2 >= LARGE_BASIN_KM2 else 24
    if standard_h in durations_h:
        return standard_h
    return max(durations_h[0], standard_h) if model else durations_h[0]


def _open_basin(study_file: StudyFile, model: FloodModel | None) -> Basin | None:
    config = study_file.config.basin
    match config.file, config.point, config.box:
        case None, None, None if not (model and model.basin) and (model or config.area_km2 is not None):
            return None
        case _ if config.area_km2 is not None:
            raise StormGenError("area_km2 in [basin] is for a basin with no polygon; remove it.")
        case None, None, None if model and model.basin:
            return replace(model.basin, shapes=(shapely.union_all(model.basin.shapes),), names=None)
        case str(name), None, None:
            return open_basin(study_file.resolve_existing_path(name))
        case None, [longitude, latitude], None:
            return point_outline(longitude, latitude)
        case None, None, [*bbox]:
            return box_outline(tuple(bbox))
    raise StormGenError(
        "the basin is undefined or ambiguous; give [basin] one of file, point, box and area_km2."
    )


def _open_domain(study_file: StudyFile) -> Basin | None:
    config = study_file.config.frequency
    if config.bbox is not None:
        return box_outline(tuple(config.bbox))
    if config.domain:
        return open_basin(study_file.resolve_existing_path(config.domain))
    return None


def _select_flood_model(
    study_file: StudyFile, file_model: FloodModel | None, area_km2: float
) -> FloodModel | None:
    """Return the model file's model, a lumped model built from [flood], or None if nothing is routed."""
    config = study_file.config.flood
    if study_file.config.basin.point and not file_model:
        if config not in (FloodConfig(), FloodConfig(run=False)):
            raise StormGenError("a point has no drainage area; give [flood] a model file with its area_km2.")
        return None
    if not config.run:
        return None
    if file_model:
        return file_model
    return _build_model(study_file, {"area_km2": area_km2, **config.model_tables})


def _check_basin_overlap(basin: Basin | None, basin_km2: float, model: FloodModel) -> None:
    """Require the model to cover [basin]: storms are transposed and ranked for that polygon only."""
    model_km2 = model.areas_km2.sum()
    if basin and model.basin:
        projected = basin.to_equal_area()
        basin_shape = projected.shapes[0]
        transform = get_transformer(model.basin.crs, projected.crs).transform
        model_shape = shapely.transform(shapely.union_all(model.basin.shapes), transform, interleaved=False)
        model_shape = shapely.make_valid(model_shape)
        overlap = basin_shape.intersection(model_shape).area / basin_shape.union(model_shape).area
    else:
        overlap = min(model_km2, basin_km2) / max(model_km2, basin_km2)
    if overlap < MIN_BASIN_OVERLAP:
        raise StormGenError(
            f"the flood model's basin ({model_km2:,.4g} km2) and [basin] ({basin_km2:,.4g} km2) have "
            f"{overlap:.0%} in common; use the same polygon for both."
        )


def _open_rainyday_inputs(path: Path) -> StudyInputs:
    job = read_rainyday(path.absolute())
    # `return_period_years` is the requested period nearest to the study's default.
    return_period_years = min(job.settings.return_periods, key=lambda years: abs(years - 100))
    config = StudyConfig(
        rain=RainConfig(files=(str(Path(job.rain).absolute()),), variable=job.variable),
        frequency=FrequencyConfig(hours=(job.hours,)),
        flood=FloodConfig(run=False),
        title=f"Rainfall frequency from {path.name}",
        return_period_years=return_period_years,
    )
    study_file = StudyFile(
        path.absolute(), read_text(path, "UTF-8"), config, job.settings, path.absolute().parent
    )
    warnings = [f"RainyDay's {key} is not honoured: {reason}." for key, reason in job.not_honoured.items()]
    return StudyInputs(
        study_file,
        job.basin,
        job.domain,
        None,
        {},
        float(job.basin.areas_km2.sum()),
        job.hours,
        tuple(warnings),
        job.return_threshold,
    )
