"""Retries, rate limits and credentials of the HTTP client, and the download job runner."""

import logging
import shutil
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from email.utils import formatdate

import pytest
from mirror import HTML_PAGE, MockResponse

from stormgen import StormGenError
from stormgen.sources import http_client
from stormgen.sources.earthdata import LOGIN_SERVICE, EarthdataClient
from stormgen.sources.grib_index import parse_index
from stormgen.sources.http_client import CorruptFileError, DownloadError, HttpClient, NotFoundError, Service
from stormgen.sources.jobs import DownloadJob, run_jobs

PUBLIC_SERVICE = Service("public.example", max_concurrency=4, requests_per_second=1e6)
PROTECTED_SERVICE = Service(
    "protected.example", max_concurrency=4, requests_per_second=1e6, login_host=LOGIN_SERVICE.host
)
TOKEN_PATH = f"{LOGIN_SERVICE.host}/api/users/find_or_create_token"
FILE_CONTENT = b"DATA" + bytes(range(256))
S3_ACCESS_DENIED = b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"


def is_data(body):
    return body.startswith(b"DATA")


def create_redirect(location):
    return MockResponse(302, headers={"Location": location})


@pytest.fixture
def client():
    with closing(HttpClient()) as client:
        yield client


@pytest.mark.parametrize(
    "failure",
    [
        *(MockResponse(status) for status in (429, 500, 502, 503, 504)),
        MockResponse(200, HTML_PAGE),
        MockResponse(200, FILE_CONTENT, truncate_at=99),
    ],
)
def test_transient_failure_is_retried_and_persistent_failure_is_not_a_missing_file(mirror, client, failure):
    mirror.files = {"public.example/a": FILE_CONTENT, "public.example/b": failure}
    mirror.queued_responses["public.example/a"] = [failure] * 3
    assert client.download_file(PUBLIC_SERVICE, "a", is_data).body == FILE_CONTENT
    assert len(mirror.find_requests("/a")) == 4
    with pytest.raises(DownloadError):
        client.download_file(PUBLIC_SERVICE, "b", is_data)
    assert len(mirror.find_requests("/b")) == http_client.MAX_ATTEMPTS


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        (MockResponse(404), NotFoundError),
        (MockResponse(403, S3_ACCESS_DENIED), NotFoundError),
        (MockResponse(403, b"<html>Blocked by your company</html>"), DownloadError),
        (create_redirect("https://portal.example/gone"), DownloadError),
        (create_redirect("a"), DownloadError),
        (MockResponse(200, b""), CorruptFileError),
    ],
)
def test_only_the_service_itself_can_report_a_missing_file(mirror, client, response, expected_error):
    mirror.files["public.example/a"] = response
    with pytest.raises(expected_error):
        client.download_file(PUBLIC_SERVICE, "a", is_data)


def test_byte_ranges_are_requested_and_enforced(mirror, client):
    mirror.files = {
        "public.example/a": b"xx" + FILE_CONTENT,
        "public.example/ignores-range": MockResponse(200, FILE_CONTENT),
    }
    assert client.download_file(PUBLIC_SERVICE, "a", is_data, byte_range=(2, 8)).body == FILE_CONTENT[:6]
    assert client.download_file(PUBLIC_SERVICE, "a", is_data, byte_range=(2, None)).body == FILE_CONTENT
    with pytest.raises(DownloadError, match="requested byte range"):
        client.download_file(PUBLIC_SERVICE, "ignores-range", is_data, byte_range=(0, 8))
    with pytest.raises(CorruptFileError, match="shorter"):
        client.download_file(PUBLIC_SERVICE, "a", is_data, byte_range=(999, None))


def test_retry_after_delays_every_later_request(mirror, client, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_ATTEMPTS", 1)
    mirror.files = {
        "public.example/a": MockResponse(429, headers={"Retry-After": "1"}),
        "public.example/b": FILE_CONTENT,
    }
    with pytest.raises(DownloadError):
        client.download_file(PUBLIC_SERVICE, "a", is_data)
    client.download_file(PUBLIC_SERVICE, "b", is_data)
    assert mirror.requests[1].time - mirror.requests[0].time >= 1


@pytest.mark.parametrize("is_http_date", [False, True])
def test_long_retry_after_aborts_the_download(mirror, client, is_http_date):
    retry_after = formatdate(time.time() + 7200, usegmt=True) if is_http_date else "7200"
    mirror.files["public.example/a"] = MockResponse(503, headers={"Retry-After": retry_after})
    with pytest.raises(StormGenError, match="120 minutes"):
        client.download_file(PUBLIC_SERVICE, "a", is_data)
    assert len(mirror.requests) == 1


def test_threads_share_the_rate_limit(mirror, client):
    mirror.files["public.example/a"] = FILE_CONTENT
    service = Service(PUBLIC_SERVICE.host, max_concurrency=4, requests_per_second=20)
    start_time = time.monotonic()
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: client.download_file(service, "a", is_data), range(6)))
    assert mirror.requests[-1].time - start_time >= 5 / 20


def test_unreachable_server_is_reported_after_three_attempts(mirror, client):
    mirror.build_response = None  # The handler now fails, and the server disconnects without responding.
    with pytest.raises(StormGenError, match="cannot be reached"):
        client.download_file(PUBLIC_SERVICE, "a", is_data)
    assert len(mirror.requests) == 3


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl to create a certificate")
def test_untrusted_certificate_error_gives_the_remedy(mirror, tmp_path, monkeypatch):
    certificate_path = tmp_path / "certificate.pem"
    key_path = tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([*command, "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)

    def accept_tls_connection():
        connection, address = mirror.socket.accept()
        return context.wrap_socket(connection, server_side=True), address

    monkeypatch.setattr(mirror, "get_request", accept_tls_connection)
    with (
        closing(HttpClient(mirror.url.replace("http:", "https:"))) as client,
        pytest.raises(StormGenError, match=r"not trusted.*REQUESTS_CA_BUNDLE"),
    ):
        client.download_file(PUBLIC_SERVICE, "a", is_data)


def test_oversized_response_is_rejected(mirror, client, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_RESPONSE_BYTES", 100)
    mirror.files["public.example/a"] = FILE_CONTENT
    with pytest.raises(CorruptFileError, match="limit"):
        client.download_file(PUBLIC_SERVICE, "a", is_data)


@pytest.mark.parametrize("url", ["", "mirror", "file:///data", "http://me:hunter2@127.0.0.1", "http://["])
def test_invalid_mirror_url_is_rejected_without_quoting_it(url):
    with pytest.raises(StormGenError, match="plain URL") as error_info:
        HttpClient(url)
    assert "hunter2" not in str(error_info.value)


def test_token_is_sent_only_over_https_to_the_service_and_its_login_host(
    mirror, client, monkeypatch, tmp_path
):
    monkeypatch.setenv("EARTHDATA_TOKEN", " secret\n")
    (tmp_path / "netrc").write_text("default login me password hunter2")
    mirror.files = {
        "protected.example/a": create_redirect(f"https://{LOGIN_SERVICE.host}/oauth"),
        f"{LOGIN_SERVICE.host}/oauth": create_redirect("http://protected.example/unencrypted"),
        "protected.example/unencrypted": create_redirect("https://protected.example.cdn.example/a"),
        "protected.example.cdn.example/a": FILE_CONTENT,
    }
    assert EarthdataClient(client).download_file(PROTECTED_SERVICE, "a", is_data).body == FILE_CONTENT
    assert [request.path for request in mirror.requests] == list(mirror.files)
    authorizations = [request.headers.get("Authorization") for request in mirror.requests]
    assert authorizations == ["Bearer secret", "Bearer secret", None, None]


def test_token_is_not_sent_unencrypted_to_a_remote_mirror(mirror, client, monkeypatch):
    monkeypatch.setattr(http_client, "_LOOPBACK_HOSTS", ())
    with pytest.raises(StormGenError, match="unencrypted"):
        client.download_file(PROTECTED_SERVICE, "a", is_data, authorization="Bearer secret")
    assert not mirror.requests


def test_token_for_a_loopback_mirror_does_not_go_through_the_proxy(mirror, client, monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("http_proxy", mirror.url.replace("//", "//as:proxy@"))
    mirror.files = {"protected.example/a": FILE_CONTENT}
    client.download_file(PROTECTED_SERVICE, "a", is_data, authorization="Bearer secret")
    assert "Proxy-Authorization" not in mirror.requests[0].headers


@pytest.mark.parametrize("credential_source", ["environment", "netrc"])
def test_password_is_sent_once_to_the_login_service(mirror, client, monkeypatch, tmp_path, credential_source):
    if credential_source == "netrc":
        (tmp_path / "netrc").write_text(f"machine {LOGIN_SERVICE.host} login me password hunter2")
    else:
        monkeypatch.setenv("EARTHDATA_USERNAME", "me")
        monkeypatch.setenv("EARTHDATA_PASSWORD", "hunter2")
    mirror.files = {TOKEN_PATH: b'{"access_token": "issued"}', "protected.example/a": FILE_CONTENT}
    earthdata = EarthdataClient(client)
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda _: earthdata.download_file(PROTECTED_SERVICE, "a", is_data), range(3)))
    login_request, *file_requests = [
        (request.path, request.headers["Authorization"]) for request in mirror.requests
    ]
    assert login_request == (TOKEN_PATH, "Basic bWU6aHVudGVyMg==")
    assert file_requests == [("protected.example/a", "Bearer issued")] * 3


def test_default_netrc_entry_is_not_sent(mirror, client, tmp_path):
    (tmp_path / "netrc").write_text("default login me password hunter2")
    mirror.files = {TOKEN_PATH: b'{"access_token": "issued"}', "protected.example/a": FILE_CONTENT}
    with suppress(StormGenError):
        EarthdataClient(client).download_file(PROTECTED_SERVICE, "a", is_data)
    assert not any("Authorization" in request.headers for request in mirror.requests)


def test_wrong_password_is_tried_once_and_never_displayed(mirror, client, monkeypatch, caplog):
    monkeypatch.setenv("EARTHDATA_USERNAME", "me")
    monkeypatch.setenv("EARTHDATA_PASSWORD", "hunter2")
    mirror.files[TOKEN_PATH] = MockResponse(401, b"hunter2 is wrong")
    earthdata = EarthdataClient(client)
    for _ in range(2):
        with (
            caplog.at_level(logging.DEBUG),
            pytest.raises(StormGenError, match="did not accept") as error_info,
        ):
            earthdata.download_file(PROTECTED_SERVICE, "a", is_data)
    assert len(mirror.requests) == 1
    assert "hunter2" not in f"{error_info.value}{caplog.text}"


@pytest.mark.parametrize(
    "response", [MockResponse(401), MockResponse(403), create_redirect(f"https://{LOGIN_SERVICE.host}/form")]
)
def test_authentication_failure_is_not_a_missing_file(mirror, client, response):
    mirror.files = {"protected.example/a": response, f"{LOGIN_SERVICE.host}/form": HTML_PAGE}
    with pytest.raises(StormGenError, match="EARTHDATA_TOKEN") as error_info:
        EarthdataClient(client).download_file(PROTECTED_SERVICE, "a", is_data)
    assert not isinstance(error_info.value, NotFoundError | DownloadError)


def test_multiline_token_is_rejected_without_quoting_it(client, monkeypatch):
    monkeypatch.setenv("EARTHDATA_TOKEN", "hunter2\nhunter2")
    with pytest.raises(StormGenError, match="one line") as error_info:
        EarthdataClient(client).download_file(PROTECTED_SERVICE, "a", is_data)
    assert "hunter2" not in str(error_info.value)


def test_jobs_run_concurrently_up_to_the_limit(tmp_path):
    barrier = threading.Barrier(3, timeout=30)
    thread_ids = set()

    def download_content():
        thread_ids.add(threading.get_ident())
        barrier.wait()
        return FILE_CONTENT

    jobs = [DownloadJob("", tmp_path / str(index), 1, download_content) for index in range(12)]
    assert run_jobs(jobs, max_concurrency=3) == {}
    assert len(thread_ids) == 3
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [FILE_CONTENT] * 12


def test_index_windows_are_in_hours_and_the_last_byte_range_is_open():
    index_text = (
        "1:0:d=2025080100:TMP:surface:anl:\r\n"
        "2.1:10:d=2025080100:APCP:surface:0-1 day acc fcst:prob >25.4:prob fcst 255/255\r\n"
        "2.2:10:d=2025080100:NCPCP:surface:0-1 day acc fcst:\r\n"
        "3:50:d=2025080100:APCP:surface:6-30 hour acc fcst:\r\n"
    )
    assert parse_index(index_text) == [((0, 24), "prob >25.4", (10, 50)), ((6, 30), "", (50, None))]
