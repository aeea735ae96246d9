"""CSV files survive a round trip through a spreadsheet."""

import pandas as pd
import pytest

from stormgen.errors import StormGenError
from stormgen.runtime import read_csv, write_csv


def test_text_is_escaped_and_read_back_unchanged(tmp_path):
    names = ["=1+1", "'=2", "NA", "a,b;c"]
    times = pd.to_datetime(["2020-06-01T01:00"] * 3 + [None])
    write_csv(pd.DataFrame({"name": names, "time": times, "mm": [-1, None, 2, 3]}), tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert lines[1:3] == ["'=1+1,2020-06-01T01:00:00Z,-1.0", "''=2,2020-06-01T01:00:00Z,"]
    assert read_csv(tmp_path / "a.csv")["name"].tolist() == names


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,depth_mm\né,1.5\nb,2\n", "utf-8"),
        (" Name ;Depth MM\r\né;1,5\r\n;\r\n\r\nb;2\r\n", "utf-8-sig"),
        ("name\tdepth_mm\né\t1.5\nb\t2\n", "utf-8"),
        ('My storms,\n,\n"name", "depth_mm"\né , 1.5\nb, 2', "utf-8"),
        ("Storms, June\nname;depth_mm\né;1.5\nb;2\n", "utf-8"),
        ("name,depth_mm,,\ré,1.5,,\rb,2,,\r", "utf-8"),
        ("name,depth_mm\né,1.5,\nb,2,\n", "utf-8"),
    ],
)
def test_spreadsheet_dialects_are_read(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_csv(tmp_path / "a.csv").to_dict("list") == {"name": ["é", "b"], "depth_mm": [1.5, 2]}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("name,depth_mm\né,1.5\n", encoding)
    with pytest.raises(StormGenError, match=r"a\.csv is not UTF-8 text; save it again as CSV UTF-8"):
        read_csv(tmp_path / "a.csv")


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n1,2,3,4\n", "a,b\n1,2,5\n2,3,5\n", "a,A\n1,2\n"])
def test_error_names_a_malformed_table(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(StormGenError, match=r"a\.csv is not a readable table"):
        read_csv(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\tb\n0.5\t1,250\n", 1250),
        ("a\tb\n0,5\t1,250\n", 1.25),
        ("a\tb\n1\t1.250\n", 1.25),
        ("a;b\n0,5;1.250\n", 1250),
        ("a;b\n1;1 250,5\n", 1250.5),
        ('a,b\n"0,5","1,250"\n', 1.25),
        ('# One, two\n#\na,b\n"2,000,000","1,250"\n', 1250),
    ],
)
def test_other_numbers_determine_an_ambiguous_separator(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    assert read_csv(tmp_path / "a.csv")["b"].item() == expected


@pytest.mark.parametrize("text", ["a\tb\n1\t1,250\n", "a;b\n1;1.250\n", "a;b\n0.5;1,250\n0,5;2\n"])
def test_undetermined_separator_is_refused(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(StormGenError, match="decimal mark"):
        read_csv(tmp_path / "a.csv")
