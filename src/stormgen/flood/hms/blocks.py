"""The syntax of HEC-HMS's text files: blocks of `Key: value` lines, from `Kind: name` to `End:`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stormgen.errors import StormGenError
from stormgen.runtime.csv_files import check_table_size


@dataclass
class Block:
    """One block. The `pop` methods remove the entries that they read, so that any others can be refused."""

    kind: str
    name: str
    entries: list[tuple[str, str]] = field(default_factory=list)
    is_terminated: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"

    def get_value(self, key: str) -> str | None:
        """Return the first value of `key`, or None if it is absent or empty."""
        return next((value for entry_key, value in self.entries if entry_key == key and value), None)

    def pop_values(self, key: str) -> list[str]:
        """Remove and return the non-empty values of `key`."""
        values = [value for entry_key, value in self.entries if entry_key == key and value]
        self.entries = [entry for entry in self.entries if entry[0] != key]
        return values

    def pop_text(self, key: str, default: str | None = None) -> str:
        """Remove and return the value of `key`, which is required unless it has a `default`."""
        values = self.pop_values(key)
        if len(set(values)) > 1:
            raise StormGenError(f"{self} has several values of {key!r}; save the model again in HEC-HMS.")
        if values:
            return values[0]
        if default is None:
            raise StormGenError(f"{self} has no {key!r}; set it in HEC-HMS.")
        return default

    def pop_number(self, key: str, default: float | None = None) -> float:
        """Remove and return the number at `key`, which is required unless it has a `default`."""
        return self.parse_number(key, self.pop_text(key, None if default is None else str(default)))

    def pop_optional_number(self, key: str, factor: float = 1) -> float | None:
        """Remove the number at `key` and return it times `factor`, or return None if there is none."""
        text = self.pop_text(key, "")
        return self.parse_number(key, text) * factor if text else None

    def parse_number(self, key: str, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise StormGenError(f"{self}: {key} is {text!r}; expected a number with a decimal point.")
        return number

    def pop_subblocks(self, kind: str) -> Iterator[Self]:
        """Remove and yield each run of entries from `kind` to `End kind`."""
        while kind in (keys := [key for key, _ in self.entries]):
            start_index = keys.index(kind)
            if f"End {kind}" not in keys[start_index:]:
                raise StormGenError(f"{self} has no 'End {kind}'; save the model again in HEC-HMS.")
            stop_index = keys.index(f"End {kind}", start_index)
            entries = self.entries[start_index + 1 : stop_index]
            del self.entries[start_index : stop_index + 1]
            yield type(self)(f"{kind} of {self.kind}", self.name, entries)

    def check_empty(self) -> None:
        """Refuse any entry that has not been read."""
        if self.entries:
            key, value = self.entries[0]
            raise StormGenError(f"{self} has '{key}: {value}', which is not supported; remove it in HEC-HMS.")


def read_blocks(path: Path) -> list[Block]:
    """Return the top-level blocks of a file, which HEC-HMS writes in UTF-8 or the Windows code page."""
    check_table_size(path)
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    blocks: list[Block] = []
    for line in text.splitlines():
        key, separator, value = map(str.strip, line.partition(":"))
        if not separator:  # An empty line, or the continuation of a description.
            continue
        if not blocks or blocks[-1].is_terminated:
            blocks.append(Block(key, value, is_terminated=key == "End"))
        elif key in ("End", f"End {blocks[-1].kind}"):
            blocks[-1].is_terminated = True
        else:
            blocks[-1].entries.append((key, value))
    return blocks
