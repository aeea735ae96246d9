"""NASA's Earthdata Login. Credentials are read when first needed, and are kept only in memory."""

import json
import os
import re
import threading
from base64 import b64encode

from requests.utils import get_netrc_auth

from stormgen.errors import StormGenError
from stormgen.sources.http_client import (
    AuthenticationError,
    BodyValidator,
    DownloadError,
    HttpClient,
    HttpResponse,
    NotFoundError,
    Service,
)

LOGIN_SERVICE: Service = Service("urs.earthdata.nasa.gov", max_concurrency=1, requests_per_second=2)
_TOKEN_PATH = "api/users/find_or_create_token"
_LOGIN_REMEDY = (
    f"set EARTHDATA_TOKEN (from https://{LOGIN_SERVICE.host}), or EARTHDATA_USERNAME and EARTHDATA_PASSWORD, "
    "and approve the application NASA GESDISC DATA ARCHIVE in your profile there"
)


class EarthdataClient:
    """Downloads from NASA's services with a bearer token: the user's own, or one from the login service."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._token: str | None = None
        self._login_error: StormGenError | None = None

    def download_file(self, service: Service, path: str, is_valid_body: BodyValidator) -> HttpResponse:
        """As `HttpClient.download_file`, with the token if the user has credentials."""
        token = self._get_token()
        authorization = f"Bearer {token}" if token else None
        try:
            return self._client.download_file(service, path, is_valid_body, authorization=authorization)
        except AuthenticationError:
            if token:
                cause = "did not accept your Earthdata login, which may have expired"
            else:
                cause = "requires a free Earthdata login"
            raise StormGenError(f"{service.host} {cause}; {_LOGIN_REMEDY}.") from None

    def _get_token(self) -> str:
        """Log in once for all threads, since repeating a wrong password locks the account."""
        with self._lock:
            if self._login_error:
                raise self._login_error
            if self._token is None:
                try:
                    token = os.environ.get("EARTHDATA_TOKEN", "").strip() or self._request_token()
                    _check_token(token)
                except StormGenError as error:
                    self._login_error = error
                    raise
                self._token = token
            return self._token

    def _request_token(self) -> str:
        """Exchange the username and password for a token. Return an empty string if there are none."""
        credentials = _find_credentials()
        if credentials is None:
            return ""
        authorization = f"Basic {b64encode(':'.join(credentials).encode()).decode()}"
        try:
            response = self._client.download_file(
                LOGIN_SERVICE, _TOKEN_PATH, _parse_token, authorization=authorization, method="POST"
            )
        except AuthenticationError:
            raise StormGenError(
                f"{LOGIN_SERVICE.host} did not accept your username and password; {_LOGIN_REMEDY}."
            ) from None
        except (NotFoundError, DownloadError) as error:
            raise StormGenError(f"Login at {LOGIN_SERVICE.host} failed ({error}); try again later.") from None
        return _parse_token(response.body)


def _find_credentials() -> tuple[str, str] | None:
    """Return the username and password from the environment, or else from .netrc."""
    username = os.environ.get("EARTHDATA_USERNAME")
    password = os.environ.get("EARTHDATA_PASSWORD")
    if username and password:
        return username, password
    credentials = get_netrc_auth(f"https://{LOGIN_SERVICE.host}")
    # A `default` entry matches every host, and has some other service's password.
    if credentials and all(credentials) and credentials != get_netrc_auth("https://default"):
        return credentials
    return None


def _parse_token(body: bytes) -> str:
    """Return the token in the login service's response, or an empty string if there is none."""
    try:
        return str(json.loads(body)["access_token"])
    except ValueError, KeyError, TypeError:
        return ""


def _check_token(token: str) -> None:
    if not re.fullmatch(r"[!-~]*", token):
        raise StormGenError(
            "The Earthdata token contains whitespace or non-ASCII characters; copy it again, on one line."
        )
