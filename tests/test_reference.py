"""The generated reference pages match the code."""

import dataclasses
import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(Path(__file__).parents[1] / "scripts/generate_reference.py")


def test_committed_pages_are_current(generator):
    stale_pages = [
        path.name for path, text in generator["build_pages"]().items() if path.read_text("utf-8") != text
    ]
    assert stale_pages == [], "run `make reference`"


def test_undocumented_configuration_key_is_refused(generator):
    @dataclasses.dataclass
    class Settings:
        """Settings.

        Parameters
        ----------
        depth_mm : float
            The depth.
        """

        depth_mm: float
        hours: int = 24

    rows = generator["describe_keys"](Settings)
    assert next(rows) == ("`depth_mm`", "required", "The depth.")
    with pytest.raises(ValueError, match="Add hours to Parameters"):
        next(rows)
