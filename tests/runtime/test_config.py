"""Configuration classes validate their fields, and errors name the parameter or the TOML key."""

import pickle
import tomllib
from dataclasses import asdict, replace
from typing import Annotated, Literal

import numpy as np
import pytest

from stormgen import StormGenError
from stormgen.runtime.config import (
    Boolean,
    Integer,
    ListOf,
    Number,
    NumberList,
    RelativePath,
    config_dataclass,
    format_toml,
    require_above,
    require_range,
    validate_table,
)


@config_dataclass
class PondTable:
    volume_m3: Annotated[Number, require_above(0)]
    table: RelativePath | None = None


@config_dataclass
class Settings:
    method: Literal["sst", "pot"] = "sst"
    hours: NumberList[Annotated[Integer, require_range(1, 720)]] = (24,)
    exclude: ListOf[str] = ()
    is_seasonal: Boolean = False


@config_dataclass
class Document:
    settings: Settings
    ponds: list[PondTable] | None = None


def test_config_class_behaves_as_a_frozen_dataclass():
    settings = Settings("pot", np.array([6.0, 24.0]), exclude="2017-08-25")
    expected = {"method": "pot", "hours": (6, 24), "exclude": ("2017-08-25",), "is_seasonal": False}
    assert asdict(settings) == expected
    assert replace(settings, hours="1-3, 6").hours == (1, 2, 3, 6)
    assert pickle.loads(pickle.dumps(settings)) == settings
    with pytest.raises(AttributeError):
        settings.method = "sst"


def test_constructor_errors_name_the_parameter():
    with pytest.raises(StormGenError, match=r"^`?method`? is 'gev'; expected 'sst' or 'pot'\.$"):
        Settings("gev")
    with pytest.raises(StormGenError, match=r"^`?hours`? is 721; expected a value from 1 to 720\.$"):
        replace(Settings(), hours=[6, 721])
    with pytest.raises(TypeError, match="huors"):
        Settings(huors=6)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "required table [settings] is missing"),
        ("[setings]", "'setings' is unknown in the top level of the file; use settings."),
        ("settings = 3", "settings is 3; expected a table"),
        ("[settings]\nhuors = 6\nmethd = 1", "'huors', 'methd' are unknown in [settings]; use hours, method"),
        ("[settings]\nhours = [6, 1.5]", "hours in [settings] is 1.5; expected a whole number."),
        ("[settings]\nhours = 'six'", "hours in [settings] is 'six'; expected numbers"),
        ("[settings]\nis_seasonal = 1", "is_seasonal in [settings] is 1; expected true or false."),
        ("[settings]\n[[ponds]]", "required key volume_m3 in [[ponds]] number 1 is missing"),
        ("[settings]\n[[ponds]]\nvolume = 1", "'volume' is unknown in [[ponds]] number 1; use volume_m3."),
        ("[settings]\n[[ponds]]\nvolume_m3 = true", "is True; expected a number."),
        ("[settings]\n[[ponds]]\nvolume_m3 = nan", "is nan; expected a finite number."),
        ("[settings]\n[[ponds]]\nvolume_m3 = 0", "is 0; expected more than 0."),
        ('[settings]\n[[ponds]]\nvolume_m3 = 1\ntable = "C:\\new"', "forward slashes"),
    ],
)
def test_table_errors_are_one_line_and_name_the_key(text, expected_message):
    with pytest.raises(StormGenError) as raised:
        validate_table(Document, tomllib.loads(text))
    assert expected_message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_format_toml_converts_numpy_values_and_omits_none():
    table = {"by": None, "subbasins": {'a "b"': {"tc_h": np.float64(2.5), "stage_m": np.arange(2)}}}
    assert tomllib.loads(format_toml(table)) == {"subbasins": {'a "b"': {"tc_h": 2.5, "stage_m": [0, 1]}}}
