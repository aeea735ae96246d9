"""Export storms as input for other flood models. `formats` maps each format to its writer function."""

from stormgen.exporters.formats import FORMATS
from stormgen.exporters.inputs import open_storms
from stormgen.exporters.pipeline import export

__all__ = ["FORMATS", "export", "open_storms"]
