"""Transpose individual storms onto a basin. `frequency` uses transposition to estimate return periods."""

from stormgen.transposition.ensemble import transpose_storms
from stormgen.transposition.source_storms import open_source_rain

__all__ = ["open_source_rain", "transpose_storms"]
