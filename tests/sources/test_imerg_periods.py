"""IMERG for periods that are not published yet, or not in a known version."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mirror import HTML_PAGE
from rain_files import DEPTHS_MM, write_imerg

import stormgen
from stormgen import StormGenError, StormGenWarning
from stormgen.sources import imerg, missing_periods

BBOX = (-95.04, 29.96, -94.66, 30.24)
HOUR = pd.Timedelta(hours=1)


@pytest.fixture
def serve_hour(mirror, monkeypatch, tmp_path):
    """A function that publishes one hour of a run, and answers the next ten hours with `error_body`."""
    monkeypatch.setattr(imerg, "OPENDAP_SERVICE", replace(imerg.OPENDAP_SERVICE, requests_per_second=1e6))

    def serve_granules(run_name, start_time, published_version, error_body=HTML_PAGE):
        run = imerg.IMERG_RUNS[run_name]
        prefix = (
            f"{imerg.OPENDAP_SERVICE.host}/collections/{run.collection_id}/granules/{run.short_name}.07%3A"
        )
        for index, time in enumerate(pd.date_range(start_time, periods=22, freq="30min")):
            period = f"{time:%Y%m%d-S%H%M%S-E%H}{time.minute + 29}59.{60 * time.hour + time.minute:04}"
            for version in ("V07B", "V07C"):
                content = error_body
                if index < 2 and version == published_version:
                    content = write_imerg(tmp_path, DEPTHS_MM[index], time).read_bytes()
                mirror.files[f"{prefix}{run.file_prefix}.MS.MRG.3IMERG.{period}.{version}.HDF5.dap.nc4"] = (
                    content
                )

    return serve_granules


@pytest.mark.parametrize("error_body", [HTML_PAGE, b'{"error": "no such granule"}', b""])
def test_late_run_up_to_the_present_has_the_published_hours(serve_hour, tmp_path, error_body):
    start_time = pd.Timestamp.now("UTC").tz_localize(None).floor("h") - 11 * HOUR
    serve_hour("Late", start_time, "V07C", error_body)
    with pytest.warns(StormGenWarning, match="10 of 11 steps .*not published yet"):
        stormgen.fetch("imerg-late", start_time, start_time + 11 * HOUR, bbox=BBOX, out=tmp_path / "rain.nc")
    rain = stormgen.open_rain(tmp_path / "rain.nc")
    np.testing.assert_allclose(rain[0], DEPTHS_MM[:2].mean(0), atol=1e-5)
    assert rain[1:].isnull().all()


def test_period_after_the_known_version_is_explained(serve_hour):
    start_time = pd.Timestamp("2026-08-01")
    serve_hour("Late", start_time, "V07C")
    with pytest.warns(StormGenWarning, match="not in IMERG V07.*V08"):
        stormgen.fetch("imerg-late", start_time, start_time + 2 * HOUR, bbox=BBOX)
    with pytest.raises(StormGenError, match=r"not in IMERG V07.*V08"):
        stormgen.fetch("imerg-late", start_time + HOUR, start_time + 2 * HOUR, bbox=BBOX)


def test_error_page_at_the_change_of_version_leads_to_the_other_version(serve_hour):
    serve_hour("Late", "2026-03-04", "V07B")
    assert stormgen.fetch("imerg-late", "2026-03-04", "2026-03-04T01:00", bbox=BBOX).notnull().all()


def test_final_run_is_not_requested_after_its_end(serve_hour, mirror):
    serve_hour("Final", "2025-09-30T23:00", "V07B")
    with pytest.warns(StormGenWarning, match="ends on 2025-09-30"):
        rain = stormgen.fetch("imerg", "2025-09-30T23:00", "2025-10-01T02:00", bbox=BBOX)
    assert missing_periods(rain).hours.tolist() == [2]
    with pytest.raises(StormGenError, match=r"ends on 2025-09-30.*imerg-late"):
        stormgen.fetch("imerg", "2026-01-01", "2026-01-02", bbox=BBOX)
    assert len(mirror.requests) == 2
