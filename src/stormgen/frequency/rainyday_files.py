"""Locate the storm catalog and the polygon files that a RainyDay parameter file names."""

import glob
from contextlib import suppress
from pathlib import Path, PurePosixPath

import shapely

from stormgen.errors import StormGenError
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import LONLAT
from stormgen.rainfall.polygons import open_basin, read_features
from stormgen.readers import open_rain
from stormgen.readers.rainyday import NAME_ATTR
from stormgen.readers.rainyday_parameters import Parameters

_MAX_INSPECTED_FILES = 8


def _has_matches(pattern: str) -> bool:
    return any(glob.iglob(pattern))  # noqa: PTH207  # Path.glob takes no absolute pattern.


class RainyDayFiles:
    """Resolves the paths of a parameter file in `directory` whose MAINPATH is `main_path`.

    Parameter files are shared with their author's absolute paths, so a path that does not exist is looked up
    relative to `directory`. `substitutions` describes each such path, by key.
    """

    def __init__(self, directory: Path, main_path: str) -> None:
        self.directory = directory
        self.main_directory = directory / main_path
        self.substitutions: dict[str, str] = {}
        if not self.main_directory.is_dir():
            self.main_directory = directory
            self.substitutions["MAINPATH"] = "it does not exist, so paths start at the parameter file"

    def open_polygon(self, parameters: Parameters, key: str) -> Basin:
        """Open the polygon file that `key` names. Like RainyDay, assume degrees if it has no projection."""
        path = self._resolve_path(key, parameters[key])
        wkb_geometries, _, crs_text = read_features(path)
        if not crs_text and wkb_geometries is not None:
            polygon = shapely.union_all(shapely.make_valid(shapely.from_wkb(wkb_geometries)))
            west, south, east, north = polygon.bounds
            if polygon.area and max(-west, east) <= 360 and max(-south, north) <= 90:
                return Basin((polygon,), LONLAT, label=str(path))
        return open_basin(path)

    def find_catalog(self, parameters: Parameters) -> str | None:
        """Return the catalog's file or glob pattern, or None if it is absent and RAINPATH matches files."""
        name = str(parameters.get("CATALOGNAME", ""))
        catalog = self._search_catalog(name, str(parameters.get("SCENARIONAME", ""))) if name else None
        rain_path = self.main_directory / parameters.get("RAINPATH", "")
        has_rain = "RAINPATH" in parameters and (rain_path.exists() or _has_matches(str(rain_path)))
        if catalog is None and not has_rain:
            raise StormGenError(
                f"CREATECATALOG is false, and CATALOGNAME {name!r} is not in {self.main_directory}; "
                "correct MAINPATH or CATALOGNAME."
            )
        return catalog

    def _search_catalog(self, name: str, scenario_name: str) -> str | None:
        scenario_directory = self.main_directory / scenario_name
        for directory in (scenario_directory / "StormCatalog", scenario_directory, self.main_directory):
            if (directory / name).is_file():
                return str(directory / name)
            pattern = glob.escape(str(directory / name)) + "_storm_*.nc"
            if _has_matches(pattern):
                return pattern
        path = self._resolve_path("CATALOGNAME", name)
        if path.is_file():
            return str(path)
        # A catalog that was renamed still records the name with which it was created.
        for path in sorted(self.main_directory.glob("*.nc"))[:_MAX_INSPECTED_FILES]:
            with suppress(StormGenError):
                if open_rain(path).attrs.get(NAME_ATTR) == name:
                    self.substitutions["CATALOGNAME"] = (
                        f"{path.name} is used, which was created with that name"
                    )
                    return str(path)
        return None

    def _resolve_path(self, key: str, name: str) -> Path:
        """Return the path in `name` or, if it is absent, its longest trailing part that is in `directory`."""
        path = self.main_directory / name
        if path.exists():
            return path
        parts = PurePosixPath(name.replace("\\", "/")).parts
        for start_index in range(len(parts)):
            candidate = self.directory.joinpath(*parts[start_index:])
            if candidate.is_file():
                self.substitutions[key] = f"it does not exist, so {candidate} is used"
                return candidate
        return path
