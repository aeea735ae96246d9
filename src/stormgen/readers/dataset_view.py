"""The common view of a NetCDF file or Zarr store that the product readers receive."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from stormgen.rainfall.decoding.cf_axes import Variables

type ArrayReader = Callable[[tuple[Any, ...]], Any]
"""Returns one variable's raw values at an index."""

type VariableReader = Callable[[str, tuple[Any, ...]], Any]
"""Returns the raw values of the named variable at an index."""


class DatasetView(NamedTuple):
    """`variables` is readable only while the file is being indexed; `read_variable` works at any time."""

    name: str
    variables: Variables
    attrs: Mapping[str, Any]
    read_variable: VariableReader

    def find_variable(self, *candidate_names: str) -> str | None:
        """Return the first of `candidate_names` that the dataset contains, or None."""
        return next((name for name in candidate_names if name in self.variables), None)

    def has_variables(self, *names: str) -> bool:
        return all(name in self.variables for name in names)
