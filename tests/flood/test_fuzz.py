"""Corrupted input files are either read or rejected with a StormGenError, and names are treated as text."""

import random
import re

import numpy as np
import pandas as pd
import pytest

from stormgen import StormGenError, design_storm, final_curve, read_atlas14, read_flood_model
from stormgen.design import compute_reduction_factors
from stormgen.flood import read_hyetograph
from stormgen.flood.gauge_files import read_flow
from stormgen.flood.model_file import format_flood_model
from stormgen.flood.tables import read_pond_table
from stormgen.runtime import read_csv

ATLAS_CSV = """Point precipitation frequency estimates (millimeters)
PRECIPITATION FREQUENCY ESTIMATES
by duration for ARI (years):, 2,100,1000
60-min:, 50,110,160
6-hr:, 90,280,480
24-hr:, 130,430,760
PRECIPITATION FREQUENCY ESTIMATES AT UPPER BOUND OF 90% CONFIDENCE INTERVAL
by duration for ARI (years):, 2,100,1000
60-min:, 60,150,250
24-hr:, 160,610,1180
"""
TEMPORAL_CSV = "For the 24-hour duration\nAll cases\nhours,90%,50%\n0,0,0\n12,20,55\n24,100,100\n"
POND_CSV = "stage_ft,storage_acft,discharge_cfs\n10,0,0\n12.5,850,120.5\n14,1250.25,900\n"
FLOW_CSV = "time,discharge_m3s\n2014-10-13 06:00,12.5\n2014-10-13 07:00,\n2014-10-13 08:00,980\n"
RAIN_CSV = "member,time,basin,depth_mm\n"
RAIN_CSV += "0,2014-10-13T06:00,a,1.5\n0,2014-10-13T07:00,a,0\n1,2014-10-13T07:00,b,9\n"
PEAKS_CSV = "member,peak_cfs,peak_without_cfs\n0,800.5,900\n1,1500,1700\n2,2500,3000\n"
SELECTED_CSV = (
    "member,weight,rate_per_year,observed_years,format\n0,0.9,2,20,1\n1,0.09,0.2,20,1\n2,0.01,0.02,20,1\n"
)
FACTORS_CSV = "hours,factor,area_km2\n1,0.7,400\n24,0.9,400\n"
MODEL_TOML = """format = 1
antecedent_days = 5
[runoff]
curve_number = 78
[subbasins.North]
area_km2 = 12
downstream = "Süd"
[subbasins."Süd"]
area_km2 = 4.5
loss = "soil-moisture"
[[ponds]]
at = "North"
table = "pond.csv"
[[ponds]]
local = false
storage_m3 = [0, 1000]
discharge_m3s = [0, 4]
"""
TRIAL_COUNT = 120
NUMBER_TOKENS = ["0", "1", "-1", "0.5", "01", "1e308", "1e999", "nan", "inf", "9" * 400, "9" * 5000, "1,5"]
TOML_TOKENS = ["true", '"', '""', '"a\nb"', '"\\u0000"', '"."', "[]", "[[1]]", "{}", "{a=1}"]
CHARACTER_TOKENS = ["\0", "\n", ",", ";", "\t", "é", "٣"]
TIME_TOKENS = ["0001-01-01", "9999-12-31", "2014-10-13T06:00+25:00", "12:00"]
NAME_TOKENS = ["=1+1", "<b>", "../x", "basin", "member"]
FUZZ_TOKENS = ["", " ", *NUMBER_TOKENS, *TOML_TOKENS, *CHARACTER_TOKENS, *TIME_TOKENS, *NAME_TOKENS]


def corrupt_text(text, rng):
    """Apply one to three random mutations to `text`."""
    for _ in range(rng.randint(1, 3)):
        lines = text.split("\n")
        target_line = rng.randrange(len(lines))
        source_line = rng.randrange(len(lines))
        match rng.randrange(7):
            case 0:  # Truncate.
                text = text[: rng.randrange(len(text) + 1)]
            case 1:  # Delete a line.
                text = "\n".join(lines[:target_line] + lines[target_line + 1 :])
            case 2:  # Duplicate a line.
                text = "\n".join([*lines[:target_line], lines[source_line], *lines[target_line:]])
            case 3:  # Insert a token.
                index = rng.randrange(len(text) + 1)
                text = text[:index] + rng.choice(FUZZ_TOKENS) + text[index:]
            case _:  # Replace a cell, key or value. Odd indices hold the separators.
                parts = re.split(r"([,\n]| = )", text)
                parts[rng.randrange(0, len(parts), 2)] = rng.choice(FUZZ_TOKENS)
                text = "".join(parts)
    return text


def round_trip_model(path):
    """Read a model, check that its written form reads back unchanged, and return its areas."""
    model = read_flood_model(path)
    text = format_flood_model(model)
    written_path = path.with_name("written.toml")
    written_path.write_text(text, "utf-8")
    try:
        assert format_flood_model(read_flood_model(written_path)) == text
    except StormGenError as error:
        pytest.fail(f"A model written by format_flood_model is rejected: {error}")
    return model.areas_km2


READERS = {
    "atlas": (ATLAS_CSV, lambda path: design_storm(path).values),
    "temporal": (TEMPORAL_CSV, lambda path: design_storm(path.with_name("atlas.csv"), temporal=path).values),
    "factors": (FACTORS_CSV, lambda path: compute_reduction_factors(path, 400, [1, 6])),
    "pond": (POND_CSV, lambda path: list(read_pond_table(path).values())),
    "flows": (FLOW_CSV, lambda path: read_flow(path).dropna()),
    "rain": (RAIN_CSV, lambda path: read_hyetograph(path).fillna(0).values),
    "peaks": (PEAKS_CSV, lambda path: final_curve(path.with_name("selected.csv"), path).peak_m3s.dropna()),
    "selected": (SELECTED_CSV, lambda path: final_curve(path, path.with_name("peaks.csv")).peak_m3s.dropna()),
    "model": (MODEL_TOML, round_trip_model),
}


@pytest.fixture
def input_directory(tmp_path):
    for name, (text, _) in READERS.items():
        (tmp_path / f"{name}.csv").write_text(text, "utf-8")
    return tmp_path


@pytest.mark.parametrize("name", READERS)
def test_corrupted_file_gives_finite_values_or_a_stormgen_error(input_directory, name):
    text, read_file = READERS[name]
    read_file(input_directory / f"{name}.csv")
    rng = random.Random(0)
    path = input_directory / "corrupted"
    rejected_count = 0
    for _ in range(TRIAL_COUNT):
        corrupted_text = corrupt_text(text, rng)
        path.write_text(corrupted_text, "utf-8")
        try:
            assert np.isfinite(read_file(path)).all(), corrupted_text
        except StormGenError:
            rejected_count += 1
    assert 0 < rejected_count < TRIAL_COUNT


@pytest.mark.parametrize(
    ("rows", "expected_m3"),
    [
        ("0\t0\t0\n1.5\t850\t2\n2\t1,250\t4", 1250),
        ("0;0;0\n1,5;850;2\n2;1.250;4", 1250),
        ("0;0;0\n1,5;0,85;2\n2;1,250;4", 1.25),
        ("0,0,0\n1,1,2\n2,1.250,4", 1.25),
        ("0\t0\t0\n1\t1\t2\n2\t1,250\t4", None),
    ],
)
def test_ambiguous_separator_follows_the_decimal_mark_of_other_cells(tmp_path, rows, expected_m3):
    path = tmp_path / "pond.csv"
    delimiter = rows[1]
    path.write_text(delimiter.join(["stage_m", "storage_m3", "discharge_m3s\n"]) + rows)
    if expected_m3:
        assert read_pond_table(path)["storage_m3"][-1] == expected_m3
    else:
        with pytest.raises(StormGenError, match="1,250"):
            read_pond_table(path)


def test_atlas_tables_with_thousands_separators_or_intensities_rounded_to_zero(tmp_path):
    path = tmp_path / "atlas.csv"
    path.write_text(ATLAS_CSV.replace(",1000", ',"1,000"'))
    assert read_atlas14(path).years.values.tolist() == [2, 100, 1000]
    for old, new, message in (
        (",1180", ',"1,180"', "as 1180 or"),
        (",1180", ",1.18", "far under"),
        ("6-hr", "1-hr", "twice"),
    ):
        path.write_text(ATLAS_CSV.replace(old, new))
        with pytest.raises(StormGenError, match=message):
            read_atlas14(path)
    header = "".join(ATLAS_CSV.splitlines(keepends=True)[:4]).replace("millimeters", "millimeters/hour")
    path.write_text(header + "60-day:, 0,1,1\n")
    assert design_storm(path, 100, 1).sum() == pytest.approx(110)


def test_names_match_across_unicode_normalisation_forms(input_directory):
    path = input_directory / "model.toml"
    path.write_text(MODEL_TOML.replace('= "Süd"', '= "Su\u0308d "'), "utf-8")
    assert read_flood_model(path).subbasins[0].downstream == "Süd"


def test_names_are_not_interpreted_as_formulas_markup_or_paths(tmp_path, cli):
    names = ["=1+1", "<b>", "../x"]
    directory = tmp_path / "work"
    directory.mkdir()
    (directory / "model.toml").write_text(
        "".join(
            f'[subbasins."{name}"]\narea_km2 = 9\ndownstream = "{downstream}"\n'
            f'[[ponds]]\nname = "{name}"\nat = "{name}"\nvolume_m3 = 1e6\noutlet_m3s = 5\n'
            for name, downstream in zip(names, [*names[1:], ""], strict=True)
        )
    )
    rows = (f"2020-01-01T0{hour}:00,{name},20\n" for hour in (1, 2) for name in names)
    (directory / "rain.csv").write_text("time,basin,depth_mm\n" + "".join(rows))
    out = directory / "out"
    assert cli("flood", directory / "rain.csv", "--model", directory / "model.toml", "--out", out)[0] == 0
    assert pd.read_csv(out / "ponds.csv").pond.tolist() == ["'=1+1", "<b>", "../x"]
    assert read_csv(out / "ponds.csv").pond.tolist() == names
    assert [subbasin.name for subbasin in read_flood_model(out / "model.toml").subbasins] == names
    entry_names = {path.name for path in (*tmp_path.iterdir(), *directory.iterdir())}
    assert entry_names == {"work", "model.toml", "rain.csv", "out"}
