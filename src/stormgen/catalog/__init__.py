"""Storm episodes of a rainfall record, detected on tiles and assigned to time-based splits."""

from stormgen.catalog.build import build_catalog
from stormgen.catalog.episodes import EpisodeRule
from stormgen.catalog.splits import SPLITS
from stormgen.catalog.store import Catalog, open_catalog

__all__ = ["SPLITS", "Catalog", "EpisodeRule", "build_catalog", "open_catalog"]
