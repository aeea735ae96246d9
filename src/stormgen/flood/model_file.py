"""Read and write a flood model's TOML file, which may refer to a HEC-HMS basin file."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from stormgen.errors import Parameter, StormGenError
from stormgen.flood.drainage import conceptual_network
from stormgen.flood.elements import Junction, Reach, SubBasin
from stormgen.flood.hms import read_hms_basin
from stormgen.flood.model import Alternative, FloodModel
from stormgen.flood.model_schema import (
    METHODS_BY_KEY,
    MODEL_FORMAT_VERSION,
    SUBBASIN_KEYS,
    ModelFile,
    PondTable,
    RunoffTable,
)
from stormgen.flood.outlets import OUTLET_CLASSES, Outlet
from stormgen.flood.pond import Pond
from stormgen.flood.subbasin_polygons import (
    DEFAULT_SUBBASIN_NAME,
    AreasByName,
    ValuesByName,
    match_polygons,
    read_subbasin_polygons,
    remove_overlapping_area,
)
from stormgen.flood.tables import read_pond_table
from stormgen.rainfall import Basin
from stormgen.rainfall.polygons import format_field_value
from stormgen.runtime import PathLike, read_text
from stormgen.runtime.config import check_known_keys, format_toml, parse_toml, validate_table
from stormgen.runtime.format_version import check_format_version

MAX_MODEL_BYTES = 5_000_000
_HMS_SUFFIX = ".basin"
_SHAPEFILE_SIDECAR_SUFFIXES = (".dbf", ".shx", ".prj")


def read_flood_model(
    path: PathLike,
    *,
    basin: PathLike | None = None,
    by: str | None = None,
    outlet: str | None = None,
    step_minutes: float | None = None,
    paired_data: PathLike | None = None,
) -> FloodModel:
    """Read a flood model from a TOML file or a HEC-HMS basin file.

    The keyword arguments override the TOML keys of the same names.

    Parameters
    ----------
    path : str or path-like
        A TOML file of up to 5 MB, whose paths are relative to its directory, or a `.basin` file.
    basin : str or path-like, optional
        The sub-basin polygons, which are needed only for gridded rain.
    by : str, optional
        The polygon field that names the sub-basins. For a HEC-HMS model it is found from the names.
    outlet : str, optional
        For a HEC-HMS model, the element to simulate, with all that drains to it. For polygons with no
        downstream field, the lowest sub-basin.
    step_minutes : float, optional
        The routing step. A HEC-HMS model takes it from the control specifications beside it.
    paired_data : str or path-like, optional
        A directory with a CSV file named after each of a HEC-HMS model's tables, or the only table's file.
        By default the tables are read from beside the basin file: from CSV, or else from the project's DSS.

    Returns
    -------
    FloodModel
        The network, from upstream to downstream, and the ponds. Omitted parameters have their defaults.

    Raises
    ------
    StormGenError
        If a key is unknown or has no effect, a value is invalid, a referenced file is unreadable, the network
        does not drain to a single outlet, or a HEC-HMS element or method is not supported.

    Examples
    --------
    >>> model = stormgen.read_flood_model("model.toml")
    >>> model.areas_km2.sum()
    """
    path = Path(path)
    is_hms = path.suffix.lower() == _HMS_SUFFIX
    tables = {"hms_basin": path.name} if is_hms else _read_model_tables(path)
    overrides = {
        "basin": basin and Path(basin).absolute().as_posix(),
        "by": by,
        "outlet": outlet,
        "step_minutes": step_minutes,
        "paired_data": paired_data and Path(paired_data).absolute().as_posix(),
    }
    tables |= {key: value for key, value in overrides.items() if value is not None}
    try:
        return build_flood_model(tables, path)
    except StormGenError as error:
        # For TOML an f-string, so that a parameter such as `by` is spelled as the key and not as an option.
        raise StormGenError(t"{path}: {error}" if is_hms else f"{path}: {error}") from error
    except OSError as error:
        if is_hms and not path.is_file():
            raise
        raise StormGenError(
            f"{path} refers to {error.filename}, which cannot be read ({error.strerror}); check that path."
        ) from error


def _read_model_tables(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".hms":
        raise StormGenError(f"{path} is a whole HEC-HMS project; use one of its {_HMS_SUFFIX} files.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise StormGenError(
            f"{path} is over {MAX_MODEL_BYTES // 10**6} MB, the limit for a model file; check the path."
        )
    tables = parse_toml(read_text(path, "UTF-8"), path)
    # Checked before the keys, because a newer format may have keys that this release does not know.
    if isinstance(tables.get("format"), int):
        check_format_version(path, tables["format"], MODEL_FORMAT_VERSION)
    return tables


def build_flood_model(tables: dict[str, Any], path: Path) -> FloodModel:
    """Build a model from `tables`, the parsed TOML of the file `path`, to which its paths are relative."""
    config = validate_table(ModelFile, tables)
    check_format_version("the model", config.format, MODEL_FORMAT_VERSION)
    validate_table(RunoffTable, config.runoff, ("runoff",))
    check_known_keys(config.fields, SUBBASIN_KEYS, "[fields]")
    _check_key_combinations(config)

    network = _read_hms_network(config, path) if config.hms_basin else _read_network(config, path.parent)
    files = [path, *network.files]
    elements: list[SubBasin | Reach | Junction] = [*network.subbasins, *network.reaches, *network.junctions]
    element_names = [element.name for element in elements]

    def build_ponds(tables: list[PondTable], first_number: int) -> list[Pond]:
        files.extend(path.parent / table.table for table in tables if table.table)
        return [
            _build_pond(table, number, path.parent, element_names)
            for number, table in enumerate(tables, first_number)
        ]

    ponds = build_ponds(config.ponds, 1)
    alternatives = [
        Alternative(table.name, build_ponds(table.ponds, len(ponds) + 1)) for table in config.alternatives
    ]
    if network.basin:
        polygon_path = Path(network.basin.label)
        files += [polygon_path, *map(polygon_path.with_suffix, _SHAPEFILE_SIDECAR_SUFFIXES)]
    return replace(
        network,
        ponds=[*network.ponds, *ponds],
        alternatives=alternatives,
        calibration=config.calibration,
        antecedent_days=config.antecedent_days,
        bursts=config.bursts,
        files=tuple(dict.fromkeys(files)),
        soil_start_time=config.soil_start_time,
    )


def _read_network(config: ModelFile, directory: Path) -> FloodModel:
    """Return the network that the file's own tables and polygons define."""
    basin = None
    overlapping_areas: AreasByName = {}
    if config.basin is not None and not config.hms_numerics:
        polygon_path = _resolve_path(directory, config.basin)
        basin, values_by_name, overlapping_areas = read_subbasin_polygons(polygon_path, config)
    elif config.area_km2 is not None:
        values_by_name = {DEFAULT_SUBBASIN_NAME: {"area_km2": config.area_km2}}
    else:
        values_by_name = {name: {} for name in config.subbasins or [DEFAULT_SUBBASIN_NAME]}

    subbasins = _build_subbasins(config, values_by_name, overlapping_areas)
    if basin and config.outlet is not None:
        subbasins = _connect_to_outlet(subbasins, basin, _match_name(values_by_name, config.outlet))
    network = FloodModel(
        subbasins=subbasins,
        reaches=_build_elements(Reach, config.reaches, "reaches"),
        junctions=_build_elements(Junction, config.junctions, "junctions"),
        basin=basin,
        by=config.by,
        step_minutes=config.step_minutes,
        conceptual=config.outlet is not None,
        hms_numerics=config.hms_numerics,
    )
    return _attach_polygons(network, config, directory) if config.hms_numerics else network


def _read_hms_network(config: ModelFile, path: Path) -> FloodModel:
    """Return the network and reservoirs of `hms_basin`. [runoff] and [subbasins.NAME] override its values."""
    basin_path = _resolve_path(path.parent, config.hms_basin or "")
    paired_data = path.parent / config.paired_data if config.paired_data else None
    hms = read_hms_basin(basin_path, config.outlet, paired_data, config.step_minutes)
    values_by_name = {
        name: {key: value for key, value in values.items() if key not in config.runoff}
        for name, values in hms.subbasins.items()
    }
    network = FloodModel(
        subbasins=_build_subbasins(config, values_by_name, {}),
        ponds=hms.ponds,
        reaches=hms.reaches,
        junctions=hms.junctions,
        step_minutes=hms.step_minutes,
        files=tuple(hms.files),
        hms_numerics=True,
    )
    return _attach_polygons(network, config, path.parent)


def _attach_polygons(network: FloodModel, config: ModelFile, directory: Path) -> FloodModel:
    """Add the polygons to a network from HEC-HMS. They locate its rain, and do not define its sub-basins."""
    if config.basin is None:
        return network
    areas_km2 = {subbasin.name: subbasin.area_km2 for subbasin in network.subbasins}
    basin, by = match_polygons(_resolve_path(directory, config.basin), config.by, areas_km2)
    return replace(network, basin=basin, by=by)


def format_flood_model(model: FloodModel) -> str:
    """Return the model as TOML that `read_flood_model` accepts, with every parameter in use written out."""
    tables: dict[str, Any] = {
        "format": MODEL_FORMAT_VERSION,
        "antecedent_days": model.antecedent_days,
        "step_minutes": model.step_minutes,
        "soil_start_time": model.soil_start_time,
        "bursts": None if model.bursts else False,
    }
    if model.basin:
        tables["basin"] = Path(model.basin.label).resolve().as_posix()
        tables["by"] = model.by
        tables["outlet"] = model.subbasins[-1].name if model.conceptual else None
    tables["subbasins"] = {
        subbasin.name: {key: getattr(subbasin, key) for key in SUBBASIN_KEYS if _uses_key(subbasin, key)}
        for subbasin in model.subbasins
    }
    tables["hms_numerics"] = model.hms_numerics or None
    for key, elements in (("reaches", model.reaches), ("junctions", model.junctions)):
        tables[key] = {element.name: asdict(element) | {"name": None} for element in elements} or None
    for key in ("ponds", "alternatives", "calibration"):
        tables[key] = [asdict(item) for item in getattr(model, key)] or None
    return format_toml(tables)


def _check_key_combinations(config: ModelFile) -> None:
    if config.hms_basin or config.hms_numerics:
        unused_keys = ["fields", "downstream", "area_km2"]
        unused_keys += ["reaches", "junctions"] if config.hms_basin else ["outlet"]
        if key := next((key for key in unused_keys if getattr(config, key)), None):
            raise StormGenError(f"`{key}` does not apply to a network from HEC-HMS; remove it.")
        if config.basin is None and config.by is not None:
            raise StormGenError(t"{Parameter('by')} requires {Parameter('basin')}; add it.")
    if config.hms_basin:
        return
    if config.paired_data:
        raise StormGenError("`paired_data` applies only to a HEC-HMS basin file; remove it.")
    requires_by = config.fields or config.downstream is not None or config.outlet is not None
    if (requires_by and config.by is None) or (config.by is not None and config.basin is None):
        raise StormGenError(
            "`downstream`, `outlet` and [fields] require `by`, which requires `basin`; add the missing keys."
        )
    if config.area_km2 is not None and (config.basin is not None or config.subbasins):
        raise StormGenError(
            "area_km2 at the top level is for a single basin with no polygon; move it to [subbasins.NAME]."
        )


def _resolve_path(directory: Path, relative_path: str) -> Path:
    if not Path(relative_path).name:
        raise StormGenError(f"{relative_path!r} is not a file name; check the path.")
    return directory / relative_path


def _match_name(names: Collection[str], value: Any) -> str:
    """Return the one of `names` that equals `value`, ignoring Unicode normalisation and surrounding spaces.

    If there is none, return the normalised `value`.
    """
    text = format_field_value(value)
    if not text or text in names:
        return text
    normalised_text = normalize("NFC", text).strip()
    matches = (name for name in names if normalize("NFC", name).strip() == normalised_text)
    return next(matches, normalised_text)


def _build_subbasins(
    config: ModelFile, values_by_name: ValuesByName, overlapping_areas: AreasByName
) -> list[SubBasin]:
    """Merge [runoff], `values_by_name` and [subbasins.NAME], each of which overrides the previous ones."""
    overrides_by_name = {_match_name(values_by_name, name): table for name, table in config.subbasins.items()}
    check_known_keys(overrides_by_name, values_by_name, "[subbasins]")
    subbasins = []
    for name, base_values in values_by_name.items():
        overrides = overrides_by_name.get(name, {})
        check_known_keys(overrides, SUBBASIN_KEYS, f"[subbasins.{name}]")
        values = base_values | overrides
        if "area_km2" not in values:
            raise StormGenError(f"{name!r} has no area; set `basin` to a polygon file, or set area_km2.")
        if name in overlapping_areas and isinstance(values["area_km2"], int | float):
            values["area_km2"] = remove_overlapping_area(values["area_km2"], *overlapping_areas[name])
        values["downstream"] = _match_name(values_by_name, values.get("downstream", ""))
        subbasin = validate_table(SubBasin, config.runoff | values | {"name": name}, ("subbasins", name))
        _check_keys_used(values, [subbasin], f"sub-basin {name}")
        subbasins.append(subbasin)
    _check_keys_used(config.runoff, subbasins, "[runoff]")
    return subbasins


def _uses_key(subbasin: SubBasin, key: str) -> bool:
    """Return False if `key` belongs to a loss or transform method that `subbasin` does not use."""
    if key not in METHODS_BY_KEY:
        return True
    method_key, methods = METHODS_BY_KEY[key]
    return getattr(subbasin, method_key) in methods


def _check_keys_used(keys: Iterable[str], subbasins: list[SubBasin], table_name: str) -> None:
    """Reject keys that none of `subbasins` uses, which would otherwise be ignored silently."""
    for key in keys:
        if not any(_uses_key(subbasin, key) for subbasin in subbasins):
            method_key, (method, *_) = METHODS_BY_KEY[key]
            raise StormGenError(
                f'{key} in {table_name} has no effect; set {method_key} = "{method}", or remove it.'
            )


def _connect_to_outlet(subbasins: list[SubBasin], basin: Basin, outlet: str) -> list[SubBasin]:
    """Drain each sub-basin with no downstream along the shortest path to `outlet`, or to one that has one."""
    names = basin.names or ()
    check_known_keys([outlet], names, "the sub-basins, as `outlet`")
    known_downstreams = {outlet: ""}
    known_downstreams |= {subbasin.name: subbasin.downstream for subbasin in subbasins if subbasin.downstream}
    if known_downstreams[outlet] in names:
        raise StormGenError(
            f"the outlet, {outlet}, drains to {known_downstreams[outlet]}; name the lowest sub-basin."
        )
    downstream_by_name = conceptual_network(basin, known_downstreams)
    return [replace(subbasin, downstream=downstream_by_name[subbasin.name]) for subbasin in subbasins]


def _build_elements[T](element_class: type[T], tables: ValuesByName, key: str) -> list[T]:
    return [
        validate_table(element_class, table | {"name": name}, (key, name)) for name, table in tables.items()
    ]


def _build_pond(config: PondTable, number: int, directory: Path, element_names: Collection[str]) -> Pond:
    name = str(number) if config.name is None else config.name
    options: dict[str, Any] = {
        "at": _match_name(element_names, config.at),
        "local": config.local,
        "existing": config.existing,
        "bypass_m3s": config.bypass_m3s,
        "outlets": [_build_outlet(table, name, index) for index, table in enumerate(config.outlets)],
        "min_freeboard_m": config.min_freeboard_m,
        "initial_storage_m3": config.initial_storage_m3,
    }
    geometry_keys = ("table", "volume_m3", "outlet_m3s", "storage_m3", "discharge_m3s", "stage_m", "area_m2")
    geometry = {key: getattr(config, key) for key in geometry_keys if getattr(config, key) is not None}
    if set(geometry) == {"table"}:
        geometry = read_pond_table(
            _resolve_path(directory, geometry["table"]), has_outlets=bool(config.outlets)
        )
    if set(geometry) == {"volume_m3", "outlet_m3s"}:
        return Pond.from_orifice(name, **geometry, **options)
    if set(geometry) - {"discharge_m3s"} == {"stage_m", "area_m2"}:
        return Pond.from_areas(name, **geometry, **options)
    if set(geometry) - {"stage_m", "discharge_m3s"} == {"storage_m3"}:
        return Pond(name, **geometry, **options)
    raise StormGenError(
        f"pond {name} needs one of: table; volume_m3 and outlet_m3s; storage_m3 and discharge_m3s; "
        "or stage_m, storage_m3 or area_m2, and outlets."
    )


def _build_outlet(table: dict[str, Any], pond_name: str, index: int) -> Outlet:
    kind = str(table.get("kind"))
    if kind not in OUTLET_CLASSES:
        raise StormGenError(
            f"outlet {index + 1} of pond {pond_name} needs a `kind`; use {', '.join(OUTLET_CLASSES)}."
        )
    try:
        return validate_table(OUTLET_CLASSES[kind], table, ("ponds", "outlets", index))
    except StormGenError as error:
        raise StormGenError(f"pond {pond_name}: {error}") from error
