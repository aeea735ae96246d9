"""Read one paired-data record from a HEC-DSS file of version 6 or 7."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stormgen.errors import StormGenError
from stormgen.readers.dss import open_dss

_VERSION_OFFSET = 16
# A version 6 file is a sequence of 128-word records, whose last word is not part of the address space.
_RECORD_WORDS = 128
_INFORMATION_FLAG = -9753
_ACTIVE_STATUS = 1
_PAIRED_TYPE_BY_CODE = {200: "<f4", 205: "<f8"}
# Word offsets in a record's information block, from the end of its pathname.
_DATA_ADDRESS_OFFSET, _TYPE_OFFSET, _HEADER_ADDRESS_OFFSET = 2, 14, 17


class PairedRecord(NamedTuple):
    """The two columns of a table, each with the text of its unit."""

    columns: tuple[np.ndarray, np.ndarray]
    units: tuple[str, str]


def read_paired_record(path: Path, pathname: str) -> PairedRecord:
    """Return the record `pathname`, which must have a single curve."""
    with path.open("rb") as file:
        is_version_6 = file.read(_VERSION_OFFSET + 1)[_VERSION_OFFSET:] == b"6"
    try:
        record = _read_version_6(path, pathname) if is_version_6 else _read_version_7(path, pathname)
    except (LookupError, ValueError, AttributeError) as error:
        raise StormGenError(f"{path.name} has no readable record {pathname}") from error
    x, y = record.columns
    if not 2 <= len(x) == len(y) or not (abs(np.array(record.columns)) < 1e15).all():
        raise StormGenError(f"{pathname} in {path.name} is not one complete curve")
    return record


def _read_version_7(path: Path, pathname: str) -> PairedRecord:
    with open_dss(path) as file:
        record = file.get(pathname)
    columns = np.ravel(record.ordinates).astype(float), np.ravel(record.values).astype(float)
    return PairedRecord(columns, (record.units_independent, record.units_dependent))


def _read_version_6(path: Path, pathname: str) -> PairedRecord:
    """Find the record by scanning for its information block, because `hecdss` opens only version 7."""
    file_words = np.fromfile(path, "<i4", path.stat().st_size // 4)
    words = np.delete(file_words, np.s_[_RECORD_WORDS - 1 :: _RECORD_WORDS])
    name = pathname.upper().encode("cp1252")
    name_word_count = -(-len(name) // 4)
    records = []
    for index in np.flatnonzero(words == _INFORMATION_FLAG):
        status, name_length = words[index + 1 : index + 3]
        stored_name, information = np.split(words[index + 3 :], [name_word_count])
        is_match = name_length == len(name) and stored_name.tobytes()[: len(name)].upper() == name
        # The hash table's copy of a pathname can follow the flag too, but has no type code at this offset.
        if not is_match or status != _ACTIVE_STATUS or information[_TYPE_OFFSET] not in _PAIRED_TYPE_BY_CODE:
            continue
        header = words[information[_HEADER_ADDRESS_OFFSET] - 1 :]  # Addresses count from 1.
        row_count, curve_count = header[:2].tolist()
        if curve_count != 1:
            raise ValueError(f"curve_count is {curve_count}")
        labels = header[3:11].tobytes().decode("cp1252")  # The unit and the type of each column.
        data = words[information[_DATA_ADDRESS_OFFSET] - 1 :]
        values = np.frombuffer(data, _PAIRED_TYPE_BY_CODE[information[_TYPE_OFFSET]], 2 * row_count)
        x, y = values.astype(float).reshape(2, row_count)
        records.append(PairedRecord((x, y), (labels[:8].strip(), labels[16:24].strip())))
    return records[-1]
