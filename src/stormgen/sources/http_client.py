"""An HTTP client that limits its request rate, retries, and never mistakes a failure for a missing file."""

import hashlib
import os
import random
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from stormgen import __version__
from stormgen.errors import StormGenError

type ByteRange = tuple[int, int | None]
"""A start offset and an exclusive stop offset, which is None for the end of the file."""

type BodyValidator = Callable[[bytes], object]
"""Returns a true value if a response body is the expected kind of file."""

MAX_ATTEMPTS = 6
MAX_ATTEMPTS_IF_UNREACHABLE = 3
MAX_ATTEMPTS_IF_CORRUPT = 2
INITIAL_BACKOFF_S = 1.0
MAX_RETRY_AFTER_S = 900
MAX_RESPONSE_BYTES = 200_000_000
MAX_REDIRECTS = 10
CONNECT_TIMEOUT_S = 15
READ_TIMEOUT_S = 90
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class NotFoundError(StormGenError):
    """The service reports that the file does not exist."""


class DownloadError(StormGenError):
    """The service did not deliver a file that may exist."""


class CorruptFileError(DownloadError):
    """The service responds, but this file is truncated or is not what its name says."""


class AuthenticationError(StormGenError):
    """The service requires credentials, or rejected those given."""


@dataclass(frozen=True)
class Service:
    """A host and its rate limits. `login_host` is the only other host that may receive its credentials."""

    host: str
    max_concurrency: int
    requests_per_second: float
    login_host: str | None = None


class HttpResponse(NamedTuple):
    """The body of a successful response, and its Last-Modified header."""

    body: bytes
    last_modified: str | None


def create_s3_service(bucket_name: str) -> Service:
    """Describe one of NOAA's open buckets. S3 allows thousands of requests a second; far fewer suffice."""
    return Service(f"{bucket_name}.s3.amazonaws.com", max_concurrency=8, requests_per_second=100)


class HttpClient:
    """A client that threads can share. With a `mirror`, https://HOST/PATH is requested as MIRROR/HOST/PATH.

    Error messages name the service's host and the kind of failure. They never quote a response, a redirect
    or a library's error, any of which may contain a secret.
    """

    def __init__(self, mirror: str | None = None) -> None:
        if mirror is None:
            mirror = os.environ.get("STORMGEN_MIRROR") or None
        self.mirror = None if mirror is None else _normalize_mirror_url(mirror)
        self._closed = threading.Event()
        self._session = requests.Session()
        self._session.headers.update({"User-Agent": f"stormgen/{__version__}", "Accept-Encoding": "identity"})
        self._lock = threading.Lock()
        self._next_request_time_by_host: dict[str, float] = {}
        self._reachable_hosts: set[str] = set()

    def close(self) -> None:
        """Close the session, and cancel the waits and downloads of other threads."""
        self._closed.set()
        self._session.close()

    def download_file(
        self,
        service: Service,
        path: str,
        is_valid_body: BodyValidator,
        *,
        byte_range: ByteRange | None = None,
        authorization: str | None = None,
        method: str = "GET",
        cached_body: bytes | None = None,
    ) -> HttpResponse:
        """Download the file at an already quoted `path`, or its `byte_range`, with exponential backoff.

        A response that fails `is_valid_body` is a failure of the service, whatever its status.
        `cached_body` is returned if the service reports that the file still has its MD5, which is S3's ETag.
        """
        attempt_count = 0
        while True:
            attempt_count += 1
            self._wait_for_rate_limit(service)
            try:
                response = self._follow_redirects(
                    service, method, path, byte_range, authorization, cached_body
                )
                _validate_body(service, response.body, is_valid_body)
                return response
            except DownloadError as error:
                if service.host not in self._reachable_hosts and attempt_count >= MAX_ATTEMPTS_IF_UNREACHABLE:
                    server_name = "The mirror" if self.mirror else service.host
                    raise StormGenError(
                        f"{server_name} cannot be reached; check the network, "
                        "and set HTTPS_PROXY if you are behind a proxy."
                    ) from None
                max_attempts = (
                    MAX_ATTEMPTS_IF_CORRUPT if isinstance(error, CorruptFileError) else MAX_ATTEMPTS
                )
                if attempt_count >= max_attempts:
                    raise
            jitter = random.uniform(1, 1.25)
            self._closed.wait(INITIAL_BACKOFF_S * 2 ** (attempt_count - 1) * jitter)

    def _wait_for_rate_limit(self, service: Service) -> None:
        while not self._closed.is_set():
            with self._lock:
                now = time.monotonic()
                delay_s = self._next_request_time_by_host.get(service.host, now) - now
                if delay_s <= 0:
                    self._next_request_time_by_host[service.host] = now + 1 / service.requests_per_second
                    return
            self._closed.wait(delay_s)
        raise StormGenError("The download was cancelled.")

    def _apply_retry_after(self, service: Service, header_value: str) -> None:
        """Delay every thread's requests to the service, not only those of the thread that got the header."""
        try:
            delay_s = Retry().parse_retry_after(header_value)
        except InvalidHeader:
            return
        if delay_s > MAX_RETRY_AFTER_S:
            raise StormGenError(
                f"{service.host} accepts no requests for {delay_s / 60:.0f} minutes (Retry-After); "
                "run this again then."
            )
        with self._lock:
            scheduled_time = self._next_request_time_by_host[service.host]
            self._next_request_time_by_host[service.host] = max(scheduled_time, time.monotonic() + delay_s)

    def _follow_redirects(
        self,
        service: Service,
        method: str,
        path: str,
        byte_range: ByteRange | None,
        authorization: str | None,
        cached_body: bytes | None,
    ) -> HttpResponse:
        """Make one attempt, deciding at each redirect whether the new URL may receive the credentials."""
        url = f"https://{service.host}/{path}"
        headers = {"Range": _format_range_header(byte_range)} if byte_range else {}
        if cached_body is not None:
            headers["If-None-Match"] = f'"{hashlib.md5(cached_body, usedforsecurity=False).hexdigest()}"'
        try:
            for _ in range(MAX_REDIRECTS):
                scheme, host, *_ = urlsplit(url)
                is_trusted = scheme == "https" and host in (service.host, service.login_host)
                with self._send_request(
                    method, url, headers, authorization if is_trusted else None
                ) as response:
                    self._reachable_hosts.add(service.host)
                    if cached_body is not None and response.status_code == HTTPStatus.NOT_MODIFIED:
                        return HttpResponse(cached_body, response.headers.get("Last-Modified"))
                    if not response.is_redirect:
                        self._check_status(service, host, response, byte_range)
                        return HttpResponse(self._read_body(response), response.headers.get("Last-Modified"))
                    url = urljoin(response.url, response.headers["Location"])
                if self.mirror and url.startswith(f"{self.mirror}/"):
                    url = "https://" + url.removeprefix(f"{self.mirror}/")
        except requests.exceptions.SSLError as error:
            if _is_certificate_error(error):
                raise StormGenError(
                    f"The certificate presented for {service.host} is not trusted; if your network inspects "
                    "traffic, set REQUESTS_CA_BUNDLE to its certificate file."
                ) from None
            raise DownloadError(f"the connection to {service.host} failed") from None
        except requests.RequestException, ValueError:
            raise DownloadError(f"the connection to {service.host} failed or was interrupted") from None
        raise DownloadError(f"{service.host} redirected {MAX_REDIRECTS} times, the limit")

    def _send_request(
        self, method: str, url: str, headers: dict[str, str], authorization: str | None
    ) -> requests.Response:
        if self.mirror:
            _, _, host_and_path = url.partition("://")
            url = f"{self.mirror}/{host_and_path}"
        url_parts = urlsplit(url)
        is_loopback = url_parts.hostname in _LOOPBACK_HOSTS
        if authorization:
            if url_parts.scheme != "https" and not is_loopback:
                raise StormGenError(
                    "The mirror is not https, so your credentials would be sent unencrypted; "
                    "give an https mirror, or unset the credentials."
                )
            headers = headers | {"Authorization": authorization}
        return self._session.request(
            method,
            url,
            headers=headers,
            auth=lambda request: request,  # Otherwise requests adds credentials from .netrc.
            # A proxy would send credentials that are meant for this computer over the network, unencrypted.
            proxies={"no_proxy": ",".join(_LOOPBACK_HOSTS)} if is_loopback else None,
            allow_redirects=False,
            stream=True,
            timeout=(CONNECT_TIMEOUT_S, READ_TIMEOUT_S),
        )

    def _check_status(
        self,
        service: Service,
        responding_host: str,
        response: requests.Response,
        byte_range: ByteRange | None,
    ) -> None:
        """Raise the error that a final response stands for, unless it carries the requested bytes."""
        status = response.status_code
        is_forbidden = status == HTTPStatus.FORBIDDEN
        is_transient = status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
        ended_at_login = responding_host == service.login_host and not is_transient
        if status == HTTPStatus.UNAUTHORIZED or ended_at_login or (is_forbidden and service.login_host):
            raise AuthenticationError(
                f"{service.host} requires a login (HTTP {status}); check your network or mirror."
            )
        # S3 may answer AccessDenied for a key that does not exist. Any other 403 is from a proxy or a ban.
        is_missing_s3_key = is_forbidden and b"<Code>AccessDenied</Code>" in self._read_body(response)
        is_missing = status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE) or is_missing_s3_key
        if is_missing and responding_host == service.host:
            raise NotFoundError(f"not in the archive (HTTP {status})")
        if status == HTTPStatus.RANGE_NOT_SATISFIABLE:
            raise CorruptFileError(f"{service.host} has a file that is shorter than its index says")
        if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            if "Retry-After" in response.headers:
                self._apply_retry_after(service, response.headers["Retry-After"])
            raise DownloadError(f"{service.host} returned HTTP {status}")
        if byte_range and not response.headers.get("Content-Range", "").startswith(f"bytes {byte_range[0]}-"):
            raise DownloadError(f"{service.host} did not send the requested byte range")

    def _read_body(self, response: requests.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_content(2**16):
            body += chunk
            if self._closed.is_set():
                raise StormGenError("The download was cancelled.")
            if len(body) > MAX_RESPONSE_BYTES:
                raise CorruptFileError(f"a response is over {MAX_RESPONSE_BYTES // 10**6} MB, the limit")
        return bytes(body)


def _validate_body(service: Service, body: bytes, is_valid_body: BodyValidator) -> None:
    if is_valid_body(body):
        return
    if body.lstrip().startswith(b"<"):
        raise DownloadError(f"{service.host} sent a web page instead of the file")
    raise CorruptFileError(f"{service.host} sent a file that is truncated or of the wrong type")


def _format_range_header(byte_range: ByteRange) -> str:
    start, stop = byte_range
    return f"bytes={start}-" if stop is None else f"bytes={start}-{stop - 1}"


def _is_certificate_error(error: BaseException | None) -> bool:
    """Return True if certificate verification failed anywhere in the chain of exceptions."""
    while error is not None:
        # urllib3 wraps the original as an argument, and does not always chain it.
        if any(isinstance(item, ssl.SSLCertVerificationError) for item in (error, *error.args)):
            return True
        error = error.__cause__ or error.__context__
    return False


def _normalize_mirror_url(mirror: str) -> str:
    try:
        url_parts = urlsplit(requests.Request("GET", mirror.strip()).prepare().url or "")
        has_extra_parts = url_parts.query or url_parts.fragment or "@" in url_parts.netloc
        if url_parts.scheme in ("http", "https") and not has_extra_parts:
            return url_parts.geturl().rstrip("/")
    except ValueError:
        pass
    # The value is not quoted, since it may contain a password.
    raise StormGenError(
        "The mirror is not a plain URL; give one such as https://host/path, with no credentials."
    )
