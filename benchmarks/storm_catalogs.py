"""Build the catalogs on which the shipped generator is trained and scored.

Usage: python benchmarks/storm_catalogs.py DATA OUT

OUT/training holds the catalogs for `stormgen train`, each split by time. A record of one storm cannot be
split, so the later ones of those are in OUT/validation and OUT/test. Existing catalogs are kept.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import stormgen


class Record(NamedTuple):
    path: str
    validation_from: str | None = None
    test_from: str | None = None
    group: str = "training"
    is_picked: bool = True


RECORDS = {
    "germany": Record("germany_2019", is_picked=False),
    "iowa_stage4": Record("iowa_storms/catalog_96x144.nc", "2003-06-01", "2003-07-01"),
    "iowa": Record("heavy_storms/iowa", "2010-01-01", "2011-07-01"),
    "northwest": Record("heavy_storms/northwest", "2009-01-05", "2011-07-01"),
    "great_basin": Record("heavy_storms/great_basin", "2010-01-01", "2011-07-01"),
    "southeast": Record("heavy_storms/southeast", "2009-01-01", "2015-01-01"),
    "colorado": Record("heavy_storms/stage4_colorado_top25.nc", "2011-01-01", "2013-01-01"),
    "conus": Record("heavy_storms/mrms_20160920.nc"),
    "kentucky": Record("heavy_storms/mrms_kentucky_20220727.nc", group="test"),
}
FALSE_COLORADO_STORMS = ("2005-08-16", "2005-09-21", "2007-06-20")
"""The first days of storms that hold radar artefacts: two isolated cores of over 200 mm/h, and a disc."""


def list_convective_records(data_directory: Path) -> dict[str, Record]:
    """Return a record for each convective system, since each has its own grid."""
    records = {}
    for path in sorted((data_directory / "heavy_storms/convective").glob("*.nc")):
        date = path.name[:8]
        group = "training"
        if date >= "2020":
            group = "validation" if date < "2021" else "test"
        records[f"convective_{date}"] = Record(str(path.relative_to(data_directory)), group=group)
    return records


def exclude_storms(catalog_directory: Path, first_days: tuple[str, ...]) -> None:
    """Exclude the episodes that start within the four days from each of `first_days`."""
    path = catalog_directory / "episodes.csv"
    episodes = pd.read_csv(path, dtype=str, encoding="utf-8-sig")
    start_days = pd.to_datetime(episodes["start"].str[:10])
    for first_day in map(pd.Timestamp, first_days):
        episodes.loc[start_days.between(first_day, first_day + pd.Timedelta(days=3)), "use"] = "no"
    episodes.to_csv(path, index=False)


def main() -> None:
    data_directory, output_directory = map(Path, sys.argv[1:])
    for name, record in (RECORDS | list_convective_records(data_directory)).items():
        catalog_directory = output_directory / record.group / name
        if not catalog_directory.exists():
            stormgen.build_catalog(
                stormgen.open_rain(data_directory / record.path),
                catalog_directory,
                validation_from=record.validation_from,
                test_from=record.test_from,
                picked=record.is_picked,
            )
    exclude_storms(output_directory / "training/colorado", FALSE_COLORADO_STORMS)


if __name__ == "__main__":
    main()
