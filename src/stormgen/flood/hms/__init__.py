"""Read a HEC-HMS basin model, with the tables and the time interval of its project."""

from stormgen.flood.hms.basin import HmsBasin, read_hms_basin

__all__ = ["HmsBasin", "read_hms_basin"]
