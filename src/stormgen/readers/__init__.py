"""Open rainfall files. Each format or product has one module, which `format_detection` selects."""

from stormgen.rainfall.polygons import open_basin
from stormgen.readers.opening import open_rain

__all__ = ["open_basin", "open_rain"]
