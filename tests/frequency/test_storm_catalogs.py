"""Return levels from storm catalogs, and RainyDay parameter files that name one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from rainyday_catalogs import POINT, SHAPE, create_catalog_storms, write_catalog, write_storm_files

from stormgen import (
    FrequencySettings,
    StormGenError,
    StormGenWarning,
    open_rain,
    rainfall_frequency,
    read_rainyday,
    scenarios,
    write_rain,
)
from stormgen.frequency import point_outline
from stormgen.readers.storm_chunks import StormChunkCache

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")

RETURN_PERIODS = (1, 2, 10)
FIELDS, TIMES = create_catalog_storms()
STORM_YEARS = pd.DatetimeIndex(TIMES[:, 0]).year.to_numpy()
SST_TEXT = """# A comment
MAINPATH\t/absent/directory
CATALOGNAME\t\tcatalog.nc\t# Another comment
CREATECATALOG\tfalse
DURATION 24
DURATIONCORRECTION true
EXCLUDESTORMS\t1,2,40
RETURNLEVELS\t1,2,10
CALCTYPE\tPDS
POINTAREA\tgrid
POINTLON\t-95.75
POINTLAT\t30.25
"""


@pytest.fixture(scope="module")
def catalog_path(tmp_path_factory):
    return write_catalog(tmp_path_factory.mktemp("catalog") / "catalog.nc")


def analyze_catalog(rain, hours=24, **settings):
    settings = FrequencySettings("sst", series="partial", return_periods=RETURN_PERIODS, **settings)
    return rainfall_frequency(rain, point_outline(*POINT), hours, settings)


def assert_curve_lists_all_pairs(result, fields, years):
    """Check the curve against the wetter burst of each storm in each cell."""
    depths_mm = np.maximum(fields[:, :24].sum(1), fields[:, 24:].sum(1))
    ranks = years * depths_mm[0].size // np.array(RETURN_PERIODS)
    assert result.table.years[0] == pytest.approx(years, rel=1e-3)
    np.testing.assert_allclose(result.table.depth_mm, np.sort(depths_mm, None)[::-1][ranks], rtol=1e-5)


def test_each_storm_is_one_event_in_the_years_that_the_catalog_spans(catalog_path, tmp_path):
    with pytest.warns(StormGenWarning, match="40 are used, for 10 years from 2001 to 2010"):
        assert_curve_lists_all_pairs(analyze_catalog(open_rain(catalog_path)), FIELDS, 10)
    write_rain(open_rain(catalog_path), tmp_path / "converted.nc")
    result = analyze_catalog(open_rain(tmp_path / "converted.nc"), exclude_storms=[1])
    assert_curve_lists_all_pairs(result, FIELDS[1:], 10)


def test_years_select_storms_or_state_a_longer_search(catalog_path):
    rain = open_rain(catalog_path)
    is_selected = STORM_YEARS >= 2005
    assert_curve_lists_all_pairs(analyze_catalog(rain, years=range(2005, 2011)), FIELDS[is_selected], 6)
    assert_curve_lists_all_pairs(analyze_catalog(rain, years=range(1991, 2011)), FIELDS, 20)


def test_years_and_season_come_from_the_description(tmp_path):
    rain = open_rain(write_catalog(tmp_path / "catalog.nc", "INCLUDEYEARS\t1999-2012\nEXCLUDEMONTHS 1,2,12"))
    result = analyze_catalog(rain)
    assert_curve_lists_all_pairs(result, FIELDS, 14)
    assert result.table.season[0] == "seasonal: 1 Mar to 30 Nov"
    assert_curve_lists_all_pairs(analyze_catalog(rain, years=range(2001, 2021)), FIELDS, 12)


def test_storms_are_excluded_by_number_or_date(catalog_path):
    rain = open_rain(catalog_path)
    result = analyze_catalog(rain, exclude_storms=[1, 40])
    assert_curve_lists_all_pairs(result, FIELDS[1:-1], 10)
    assert set(result.storms.catalog_number) == set(range(2, 40))
    assert 3 not in set(analyze_catalog(rain, exclude=[str(TIMES[2, -1])]).storms.catalog_number)
    with pytest.raises(StormGenError, match="numbered 1 to 40"):
        analyze_catalog(rain, exclude_storms=[41])
    with pytest.raises(StormGenError, match="last 48 hours, and have no 72-hour depth"):
        analyze_catalog(rain, 72)


def test_unlabelled_picked_storms_need_their_years(catalog_path):
    rain = open_rain(catalog_path)
    rain.attrs = {
        name: value for name, value in rain.attrs.items() if not name.startswith(("catalog", "sel"))
    }
    with pytest.raises(StormGenError, match=r"does not state the years.*years='2001-2010'"):
        analyze_catalog(rain)
    assert_curve_lists_all_pairs(analyze_catalog(rain, years=range(2001, 2011)), FIELDS, 10)


def test_catalog_domain_is_the_default(tmp_path):
    domain_mask = np.ones(SHAPE)
    domain_mask[0, :4] = 0
    rain = open_rain(write_catalog(tmp_path / "catalog.nc", domain_mask=domain_mask))
    assert_curve_lists_all_pairs(analyze_catalog(rain), FIELDS[:, :, domain_mask == 1], 10)


def test_scenarios_have_the_catalog_rates(catalog_path):
    storms = scenarios(analyze_catalog(open_rain(catalog_path)), 100)
    assert storms.rate_per_year.sum() == pytest.approx(4)
    assert storms.antecedent_mm.isnull().all()


def test_chunks_that_span_many_storms_are_decoded_once(catalog_path, tmp_path):
    path = write_catalog(tmp_path / "chunked.nc", zlib=True, chunksizes=(15, 20, 3, 4))
    assert_curve_lists_all_pairs(analyze_catalog(open_rain(path)), FIELDS, 10)

    read_counts = np.zeros(FIELDS.shape, int)

    def read_array(index):
        read_counts[index] += 1
        return FIELDS[index]

    cache = StormChunkCache(read_array, FIELDS.shape, (15, 20, 3, 4))
    for storm_index in np.argsort(TIMES[:, 0]):
        index = storm_index, slice(3, 40), slice(1, 3), slice(0, 6)
        np.testing.assert_array_equal(cache(index), FIELDS[index])
    assert (read_counts == 1).all()


def test_sst_file_runs_on_its_catalog_without_an_extent(catalog_path, tmp_path):
    (tmp_path / "job.sst").write_text(SST_TEXT)
    with pytest.raises(StormGenError, match=r"CATALOGNAME 'catalog\.nc' is not in"):
        read_rainyday(tmp_path / "job.sst")
    shutil.copy(catalog_path, tmp_path)
    job = read_rainyday(tmp_path / "job.sst")
    assert set(job.not_honoured) == {"MAINPATH"}
    assert_curve_lists_all_pairs(job.run(), FIELDS[2:-1], 10)


def test_json_file_runs_on_one_file_per_storm_with_a_domain_that_has_no_projection(tmp_path):
    import shapely
    from pyogrio import raw

    domain = shapely.to_wkb([shapely.box(-96, 30, -95.6, 30.4)])
    with pytest.warns(UserWarning, match="crs"):
        raw.write(tmp_path / "domain.shp", domain, [], [], geometry_type="Polygon")
    parameters = dict(line.split()[:2] for line in SST_TEXT.splitlines()[2:]) | {
        "SCENARIONAME": "scenario",
        "CATALOGNAME": "example",
        "INCLUDEYEARS": "1999-2010",
        "DOMAINTYPE": "irregular",
        "DOMAINSHP": "/Users/author/domain.shp",
    }
    write_storm_files(tmp_path / "scenario" / "StormCatalog", "example", parameters)
    (tmp_path / "job.json").write_text(json.dumps(parameters))
    assert_curve_lists_all_pairs(read_rainyday(tmp_path / "job.json").run(), FIELDS[2:-1, ..., :4], 12)


def assert_matches_published_curve(table, path):
    published = pd.read_csv(path).set_index("returnperiod").meanrain
    errors = (table.set_index("return_period_years").depth_mm / published - 1).dropna().abs()
    assert len(errors) >= 7
    assert errors.loc[:50].max() < 0.02
    assert errors.max() < 0.06


def test_madison_matches_rainyday(shared):
    directory = shared / "long_records" / "madison"
    job = read_rainyday(directory / "rainyday_settings.sst")
    assert len(job.settings.exclude_storms) == 17
    settings = FrequencySettings(
        "sst", series="partial", exclude_storms=job.settings.exclude_storms, restore=job.settings.restore
    )
    result = rainfall_frequency(open_rain(job.rain), job.basin, [1, 24], settings, domain=job.domain)
    assert_matches_published_curve(
        result.table.query("duration_h == 24"), directory / "rainyday_answer_24h.csv"
    )
    ddf = result.build_ddf_table().set_index("duration_h")
    columns = ["2_year_mm", "10_year_mm", "100_year_mm", "500_year_mm"]
    np.testing.assert_allclose(ddf.loc[24, columns], [69.8, 105.4, 162.9, 245.2], atol=0.1)
    np.testing.assert_allclose(ddf.loc[1, columns[2:]], [52.2, 62.0], atol=0.1)


def test_big_thompson_matches_rainyday(shared):
    directory = shared / "long_records" / "front_range"
    job = read_rainyday(directory / "rainyday_settings.sst")
    settings = FrequencySettings("sst", series="partial", return_periods=job.settings.return_periods)
    result = rainfall_frequency(open_rain(job.rain), job.basin, 72, settings, domain=job.domain)
    assert result.table.years[0] == pytest.approx(43)
    assert_matches_published_curve(result.table, directory / "rainyday_answer_72h.csv")
