import pytest
from showers import make_shower_catalog

from stormgen.catalog.cases import cases


@pytest.fixture(scope="session")
def catalog(tmp_path_factory):
    return make_shower_catalog(tmp_path_factory.mktemp("showers") / "catalog")


@pytest.fixture(scope="session")
def sample_cases(catalog):
    """Four 12-hour cases of the validation split."""
    return cases(catalog, "validation", hours=12, limit=4)
